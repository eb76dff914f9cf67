import re
import shutil
from decimal import Decimal

import pytest

from gpuledger.models.database import connect
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES
from support.cloud_bills import azure_line, gcp_line, json_lines
from support.scenario import Scenario, as_csv, cur_line, focus_line, iso
from support.stored_rows import stored

COSTS = "charge_type, billed_cost::double, effective_cost::double"
LEGACY_ROW = {
    "bill/BillingPeriodStartDate": "2026-03-01T00:00:00Z",
    "lineItem/UsageAccountId": "012345678901",
    "lineItem/UsageStartDate": iso(0),
    "lineItem/UsageEndDate": iso(60),
    "lineItem/UsageType": "USW2-BoxUsage:g5.12xlarge",
    "lineItem/UnblendedCost": "1.81E-8",
    "lineItem/CurrencyCode": "USD",
    "resourceTags/user:Team": "vision",
    "resourceTags/user:Name": "",
}


def loaded(scenario, columns, model="stg_bill_lines", **options):
    scenario.ingest(**options)
    return scenario.model(model, columns)


def test_a_legacy_cur_keeps_leading_zeros_tiny_costs_and_tags(scenario):
    scenario.write("cur.csv", [LEGACY_ROW])
    assert loaded(scenario, "account, team, gpu_hours, cost", "ledger") == [
        ("012345678901", "vision", 4, Decimal("0.0000000181"))
    ]


def test_a_parquet_cur_has_its_own_types(scenario):
    tag_columns = [
        "map {'user_team': 'vision'} as resource_tags",
        "'vision' as resource_tags_user_team",
        "[{'key': 'user_team', 'value': 'vision'}] as resource_tags",
        "map {'resourceTags/user:team': 'vision', 'accountTag/team': 'all'} as tags",
    ]
    for account, tags in enumerate(tag_columns):
        connect().execute(
            f"""
            copy (
                select timestamptz '2026-03-02 01:00+01' as line_item_usage_start_date,
                    timestamp '2026-03-02 01:00' as line_item_usage_end_date,
                    0.1::double as line_item_unblended_cost, 1.0::double as line_item_usage_amount,
                    'USD' as line_item_currency_code, '{account}' as bill_payer_account_id,
                    map {{'instance_type': 'p5.48xlarge'}} as product, {tags}
            ) to '{scenario.folder}/part-{account}.snappy.parquet'
            """
        )
    assert loaded(scenario, "account, day::varchar, team, gpu_hours, cost", "ledger") == [
        (account, "2026-03-02", "vision", 8, Decimal("0.1")) for account in "0123"
    ]


def test_reserved_instances_are_amortised(scenario):
    arn = {"reservation_reservation_a_r_n": "ri"}
    unused = {
        "reservation_unused_amortized_upfront_fee_for_billing_period": "1",
        "reservation_unused_recurring_fee": "2",
    }
    scenario.add(
        "cur.csv",
        cur_line(cost="0", type="DiscountedUsage", reservation_effective_cost="5", **arn),
        cur_line(cost="1000", type="Fee", **arn),
        cur_line(cost="30", type="RIFee", **unused, **arn),
    )
    assert loaded(scenario, COSTS) == [
        ("DiscountedUsage", 0, 5),
        ("Fee", 1000, 0),
        ("RIFee", 30, 3),
    ]


def test_only_the_refund_of_a_plans_fee_is_zeroed_with_it(scenario):
    refund = {"type": "Refund", "line_item_product_code": "ComputeSavingsPlans"}
    returned = "Refund for one-time fee for Savings Plan ID 1"
    scenario.add(
        "cur.csv",
        cur_line(cost="1000", type="SavingsPlanUpfrontFee"),
        cur_line(cost="-1000", line_item_line_item_description=returned, **refund),
        cur_line(cost="-50", line_item_line_item_description="Enterprise discount", **refund),
    )
    assert loaded(scenario, COSTS) == [
        ("Refund", -1000, 0),
        ("Refund", -50, -50),
        ("SavingsPlanUpfrontFee", 1000, 0),
    ]


def test_net_columns_are_used_and_the_discount_is_not_taken_twice(scenario):
    scenario.add(
        "cur.csv",
        cur_line(cost="10", line_item_net_unblended_cost="9"),
        cur_line(cost="4", line_item_net_unblended_cost="0"),
        cur_line(cost="2", type="Tax"),
        cur_line(cost="-5", type="EdpDiscount"),
        cur_line(
            cost="10",
            type="SavingsPlanRecurringFee",
            line_item_net_unblended_cost="9",
            savings_plan_total_commitment_to_date="10",
            savings_plan_used_commitment="8",
            savings_plan_net_recurring_commitment_for_billing_period="9",
        ),
    )
    assert loaded(scenario, COSTS) == [
        ("EdpDiscount", 0, 0),
        ("SavingsPlanRecurringFee", 9, 1.8),
        ("Tax", 2, 2),
        ("Usage", 0, 0),
        ("Usage", 9, 9),
    ]


def test_a_cur_with_no_amortised_columns_warns_and_loses_no_money(scenario):
    types = {
        "SavingsPlanCoveredUsage": "12",
        "SavingsPlanNegation": "-12",
        "SavingsPlanRecurringFee": "10",
    }
    scenario.write("cur.csv", [cur_line(cost=cost, type=name) for name, cost in types.items()])
    assert loaded(scenario, "sum(effective_cost)") == [(10,)]
    assert scenario.messages.has("effective cost of its savings plan lines is absent")


@pytest.mark.parametrize(
    "line", [cur_line(), focus_line(Tags='{"team": "a"}')], ids=["cur", "focus"]
)
def test_any_optional_column_may_be_missing(scenario, line):
    required = {
        "line_item_usage_start_date",
        "line_item_unblended_cost",
        "ChargePeriodStart",
        "BilledCost",
    }
    optional = sorted(set(line) - required)
    for number, dropped in enumerate([*([name] for name in optional), optional]):
        row = {name: value for name, value in line.items() if name not in dropped}
        scenario.write(
            f"{number}.csv", [{**row, "line_item_operation": number, "x_Operation": number}]
        )
    one_line = Decimal(line.get("BilledCost", "8"))
    assert loaded(scenario, "sum(cost)", "ledger", mode="add") == [
        (one_line * (len(optional) + 1),)
    ]


@pytest.mark.parametrize(
    ("effective", "warning"),
    [
        ("1", "looks rounded"),
        ("1.01", "looks rounded"),
        ("0", "looks absent"),
        ("NULL", "is absent"),
        ("0.9054", None),
    ],
)
def test_suspect_effective_costs_are_warned_of(scenario, effective, warning):
    scenario.ingest(scenario.write("focus.csv", [focus_line(EffectiveCost=effective)]))
    assert [warning in text for text in scenario.messages.warnings] == ([True] if warning else [])


def test_unreadable_tags_never_drop_the_cost_and_braces_are_optional(scenario):
    scenario.write(
        "focus.csv",
        [focus_line(Tags='"team": "ops","env": null'), focus_line(60, 120, Tags="{oops")],
    )
    assert loaded(scenario, "team, cost::double", "ledger") == [("ops", 1.006), ("unowned", 1.006)]
    assert scenario.messages.has("not JSON")


def test_a_bill_with_no_currency_is_kept_apart_unless_one_is_assumed(scenario):
    scenario.write("focus.csv", [focus_line(BillingCurrency="")])
    assert loaded(scenario, "currency, cost::double", "ledger") == [(None, 1.006)]
    scenario.settings('assumed_currency = "CHF"')
    assert loaded(scenario, "currency, effective_cost::double") == [("CHF", 1.006)]


def test_every_bills_currency_is_a_code(scenario):
    scenario.write("focus.csv", [focus_line(BillingCurrency="$")])
    scenario.write("azure.csv", [azure_line(BillingCurrency="48")])
    scenario.write("gcp.jsonl", json_lines([gcp_line(currency="EURO")]))
    with pytest.raises(GpuledgerError) as raised:
        scenario.ingest()
    assert str(raised.value).count("is not a code such as USD") == 3


def test_a_gpu_count_that_no_machine_has_is_unknown(scenario):
    counts = ("4", "nan", "inf", "-8", "1e15")
    lines = [focus_line(SkuPriceDetails=f'{{"GpuCount": "{count}"}}') for count in counts]
    scenario.ingest(scenario.write("focus.csv", lines))
    assert stored(scenario, BILL_LINES, "gpu_count") == [(4,), *[(None,)] * 4]


def test_a_bill_with_only_a_header_is_an_empty_ledger(scenario):
    scenario.write("cur.csv", as_csv([cur_line()]).splitlines()[0])
    assert loaded(scenario, "count(*)", "ledger") == [(0,)]


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("good"))
    scenario.ingest(scenario.write("good.csv", [cur_line()]))
    return scenario


@pytest.mark.parametrize(
    ("bad_row", "message"),
    [
        (
            cur_line(cost="12,5x"),
            "line 5, column line_item_unblended_cost: '12,5x' is not a clear amount",
        ),
        (cur_line(cost="NaN"), "line 5, column line_item_unblended_cost"),
        (cur_line(cost=""), "line 5, column line_item_unblended_cost: the empty cell needs a cost"),
        (
            cur_line(line_item_currency_code="US Dollar"),
            "line 5, column line_item_currency_code: 'US Dollar' is not a code such as USD",
        ),
        (cur_line(amount="many"), "line 5, column line_item_usage_amount"),
        (
            cur_line(line_item_usage_end_date="2026-03-02T30:00:00Z"),
            "line 5, column line_item_usage_end_date",
        ),
        (
            cur_line(60, 0),
            "line 5, column line_item_usage_end_date: '2026-03-02T00:00:00Z' is before the start",
        ),
        ("2026-03-02T00:00:00Z,USD\n", "line 5: it has 2 cells where there should be 11"),
    ],
)
def test_a_bad_cell_refuses_the_delivery_and_changes_nothing(scenario, good, bad_row, message):
    shutil.copytree(good.folder.parent, scenario.folder.parent, dirs_exist_ok=True)
    before = scenario.stored_state()
    text = as_csv([cur_line(600, resource="two\nlines")]) + "\n"
    scenario.write(
        "bad.csv",
        text + (bad_row if isinstance(bad_row, str) else as_csv([bad_row]).partition("\n")[2]),
    )
    scenario.samples(0, 60, 90)
    with pytest.raises(GpuledgerError, match=re.escape(f"bad.csv, {message}")):
        scenario.ingest()
    assert scenario.stored_state() == before


def test_a_bill_with_no_cost_column_is_refused_and_not_skipped(scenario):
    scenario.write(
        "focus.csv", [{name: cell for name, cell in focus_line().items() if name != "BilledCost"}]
    )
    scenario.run("r", 0, 60)
    with pytest.raises(GpuledgerError, match="has no column BilledCost"):
        scenario.ingest()


def test_a_commitments_purchase_has_no_effective_cost_once_its_hours_do(scenario):
    def purchase(provider, plan):
        bought = {"ChargeCategory": "Purchase", "BilledCost": 60, "EffectiveCost": 60}
        return focus_line(ProviderName=provider, CommitmentDiscountId=plan, **bought)

    used = {"CommitmentDiscountStatus": "Used", "PricingCategory": "Standard", "BilledCost": 0}
    covered = focus_line(ProviderName="x", CommitmentDiscountId="spread", EffectiveCost=60, **used)
    rows = [purchase("Microsoft", "a"), purchase("x", "spread"), purchase("x", "whole"), covered]
    scenario.ingest(scenario.write("focus.csv", rows))
    assert stored(scenario, BILL_LINES, "commitment_id, effective_cost, purchase_option") == [
        ("a", 0, None),
        ("spread", 0, None),
        ("spread", 60, "committed"),
        ("whole", 60, None),
    ]
    assert scenario.messages.has("2 purchases of commitments")
