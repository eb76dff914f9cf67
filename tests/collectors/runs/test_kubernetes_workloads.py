"""What the objects around a pod add to it: its owner, its devices and why it was stopped."""

import json

import pytest

from gpuledger.collectors.runs.kubernetes_gpus import gpus_of_node, unread_resources
from gpuledger.collectors.runs.kubernetes_listing import Listing
from gpuledger.collectors.runs.kubernetes_owners import details_of
from gpuledger.models.stored.clusters import NODE_STATES, UNREAD_REQUESTS
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.kubernetes import POD_SIGHTINGS
from support.cluster import (
    epoch,
    event,
    gpu_slice,
    node,
    owned_by,
    pod,
    save_listing,
    terminated,
    with_condition,
)
from support.scenario import Scenario, iso, moment

GPU, MEMORY = "nvidia.com/gpu", "nvidia.com/gpumem"
JOBSET = {"labels": {"jobset.sigs.k8s.io/jobset-name": "fit"}, **owned_by("fit-node-0")}


def listed(*items, claimed=None):
    listing = Listing("lab", claimed=claimed)
    for_kind = {
        item["kind"]: [each for each in items if each["kind"] == item["kind"]] for item in items
    }
    listing.add_objects(for_kind, moment(60))
    assert listing.faults == []
    return listing


def killed(name, minute, **metadata):
    return pod(name, state=terminated(0, minute, 143), deletionTimestamp=iso(minute), **metadata)


def hami_node(register):
    item = node("hami", {GPU: "20"})
    item["metadata"]["annotations"] = {"hami.io/node-nvidia-register": register}
    return item


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("workloads"))
    vanishing = [pod(name, **owned_by(name)) for name in ("late", "done", "outlived", "suspended")]
    vanishing += [pod("preempted"), pod("restarted"), pod("drained", **owned_by("drained"))]
    elsewhere = [
        pod("other-namespace", namespace="b"),
        pod("other-cluster", namespace="c", node="x"),
    ]
    save_listing(scenario, 30, *vanishing, *elsewhere)
    brief = with_condition("Job", "brief", "Complete", "CompletionsReached", 42)
    brief["spec"] = {"template": {"spec": pod("")["spec"]}}
    on_hami = {"node": "hami", "state": terminated(0, 60)}
    allocated = {"hami.io/vgpu-devices-allocated": "GPU-a,NVIDIA,8192,30:GPU-b,NVIDIA,8192,30:;"}
    save_listing(
        scenario,
        120,
        node(labels={"gpu.memory": 16384}),
        pod("cpu", namespace="kube-system", limits={"cpu": "1"}),
        with_condition("Job", "late", "FailureTarget", "DeadlineExceeded", 35),
        event("Completed", 36, "done", "Job completed", kind="Job"),
        event("Completed", 100, "outlived", "Job completed", kind="Job"),
        event("Stopped", 50, "suspended", "Preempted to accommodate a workload", kind="Job"),
        event("Killing", 40, "preempted", "Stopping container main"),
        event("Preempted", 40, "preempted"),
        event("Killing", 40, "restarted", "Container main failed liveness probe"),
        event("Killing", 38, "drained", "Stopping container main"),
        with_condition("Job", "drained", "Failed", "BackoffLimitExceeded", 38),
        killed("in-jobset", 20, **JOBSET),
        killed("deleted-earlier", 10, **JOBSET),
        with_condition("Workload", "w", "Evicted", "Preempted", 20, **owned_by("fit", "JobSet")),
        killed("deactivated", 20, **owned_by("off")),
        with_condition("Workload", "w", "Evicted", "Deactivated", 20, **owned_by("off")),
        brief,
        event("SuccessfulCreate", 39, "brief", "Created pod: brief-x", kind="Job"),
        event("Scheduled", 40, "brief-x", "Successfully assigned research/brief-x to node"),
        pod("memory", limits={GPU: 1, MEMORY: 20480}, **on_hami),
        pod("more-cores", limits={GPU: 1, MEMORY: "8k", "nvidia.com/gpucores": 50}, **on_hami),
        pod("whole", **on_hami),
        pod("renamed", limits={"nvidia.com/gpualloc": 2}, annotations=allocated, **on_hami),
        pod("run-ai", limits={"cpu": 1}, annotations={"gpu-memory": "4096"}),
        pod("unsized", limits={GPU: 1, MEMORY: 20480}, node="unlisted"),
    )
    cards = [{"id": name, "devmem": 81920, "type": "NVIDIA-A100"} for name in "ab"]
    save_listing(scenario, 121, hami_node(json.dumps(cards)))
    scenario.ingest()
    assert scenario.model("status_pod_notices", "subject") == [("unlisted",)]
    columns = f"run_id, (end_ms - {epoch(0) * 1000}) / 6e4, outcome, round(recorded_gpu_hours, 3)"
    return {name: tuple(rest) for name, *rest in scenario.model("stg_attempts", columns)}


def test_events_jobs_and_workloads_say_when_and_why_a_pod_went(attempts):
    expected = {
        "late": (35, "timeout"),
        "done": (36, "completed"),
        "outlived": (30, "unknown"),
        "suspended": (50, "preempted"),
        "preempted": (40, "preempted"),
        "restarted": (30, "unknown"),
        "drained": (38, "unknown"),
        "in-jobset": (20, "preempted"),
        "deleted-earlier": (10, "cancelled"),
        "deactivated": (20, "cancelled"),
        "brief-x": (42, "completed"),
        "other-namespace": (30, "unknown"),
        "other-cluster": (30, "running"),
    }
    assert {name: attempts[name][:2] for name in expected} == expected


def test_a_request_for_memory_holds_that_share_of_the_card(attempts):
    hours = {"memory": 0.25, "more-cores": 0.5, "whole": 1, "renamed": 0.6, "run-ai": 0.5}
    assert {name: attempts[name][2] for name in hours} == hours


@pytest.mark.parametrize(
    "register",
    [
        "GPU-a,10,23034,100,NVIDIA-NVIDIA L4,0,true:GPU-b,10,23034,100,NVIDIA-NVIDIA L4,0,true:",
        "GPU-a,10,23034,NVIDIA-NVIDIA L4,true:GPU-b,10,23034,NVIDIA-NVIDIA L4,true:",
        json.dumps([{"count": 10, "devmem": 23034, "type": "NVIDIA L4"}] * 2),
    ],
)
def test_a_hami_node_has_the_cards_that_it_registers(register):
    gpus = gpus_of_node(hami_node(register))
    assert (gpus.count, gpus.model, gpus.card_mib) == (2, "NVIDIA L4", 23034)


@pytest.mark.parametrize(
    ("limits", "unread"),
    [
        ({"nvidia.com/gpualloc": 2, "nvidia.com/gpucores": 30}, ["nvidia.com/gpualloc"]),
        ({"nvidia.com/a100": 1}, ["nvidia.com/a100"]),
        ({"aliyun.com/gpu-mem": 4}, ["aliyun.com/gpu-mem"]),
        ({"gpu.intel.com/i915": 1}, ["gpu.intel.com/i915"]),
        ({MEMORY: 1024}, [MEMORY]),
        ({GPU: 1, MEMORY: 1024, "nvidia.com/mlnxnics": 1, "rdma/ib": 1}, []),
        ({GPU: "0", "memory": "1Gi"}, []),
    ],
)
def test_requests_that_look_like_gpus_and_are_not_read(limits, unread):
    assert unread_resources(pod("a", limits=limits)) == unread


@pytest.mark.parametrize(
    ("metadata", "workload", "kind"),
    [
        (JOBSET, "fit", None),
        (owned_by(f"nightly-{epoch(-3) // 60}"), "nightly", None),
        (owned_by("train-20260302"), "train-20260302", None),
        (
            {"labels": {"leaderworkerset.sigs.k8s.io/name": "chat"}, **owned_by("chat-0", "Set")},
            "chat",
            "inference",
        ),
    ],
)
def test_a_pod_is_named_after_its_outermost_owner(metadata, workload, kind):
    details = details_of(pod("a", **metadata), moment(0), {})
    assert (details["workload"], details["kind"]) == (workload, kind)


def test_a_tracker_s_run_under_a_pod_s_host_name_costs_nothing_more(scenario):
    indexed = pod("fit-0-x7k2p", state=terminated(0, 60))
    indexed["spec"]["hostname"] = "fit-0"
    save_listing(scenario, 60, indexed, pod("chat-1", state=terminated(0, 60)))
    for number, host in enumerate(("fit-0", "chat-1")):
        files = f"wandb/run-20260302_000100-ab12cd3{number}/files"
        about = {"startedAt": iso(1), "host": host, "gpu": "NVIDIA A10G", "gpu_count": 1}
        scenario.write(f"{files}/wandb-metadata.json", json.dumps(about))
        readings = [{"_timestamp": epoch(at), "system.gpu.0.gpu": 90} for at in range(1, 60)]
        scenario.write(f"{files}/wandb-events.jsonl", "\n".join(map(json.dumps, readings)))
    # The runs' readings, from minute 1 to 59, are the pods'.
    minutes = scenario.analyze().minutes("host, reason")
    assert minutes == {("node", "no_waste_found"): 116, ("node", "no_telemetry"): 4}


def claiming(name, claim, template=None):
    item = pod(name, limits={"cpu": "1"})
    item["spec"]["resourceClaims"] = [{"name": "a", "resourceClaimTemplateName": template}]
    item["status"]["resourceClaimStatuses"] = [{"name": "a", "resourceClaimName": claim}]
    return item


def claim(name, pods, *devices, driver="gpu.nvidia.com", **result):
    results = [{"driver": driver, "pool": "node", "device": each, **result} for each in devices]
    status = {
        "allocation": {"devices": {"results": results}},
        "reservedFor": [{"uid": f"uid-research-{each}"} for each in pods],
    }
    metadata = {"name": name, "namespace": "research"}
    return {"kind": "ResourceClaim", "metadata": metadata, "status": status}


def test_resource_claims():
    def device(name, **attributes):
        return {
            "name": name,
            "attributes": {key: {"string": text} for key, text in attributes.items()},
        }

    sliced = {"parentUUID": "GPU-c", "profile": "3g.20gb", "type": "mig"}
    devices = [device(f"gpu-{at}", uuid=at, productName="A100") for at in "01"]
    devices += [device(f"gpu-2-mig-{at}", uuid=f"MIG-{at}", **sliced) for at in "01"]
    asked = {"requests": [{"exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}]}
    template = {**claim("two", []), "kind": "ResourceClaimTemplate"}
    listing = listed(
        node(capacity={"pods": "9"}),
        gpu_slice("node", *devices),
        {**template, "spec": {"spec": {"devices": asked}}},
        claim("both", ["both"], "gpu-0", "gpu-1"),
        claim("slice", ["slice"], "gpu-2-mig-0"),
        claim("shared", ["first", "second"], "gpu-0"),
        claim("monitor", ["monitor"], "gpu-0", adminAccess=True),
        claim("link", ["link"], "channel-0", driver="compute-domain.nvidia.com"),
        claim("foreign", ["foreign"], "card-0", driver="gpu.example.com"),
        *(claiming(name, name) for name in ("both", "slice", "monitor", "link", "foreign", "gone")),
        claiming("first", "shared"),
        claiming("released", "deleted", template="two"),
    )
    held = {
        row["pod"]: (row["gpu_count"], row["gpu_share"]) for row in listing.tables[POD_SIGHTINGS]
    }
    assert held == {"both": (2, 1), "slice": (1, 3 / 7), "first": (1, 0.5), "released": (2, 1)}
    assert [row["run_id"] for row in listing.tables[UNREAD_REQUESTS]] == ["foreign", "gone"]
    assert [(row["gpu_count"], row["gpu_model"]) for row in listing.tables[HOST_RECORDS]] == [
        (3, "A100")
    ]
    later = listed(claiming("slice", "slice"), claimed=listing.claims.requests)
    assert later.tables[POD_SIGHTINGS][0]["gpu_share"] == 3 / 7


def test_a_node_is_down_even_if_it_no_longer_offers_its_gpus():
    down, cpu_only = node(capacity={GPU: "0"}), node("cpu", capacity={"pods": "9"})
    for each in (down, cpu_only):
        each["status"]["conditions"] = [
            {"type": "Ready", "status": "False", "lastTransitionTime": iso(20)}
        ]
    span = {"started_at": moment(20), "ended_at": moment(60)}
    assert listed(down, cpu_only).tables[NODE_STATES] == [
        {"cluster": "lab", "host": "node", "state": "node_down", **span}
    ]
