"""From classified bill lines to what each machine's period cost."""

from support.model_rows import DOLLARS, GPU_MINUTES, MINUTE_MS, span

COMMON = {"month": "2026-03", "provider": "aws", "account": "a", "instance_type": "p4d"}


def usage(resource, cost, hours=1, start=0, tag_set_id=1, **cells):
    times = span(start, start + 60)
    key = {"provider": "aws", "resource_key": resource, **times, "account": "a"}
    return {
        **COMMON,
        **times,
        "period_key": {**key, "instance_type": "p4d", "tag_set_id": None},
        **{"role": "machine", "measures": "machine_time", "resource_id": resource, "gpu_count": 2},
        **{"effective_cost": cost, "hours": hours, "tag_set_id": tag_set_id, **cells},
    }


def discount(cost, **cells):
    line = {"role": "adjustment", "measures": "machine_time", "effective_cost": cost}
    return {**COMMON, **span(0, 60), **line, **cells}


def charges(run_model, *lines, columns=f"period_id, month, {DOLLARS}, {GPU_MINUTES}"):
    given = {"stg_bill_lines": lines, "core_period_hosts": []}
    return run_model("core_period_charges", columns, chain=True, **given)


def test_lines_for_parts_of_an_hour_make_one_period_and_keep_their_terms(run_model):
    lines = [
        usage("i-1", 3, 0.75, purchase_option="committed"),
        usage("i-1", 2, 0.25, purchase_option="on_demand"),
    ]
    period = f"billed_ms / {MINUTE_MS}, purchase_option"
    assert run_model("core_pooled_periods", period, stg_bill_lines=lines) == [(60, "committed")]
    rows = charges(run_model, *lines, columns=f"purchase_option, {DOLLARS}, {GPU_MINUTES}")
    assert rows == [("committed", 3, 90), ("on_demand", 2, 30)]


def test_where_gpus_are_billed_one_by_one_the_fullest_hour_gives_their_count(run_model):
    per_gpu = {"measures": "gpu_time", "gpu_count": None}
    lines = [usage("vm", 1, 1, **per_gpu), usage("vm", 4, 4, start=60, **per_gpu)]
    assert run_model("core_pooled_periods", "gpu_count", stg_bill_lines=lines) == [(4,), (4,)]
    assert charges(run_model, *lines, columns=GPU_MINUTES) == [(60,), (240,)]


def test_a_machine_of_unknown_size_has_a_cost_and_unknown_hours(run_model):
    assert charges(run_model, usage("i-1", 8, gpu_count=None)) == [(1, "2026-03", 8, None)]


def test_a_later_correction_has_a_cost_in_its_own_month_and_no_hours(run_model):
    fix = discount(-2, resource_key="i-1", month="2026-04")
    assert charges(run_model, usage("i-1", 8), usage("i-2", 8), fix) == [
        (1, "2026-03", 8, 120),
        (1, "2026-04", -2, 0),
        (2, "2026-03", 8, 120),
    ]


def test_a_discount_with_no_resource_goes_by_billed_time_or_to_machines_with_its_tags(run_model):
    machines = usage("i-1", 10), usage("i-2", 10, 0.5, tag_set_id=2)
    costs = f"period_id, {DOLLARS}"
    assert charges(run_model, *machines, discount(-3), columns=costs) == [(1, 8), (2, 9)]
    tagged = discount(-3, tag_set_id=2)
    assert charges(run_model, *machines, tagged, columns=costs) == [(1, 10), (2, 7)]


def test_an_adjustment_that_finds_no_period_is_kept(run_model):
    lines = [usage("i-1", 8), discount(-2, resource_key="i-gone")]
    rows = run_model("core_adjustments", f"period_id, {DOLLARS}", chain=True, stg_bill_lines=lines)
    assert rows == [(None, -2)]


def test_a_machine_has_a_region_only_if_its_lines_agree(run_model):
    lines = [usage("i-1", 1, region="east"), *(usage(None, 1, region=r) for r in ("east", "west"))]
    rows = run_model("core_machine_regions", "resource_id, region", stg_bill_lines=lines)
    assert rows == [("i-1", "east"), (None, None)]
