"""Prices from the settings: contracts, and the rate card for exports with no costs."""

from datetime import datetime

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from support.gpu_cloud_bills import coreweave_line
from support.scenario import DAY, Scenario, focus_line

TERM = "valid_from = 2026-03-02\nvalid_to = 2026-03-04\n"
SETTINGS = f"""
[[contracts]]
name = "reserved"
provider = "CoreWeave"
gpus = 16
gpu_model = "H100"
hosts = "cw-*"
total = 1536
team = "platform"
{TERM}
[[contracts]]
name = "prepaid"
provider = "acme"
gpus = 2
gpu_model = "B200"
per_gpu_hour = 5
billed_as = "Prepayment*"
{TERM}
[[contracts]]
name = "colo"
provider = "lambda"
gpus = 4
hosts = "lambda-*"
per_gpu_hour = 1
currency = "EUR"
valid_from = 2026-03-02
valid_to = 2027-03-02

[[rate_card]]
provider = "coreweave"
gpu_model = "H100"
per_gpu_hour = 6
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("contracts"))
    scenario.settings(SETTINGS)
    by_plan = {"AvailabilityZone": None, "x_ClusterName": None}
    reserved = [
        coreweave_line(start, PricingQuantity=12, PricingCategory="Committed", **by_plan)
        for start in range(0, 2 * DAY, 60)
    ]
    burst = coreweave_line(PricingQuantity=8, PricingCategory="Standard", **by_plan)
    unpriced = coreweave_line(SkuId="gd-8xl40-i128", PricingQuantity=8, **by_plan)
    scenario.write("plans.csv", [*reserved, burst, unpriced])
    scenario.write("again.csv", reserved[:5])
    scenario.write("places.csv", [coreweave_line(60, PricingQuantity=12)])
    scenario.samples(0, 60, 0, gpus=range(8), host="cw-1", gpu_model="H100")

    acme = {"ProviderName": "acme", "ConsumedUnit": "GPU hours", "ChargeDescription": "B200 GPU"}
    free = {"BilledCost": 0, "EffectiveCost": 0}
    fee = {"ChargeDescription": "Prepayment, B200 GPU", "BilledCost": 480, "EffectiveCost": 480}
    scenario.write(
        "acme.csv",
        [
            focus_line(0, DAY, **acme, **free),
            focus_line(DAY, 2 * DAY, **acme, **free, ConsumedQuantity=60),
            focus_line(**{**acme, **fee}, ResourceId=""),
        ],
    )
    scenario.samples(0, 60, 90, host="lambda-1")
    return scenario.analyze()


def test_a_usage_export_counts_once_and_is_priced_by_contract_or_rate_card(home):
    where = "provider = 'coreweave' and category <> 'unused_commitment'"
    by = "gpu_model, purchase_option, cost_basis, host"
    assert home.totals(by, where, "gpu_hours") == {
        ("H100", "committed", "rate_card", "cw-1"): 8,
        ("H100", "committed", "rate_card", None): 12 * 48 - 8,
        ("H100", "on_demand", "rate_card", None): 8,
        ("L40", None, "none", None): 8,
    }
    assert home.totals("purchase_option", where) == {"committed": 1152, "on_demand": 48, None: None}
    assert home.rows("select subject from notices where kind = 'unpriced_usage'") == [
        ("coreweave L40",)
    ]


def test_a_contracts_unused_part_is_waste_that_its_team_pays_and_no_cash(home):
    where = "provider = 'coreweave' and is_waste"
    assert home.totals("category, team, is_cash", where) == {
        ("idle", "platform", False): 16,
        ("unused_commitment", "platform", False): 384,
    }


def test_a_contract_prices_hours_that_the_bill_lists_as_free_and_counts_its_fee_once(home):
    assert home.totals("day::varchar, category", "provider = 'acme' and cost <> 0") == {
        ("2026-03-02", "unobserved"): 120,
        ("2026-03-02", "unused_commitment"): 120,
        ("2026-03-03", "unobserved"): 240,
    }
    assert home.totals("provider", "provider = 'acme'", "gpu_hours") == {"acme": 84}
    assert home.rows("from notices where kind = 'free_gpu_hours'") == []


def test_hours_that_nothing_shows_are_unobserved_and_end_with_the_data(home):
    assert home.totals(where="provider = 'lambda'") == {"productive": 1, "unobserved": 191}


def test_contracts_are_listed_with_the_other_commitments(home):
    columns = "commitment_id, billed_cost, bought_cost, used_cost, unused_cost, expires_at"
    assert home.rows(f"select {columns} from commitments where kind = 'contract' order by 1") == [
        ("colo", 0, 192, 192, 0, datetime(2027, 3, 2)),
        ("prepaid", 480, 480, 360, 120, datetime(2026, 3, 4)),
        ("reserved", 0, 1536, 1152, 384, datetime(2026, 3, 4)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("total = 1536", "", "total or as per_gpu_hour"),
        ('"colo"', '"prepaid"', "a name of its own"),
        ("2027-03-02", "2026-03-02", "later than valid_from"),
    ],
)
def test_an_unclear_contract_is_refused(scenario, old, new, complaint):
    scenario.settings(SETTINGS.replace(old, new))
    with pytest.raises(GpuledgerError, match=complaint):
        load_settings(scenario.home.settings_file)


def test_a_contract_costs_its_price_over_its_term_even_in_a_month_with_no_data(scenario):
    scenario.settings(
        '[[contracts]]\nname = "year"\nprovider = "x"\ngpus = 3\ntotal = 1000\nhosts = "node"\n'
        "gpus_per_host = 2\nvalid_from = 2026-03-20\nvalid_to = 2026-05-10"
    )
    for day in (20, 80):
        scenario.samples(day * DAY, day * DAY + 10, 90)
    scenario.analyze()
    assert scenario.totals("provider", "cost is not null") == {"x": 1000}
    query = "select month, round(bought_cost * 51 / 1000) from commitments order by month"
    assert scenario.rows(query) == [("2026-03", 12), ("2026-04", 30), ("2026-05", 9)]


@pytest.mark.parametrize(("billed_as", "warnings"), [("", 1), ('billed_as = "Prepayment*"', 0)])
def test_a_fee_that_may_count_twice_is_warned_of(run_model, billed_as, warnings):
    settings = SETTINGS.replace('billed_as = "Prepayment*"', billed_as)
    line = {"provider": "acme", "role": "non_gpu", "line_kind": "fee", "start_ms": 0}
    lines = [line | {"effective_cost": 480}, line | {"effective_cost": 9}]
    rows = run_model(
        "status_contract_notices", "kind, subject", settings=settings, stg_bill_lines=lines
    )
    assert rows == [("contract_billed_twice", "prepaid")] * warnings
