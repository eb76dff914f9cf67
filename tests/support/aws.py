"""moto's server on loopback, and a relay in front of it for the faults that moto lacks."""

import logging
import os
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
import requests

from support.loopback import Loopback, Reply


@pytest.fixture(scope="session")
def moto_url():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


class Aws:
    def __init__(self, url):
        self.url = url

    def client(self, service, region="us-east-1", **keys):
        import boto3

        return boto3.client(service, region, endpoint_url=self.url, **keys)


@pytest.fixture
def aws_keys(monkeypatch):
    """Made-up keys, and none of the developer's own settings. boto3 retries without waiting."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "secret-for-tests",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(
        "botocore.endpoint.time", SimpleNamespace(sleep=lambda seconds: None, time=time.time)
    )


@pytest.fixture
def aws(moto_url, aws_keys, monkeypatch):
    """An empty account."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    requests.post(f"{moto_url}/moto-api/reset", timeout=30).raise_for_status()
    return Aws(moto_url)


@pytest.fixture
def relay(aws):
    """A Loopback that passes on to moto whatever is not scripted."""

    def forward(request):
        reply = requests.request(
            request.method,
            aws.url + request.path,
            params=request.query,
            data=request.body,
            headers={name: value for name, value in request.headers.items() if name != "Host"},
            timeout=30,
        )
        kept = {name: reply.headers[name] for name in ("ETag",) if name in reply.headers}
        return Reply(reply.content, reply.status_code, kept)

    with Loopback() as server:
        server.forward = forward
        server.route("*", forward)
        yield server


def xml(value):
    """As EC2 writes it."""
    if isinstance(value, dict):
        return "".join(f"<{name}>{xml(each)}</{name}>" for name, each in value.items())
    if isinstance(value, list):
        return "".join(f"<item>{xml(each)}</item>" for each in value)
    return "" if value is None else str(value)


def action_of(request):
    action = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
    return action or dict(parse_qsl(request.body.decode()))["Action"]


def aws_error(code, status, service):
    """As each service's protocol writes it. Real messages can quote a key."""
    error = f"<Error><Code>{code}</Code><Message>a secret</Message></Error>"
    bodies = {
        "s3": error,
        "ec2": f"<Response><Errors>{error}</Errors></Response>",
        "sts": f"<ErrorResponse>{error}</ErrorResponse>",
    }
    return Reply(bodies.get(service, {"__type": code, "message": "a secret"}), status)
