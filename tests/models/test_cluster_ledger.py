"""Pods, DCGM's labels and the agent's processes together, through to the ledger.

Each case has a host of its own. A GPU costs 60 an hour, so a cost reads as GPU-minutes.
"""

from decimal import Decimal

import pytest

from support.cluster import attempts, node, pod, save_answer, save_listing, series, terminated
from support.scenario import Scenario, moment

GPU = "nvidia.com/gpu"
UTIL, ENGINE = "DEV_GPU_UTIL", "PROF_GR_ENGINE_ACTIVE"


def hour(name, host, **details):
    return pod(name, node=host, state=terminated(0, 60), **details)


def held_by(name, namespace="research"):
    return {
        "pod": "nvidia-dcgm-exporter-abcde",
        "exported_pod": name,
        "exported_namespace": namespace,
    }


def sliced(host, gpus, replicas, **details):
    labels = {"gpu.count": gpus, "gpu.replicas": replicas}
    return node(host, {GPU: str(gpus * replicas)}, labels, **details)


def mig_slice(host, number, profile, engine, **labels):
    labels = {"host": host, "GPU_I_ID": str(number), "GPU_I_PROFILE": profile, **labels}
    found = [series(UTIL, 0, **labels), series("DEV_POWER_USAGE", 90, **labels)]
    return found + ([] if engine is None else [series(ENGINE, engine, **labels)])


def use(host, gpu, start, end, **holder):
    times = {"started_at": moment(start), "ended_at": moment(end)}
    return {"origin": "agent", "host": host, "gpu_index": gpu, **times, **holder}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet = Scenario(tmp_path_factory.mktemp("fleet"))
    for host in ("named-once", "cores", "mig", "blind-mig", "wide"):
        fleet.machine(1, host=host)
    for host in ("requests", "labelled", "hpc"):
        fleet.machine(1, gpus=2, host=host)
    fleet.machine(1, host="i-0abc", cost="0.526")
    fleet.machine(2, gpus=4, host="lab")
    quarter = {GPU: "1", "nvidia.com/gpucores": "25"}
    save_listing(
        fleet,
        60,
        sliced("named-once", 1, 2),
        hour("a", "named-once"),
        hour("b", "named-once"),
        *(hour(f"quarter-{n}", "cores", limits=quarter) for n in range(4)),
        sliced("t4", 1, 4, provider_id="aws:///us-east-1a/i-0abc"),
        *(hour(f"replica-{n}", "t4") for n in range(3)),
        sliced("wide", 1, 4),
        hour("three-replicas", "wide", limits={GPU: "3"}),
        hour("renamed", "node-name"),
        hour("lazy", "requests"),
        hour("eager", "requests"),
        hour("busy-slice", "mig", limits={"nvidia.com/mig-3g.40gb": "1"}),
        hour("blind-slice", "blind-mig", limits={"nvidia.com/mig-3g.40gb": "1"}),
    )
    save_listing(fleet, 20, pod("outlives", node="later"))
    fleet.job(107, 0, 60, nodes="hpc", JobID="100_7", JobIDRaw="107")
    save_answer(
        fleet,
        "dcgm.json",
        series(UTIL, 80, host="named-once", **held_by("a")),
        series(UTIL, 0, host="t4"),
        series(UTIL, 90, host="dcgm-exporter-y", **held_by("renamed")),
        series(UTIL, 95, host="requests", gpu=0, **held_by("eager")),
        series(UTIL, 0, host="requests", gpu=1, **held_by("lazy")),
        *mig_slice("mig", 1, "3g.40gb", 0.9, **held_by("busy-slice")),
        *mig_slice("mig", 5, "2g.20gb", 0, **held_by("quiet-slice")),
        *mig_slice("blind-mig", 1, "3g.40gb", None, **held_by("blind-slice")),
        *(series(UTIL, 90, 0, 20, "labelled", gpu, **held_by("nb", "vision")) for gpu in (0, 1)),
        *(series(UTIL, 0, 20, 40, "labelled", gpu, pod="dcgm-exporter-x") for gpu in (0, 1)),
        series(UTIL, 90, 40, 60, "labelled", 0, **held_by("nb", "vision")),
        series(UTIL, 90, host="hpc", gpu=0, hpc_job="108"),
        series(UTIL, 0, host="hpc", gpu=1, hpc_job="107"),
        series(UTIL, 90, 0, 50, "later", **held_by("outlives")),
    )
    fleet.run("recorded", 30, 60, host="lab", gpu_indices="0")
    fleet.run("wrapped", 1, 59, host="lab", gpu_indices="3")
    fleet.ingest()
    fleet.store(
        "agent",
        gpu_uses=[
            use("labelled", 0, 1, 19, pod_uid="uid-of-nb", pid=5),
            use("hpc", 0, 1, 20, slurm_job_id="108", user="cy", pid=6),
            use("lab", 0, 0, 70, notebook="k1", user="ana", pid=10),
            use("lab", 0, 70, 120, notebook="k1", user="ana", pid=10),
            use("lab", 1, 10, 50, user="bo", pid=21),
            use("lab", 2, 10.5, 50, user="bo", pid=22),
            use("lab", 3, 0, 60, user="di", pid=30),
        ],
    )
    fleet.build()
    return fleet


def by_run(fleet, host, by="run_id"):
    return fleet.totals(by, f"host = '{host}'")


def test_a_sharing_pod_that_the_metrics_do_not_name_is_neither_free_nor_idle(fleet):
    assert by_run(fleet, "named-once", "run_id, is_waste") == {("a", False): 30, ("b", False): 30}


def test_a_shared_gpu_is_not_charged_whole_to_each_pod(fleet):
    assert by_run(fleet, "cores") == {f"quarter-{n}": 15 for n in range(4)}


def test_replicas_and_the_free_rest_add_up_to_the_node(fleet):
    assert by_run(fleet, "t4") == dict.fromkeys(
        ["replica-0", "replica-1", "replica-2", None], 0.1315
    )
    assert fleet.value("select sum(cost) from ledger where resource_id = 'i-0abc'") == Decimal(
        "0.526"
    )


def test_several_replicas_of_one_gpu_are_parts_of_it(fleet):
    assert by_run(fleet, "wide") == {"three-replicas": 45, None: 15}


def test_equal_requests_cost_the_same_but_waste_differently(fleet):
    assert by_run(fleet, "requests", "run_id, reason") == {
        ("eager", "no_waste_found"): 60,
        ("lazy", "held_idle"): 60,
    }


def test_each_mig_slice_is_judged_by_its_own_engine_activity(fleet):
    sevenths = {("busy-slice", "productive"): 3, ("quiet-slice", "idle"): 2, (None, "idle"): 2}
    expected = {key: 60 * units / 7 for key, units in sevenths.items()}
    assert by_run(fleet, "mig", "run_id, category") == pytest.approx(expected, abs=1e-4)


def test_a_mig_slice_with_no_profiling_metric_is_never_idle(fleet):
    assert set(fleet.totals(where="run_id = 'blind-slice'")) == {"unobserved"}


def test_pod_labels_make_allocations_with_the_namespace_as_team(fleet):
    assert attempts(fleet, "nb") == [(0, 20, "unknown"), (40, 60, "unknown")]
    held = fleet.totals("run_id, team", "host = 'labelled' and run_id is not null")
    assert held == {("nb", "vision"): 60}


def test_a_job_label_makes_an_allocation_only_where_slurm_has_no_record(fleet):
    assert by_run(fleet, "hpc", "run_id, reason") == {
        ("108", "no_waste_found"): 60,
        ("100_7", "held_idle"): 60,
    }
    assert fleet.value("""select "user" from runs where run_id = '108'""") == "cy"


def test_a_pod_is_one_run_although_the_metrics_call_its_node_otherwise(fleet):
    assert attempts(fleet, "renamed") == [(0, 60, "completed")]


def test_a_pod_runs_for_as_long_as_its_label_was_seen(fleet):
    assert attempts(fleet, "outlives") == [(0, 50, "unknown")]


def test_notebooks_and_processes_hold_what_no_record_covers(fleet):
    held = fleet.totals("run_id", "host = 'lab' and run_id is not null")
    assert held == {"k1@lab": 90, "recorded": 30, "bo@lab:21": 80, "wrapped": 58}
    assert fleet.rows("select distinct kind from runs where run_id = 'k1@lab'") == [
        ("interactive",)
    ]
