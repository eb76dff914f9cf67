"""The official client against a stand-in for the API server."""

import json
import shutil
import sys

import pyarrow.parquet
import pytest

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.stored.kubernetes import POD_SIGHTINGS
from gpuledger.models.stored.progress import TRAININGS
from gpuledger.models.stored.runs import SCHEDULER_WINDOWS
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.storage import thinning
from support import live_replies
from support.cluster import (
    BACKING_OFF,
    attempts,
    epoch,
    event,
    node,
    pod,
    running,
    save_listing,
    stored,
    terminated,
)
from support.loopback import Loopback, Reply, page_of, throttled
from support.scenario import Scenario, iso, moment

PODS, NODES, LOGS = "/api/v1/pods", "/api/v1/nodes", "/api/v1/namespaces/*/log"
EVENTS = "/api/v1/events"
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
    api.route("/api/v1/namespaces/research/pods/done/log", "private-text")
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
        ("done", "false"),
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


def serve_pods(api, version, pods, changes=()):
    """`changes` is a reply to a watch, or the changes that lead up to `version`."""

    def reply(request):
        if not request.query.get("watch"):
            return {"metadata": {"resourceVersion": str(version)}, "items": pods}
        if isinstance(changes, Reply):
            return changes
        lines = [
            {
                "type": kind,
                "object": {**item, "metadata": {**item["metadata"], "resourceVersion": at}},
            }
            for at, (kind, item) in enumerate(changes, version - len(changes))
            if at > int(request.query["resourceVersion"])
        ]
        return "".join(f"{json.dumps(line)}\n" for line in lines)

    api.route(PODS, reply)


FORGOTTEN = Reply({"type": "ERROR", "object": {"code": 410, "message": "too old"}})


def minutes_by_reason(scenario):
    return dict(scenario.model("core_gpu_usage", "reason, sum(gpu_us) / 60e6", "group by all"))


def windows(scenario):
    rows = stored(scenario, SCHEDULER_WINDOWS, "select started_at, ended_at order by 1")
    return [tuple((each - moment(0)).total_seconds() / 60 for each in row) for row in rows]


def test_a_replay_gives_every_pod_and_restart_between_two_polls(api, scenario):
    serve_pods(api, 100, [pod("looping"), pod("preempted")])
    scenario.collect("prod", moment(0))
    # The final delete moves deletionTimestamp past the container's end.
    killed = {"state": terminated(0, 21, 143), "deletionTimestamp": iso(20)}
    restarts = [
        pod("looping", state=running(10), last=terminated(0, 9, 137, "OOMKilled"), restarts=1),
        pod("looping", state=running(20), last=terminated(10, 19, 1), restarts=2),
        pod("looping", state=running(30), last=terminated(20, 29, 1), restarts=3),
    ]
    changes = [
        *(("MODIFIED", each) for each in restarts),
        ("DELETED", pod("brief", 5, terminated(5, 8))),
        ("MODIFIED", pod("deleted", **killed)),
        ("DELETED", pod("deleted", **{**killed, "deletionTimestamp": iso(22)})),
        ("DELETED", pod("forced", deletionTimestamp=iso(25))),
        ("DELETED", pod("preempted", 0, terminated(0, 7, 143), disruption=("Preempting", 6))),
    ]
    serve_pods(api, 200, restarts[-1:], changes)
    api.route(LOGS, "")
    scenario.collect("prod", moment(60))
    columns = f"run_id, (end_ms - {epoch(0) * 1000}) / 60000, outcome"
    assert scenario.model("stg_attempts", columns) == [
        ("brief", 8, "completed"),
        ("deleted", 21, "cancelled"),
        ("forced", 25, "cancelled"),
        ("looping", 10, "host_oom"),
        ("looping", 20, "failed"),
        ("looping", 30, "failed"),
        ("looping", 60, "running"),
        ("preempted", 7, "preempted"),
    ]
    assert windows(scenario) == [(0, 60)]
    assert {got.path.split("/")[-2] for got in api.requests if "/log" in got.path} == {"looping"}


def test_without_a_replay_only_close_polls_with_events_show_free_gpus(api, scenario):
    scenario.machine(1, gpus=4)
    scenario.ingest()
    api.route(EVENTS, paged([event("Scheduled", 34, "lost", "Successfully assigned a/b to node")]))
    for minute in (0, 10, 20, 30, 40, 60):
        serve_pods(api, minute + 1, [pod("stays"), *[pod("goes")] * (minute <= 10)], FORGOTTEN)
        scenario.collect("prod", moment(minute))
    assert windows(scenario) == [(0, 10), (10, 20), (20, 30), (30, 40)]
    unallocated = 2 * 10 + 3 * 10 + 3 * 4
    assert minutes_by_reason(scenario) == {
        "unallocated": unallocated,
        "no_telemetry": 240 - unallocated,
    }
    assert attempts(scenario, "goes") == [(0, 10, "unknown")]
    assert scenario.messages.warnings == []


@pytest.mark.parametrize(
    ("reply", "warning"),
    [
        (refusal(403, "pods is forbidden"), "Allow `watch` on pods"),
        (Reply("gateway timeout", 504), "asked to watch pods, answered 504"),
        (Reply('{"type": "DELETED", "obj'), "did not answer with a list of changes"),
        (Reply(""), "sent no changes"),
    ],
)
def test_a_failed_watch_keeps_the_listing_and_covers_nothing(api, scenario, reply, warning):
    for minute in (0, 10):
        serve_pods(api, minute + 1, [pod("a", resourceVersion=str(minute + 1))], reply)
        scenario.collect("prod", moment(minute))
    assert stored(scenario, POD_SIGHTINGS, "select max(seen_at)") == [(moment(10),)]
    assert windows(scenario) == []
    assert scenario.messages.has(warning)


def test_a_pod_whose_request_is_not_read_keeps_only_its_node_from_looking_free(api, scenario):
    claiming = pod("claiming", limits={"cpu": "1"})
    claiming["spec"]["resourceClaims"] = [{"name": "device"}]
    api.route(NODES, paged([node(), node("other")]))
    for host in ("node", "other"):
        scenario.machine(1, host=host)
    scenario.ingest()
    for minute in (0, 10):
        serve_pods(api, 1, [claiming])
        scenario.collect("prod", moment(minute))
    assert minutes_by_reason(scenario) == {"unallocated": 10, "no_telemetry": 110}
    assert scenario.messages.has("resource claim (DRA)")


def test_a_pod_s_log_gives_its_progress(api, scenario):
    api.route(PODS, paged([pod("done", state=terminated(0, 20))]))
    api.route(LOGS, "".join(f"{iso(at)} step {at}00/2000 loss 1.5\n" for at in range(1, 21)))
    scenario.collect("prod", moment(30))
    assert stored(scenario, TRAININGS, "select run_ids, last_step, last_at") == [
        (["uid-research-done"], 2000, moment(20))
    ]


def test_thinned_snapshots_give_the_same_ledger(api, scenario, tmp_path, monkeypatch):
    whole = Scenario(tmp_path / "whole")
    configure(whole)
    shutil.copy(scenario.home.folder / "kubeconfig", whole.home.folder)
    for each in (scenario, whole):
        each.machine(1, gpus=4)
        save_listing(each, 5, pod("saved"))
        each.ingest()
    for minute in range(0, 60, 6):
        replicas = 2 if 20 < minute < 40 else 1
        labels = {"gpu.count": 4, "gpu.replicas": replicas}
        machine = node(capacity={"nvidia.com/gpu": 4 * replicas}, labels=labels)
        machine["spec"]["unschedulable"] = minute > 40
        api.route(NODES, paged([machine]))
        looping = pod("looping", state=running(3), last=terminated(0, 2, 1), restarts=1)
        pods = [
            looping,
            *[pod("shared", 25)] * (25 < minute < 40),
            *[pod("odd", labels=[1])] * (minute == 18),
        ]
        serve_pods(api, 1, pods)
        for each, polls in ((scenario, 4), (whole, 99)):
            monkeypatch.setattr(thinning, "POLLS_BETWEEN_THINNINGS", polls)
            each.collect("prod", moment(minute))
    ledger = "select run_id, category, reason, sum(cost) from ledger group by all order by all"
    runs = "select run_id, ended_at, outcome, gpu_hours from runs order by all"
    notices = "select kind, message from notices order by all"
    for each in (scenario, whole):
        each.build()
    for query in (ledger, runs, notices):
        assert scenario.rows(query) == whole.rows(query) != []
    counts = {
        table.name: [stored(each, table, "select count(*)")[0][0] for each in (scenario, whole)]
        for table in (POD_SIGHTINGS, SCHEDULER_WINDOWS, SOURCES)
    }
    assert counts == {"pod_sightings": [4, 13], "scheduler_windows": [3, 8], "sources": [4, 12]}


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
