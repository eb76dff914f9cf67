"""Saved listings of pods and nodes, through to the ledger."""

import json

import pytest
import yaml

from gpuledger.collectors.runs.kubernetes_gpus import gpus_of_node, request_of
from gpuledger.models.errors import GpuledgerError
from support.cluster import (
    BACKING_OFF,
    attempts,
    container,
    node,
    pod,
    running,
    save_listing,
    terminated,
)
from support.scenario import Scenario, iso

GPU = "nvidia.com/gpu"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
DEPLOYED = {
    "ownerReferences": [{"kind": "ReplicaSet", "name": "chat-5d9c"}],
    "labels": {"pod-template-hash": "5d9c", "example.com/team": "product"},
}


def oom_killed(start, end):
    return terminated(start, end, 137, "OOMKilled")


def with_flaky_proxy(item):
    item["spec"]["containers"].append(container("proxy"))
    status = {"name": "proxy", "state": running(50), "lastState": oom_killed(0, 49)}
    item["status"]["containerStatuses"].append({**status, "restartCount": 1})
    return item


def save_history(scenario):
    notebook = {**DEPLOYED, "ownerReferences": [{"kind": "ReplicaSet", "name": "jupyter-5d9c"}]}
    early = [
        pod("restarted"),
        pod("gapped", state=BACKING_OFF, last=terminated(0, 20, 1)),
        pod("reset", state=running(12), last=terminated(0, 10, 1), restarts=1),
        pod("vanished"),
        pod("evicted"),
        pod("reused", uid="first"),
    ]
    late = [
        pod("restarted", state=running(45), last=oom_killed(0, 40), restarts=1),
        pod("gapped", state=running(100), last=oom_killed(80, 95), restarts=5),
        pod("reset", state=running(70)),
        pod("looping", state=BACKING_OFF, last=terminated(100, 118, 1, message=OOM), restarts=9),
        pod("pulled", state=terminated(10, 50)),
        pod("killed", state=terminated(0, 50, 137)),
        pod("preempted", state=terminated(0, 51, 0), disruption=("PreemptionByScheduler", 50)),
        pod("drained-late", state=terminated(0, 50), disruption=("EvictionByEvictionAPI", 90)),
        pod("lost", disruption=("DeletionByTaintManager", 70)),
        pod("late", state=terminated(0, 60, 143), status={"reason": "DeadlineExceeded"}),
        pod("deleted", state=terminated(0, 60, 143), deletionTimestamp=iso(60)),
        pod("evicted", status={"phase": "Failed", "reason": "Evicted", "containerStatuses": []}),
        pod("reused", start=60, uid="second"),
        pod("pending", node=None),
        with_flaky_proxy(pod("proxied")),
        pod("chat-5d9c-x", **DEPLOYED),
        pod("jupyter-5d9c-x", **notebook),
        pod("twin", namespace="a"),
        pod("twin", namespace="b"),
        pod("cpu", limits={"cpu": "1"}),
    ]
    return [save_listing(scenario, 30, *early), save_listing(scenario, 120, *late)]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("history"))
    save_history(scenario)
    scenario.ingest()
    return scenario


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("restarted", [(0, 45, "host_oom"), (45, 120, "running")]),
        (
            "gapped",
            [(0, 20, "failed"), (20, 80, "host_oom"), (80, 100, "host_oom"), (100, 120, "running")],
        ),
        ("reset", [(0, 12, "failed"), (12, 70, "unknown"), (70, 120, "running")]),
        ("looping", [(0, 100, "gpu_oom"), (100, 120, "gpu_oom")]),
        ("vanished", [(0, 30, "unknown")]),
        ("pulled", [(0, 50, "completed")]),
        ("killed", [(0, 50, "failed")]),
        ("preempted", [(0, 51, "preempted")]),
        ("drained-late", [(0, 50, "completed")]),
        ("lost", [(0, 70, "node_failure")]),
        ("late", [(0, 60, "timeout")]),
        ("deleted", [(0, 60, "cancelled")]),
        ("evicted", [(0, 30, "preempted")]),
        ("reused", [(0, 30, "unknown"), (60, 120, "running")]),
        ("proxied", [(0, 120, "running")]),
        ("twin", [(0, 120, "running")] * 2),
        ("pending", []),
        ("cpu", []),
    ],
)
def test_attempts_of_a_pod(history, name, expected):
    assert attempts(history, name) == expected


def test_team_and_kind(history):
    named = "where run_id similar to '.*-x|pulled' order by 1"
    assert history.model("core_attempts", "run_id, team, kind", named) == [
        ("chat-5d9c-x", "product", "inference"),
        ("jupyter-5d9c-x", "product", "interactive"),
        ("pulled", "research", "training"),
    ]


def test_the_order_of_loading_does_not_matter(history, scenario):
    for path in reversed(save_history(scenario)):
        scenario.ingest(path)
    query = ("core_attempts", "attempt_key, end_ms, outcome, recorded_gpu_hours")
    assert scenario.model(*query) == history.model(*query) != []


@pytest.mark.parametrize(
    ("spec", "count", "share"),
    [
        ({"containers": [{"resources": {"limits": {GPU: "2"}, "requests": {GPU: "2"}}}]}, 2, 1),
        (
            {
                "containers": [container(limits={GPU: 1})],
                "initContainers": [container(limits={GPU: 4})],
            },
            4,
            1,
        ),
        (
            {
                "containers": [container(limits={GPU: 2})],
                "initContainers": [
                    container(limits={GPU: 2}),
                    container(limits={GPU: 1}, restartPolicy="Always"),
                ],
            },
            3,
            1,
        ),
        ({"containers": [container(limits={"nvidia.com/mig-3g.40gb": "2"})]}, 2, 3 / 7),
        ({"containers": [container(limits={"nvidia.com/mig-1g.6gb": "1"})]}, 1, 1 / 4),
        ({"containers": [container(limits={GPU: "1", "nvidia.com/gpucores": "25"})]}, 1, 0.25),
    ],
)
def test_what_a_pod_asks_for(spec, count, share):
    request = request_of({"spec": spec})
    assert (request.count, request.share) == (count, pytest.approx(share))


@pytest.mark.parametrize(
    ("capacity", "labels", "count", "share"),
    [
        ({GPU: "8"}, {}, 8, 1),
        (
            {GPU: "4"},
            {"gpu.count": 1, "gpu.replicas": 4, "gpu.product": "Tesla-T4-SHARED"},
            1,
            1 / 4,
        ),
        ({f"{GPU}.shared": "8"}, {"gpu.count": 2, "gpu.replicas": 4}, 2, 1 / 4),
        ({GPU: "6"}, {"cloud.google.com/gke-max-shared-clients-per-gpu": 3}, 2, 1 / 3),
        ({GPU: "56"}, {"gpu.count": 56, "gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}, 8, 1 / 7),
        ({GPU: "28"}, {"gpu.count": 28, "gpu.product": "H100-80GB-HBM3-MIG-1g.20gb"}, 7, 1 / 7),
        ({GPU: "4"}, {"cloud.google.com/gke-gpu-partition-size": "3g.20gb"}, 2, 3 / 7),
        ({GPU: "4", "nvidia.com/mig-1g.5gb": "28"}, {"gpu.count": 4}, None, 1),
    ],
)
def test_what_a_node_has(capacity, labels, count, share):
    gpus = gpus_of_node(node(capacity=capacity, labels=labels))
    assert (gpus.count, gpus.shares[next(iter(capacity))]) == (count, pytest.approx(share))


def test_a_bad_object_is_skipped_and_a_cut_file_refused(scenario):
    path = save_listing(
        scenario, 60, pod("good"), pod("bad", limits={GPU: "many"}), pod("odd", labels=[1])
    )
    assert scenario.ingest().rows_skipped == 2
    assert scenario.messages.has("pod 'bad': 'many' is not a quantity")
    before = scenario.stored_state()
    path.write_text(path.read_text()[:-200])
    with pytest.raises(GpuledgerError, match=r"is cut short or is not JSON at line \d+"):
        scenario.ingest()
    assert scenario.stored_state() == before


def test_appended_and_yaml_listings_end_at_their_last_change_or_the_time_in_their_name(scenario):
    lists = [[pod("long")], [pod("long"), pod("cpu", start=45, limits={"cpu": "1"})]]
    documents = [
        json.dumps({"kind": "PodList", "apiVersion": "v1", "items": each}) for each in lists
    ]
    scenario.write("appended.json", "\n".join(documents))
    listing = {"apiVersion": "v1", "kind": "List", "items": [pod("saved"), node()]}
    scenario.write("pods-2026-03-02_0045.yaml", yaml.safe_dump(listing))
    scenario.write("manifest.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {{ .Values.name }}\n")
    scenario.ingest()
    assert attempts(scenario, "long") == attempts(scenario, "saved") == [(0, 45, "running")]
    assert scenario.messages.has("appended.json: it does not say when it was saved")
    assert scenario.messages.has("taken as UTC")


def test_real_pods_and_nodes(scenario, samples):
    def real(name):
        return json.loads((samples / "telemetry" / name).read_text())

    for name in ("node_mig", "pod_mig", "pod_fraction", "pod_reservation"):
        hour = "2023-01-19T08:56:49Z" if "mig" in name else "2024-03-31T10:03:27Z"
        scenario.write(f"{name}-{hour}.json", json.dumps(real(f"runai/{name}.json")))
    for name in ("pod_oomkilled", "pod_evicted"):
        item = real(f"k8s-is-healthy/{name}.json")
        scenario.write(f"{name}-as-it-is.json", json.dumps(item))
        item["spec"]["containers"][0]["resources"] = {"limits": {GPU: "1"}}
        text = json.dumps(item).replace("@now-2h", "2024-11-20T08:00:00Z")
        scenario.write(f"{name}.json", text.replace("@now-5m", "2024-11-20T08:05:00Z"))
    assert scenario.ingest().rows_skipped == 0
    columns = "run_id, team, outcome, round(recorded_gpu_hours * 60, 2)"
    assert scenario.model("core_attempts", columns, "order by start_ms") == [
        ("job-2-0-0", "runai-team-a", "running", round(60 / 7, 2)),
        ("frac-1-0-0", "runai-pa", "running", 30),
        ("evicted-pod", "default", "preempted", 0),
        ("oomkilled-pod", "mission-control", "host_oom", 21.37),
        ("oomkilled-pod", "mission-control", "host_oom", 46.12),
    ]
    gpus = gpus_of_node(real("runai/node_mig.json"))
    assert (gpus.count, gpus.shares["nvidia.com/mig-2g.10gb"]) == (1, 2 / 7)
