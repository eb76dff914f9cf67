"""The forecast, offers and the journal's accounts, on one quarter that can be worked on paper."""

from decimal import Decimal

import pytest

from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.queries.planning import Offer, read_on_demand_use, read_outlook, replay
from support.scenario import DAY, Scenario, cur_line, iso, moment

JANUARY, FEBRUARY, MARCH, APRIL = -60, -29, -1, 30  # the day numbers of their first days
RESERVATION = {
    "reservation_reservation_a_r_n": "arn:aws:ec2:us-east-1:1:reserved-instances/r-1",
    "reservation_end_time": "2026-05-01T00:00:00Z",
}
SETTINGS = """
    teams.rules = [{ team = "alignment", from_team = "tuning", valid_from = 2026-03-11 }]
    dimensions.project.keys = ["project"]
    [finance]
    reporting_currency = "USD"
    exchange_rates = [{ currency = "EUR", rate = 2 }]
    shared_cost.tax = "proportional"
    planned = [{ name = "Pretrain", cost = 2000, valid_from = 2026-05-22, valid_to = 2026-06-11 }]
    budgets = [
        { team = "tuning", monthly = 3100 },
        { team = "serving", monthly = 310, valid_to = 2026-03-02 },
        { team = "serving", monthly = 620 },
    ]
    cost_centres = [{ team = "tuning", code = "T" }, { team = "serving", code = "S" }]
    journal.rules = [
        { kind = "inference", account = 5000 },
        { part = "tax", account = 7000 },
        { dimensions.project = "shop-*", account = 1700 },
    ]
    [[finance.invoices]]
    month = "2026-03"
    provider = "aws"
    total = 135.02
    tolerance = 0.05
    explained = [{ amount = 25, reason = "Late fee" }]
"""


def add_aws(scenario):
    """A reserved machine costs 12 a day, prepaid, and would cost 20 on demand."""
    machine = {"usage_type": "BoxUsage:g5.xlarge", "tags": {"user_team": "serving"}}
    for day in range(JANUARY, APRIL):
        line = cur_line(day * DAY, (day + 1) * DAY, "0", type="DiscountedUsage", **machine)
        line |= {"reservation_effective_cost": 12, "pricing_public_on_demand_cost": 20}
        month = {"bill_billing_period_start_date": f"{moment(day * DAY):%Y-%m}-01T00:00:00Z"}
        scenario.add("cur.csv", line | month | RESERVATION)
    other = {"resource": "", "usage_type": "Other"}
    web = {"user_team": "web", "user_project": "shop-2"}
    scenario.add("cur.csv", cur_line(cost="93", tags=web, **other))
    scenario.add("cur.csv", cur_line(cost="17", type="Tax", tags={}, **other))
    scenario.run("service", 0, 10 * DAY, host="i-1", kind="inference")


def add_nuage(scenario):
    """At 1 euro an hour: one GPU throughout, and in March three more for 6 hours of each day."""
    machine = {"provider": "nuage", "currency": "EUR", "gpu_model": "H100", "team": "tuning"}
    for day in range(JANUARY, APRIL):
        for gpus, hours in [(1, 24), (3, 6)][: 1 + (day >= MARCH)]:
            times = {"started_at": iso(day * DAY), "ended_at": iso(day * DAY + 60 * hours)}
            size = {"resource_id": f"box-{gpus}", "gpu_count": gpus, "cost": gpus * hours}
            scenario.add("costs.csv", machine | times | size)


@pytest.fixture(scope="module")
def quarter(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("planning"))
    add_aws(scenario)
    add_nuage(scenario)
    scenario.settings(SETTINGS)
    return scenario.analyze()


def test_the_company_view_is_in_one_currency(quarter):
    assert quarter.rows(
        "select provider, purchase_option, currency, cost, cost_per_gpu_hour "
        "from monthly_by_provider where month = '2026-03'"
    ) == [("aws", "committed", "USD", 31 * 12, 0.5), ("nuage", None, "USD", 31 * 84, 2)]


def test_the_forecast_adds_expiries_and_plans_to_the_run_rate(quarter):
    assert quarter.rows(
        "select run_rate, expiries, planned, back_tests from forecast "
        "where month = '2026-03' and months_ahead <= 3"
    ) == [(30 * 96, 0, 0, 2), (31 * 96, 31 * 8, 1000, 1), (30 * 96, 30 * 8, 1000, 0)]


def test_its_error_is_that_of_forecasts_whose_result_was_known(quarter):
    errors = quarter.rows("select error_pct from forecast where months_ahead = 1")
    missed, spent = 31 * 36, 28 * 60 + 31 * 96
    assert errors == [(None,), (0,), (pytest.approx(100 * missed / spent),)]


def test_a_commitment_has_its_coverage_and_the_cost_of_a_lapse(quarter):
    with open_warehouse(quarter.home) as warehouse:
        outlook = read_outlook(warehouse)
    assert [tuple(row.values()) for row in outlook.cover] == [("aws", 100, 100), ("nuage", 0, None)]
    (lapse,) = outlook.lapses
    assert (lapse["monthly_lapse_cost"], lapse["is_near"]) == (Decimal("243.33"), True)


@pytest.mark.parametrize(("gpus", "covered"), [(1, 2160), (2, 2160 + 186), (9, 2160 + 3 * 186)])
def test_an_offer_is_replayed_hour_by_hour(quarter, gpus, covered):
    with open_warehouse(quarter.home) as warehouse:
        result = replay(Offer(gpus, Decimal("0.6"), 12), read_on_demand_use(warehouse))
    fees = gpus * 2160 * 0.6
    assert float(result.saving) == pytest.approx(covered - fees)
    assert float(result.break_even_utilisation) == pytest.approx(0.6)
    assert float(result.break_even_months) == pytest.approx(12 * fees / covered)


def test_the_command_forecasts_and_tests_an_offer(quarter):
    assert "would cost $243.33 a month more" in quarter.command("plan").stdout
    offer = "plan", "--gpus", 1, "--price", 0.6
    assert "saved €864.00 over the last 90 days" in quarter.command(*offer).stdout
    assert "There are: H100 at nuage" in quarter.command(*offer, "--model", "B200").stderr
    assert "needs --gpus" in quarter.command("plan", "--price", 2).stderr


def test_the_journal_follows_account_rules_and_ties_to_the_invoice(quarter):
    assert quarter.rows(
        "select entry, account, cost_centre, (debit - credit)::double from journal "
        "where month = '2026-03' and vendor = 'aws'"
    ) == [
        ("amortisation", "Prepaid commitments", None, -372),
        ("cost", "1700", None, 93),
        ("cost", "5000", "S", 120),
        ("cost", "7000", "S", 13.6),
        ("cost", "7000", None, 3.4),
        ("cost", "Cloud and GPU expense", "S", 252),
        ("difference", "Invoice differences", None, 25.02),
        ("invoice", "Accounts payable", None, -135.02),
    ]


def test_budgets_and_cost_centres_follow_their_dates_and_a_rename(quarter):
    assert quarter.rows(
        "select team, budget from budgets where month = '2026-03' and budget is not null"
    ) == [("alignment", 2100), ("serving", 610), ("tuning", 1000)]
    assert quarter.rows("select team, total from chargeback where cost_centre = 'T'")[-2:] == [
        ("alignment", 21 * 42),
        ("tuning", 10 * 42),
    ]
