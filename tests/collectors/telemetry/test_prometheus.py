import hmac
import re
import shutil
import subprocess
import time
from hashlib import sha256
from urllib.parse import quote, urlencode

import pytest
import requests

from gpuledger.collectors.telemetry import prometheus
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.stored.samples import SAMPLES
from support import live_replies
from support.cluster import answer, attempts, epoch, series, stored
from support.loopback import Loopback, Reply, throttled
from support.scenario import DAY, moment
from support.stored_rows import query_stored

QUERY = "/api/v1/query"
START, END = DAY - 90, DAY + 90


def settings(url, *lines):
    return "\n".join(["[sources.metrics]", 'type = "prometheus"', f'url = "{url}"', *lines])


def backfill(folder):
    """Four GPUs around midnight. One host stops, and one knows only its exporter's name."""
    workload = {
        "pod": "nvidia-dcgm-exporter-a",
        "exported_pod": "train",
        "exported_namespace": "ml",
    }
    history = [
        series("DEV_GPU_UTIL", 80, START, DAY + 30, **workload),
        series("DEV_GPU_UTIL", 0, DAY + 30, END, pod="nvidia-dcgm-exporter-a"),
        series("DEV_GPU_UTIL", 50, START, DAY - 60, host="stopped"),
        series("DEV_GPU_UTIL", 50, START, END, host="nvidia-dcgm-exporter-b"),
        series("DEV_GPU_UTIL", 50, START, END, host="elsewhere", site="other"),
        series("DEV_FB_USED", 4096, START, DAY + 30, **workload),
        {
            "metric": {
                "__name__": "kube_pod_info",
                "pod": "nvidia-dcgm-exporter-b",
                "node": "found",
            },
            "values": series("", 1, START, END)["values"],
        },
        {
            "metric": {"__name__": "vllm:generation_tokens_total", "pod": "chat", "site": "other"},
            "values": [[epoch(at), (at - START) % 100 * 10] for at in range(START, END)],
        },
    ]
    lines = []
    for each in history:
        name = each["metric"].pop("__name__")
        labels = ",".join(f'{key}="{value}"' for key, value in each["metric"].items())
        lines += [f"{name}{{{labels}}} {value} {at}" for at, value in each["values"]]
    (folder / "history.txt").write_text("\n".join([*lines, "# EOF\n"]))
    command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "history.txt", "data"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def real_url(need, tmp_path_factory):
    need(shutil.which("prometheus") and shutil.which("promtool"), "prometheus and promtool")
    folder = tmp_path_factory.mktemp("prometheus")
    backfill(folder)
    (folder / "prometheus.yml").write_text("")
    with Loopback() as free:
        url = free.url
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address={url.removeprefix('http://')}",
        # Less than an hour of the history, so that chunks have to shrink.
        "--query.max-samples=200",
    ]
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, stderr=out) as process:
        try:
            deadline = time.monotonic() + 60
            while "ready to receive web requests" not in log.read_text():
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield url
        finally:
            process.terminate()


def test_a_real_server_gives_each_stored_sample_once(real_url, scenario):
    scenario.settings(settings(real_url, "history_days = 0.2", "selector = 'site!=\"other\"'"))
    loaded = [scenario.collect("metrics", moment(at)) for at in (DAY + 15, END + 30, END + 30)]
    assert [each.rows_by_label.total() for each in loaded] == [232, 158, 0]
    query = "select host, count(*), count(mem_used_mib), max(ts) from samples group by 1 order by 1"
    assert query_stored(scenario, query) == [
        ("found", 180, 0, moment(END - 1)),
        ("node", 180, 120, moment(END - 1)),
        ("stopped", 30, 0, moment(DAY - 61)),
    ]
    assert attempts(scenario, "train") == [(START, DAY + 30, "unknown")]
    assert scenario.messages.warnings == []


def test_a_real_server_gives_token_counters_through_a_reset(real_url, scenario):
    scenario.settings(settings(real_url, "history_days = 0.2", "selector = 'pod=\"chat\"'"))
    for at in (DAY - 15, END + 30):
        scenario.collect("metrics", moment(at))
    grown = scenario.model("stg_unit_spans", "run_id, unit, sum(quantity)", "group by all")
    assert grown == [("chat", "output_tokens", 990 + 790)]


def test_a_real_range_query_can_be_saved_and_loaded(real_url, scenario):
    span = {"start": epoch(START), "end": epoch(START + 59), "step": 60}
    asked = {"query": 'DCGM_FI_DEV_GPU_UTIL{Hostname="node"}', **span}
    scenario.write("range.json", requests.get(f"{real_url}{QUERY}_range", asked, timeout=30).text)
    scenario.ingest()
    query = "select host, util_pct, count(*), min(ts) group by all"
    assert stored(scenario, SAMPLES, query) == [("node", 80, 60, moment(START))]


def test_a_real_server_explains_a_bad_selector_and_an_empty_one(real_url, scenario):
    scenario.settings(settings(real_url, "selector = 'site='"))
    with pytest.raises(GpuledgerError, match=r"answered 400.*parse error"):
        scenario.collect("metrics", moment(END))
    scenario.settings(settings(real_url, "history_days = 0.1", "selector = 'site=\"none\"'"))
    scenario.collect("metrics", moment(END))
    assert scenario.messages.has("found no DCGM metrics")


@pytest.fixture
def stand_in(scenario, monkeypatch):
    def one_gpu(request):
        end = (int(request.query["time"]) - epoch(0)) // 60
        start = end - int(re.search(r"\[(\d+)s\]", request.query["query"])[1]) // 60
        return answer(series("DEV_GPU_UTIL", 70, start, end + 1))

    monkeypatch.setenv("METRICS_TOKEN", "s3cret")
    monkeypatch.setattr(prometheus, "SAMPLES_PER_BATCH", 1)
    with Loopback() as server:
        server.route(QUERY, one_gpu)
        lines = "history_days = 0.125", 'token_env = "METRICS_TOKEN"', 'tenant = "gpus"'
        scenario.settings(settings(server.url, *lines))
        yield server


def test_a_pull_that_fails_resumes_with_nothing_lost_or_repeated(stand_in, scenario):
    cut = Reply(answer(series("DEV_GPU_UTIL", 1)), is_cut_short=True)
    stand_in.next_replies(QUERY, throttled(), cut, None, *[Reply("down", 503)] * 4)
    with pytest.raises(TransientError, match="answered 503"):
        scenario.collect("metrics", moment(180))
    assert scenario.collect("metrics", moment(185)).rows_by_label.total() == 120
    assert stored(scenario, SAMPLES, "select count(*), min(util_pct)") == [(180, 70)]
    sent = {
        (got.headers["Authorization"], got.headers["X-Scope-OrgID"]) for got in stand_in.requests
    }
    assert sent == {("Bearer s3cret", "gpus")}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({**answer(), "warnings": ["store is down"]}, "partial answer"),
        ({**answer(), "isPartial": True}, "partial answer"),
        ("<html>Sign in</html>", "did not answer as Prometheus does"),
        (Reply("too many samples", 422), "answered 422"),
    ],
)
def test_a_doubtful_answer_does_not_move_the_cursor(stand_in, scenario, reply, message):
    stand_in.route(QUERY, reply)
    with pytest.raises(GpuledgerError, match=message):
        scenario.collect("metrics", moment(180))
    assert scenario.stored_state() == {}


def test_thanos_may_have_no_store_for_old_hours_but_not_for_the_latest(stand_in, scenario):
    no_store = {**answer(), "warnings": ["No StoreAPIs matched for this query"]}
    stand_in.next_replies(QUERY, no_store)
    assert scenario.collect("metrics", moment(180)).rows_by_label.total() == 115
    stand_in.next_replies(QUERY, no_store, no_store)
    with pytest.raises(TransientError, match="partial answer"):
        scenario.collect("metrics", moment(200))
    assert scenario.collect("metrics", moment(200)).rows_by_label.total() == 20


def test_google_s_service_is_asked_for_one_metric_at_a_time(real_url, scenario, monkeypatch):
    from google.oauth2.credentials import Credentials

    def like_google(request):
        assert request.headers["Authorization"] == "Bearer fresh"
        if "__name__=~" in request.query.get("query", ""):
            error = "=~ is an unsupported matchtype for the __name__ label"
            return Reply({"status": "error", "error": error}, 400)
        reply = requests.get(real_url + request.path, request.query, timeout=30)
        return Reply(reply.content, reply.status_code)

    with Loopback() as server:
        keys = {"refresh_token": "r", "client_id": "i", "client_secret": "s"}
        user = Credentials(None, token_uri=f"{server.url}/token", **keys)
        monkeypatch.setattr("google.auth.default", lambda scopes: (user, None))
        server.route("/token", {"access_token": "fresh", "expires_in": 3600})
        server.route("/api/v1/*", like_google)
        lines = "history_days = 0.2", 'sign_in = "google"', "selector = 'Hostname=\"node\"'"
        scenario.settings(settings(server.url, *lines))
        scenario.collect("metrics", moment(END + 30))
    assert query_stored(scenario, "select count(*), count(mem_used_mib) from samples") == [
        (180, 120)
    ]
    asked = {got.query["query"].split('"')[1] for got in server.requests[3:]}
    assert asked == {"DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED", "vllm:generation_tokens_total"}


def signature_of(request, secret):
    """SigV4 as AWS documents it, from the request as the server received it."""
    scope, names = re.search(
        r"/(\S+), SignedHeaders=(\S+),", request.headers["Authorization"]
    ).groups()
    query = urlencode(sorted(request.query.items()), quote_via=quote)
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["GET", request.path, query, headers, names, sha256(b"").hexdigest()])
    digest = sha256(canonical.encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, digest])
    key = f"AWS4{secret}".encode()
    for step in (*scope.split("/"), text):
        key = hmac.digest(key, step.encode(), "sha256")
    return f"{scope.partition('/')[2]} {key.hex()}"


def test_amazon_s_service_is_sent_signed_requests(stand_in, scenario, aws_keys, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-s3cret")
    lines = 'sign_in = "aws"', 'region = "eu-west-1"', """selector = 'site="a b+c"'"""
    scenario.settings(settings(stand_in.url, "history_days = 0.125", *lines))
    assert scenario.collect("metrics", moment(180)).rows_by_label.total() == 175
    for got in stand_in.requests:
        signature = got.headers["Authorization"].rpartition("=")[2]
        assert signature_of(got, "secret-for-tests") == f"eu-west-1/aps/aws4_request {signature}"
    stand_in.route(QUERY, Reply("wrong signature for session-s3cret", 403))
    with pytest.raises(GpuledgerError, match=r"403: wrong signature for .*Check"):
        scenario.collect("metrics", moment(200))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(GpuledgerError, match=r"No AWS credentials.*aps:QueryMetrics"):
        scenario.collect("metrics", moment(200))


def test_spoilt_replies_are_refused_or_read(scenario):
    live_replies.pull_spoilt(scenario, live_replies.prometheus)


@pytest.mark.parametrize(
    ("reply", "path", "value", "complaint"),
    [
        ("samples", "data.result", 0, "not laid out"),
        ("samples", "data.result.0.values", "70", "not laid out"),
    ],
)
def test_a_reply_of_another_shape_stores_nothing(scenario, reply, path, value, complaint):
    with live_replies.changed(scenario, live_replies.prometheus, reply, path, value):
        live_replies.assert_refused_whole(scenario, complaint)


def test_a_point_from_a_clock_that_was_never_set_is_left_out(scenario):
    path = "data.result.0.values.0.0"
    with live_replies.changed(scenario, live_replies.prometheus, "samples", path, 7):
        rows = live_replies.first_batch(scenario).rows
    assert min(rows.tables[SAMPLES]["ts"].to_pylist()) == moment(50)
