"""The official client against a stand-in for the API server."""

import json
import sys

import pyarrow.parquet
import pytest

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.stored.kubernetes import POD_SIGHTINGS
from gpuledger.models.stored.runs import SCHEDULER_WINDOWS
from support import live_replies
from support.cluster import BACKING_OFF, attempts, node, pod, stored, terminated
from support.loopback import Loopback, Reply, page_of, throttled
from support.scenario import moment

PODS, NODES, LOGS = "/api/v1/pods", "/api/v1/nodes", "/api/v1/namespaces/*/log"
OOM_LOG = "step 1 private-text\ntorch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"


def paged(items):
    def reply(request):
        page, token = page_of(items, request.query.get("continue"), 2)
        bare = [{key: value for key, value in item.items() if key != "kind"} for item in page]
        return {"metadata": {"continue": token}, "items": bare}

    return reply


def refusal(code, message):
    return Reply({"kind": "Status", "status": "Failure", "message": message, "code": code}, code)


def configure(scenario, *lines):
    source = ["[sources.prod]", 'type = "kubernetes"', 'kubeconfig = "kubeconfig"']
    scenario.settings("\n".join([*source, *lines]))


@pytest.fixture
def api(scenario):
    with Loopback() as server:
        configure(scenario)
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server.url}}],
            "users": [{"name": "test", "user": {"token": "s3cret-token"}}],
        }
        (scenario.home.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        server.route(NODES, paged([node(capacity={"nvidia.com/gpu": "4"})]))
        server.route(LOGS, OOM_LOG)
        yield server


def test_pages_and_logs_are_read_through_failures_and_no_text_is_kept(api, scenario):
    pods = [
        pod("done", state=terminated(0, 20)),
        pod("oom", state=terminated(0, 20, 1), node="flaky"),
        pod("same-node", state=terminated(0, 20, 1), node="flaky"),
        pod("looping", state=BACKING_OFF, last=terminated(0, 20, 1)),
        pod("crash", state=terminated(0, 20, 1)),
        pod("cpu", state=terminated(0, 20, 1), limits={"cpu": "1"}),
    ]
    api.route(PODS, paged(pods))
    api.route("/api/v1/namespaces/research/pods/crash/log", "ValueError: bad shape")
    cut = Reply({"items": pods}, is_cut_short=True)
    api.next_replies(PODS, throttled(3), cut, None, refusal(410, "the token has expired"))
    api.next_replies(LOGS, refusal(500, "the node is out of reach"))
    for minute in (30, 40, 50):
        scenario.collect("prod", moment(minute))
    assert dict(scenario.model("stg_attempts", "run_id, outcome")) == {
        "done": "completed",
        "oom": "gpu_oom",
        "same-node": "gpu_oom",
        "looping": "gpu_oom",
        "crash": "failed",
    }
    assert attempts(scenario, "looping") == [(0, 50, "gpu_oom")]
    logs = [got for got in api.requests if got.path.endswith("/log")]
    assert [(got.path.split("/")[-2], got.query["previous"].lower()) for got in logs] == [
        ("oom", "false"),
        ("looping", "true"),
        ("crash", "false"),
        ("oom", "false"),
        ("same-node", "false"),
    ]
    assert api.waits == [3, 2]
    assert {got.headers["Authorization"] for got in api.requests} == {"Bearer s3cret-token"}
    kept = "".join(
        str(pyarrow.parquet.read_table(path).to_pylist() if path.suffix == ".parquet" else content)
        for path, content in scenario.stored_state().items()
    )
    assert "looping" in kept
    assert "s3cret" not in kept
    assert "private-text" not in kept


def test_free_gpus_are_idle_only_between_close_listings_that_lost_no_pod(api, scenario):
    scenario.machine(1, gpus=4)
    scenario.ingest()
    for minute in (0, 10, 20, 30, 60):
        api.route(PODS, paged([pod("stays"), *[pod("goes")] * (minute <= 10)]))
        scenario.collect("prod", moment(minute))
    minutes = scenario.model("core_gpu_usage", "reason, sum(gpu_us) / 60e6", "group by all")
    assert dict(minutes) == {"unallocated": 2 * 10 + 3 * 10, "no_telemetry": 240 - 50}
    assert attempts(scenario, "goes") == [(0, 10, "unknown")]


def test_a_pod_whose_request_is_not_read_keeps_gpus_from_looking_free(api, scenario):
    claiming = pod("claiming", limits={"cpu": "1"})
    claiming["spec"]["resourceClaims"] = [{"name": "device"}]
    api.route(PODS, paged([claiming]))
    for minute in (0, 10):
        scenario.collect("prod", moment(minute))
    assert stored(scenario, SCHEDULER_WINDOWS, "select *") == []
    assert scenario.messages.has("resource claim (DRA)")


def test_a_namespace_role_is_enough_and_shows_nothing_as_free(api, scenario):
    configure(scenario, 'namespaces = "research"')
    api.route("/api/v1/namespaces/research/pods", paged([pod("oom", state=terminated(0, 5, 1))]))
    api.route(NODES, refusal(403, "nodes is forbidden"))
    api.route(LOGS, refusal(403, "pods/log is forbidden"))
    for minute in (10, 20):
        scenario.collect("prod", moment(minute))
    assert stored(scenario, POD_SIGHTINGS, "select pod, outcome") == [("oom", "failed")]
    assert stored(scenario, SCHEDULER_WINDOWS, "select *") == []
    assert scenario.messages.has("Allow `list` on nodes")
    assert scenario.messages.has("Allow `get` on pods/log")


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (
            refusal(403, "pods is forbidden"),
            GpuledgerError,
            "list pods, answered 403: pods is forb",
        ),
        (Reply("Bearer s3cret-token", 502), TransientError, r"answered 502\. Try again"),
        ("<html>Sign in</html>", TransientError, "did not answer with a list"),
    ],
)
def test_half_a_listing_is_not_stored(api, scenario, reply, error, message):
    api.route(PODS, reply)
    api.next_replies(PODS, paged([pod("a"), pod("b"), pod("c")]))
    with pytest.raises(error, match=message):
        scenario.collect("prod", moment(10))
    assert scenario.stored_state() == {}


def test_a_wrong_context_a_bad_kubeconfig_and_a_missing_client_are_named(
    api, scenario, monkeypatch
):
    configure(scenario, 'context = "other"')
    with pytest.raises(GpuledgerError, match="it has no such context"):
        scenario.collect("prod")
    (scenario.home.folder / "kubeconfig").write_text("token: [s3cret")
    with pytest.raises(GpuledgerError, match="kubeconfig: it is missing or cannot be used"):
        scenario.collect("prod")
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    with pytest.raises(GpuledgerError, match=r"gpuledger\[kubernetes\]"):
        scenario.collect("prod")
    assert api.requests == []


def test_spoilt_replies_are_refused_or_read(scenario):
    live_replies.pull_spoilt(scenario, live_replies.kubernetes)


@pytest.mark.parametrize(
    ("reply", "path", "value", "complaint"),
    [
        ("pods", "items.0", None, "did not answer with a list"),
        ("nodes", "items", 7, "did not answer with a list"),
        ("pods", "metadata.continue", "again", "same page twice"),
    ],
)
def test_a_reply_of_another_shape_stores_nothing(scenario, reply, path, value, complaint):
    with live_replies.changed(scenario, live_replies.kubernetes, reply, path, value):
        live_replies.assert_refused_whole(scenario, complaint)


def test_a_pod_with_no_name_is_skipped(scenario):
    path = "items.0.metadata.name"
    with live_replies.changed(scenario, live_replies.kubernetes, "pods", path, None):
        rows = live_replies.first_batch(scenario).rows
    assert [row["pod"] for row in rows.tables[POD_SIGHTINGS]] == ["running"]
    assert "it has no name" in rows.warnings[0]
