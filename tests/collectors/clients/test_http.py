import traceback

import pytest

from gpuledger.collectors.clients.http import Client, RefusedError
from gpuledger.models.errors import GpuledgerError, TransientError
from support.loopback import Loopback, Reply, throttled

TOKEN = "s3cret-token"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", TOKEN)
    with Loopback() as server:
        server.route("/data", {"is_whole": True})
        yield server


def test_busy_failing_and_cut_replies_are_asked_for_again(server):
    cut = Reply({"is_whole": False}, is_cut_short=True)
    server.next_replies("/data", throttled(7), Reply(status=503), cut)
    assert Client(server.url, "TEST_TOKEN").post_json("data", {}) == {"is_whole": True}
    assert server.waits == [7, 2, 4]
    assert {each.headers["Authorization"] for each in server.requests} == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    ("reply", "tries", "message"),
    [
        (Reply("down", 502), 4, "answered 502: down"),
        (Reply('{"a": '), 4, "cut short"),
        (throttled(3600), 1, "answered 429"),
        (throttled("Fri, 01 Jan 2100 00:00:00 GMT"), 1, "answered 429"),
    ],
)
def test_a_server_that_stays_busy_is_a_transient_error(server, reply, tries, message):
    server.route("/data", reply)
    with pytest.raises(TransientError, match=message):
        Client(server.url).post_json("data", {})
    assert len(server.requests) == tries


def test_a_reply_that_uses_up_the_quota_waits_for_its_reset(server):
    quotas = [{"RateLimit-Remaining": left, "RateLimit-Reset": "9"} for left in ("3", "0")]
    server.next_replies("/data", *(Reply({}, headers=quota) for quota in quotas))
    for _ in range(3):
        Client(server.url).post_json("data", {})
    assert server.waits == [9]


def test_a_slow_server_times_out(server):
    server.route("/data", Reply({}, delay_seconds=60))
    with pytest.raises(TransientError, match="did not answer in time"):
        Client(server.url, timeout_seconds=0.05).post_json("data", {})


@pytest.mark.parametrize("user", [None, "ana"])
def test_a_refusal_is_final_and_quotes_no_secret(server, user):
    server.route("/data", lambda got: Reply(f"bad {got.headers['Authorization']} {TOKEN}", 401))
    url = server.url.replace("//", "//ana:hunter2@")
    with pytest.raises(RefusedError, match="answered 401") as raised:
        Client(url, "TEST_TOKEN", user).post_json("data", {})
    (request,) = server.requests
    shown = "".join(traceback.format_exception(raised.value))
    for secret in (TOKEN, "hunter2", request.headers["Authorization"].split()[1]):
        assert secret not in shown


def test_the_token_is_not_sent_to_another_server(server):
    with Loopback() as other:
        other.route("/file", b"bytes")
        assert Client(server.url, "TEST_TOKEN").get_bytes(f"{other.url}/file") == b"bytes"
    assert "Authorization" not in other.requests[0].headers


def test_a_missing_token_and_a_login_page_are_named(server):
    with pytest.raises(GpuledgerError, match="NO_SUCH_TOKEN is empty or not set"):
        Client(server.url, "NO_SUCH_TOKEN").post_json("data", {})
    server.route("/data", "<html>Sign in</html>")
    with pytest.raises(GpuledgerError, match="login page"):
        Client(server.url).post_json("data", {})


def test_a_malformed_address_in_a_reply_is_explained(server):
    server.route("/moved", Reply(status=302, headers={"Location": "http://["}))
    for path in ("moved", "http://["):
        with pytest.raises(GpuledgerError, match="address"):
            Client(server.url).get_bytes(path)
