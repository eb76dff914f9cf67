"""The finance views and chargeback.csv, on cases small enough to work out on paper."""

import csv
import io
from decimal import ROUND_HALF_UP, Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuledger.models.database import fetch_rows
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.formats import cents_adding_up
from gpuledger.reports.queries.chargeback import chargeback_csv
from support.model_runs import spoil
from support.scenario import DAY, Scenario, cur_line, iso

FEBRUARY, MARCH, APRIL = -29, -1, 30  # the day numbers of their first days


def rows(scenario, query):
    with open_warehouse(scenario.home) as warehouse:
        return fetch_rows(warehouse, query)


def csv_rows(scenario, month=None):
    with open_warehouse(scenario.home) as warehouse:
        return list(csv.DictReader(io.StringIO(chargeback_csv(warehouse, month))))


def rent(scenario, team, days, cost, currency="USD", **cells):
    for day in days:
        times = {"started_at": iso(day * DAY), "ended_at": iso((day + 1) * DAY)}
        machine = {"provider": "cloud", "resource_id": f"{team}-1", "gpu_count": 1, "team": team}
        scenario.add("costs.csv", {**machine, **times, "cost": cost, "currency": currency, **cells})


@pytest.fixture(scope="module")
def quarter(tmp_path_factory):
    """A bill alone, from 1 February to 10 April."""
    scenario = Scenario(tmp_path_factory.mktemp("quarter"))
    end = APRIL + 10
    rent(scenario, "vision", range(FEBRUARY, MARCH), 48, gpu_model="A100")
    rent(scenario, "vision", range(MARCH, end), 72, gpu_model="A100")
    rent(scenario, "speech", range(MARCH, end), 120, gpu_model="H100", purchase_option="committed")
    rent(scenario, "search", range(MARCH, MARCH + 10), 10, "EUR")
    rent(scenario, "search", range(MARCH + 10, end - 3), 20, "EUR")
    rent(scenario, "search", range(end - 3, end), 41, "EUR")
    rent(scenario, "tokyo", [MARCH], "1000.4", "JPY")
    rent(scenario, "london", [MARCH, MARCH + 1, MARCH + 2], "0.333333333337", "GBP")
    rent(scenario, "london", [APRIL], "0.777777777771", "GBP")
    scenario.settings("""
        teams.aliases = { cv = "vision" }
        [finance]
        reporting_currency = "USD"
        ledger_code = "6400"
        exchange_rates = [
            { currency = "EUR", rate = 1.5 }, { currency = "EUR", rate = 2, month = "2026-04" },
        ]
        invoices = [
            { month = "2026-02", provider = "Cloud", total = 1000 },
            { month = "2026-02", provider = "cloud", total = 344 },
            { month = "2026-03", provider = "cloud", total = 5952.01, currency = "USD" },
            { month = "2026-03", provider = "cloud", total = 1000, currency = "JPY" },
            { month = "2026-03", provider = "other", total = 5 },
        ]
        budgets = [
            { team = "cv", monthly = 2000, valid_from = 2026-04-01 },
            { team = "Vision", monthly = 2500 },
            { team = "search", monthly = 600, currency = "EUR" },
            { team = "visoin", monthly = 1 },
            { monthly = 9000 },
        ]
        cost_centres = [
            { team = "vision", code = "0410", valid_to = 2026-04-01 },
            { team = "vision", code = "0420", ledger_code = 6410 },
        ]
    """)
    return scenario.analyze()


def test_each_export_is_tied_to_its_invoices(quarter):
    assert quarter.rows(
        "select month, provider, currency, status, difference, is_final from reconciliation "
        "where month < '2026-04'"
    ) == [
        ("2026-02", "cloud", "USD", "tied", 0, True),
        ("2026-03", "cloud", "EUR", "export_only", None, False),
        ("2026-03", "cloud", "GBP", "export_only", None, False),
        ("2026-03", "cloud", "JPY", "tied", 0, True),
        ("2026-03", "cloud", "USD", "differs", Decimal("0.01"), False),
        ("2026-03", "other", None, "no_export", None, False),
    ]


def test_settings_that_miss_their_mark_are_noticed(quarter):
    assert set(quarter.rows("select kind, subject from notices")) >= {
        ("invoice_differs", "cloud 2026-03"),
        ("invoice_without_export", "other 2026-03"),
        ("unknown_team", "visoin"),
        ("no_exchange_rate", "JPY"),
        ("budget_in_other_currency", "all teams"),
    }
    assert quarter.value("select count(*) from notices where kind = 'unknown_team'") == 1


def test_a_change_in_spend_is_split_into_days_volume_mix_and_price(quarter):
    assert quarter.rows(
        "select days, is_part_month, daily_cost, previous_cost, columns('_effect$'), cost "
        "from spend_changes where currency = 'USD'"
    ) == [
        (28, False, 48, None, None, None, None, None, None, 1344),
        (31, False, 192, 1344, 144, 1488, 2232, 744, 0, 5952),
        (10, True, 192, 5952, -4032, 0, 0, 0, 0, 1920),
    ]


def test_the_effects_add_up_in_every_currency_also_when_spend_stops(quarter):
    assert quarter.rows(
        "select month, currency, cost - previous_cost - days_effect - volume_effect - mix_effect "
        "- price_effect - other_effect from spend_changes "
        "where currency <> 'USD' and previous_cost is not null"
    ) == [("2026-04", "EUR", 0), ("2026-04", "GBP", 0), ("2026-04", "JPY", 0)]


def test_budgets_have_a_forecast_a_floor_and_last_months_error(quarter):
    april = {
        row[0]: row[1:]
        for row in quarter.rows(
            "select team, budget, cost, committed_floor, forecast_low, forecast, forecast_high, "
            "last_month_error from budgets where month = '2026-04' and currency = 'USD'"
        )
    }
    assert april["vision"] == (2000, 720, 720, 2160, 2160, 2160, 0)
    assert april["speech"] == (None, 1200, 3600, 3600, 3600, 3600, 0)
    # Its last 14 whole days cost 5 x 30, 7 x 40 and 2 x 82.
    # On 10 March it was heading for 465, not 780.
    assert april["search"] == (1200, 526, 526, 1126, 1566, 1914, -315)
    assert april[None][:2] == (9000, 720 + 1200 + 526)


def test_a_finished_month_is_its_own_forecast_and_a_currency_with_no_rate_stays_apart(quarter):
    assert quarter.rows(
        "select currency, cost, forecast_low, forecast_high, days_left from budgets "
        "where month = '2026-03' and team is null and currency <> 'GBP' order by currency"
    ) == [("JPY", *[Decimal("1000.4")] * 3, 0), ("USD", *[5952 + 780] * 3, 0)]
    assert quarter.rows(
        "select forecast from daily_forecasts where team = 'vision' and day <= '2026-02-03'"
    ) == [(None,), (None,), (1344,)]


def test_a_provider_whose_bill_lags_is_forecast_and_not_taken_as_free(scenario):
    rent(scenario, "vision", range(MARCH, MARCH + 20), 10)
    rent(scenario, "speech", range(MARCH, MARCH + 8), 100, provider="slow")
    scenario.run("unpriced", 25 * DAY, 26 * DAY, host="owned")
    scenario.ingest()
    assert scenario.model(
        "budgets", "team, cost, forecast_low, forecast, forecast_high, days_left"
    ) == [
        ("speech", 800, *[3100] * 3, 11),
        ("vision", 200, *[310] * 3, 11),
        (None, 1000, *[3410] * 3, 11),
    ]


def test_no_view_loses_a_digit_of_the_ledger(quarter):
    views = {"budgets": "cost", "spend_changes": "cost", "chargeback": "total"}
    for view, column in views.items():
        assert quarter.value(
            f"select max({column}) from {view} where month = '2026-03' and currency = 'GBP'"
        ) == Decimal("1.000000000011")


def test_chargeback_has_the_cost_centre_of_its_month_and_the_original_currency(quarter):
    def centres(month):
        return [
            (row["team"], row["currency"], row["total"], row["cost_centre"], row["ledger_code"])
            for row in csv_rows(quarter, month)
        ]

    assert centres("2026-03") == [
        ("search", "EUR", "520.00", "", "6400"),
        ("london", "GBP", "1.00", "", "6400"),
        ("tokyo", "JPY", "1000.40", "", "6400"),
        ("speech", "USD", "3720.00", "", "6400"),
        ("vision", "USD", "2232.00", "0410", "6400"),
    ]
    assert centres(None)[-2:] == [
        ("vision", "USD", "3576.00", "0410", "6400"),
        ("vision", "USD", "720.00", "0420", "6410"),
    ]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """An hour of eight GPUs at 10 each: teams hold 1, 1 and 2, and platform's other 4 idle."""
    scenario = Scenario(tmp_path_factory.mktemp("shared"))
    platform = {"user_name": "node", "user_team": "platform"}
    small = {"usage_type": "BoxUsage:g5.xlarge"}
    plan = {"savings_plan_savings_plan_a_r_n": "plan"}
    other = {"resource": "", "tags": {}, "usage_type": "Other"}
    scenario.add(
        "cur.csv",
        cur_line(cost="80", tags=platform),
        cur_line(cost="0.02", tags=platform, usage_type="DataTransfer-Out-Bytes"),
        cur_line(
            **small,
            **plan,
            cost="9",
            resource="i-2",
            type="SavingsPlanCoveredUsage",
            tags={"user_name": "lab-17"},
            savings_plan_savings_plan_effective_cost="6",
        ),
        cur_line(**small, **plan, cost="-9", resource="", type="SavingsPlanNegation", tags={}),
        cur_line(
            **other,
            **plan,
            cost="8",
            type="SavingsPlanRecurringFee",
            savings_plan_total_commitment_to_date="8",
            savings_plan_used_commitment="6",
        ),
        cur_line(**small, cost="3", resource="i-3", tags={"user_project": "a*b", "user_env": "x"}),
        cur_line(**small, cost="1", resource="i-4", tags={"user_owner": "kim"}),
        cur_line(**other, cost="7.005", type="Tax"),
        cur_line(**other, cost="-5", type="Credit"),
        cur_line(**other, cost="4", type="Fee", line_item_product_code="AWSSupportBusiness"),
        cur_line(**other, cost="11", line_item_product_code="AmazonS3"),
    )
    for team, gpus in {"=1+1": "0", "<b>R&D #1": "1", "研究": "2 3"}.items():
        scenario.run(f"run-{gpus}", 0, 60, team=team, gpu_indices=gpus)
    scenario.samples(0, 60, 90, gpus=range(4))
    scenario.samples(0, 60, 0, gpus=range(4, 8))
    scenario.samples(0, 60, 0, host="lab-17")
    scenario.run("local", 0, 60, host="owned", team="研究")
    scenario.samples(0, 60, 0, host="owned", gpus=(0, 1))
    scenario.ingest()
    return scenario


def with_settings(scenario, text=""):
    scenario.settings(f"""
        rate_card = [{{ hosts = "owned", per_gpu_hour = 2.5 }}]
        finance.invoices = [{{ month = "2026-03", provider = "aws", total = 109.03 }}]
        {text}
    """)
    scenario.build()
    return scenario


def test_the_bridge_goes_from_the_export_to_effective_cost(shared):
    (bridge,) = rows(with_settings(shared), "from reconciliation")
    assert bridge["status"] == "tied"
    assert {name: value for name, value in bridge.items() if isinstance(value, Decimal)} == {
        "invoice_total": Decimal("109.03"),
        **dict.fromkeys(("difference", "explained", "unexplained", "tolerance"), 0),
        "export_total": Decimal("109.025"),
        "tax": Decimal("7.005"),
        "support": 4,
        "credits": -5,
        "commitment_fees": 8,
        "other_services": 11,
        "billed_gpu_cost": Decimal("84.02"),
        "amortisation": 6,
        "unused_commitment": 2,
        "effective_gpu_cost": Decimal("92.02"),
        "effective_non_gpu_cost": Decimal("17.005"),
        "effective_total": Decimal("109.025"),
    }


def test_waste_is_cash_only_where_the_bill_would_fall(shared):
    assert with_settings(shared).rows(
        "select is_cash, category, sum(cost) from monthly_waste group by all order by all"
    ) == [(False, "idle", 40 + 6 + 5), (False, "unused_commitment", 2)]


def test_by_default_the_owner_pays_and_names_stay_text(shared):
    assert [
        (row["team"], row["total"], row["estimated"], row["unallocated"], row["non_gpu"])
        for row in csv_rows(with_settings(shared))
    ] == [
        ("<b>R&D #1", "10.00", "0.00", "0.00", "0.00"),
        ("'=1+1", "10.00", "0.00", "0.00", "0.00"),
        ("platform", "40.02", "0.00", "40.00", "0.00"),
        ("unowned", "29.01", "2.50", "6.00", "17.01"),
        ("研究", "20.00", "2.50", "0.00", "0.00"),
    ]


def test_the_suggested_rules_claim_the_unowned_spend(shared):
    suggested = rows(with_settings(shared), "from unowned_spend")
    assert [
        (row["condition"], row["pattern"], row["cost"], row["may_name_a_person"])
        for row in suggested
    ] == [
        ("host", "lab-*", 6, False),
        ("tag", "project=a[*]b", 3, False),
        ("host", "owned", Decimal("2.5"), False),
        ("account", "012345678901", 2, False),
        ("tag", "owner=kim", 1, True),
    ]
    specific_first = sorted(suggested, key=lambda row: row["condition"] == "account")
    with_settings(
        shared,
        "".join(
            f'[[teams.rules]]\nteam = "{row["rank"]}"\nonly_if_unowned = true\n'
            f'{row["condition"]} = "{row["pattern"]}"\n'
            for row in specific_first
        ),
    )
    assert shared.totals("team", "team_rule like 'teams%' and category <> 'non_gpu'") == {
        str(row["rank"]): row["cost"] for row in suggested
    }


def test_pools_are_shared_by_use_or_go_to_a_central_team(shared):
    with_settings(
        shared,
        'finance.shared_cost = { unallocated = "proportional", overhead = "central", '
        'central_team = "IT" }',
    )
    paid = csv_rows(shared)
    # The 46 of unallocated capacity follows 44 of direct cost. The owned host is its own pool.
    assert [(row["team"], row["total"], row["estimated"]) for row in paid] == [
        ("<b>R&D #1", "20.46", "0.00"),
        ("'=1+1", "20.45", "0.00"),
        ("IT", "0.02", "0.00"),
        ("platform", "0.00", "0.00"),
        ("unowned", "27.19", "0.00"),
        ("研究", "40.91", "5.00"),
    ]
    assert sum(Decimal(row["total"]) for row in paid) == Decimal("109.03")
    for row in paid:
        parts = (row[part] for part in ("direct", "unallocated", "overhead", "non_gpu"))
        assert sum(map(Decimal, parts)) == Decimal(row["total"])


def test_a_build_that_shares_out_more_than_the_ledger_holds_is_refused(shared, monkeypatch):
    spoil(monkeypatch, "chargeback", "select * replace (total + 0.000000000001 as total) from {}")
    with pytest.raises(GpuledgerError, match="chargeback_equals_ledger"):
        with_settings(shared, "assumed_currency = 'USD'")


def test_job_records_alone_give_hours_and_no_money_and_a_team_can_be_renamed_at_a_date(scenario):
    scenario.job(1, 0, 60, state="OUT_OF_MEMORY", Account="asr")
    scenario.job(2, DAY, DAY + 120, Account="ASR-lab")
    scenario.settings("""
        teams.aliases = { asr-lab = "asr" }
        teams.rules = [{ team = "speech", from_team = "asr", valid_from = 2026-03-03 }]
    """)
    scenario.analyze()
    assert [
        (row["team"], row["currency"], row["total"], row["estimated"], row["gpu_hours"])
        for row in csv_rows(scenario)
    ] == [("asr", "", "", "", "1.00"), ("speech", "", "", "", "2.00")]
    assert scenario.rows("select is_cash, gpu_hours, cost from monthly_waste") == [(None, 1, None)]
    for view in ("reconciliation", "spend_changes", "budgets"):
        assert scenario.rows(f"from {view}") == []


@given(st.lists(st.decimals(-(10**12), 10**12, places=12), max_size=30))
def test_rounded_rows_add_up_and_each_stays_within_a_cent(amounts):
    rounded = cents_adding_up(amounts)
    assert sum(rounded) == sum(amounts, Decimal(0)).quantize(Decimal("0.01"), ROUND_HALF_UP)
    assert all(abs(a - b) < Decimal("0.01") for a, b in zip(amounts, rounded, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('exchange_rates = [{ currency = "EUR", rate = 1 }]', "needs `reporting_currency`"),
        (
            'reporting_currency = "eur"\nexchange_rates = [{ currency = "EUR", rate = 2 }]',
            "EUR is the reporting currency",
        ),
        (
            'reporting_currency = "USD"\n'
            'exchange_rates = [{ currency = "EUR", rate = 1 }, { currency = "eur", rate = 2 }]',
            "EUR has 2 rates for every month",
        ),
        ('invoices = [{ month = "March", provider = "aws", total = 1 }]', "as YYYY-MM"),
        ('shared_cost.overhead = "even"', "'owner', 'proportional' or 'central'"),
    ],
)
def test_a_bad_finance_setting_is_explained(scenario, text, message):
    scenario.settings(f"[finance]\n{text}")
    with pytest.raises(GpuledgerError, match=message):
        load_settings(scenario.home.settings_file)
