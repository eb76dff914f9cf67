"""moto's server on loopback. Import `aws` and `moto_url` into a test module to use them."""

import logging
import os

import pytest
import requests

_servers = []


@pytest.fixture(scope="session")
def moto_url():
    # Each module that imports a fixture gets its own copy, so the server is kept here.
    if not _servers:
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        _servers.append(ThreadedMotoServer("127.0.0.1", 0, verbose=False))
        _servers[0].start()
    return f"http://127.0.0.1:{_servers[0].get_host_and_port()[1]}"


class Aws:
    def __init__(self, url):
        self.url = url

    def client(self, service, region="us-east-1", **keys):
        import boto3

        return boto3.client(service, region, endpoint_url=self.url, **keys)


@pytest.fixture
def aws(moto_url, monkeypatch):
    """An empty account, with made-up keys and none of the developer's own settings."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "secret-for-tests",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": moto_url,
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    requests.post(f"{moto_url}/moto-api/reset", timeout=30).raise_for_status()
    return Aws(moto_url)
