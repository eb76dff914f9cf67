"""The price of half a GPU-hour that no bill line covers."""

from datetime import date

import pytest

from support.model_rows import DOLLAR, DOLLARS, MINUTE_US, span


@pytest.fixture
def price(run_model):
    def run(**given):
        hour = {"span_id": 1, "day": 0}
        (row,) = run_model(
            "core_unbilled_usage",
            f"cost_basis, {DOLLARS}",
            core_hosts=[{"host_id": 1, "host": "node"}],
            core_host_spans=[{**hour, **span(120, 180), "host_id": 1, "nearest_period_id": 2}],
            core_gpu_usage=[{**hour, "gpu_us": 30 * MINUTE_US}],
            **given,
        )
        return row

    return run


def billed(*hourly_costs):
    """Hours of a machine with two GPUs, whose list price is 20."""
    listed = {"list_price": {"per_hour": 20, "currency": "USD"}, "gpu_count": 2, "provider": "aws"}
    hours = [{"period_id": n + 1, **span(60 * n, 60 * n + 60)} for n in range(2)]
    return {
        "core_billed_periods": [{**hour, **listed} for hour in hours],
        "core_period_hosts": [{**hour, "host": "node"} for hour in hours],
        "core_period_charges": [
            {"period_id": n, "currency": "USD", "cost_units": c * DOLLAR, "gpu_us": 120 * MINUTE_US}
            for n, c in enumerate(hourly_costs, start=1)
        ],
    }


def rate(position, per_gpu_hour, **cells):
    return {"host_id": 1, "position": position, "per_gpu_hour": per_gpu_hour, **cells}


def test_with_no_price_the_cost_is_unknown(price):
    assert price() == ("none", None)


@pytest.mark.parametrize(("hourly_costs", "cost"), [((12, 8), 2), ((12, 0), 3), ((0, 0), 5)])
def test_a_rented_machine_costs_its_last_paid_rate_else_its_list_price(price, hourly_costs, cost):
    assert price(**billed(*hourly_costs)) == ("estimate", cost)


def test_nothing_is_estimated_in_a_month_that_is_invoiced(price):
    invoice = {"provider": "aws", "month": "1970-01", "is_final": True, "role": "machine"}
    assert price(**billed(12, 8), stg_bill_lines=[invoice]) == ("none", None)


def test_the_first_rate_in_force_prices_owned_hardware(price):
    rates = [rate(1, 9, valid_from=date(1970, 1, 2)), rate(2, 3), rate(3, 5)]
    assert price(core_host_rates=rates) == ("rate_card", 1.5)


@pytest.mark.parametrize(
    ("is_named", "expected"), [(True, ("rate_card", 1)), (False, ("none", None))]
)
def test_a_host_that_may_be_on_the_bill_takes_only_a_rate_that_names_it(price, is_named, expected):
    unmatched = [{**span(0, 150), "is_billed": True}]
    rates = [rate(1, 2, names_the_host=is_named)]
    assert price(core_host_rates=rates, core_unmatched_spans=unmatched) == expected
