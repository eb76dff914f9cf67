"""One GPU's hour, cut wherever its holders or its signal change."""

from support.model_rows import MINUTE_MS, SPAN, span

GPU = {"host_id": 0, "gpu_id": 0}


def held(workload, start, end, share=1):
    return {**GPU, "workload_id": workload, **span(start, end), "share": share}


def sliced(start, end, signal, **cells):
    return {"host": "node", "gpu_index": 0, **span(start, end), "signal": signal, **cells}


def hour(*assignments, slices=()):
    return {
        "chain": True,
        "core_daily_spans": [
            {"day": 0, "span_id": 1, "host_id": 0, "gpu_pool": [0], **span(0, 60)}
        ],
        "core_gpu_assignments": assignments,
        "core_workloads": [{"workload_id": row["workload_id"]} for row in assignments],
        "core_sampled_hosts": [{"host": "node", "day": 0, "host_id": 0}],
        "slices": slices,
    }


def test_every_minute_is_in_one_interval(run_model):
    given = hour(held(1, 10, 40), slices=[sliced(0, 30, "busy"), sliced(30, 50, "blank")])
    assert run_model("core_intervals", f"{SPAN}, held_share, signal", **given) == [
        (0, 10, None, "busy"),
        (10, 30, 1, "busy"),
        (30, 40, 1, None),
        (40, 50, None, None),
        (50, 60, None, None),
    ]
    totals = f"had_ms / {MINUTE_MS}, sampled_ms / {MINUTE_MS}"
    assert run_model("core_span_totals", totals, **given) == [(60, 30)]


def test_a_reading_from_before_a_handover_does_not_speak_for_the_new_holder(run_model):
    carried = [sliced(30, 60, "busy", read_at_ms=29 * MINUTE_MS)]
    signal = ("core_intervals", "signal", f"where start_ms = 30 * {MINUTE_MS}")
    assert run_model(*signal, **hour(held(1, 0, 60), slices=carried)) == [("busy",)]
    assert run_model(*signal, **hour(held(1, 30, 60), slices=carried)) == [(None,)]


def test_holders_of_an_overbooked_gpu_split_it(run_model):
    given = hour(held(1, 0, 60), held(2, 30, 60))
    assert run_model("core_assigned_intervals", f"workload_id, {SPAN}, share", **given) == [
        (1, 0, 30, 1),
        (1, 30, 60, 0.5),
        (2, 30, 60, 0.5),
    ]


def test_what_the_slices_of_a_gpu_leave_is_unassigned(run_model):
    given = hour(held(1, 0, 40, 4 / 7), held(2, 0, 20, 3 / 7))
    rows = run_model("core_unassigned_intervals", f"{SPAN}, round(7 * held_share)", **given)
    assert rows == [(20, 40, 4), (40, 60, None)]
