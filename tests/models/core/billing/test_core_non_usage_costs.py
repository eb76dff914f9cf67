from support.model_rows import DOLLAR, DOLLARS, span
from support.scenario import DAY


def line(role, cost, start=0, end=60, **cells):
    return {
        **{"month": "2026-03", "provider": "aws", "currency": "USD", **span(start, end)},
        **{"role": role, "effective_cost": cost, "measures": "other", "line_kind": "usage"},
        **{"is_unused": role == "unused", "names_a_gpu": False, **cells},
    }


def costs(run_model, *lines, adjustments=(), columns=f"category, {DOLLARS}"):
    given = {"stg_bill_lines": lines, "core_adjustments": adjustments}
    return run_model("core_non_usage_costs", columns, chain=True, **given)


PLAN = {"commitment_id": "plan"}
USE_OF_THE_PLAN = [line("machine", 6, **PLAN), line("non_gpu", 2, **PLAN)]


def test_lines_that_buy_no_gpu_time_are_pooled_by_day(run_model):
    lines = [line("overhead", 1), line("overhead", 2, 60, 120), line("non_gpu", 4)]
    assert costs(run_model, *lines, line("machine", 8)) == [("non_gpu", 4), ("overhead", 3)]


def test_a_long_line_is_spread_over_its_days_exactly(run_model):
    rows = costs(run_model, line("non_gpu", 1, 0, 3 * DAY), columns="day, cost_units")
    assert rows == [(0, 333_333_333_333), (1, 333_333_333_333), (2, 333_333_333_334)]


def test_an_unused_gpu_reservation_is_all_waste(run_model):
    assert costs(run_model, line("unused", 5, names_a_gpu=True)) == [("unused_commitment", 5)]


def test_an_unused_plan_is_waste_in_the_share_that_gpus_used_it(run_model):
    rows = costs(run_model, *USE_OF_THE_PLAN, line("unused", 4, **PLAN))
    assert rows == [("non_gpu", 1), ("non_gpu", 2), ("unused_commitment", 3)]


def test_a_month_with_no_use_of_a_plan_is_judged_by_its_other_months(run_model):
    lines = [
        *USE_OF_THE_PLAN,
        line("non_gpu", 4, month="2026-04", **PLAN),
        line("unused", 4, month="2026-05", **PLAN),
    ]
    share = f"month, gpu_share_units / {DOLLAR}"
    rows = run_model("core_commitment_shares", share, stg_bill_lines=lines)
    assert rows == [("2026-03", 0.75), ("2026-04", 0), ("2026-05", 0.5)]


def test_an_adjustment_with_no_period_is_unobserved(run_model):
    adjustments = [{**span(0, 60), "cost_units": -DOLLAR, "period_id": id_} for id_ in (None, 1)]
    assert costs(run_model, adjustments=adjustments) == [("unobserved", -1)]
