import pytest

from support.model_rows import DOLLAR, DOLLARS, GPU_MINUTES, MINUTE_US, span
from support.scenario import DAY

PERIOD = {"period_id": 1}


def test_a_dollar_split_in_thirds_is_still_a_dollar(run_model):
    assert run_model(
        "core_billed_usage",
        "attempt_id, cost_units, gpu_us",
        core_period_usage=[{**PERIOD, "attempt_id": number, "weight": 5} for number in (1, 2, 3)],
        core_period_charges=[{**PERIOD, "cost_units": DOLLAR, "gpu_us": 100}],
        core_billed_periods=[PERIOD],
    ) == [(1, 333_333_333_333, 33), (2, 333_333_333_333, 33), (3, 333_333_333_334, 34)]


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        (60, {"productive": 20, "idle": 40}),
        (10, {"productive": 10}),
        (30, {"productive": 20, "idle": 10}),
        (45, {"productive": 20, "idle": 20, "unobserved": 5}),
        (90, {"productive": 20, "idle": 40, "unobserved": 30}),
    ],
)
def test_billed_minutes_go_to_runs_then_to_time_seen_up(run_model, minutes, expected):
    """An hour in thirds: held by a run, up and idle, and idle by the scheduler's word alone."""
    thirds = [(True, True, "productive"), (True, False, "idle"), (False, False, "idle")]
    rows = run_model(
        "core_billed_usage",
        f"category, round(sum({DOLLARS}), 6), round(sum({GPU_MINUTES}), 6)",
        "group by all",
        chain=True,
        core_gpu_usage=[
            {"span_id": n, "day": 0, "is_held": is_held, "category": name, "gpu_us": 20 * MINUTE_US}
            for n, (_, is_held, name) in enumerate(thirds)
        ],
        core_host_spans=[
            {**PERIOD, "span_id": n, "day": 0, "is_up": is_up}
            for n, (is_up, *_) in enumerate(thirds)
        ],
        core_period_hosts=[{**PERIOD, "billed_share": minutes / 60}],
        core_billed_periods=[{**PERIOD, **span(0, 60)}],
        core_period_charges=[
            {**PERIOD, "cost_units": minutes * DOLLAR, "gpu_us": minutes * MINUTE_US}
        ],
    )
    assert set(rows) == {(category, each, each) for category, each in expected.items()}


def test_a_period_with_no_host_is_unobserved_and_spread_over_its_days(run_model):
    assert run_model(
        "core_billed_usage",
        f"day, category, {DOLLARS}",
        chain=True,
        core_billed_periods=[{**PERIOD, **span(DAY - 60, DAY + 180)}],
        core_period_charges=[{**PERIOD, "cost_units": 8 * DOLLAR}],
        core_period_hosts=[],
        core_host_spans=[],
        core_gpu_usage=[],
    ) == [(0, "unobserved", 2), (1, "unobserved", 6)]
