"""Which GPUs each workload held. Host 1 has four."""

import pytest

from support.model_rows import MINUTE_MS, SPAN, span

HOST = {"host_id": 1, "host": "node", "sampled_gpus": [0, 1, 2, 3]}


def request(number, start, end, **cells):
    ids = {"request_id": number, "attempt_id": number, "host_id": 1}
    return {**ids, **span(start, end), "gpu_count": 1, "gpu_share": 1, "used_gpus": [], **cells}


@pytest.mark.parametrize(
    ("start", "cells", "expected"),
    [
        (10, {"gpu_indices": [2]}, (10, 60, [2])),
        (10, {"gpu_count": 2}, (10, 60, None)),
        (10, {"gpu_count": 4}, (10, 60, [0, 1, 2, 3])),
        (10, {"gpu_indices": [2], "has_one_tenant": True}, (0, 60, [0, 1, 2, 3])),
        (45, {"has_one_tenant": True}, (45, 60, [0, 1, 2, 3])),
    ],
)
def test_a_request_names_its_gpus_or_leaves_them_open(run_model, start, cells, expected):
    launch = {"host": "node", "gpu_count": 4, "was_running": False, "billed_share": 1}
    assert run_model(
        "core_gpu_requests",
        f"{SPAN}, gpu_indices",
        chain=True,
        core_attempt_hosts=[request(1, start, 60, **cells)],
        core_hosts=[HOST],
        core_period_hosts=[{**launch, **span(0, 60)}],
    ) == [expected]


def readings(gpu, *spans):
    return [
        {
            **span(start, end),
            **{"host_id": 1, "day": 0, "gpu_index": gpu, "memory_mib": 0},
            **{"signal": "busy" if busy else "quiet", "busy_share": busy, "quiet_share": 1 - busy},
        }
        for start, end, busy in spans
    ]


def open_requests(*requests, slices):
    pool = {"gpu_pool": [0, 1], "pool_may_grow": False}
    return {
        "chain": True,
        "core_gpu_requests": [{**pool, **each} for each in requests],
        "core_sampled_hosts": [{"host_id": 1, "day": 0}],
        "core_slices": slices,
    }


ALWAYS_BUSY = readings(0, (0, 60, 1), (60, 120, 1), (120, 180, 1))
BUSY_FOR_AN_HOUR = readings(1, (0, 60, 0), (60, 120, 1), (120, 180, 0))


def test_a_gpu_that_rises_and_falls_with_a_job_is_taken_as_its_own(run_model):
    given = open_requests(request(1, 60, 120), slices=ALWAYS_BUSY + BUSY_FOR_AN_HOUR)
    # Full work is level 2: one for the kernels, one for not being quiet. It rises and falls by 2.
    fits = run_model("core_gpu_fits", "gpu_index, activity, contrast", **given)
    assert fits == [(0, 2, 0), (1, 2, 4)]
    assert run_model("core_gpu_assignments", "gpu_index, is_inferred", **given) == [(1, True)]


def test_a_gpu_that_another_job_names_is_not_given_out_again(run_model):
    requests = request(1, 60, 120), request(2, 60, 120, gpu_indices=[1])
    given = open_requests(*requests, slices=ALWAYS_BUSY + BUSY_FOR_AN_HOUR)
    assert run_model("core_gpu_assignments", "workload_id, gpu_index", **given) == [(1, 0), (2, 1)]


def test_jobs_with_no_samples_give_way_to_one_that_follows_them(run_model):
    slices = readings(0, (100, 120, 0), (120, 180, 0), (180, 240, 0))
    slices += readings(1, (100, 120, 0), (120, 180, 1), (180, 240, 0))
    requests = request(1, 0, 40), request(2, 20, 150), request(3, 120, 180)
    given = open_requests(*requests, slices=slices)
    held = run_model("core_gpu_assignments", "workload_id, gpu_index", **given)
    assert held == [(1, 1), (2, 0), (3, 1)]


def test_two_slices_of_one_gpu_add_up(run_model):
    slices = request(1, 0, 60, gpu_indices=[0, 0], gpu_share=0.25)
    assert run_model("core_gpu_assignments", "share", core_gpu_requests=[slices]) == [(0.5,)]


def test_with_no_records_work_with_short_pauses_is_one_workload_on_all_gpus(run_model):
    work = [{"host_id": 1, **span(*times)} for times in [(0, 30), (40, 60), (600, 630)]]
    given = {"core_work_spans": work, "core_hosts": [HOST]}
    held = run_model("core_gpu_assignments", f"{SPAN}, count(*)", "group by all", **given)
    assert sorted(held) == [(0, 60, 4), (600, 630, 4)]


def test_only_an_attempt_that_bears_cost_is_a_workload(run_model):
    attempts = [
        {"attempt_id": 1, **span(0, 60), "kind": "inference"},
        {"attempt_id": 2, **span(0, 30), "kind": "training", "sweep": "lr"},
        {"attempt_id": 3, **span(0, 30), "allocation_id": 1},
    ]
    columns = f"workload_id, length_ms / {MINUTE_MS}, is_service, is_in_sweep"
    rows = run_model("core_workloads", columns, core_attempts=attempts)
    assert rows == [(1, 60, True, False), (2, 30, False, True)]
