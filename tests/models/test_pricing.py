"""From bill lines to GPU-seconds, and the prices of time that is on no bill."""

from decimal import Decimal

import pytest

from support.scenario import DAY, cur_line, focus_line

ONE_GPU = {"usage_type": "BoxUsage:g5.xlarge"}
RATE_CARD = "[[rate_card]]\nper_gpu_hour = 1.80\n"


def test_a_dollar_split_in_thirds_is_still_a_dollar(case):
    case.add("cur.csv", cur_line(cost="1", **ONE_GPU))
    for number in range(3):
        case.run(number, 20 * number, 20 * number + 20)
    costs = sorted(cost for (cost,) in case.analyze().rows("select cost from ledger"))
    assert costs == [Decimal("0.333333333333")] * 2 + [Decimal("0.333333333334")]


def test_a_bill_alone_gives_spend_by_owner_and_no_waste_figure(scenario):
    scenario.add(
        "cur.csv",
        cur_line(tags={"user_team": "vision"}),
        cur_line(resource="", amount=3, cost="24", tags={}),
    )
    scenario.analyze()
    assert scenario.totals("team, category") == {
        ("vision", "unobserved"): 8,
        ("unowned", "unobserved"): 24,
    }
    assert scenario.rows("select team, gpu_hours, waste_cost from monthly_by_team") == [
        ("unowned", 24, None),
        ("vision", 8, None),
    ]


def test_a_part_hour_is_placed_where_the_machine_was_up(case):
    case.add("cur.csv", cur_line(cost="30", amount=0.5, **ONE_GPU))
    case.run("r", 20, 40)
    assert case.analyze().totals("run_id, category") == {
        ("r", "unobserved"): 20,
        (None, "unobserved"): 10,
    }


def test_a_daily_row_is_placed_on_the_hours_that_it_bills(case):
    case.add("cur.csv", cur_line(0, DAY, cost="360", amount=6, **ONE_GPU))
    case.samples(120, 240, 90)
    case.samples(900, 1080, 0)
    assert case.analyze().totals() == {"productive": 120, "idle": 180, "unobserved": 60}


def test_a_scheduler_does_not_make_a_stopped_machine_idle(case):
    case.add("cur.csv", cur_line(0, DAY, cost="180", amount=3, **ONE_GPU))
    case.job(1, 0, 60)
    case.job(2, 1200, 1260)
    assert case.analyze().totals("run_id, category") == {
        ("1", "unobserved"): 60,
        ("2", "unobserved"): 60,
        (None, "unobserved"): 60,
    }


def test_a_spot_machine_and_its_replacement_share_an_hour(case):
    case.add(
        "cur.csv",
        cur_line(0, cost="60", resource="i-old", **ONE_GPU),
        cur_line(60, cost="15", amount=0.25, resource="i-old", **ONE_GPU),
        cur_line(60, cost="60", amount=0.5, resource="i-new", **ONE_GPU),
        cur_line(120, cost="120", resource="i-new", **ONE_GPU),
    )
    case.run("a", 0, 75)
    case.run("b", 90, 180)
    assert case.analyze().totals("resource_id, run_id") == {
        ("i-old", "a"): 75,
        ("i-new", "b"): 180,
    }


def test_lines_that_each_cover_part_of_one_hour_make_it_whole(case):
    covered = {"type": "SavingsPlanCoveredUsage", "savings_plan_savings_plan_effective_cost": "2"}
    case.add("cur.csv", cur_line(amount=0.5, cost="4", **covered), cur_line(amount=0.5, cost="4"))
    case.samples(0, 60, 0, gpus=range(8))
    assert case.analyze().totals() == {"idle": 6}
    assert case.minutes("category") == {"idle": 480}


def test_a_correction_follows_the_seconds_it_corrects_into_its_own_month(case):
    april = {"BillingPeriodStart": "2026-04-01T00:00:00Z", "ChargeClass": "Correction"}
    case.add(
        "focus.csv",
        focus_line(BilledCost="60", EffectiveCost="60", ResourceName="node"),
        focus_line(BilledCost="-6", EffectiveCost="-6", ChargeDescription="Price fix", **april),
    )
    case.run("a", 0, 20, "gpu_oom")
    case.run("b", 20, 60)
    rows = case.analyze().rows(
        "select day::varchar, run_id, category, gpu_hours, cost from ledger where month = '2026-04'"
    )
    assert rows == [
        ("2026-03-02", "a", "oom_retry", 0, -2),
        ("2026-03-02", "b", "unobserved", 0, -4),
    ]


def test_a_discount_row_with_no_resource_follows_the_machines_of_its_type(case):
    case.add(
        "cur.csv",
        cur_line(resource="i-1", cost="10"),
        cur_line(resource="i-2", cost="10"),
        cur_line(0, DAY, type="EdpDiscount", resource="", cost="-2"),
        cur_line(0, DAY, type="Credit", resource="", cost="-5"),
    )
    assert case.analyze().totals("resource_id, category") == {
        ("i-1", "unobserved"): 9,
        ("i-2", "unobserved"): 9,
        (None, "non_gpu"): -5,
    }


def test_an_unused_plan_is_gpu_waste_in_the_share_that_gpus_used_it(case):
    plan = {"savings_plan_savings_plan_a_r_n": "plan"}
    covered = {"type": "SavingsPlanCoveredUsage", **plan}
    case.add(
        "cur.csv",
        cur_line(cost="9", savings_plan_savings_plan_effective_cost="6", **covered),
        cur_line(
            cost="3",
            savings_plan_savings_plan_effective_cost="2",
            resource="i-cpu",
            usage_type="BoxUsage:m6g.large",
            **covered,
        ),
        cur_line(cost="-12", type="SavingsPlanNegation", resource="", **plan),
        cur_line(
            cost="10",
            type="SavingsPlanRecurringFee",
            resource="",
            usage_type="ComputeSP:1yrNoUpfront",
            savings_plan_total_commitment_to_date="10",
            savings_plan_used_commitment="8",
            **plan,
        ),
    )
    assert case.analyze().totals() == {
        "unobserved": 6,
        "unused_commitment": 1.5,
        "non_gpu": 2.5,
    }
    assert case.value("select sum(billed_cost) from billing_lines") == 10


def test_an_unused_reservation_is_spread_over_its_days(case):
    fee = {"type": "RIFee", "usage_type": "HeavyUsage:p4d.24xlarge", "resource": ""}
    case.add("cur.csv", cur_line(0, 30 * DAY, "900", reservation_unused_recurring_fee="300", **fee))
    assert case.analyze().rows("select distinct category, cost, count(*) over () from ledger") == [
        ("unused_commitment", 10, 30)
    ]


def test_what_surrounds_a_gpu_machine_is_told_from_its_compute(case):
    case.add(
        "cur.csv",
        cur_line(cost="8"),
        cur_line(cost="0", usage_type="USE2-Reservation:p4d.24xlarge", resource="cr-1"),
        cur_line(cost="16", usage_type="USE2-UnusedBox:p4d.24xlarge", resource="cr-1"),
        cur_line(
            cost="1", usage_type="DataTransfer-Regional-Bytes", product_instance_type="p4d.24xlarge"
        ),
        cur_line(cost="2", usage_type="EBSOptimized:p4d.24xlarge"),
        cur_line(cost="4", usage_type="EBS:VolumeUsage.gp3", resource="vol-1"),
        cur_line(
            cost="32",
            usage_type="BoxUsage:m6g.large",
            resource="i-cpu",
            tags={"user_name": "gpu-ui"},
        ),
        cur_line(cost="64", type="Tax"),
        cur_line(
            cost="0",
            usage_type="EKS-EC2-Accelerator-Hours",
            resource="pod",
            line_item_operation="EKSPod-EC2",
        ),
    )
    case.analyze()
    assert case.totals() == {
        "unobserved": 8,
        "unused_commitment": 16,
        "overhead": 7,
        "non_gpu": 96,
    }
    assert case.value("select sum(gpu_hours) from ledger") == 8


@pytest.mark.parametrize(
    ("cells", "gpu_hours"),
    [
        ({"x_UsageType": "USW2-SpotUsage:p5.48xlarge", "ChargeDescription": "Spot"}, 8),
        ({"x_UsageType": "USE1-Train:ml.g5.12xlarge", "ChargeDescription": "Training"}, 4),
        ({"x_UsageType": "BoxUsage:g6f.2xlarge"}, 0.25),
        (
            {
                "ProviderName": "Microsoft",
                "ChargeDescription": "NCads A100 v4 Series - NC48ads A100 v4 - US East",
            },
            2,
        ),
        (
            {
                "ProviderName": "Microsoft",
                "ChargeDescription": "VM",
                "x_SkuDetails": '{"ServiceType": "Standard_ND96isr_H100_v5"}',
            },
            8,
        ),
        (
            {
                "ProviderName": "Nebius",
                "ChargeDescription": "VM",
                "SkuPriceDetails": '{"GpuCount": 4}',
            },
            4,
        ),
        ({"ProviderName": "Lambda", "ChargeDescription": "gpu_8x_h100_sxm5"}, 8),
        ({"ProviderName": "RunPod", "ChargeDescription": "2x L40S with 1 TB storage"}, 2),
        (
            {
                "ProviderName": "CoreWeave",
                "ChargeDescription": "Compute",
                "ConsumedUnit": "GPU-Hours",
                "ConsumedQuantity": 2,
            },
            2,
        ),
    ],
)
def test_a_gpu_machine_is_found_wherever_the_bill_names_it(case, cells, gpu_hours):
    case.add("focus.csv", focus_line(**cells))
    assert case.analyze().rows("select category, gpu_hours from ledger") == [
        ("unobserved", gpu_hours)
    ]


def test_a_gcp_machines_cores_and_memory_belong_to_its_gpus(case):
    for description, quantity, unit, cost in [
        ("Nvidia Tesla A100 GPU running in Americas", 2, "hour", "6"),
        ("A2 Instance Core running in Americas", 24, "hour", "1"),
        ("A2 Instance Ram running in Americas", 170, "gibibyte hour", "1"),
    ]:
        amounts = {
            "ConsumedQuantity": quantity,
            "ConsumedUnit": unit,
            "BilledCost": cost,
            "EffectiveCost": cost,
        }
        case.add(
            "focus.csv",
            focus_line(
                ProviderName="Google Cloud",
                ResourceName="node",
                ChargeDescription=description,
                **amounts,
            ),
        )
    case.samples(0, 60, 0, gpus=[0, 1])
    assert case.analyze().rows("select provider, category, gpu_hours, cost from ledger") == [
        ("gcp", "idle", 2, 8)
    ]


def test_an_unknown_gpu_type_keeps_its_cost_until_the_catalogue_is_extended(scenario):
    scenario.add("cur.csv", cur_line(usage_type="BoxUsage:p9.48xlarge"))
    assert scenario.analyze().rows("select category, gpu_hours, cost from ledger") == [
        ("unobserved", None, 8)
    ]
    assert scenario.messages.has("p9.48xlarge: It is not in the GPU catalogue")
    scenario.settings(
        '[[catalogue.instances]]\nprovider = "aws"\ninstance_type = "p9.48xlarge"\ngpu_count = 16'
    )
    scenario.build()
    assert scenario.rows("select gpu_hours, cost from ledger") == [(16, 8)]


def test_currencies_are_kept_apart(case):
    case.machine(hours=1, host="a")
    case.machine(hours=1, host="b", currency="EUR")
    for host in "ab":
        case.run("r", 0, 60, host=host)
    assert case.analyze().totals("currency") == {"USD": 60, "EUR": 60}
    assert case.rows("select gpu_hours, cost, currency from runs") == [(2, None, None)]


def test_hours_past_the_bill_are_estimated_at_the_last_rate_until_it_arrives(scenario):
    scenario.add("cur.csv", cur_line(0, cost="5", **ONE_GPU), cur_line(60, cost="3", **ONE_GPU))
    scenario.samples(0, 240, 0)
    assert scenario.analyze().totals("cost_basis, resource_id") == {
        ("bill", "i-1"): 8,
        ("estimate", "i-1"): 6,
    }
    scenario.add("cur.csv", cur_line(120, cost="1", **ONE_GPU), cur_line(180, cost="1", **ONE_GPU))
    assert scenario.analyze().totals("cost_basis") == {"bill": 10}


@pytest.mark.parametrize("payer", ["012345678901", None])
def test_nothing_is_estimated_in_a_month_that_is_invoiced(scenario, payer):
    scenario.add("cur.csv", cur_line(cost="5", invoice="1234", payer=payer, **ONE_GPU))
    scenario.samples(0, 120, 0)
    assert scenario.analyze().totals("cost_basis") == {"bill": 5, "none": None}


def test_a_run_on_several_teams_machines_is_listed_under_the_team_with_most_of_it(case):
    for host, team, gpus in (("a", "vision", 2), ("b", "vision", 2), ("c", "speech", 3)):
        case.machine(hours=1, gpus=gpus, host=host, team=team)
        case.run("r", 0, 60, host=host, gpu_count=gpus)
    assert case.analyze().totals("team") == {"vision": 240, "speech": 180}
    assert case.rows("select team from runs") == [("vision",)]


def test_a_machine_that_looked_free_is_estimated_at_its_list_price(case):
    case.add("cur.csv", cur_line(cost="0", **ONE_GPU))
    case.samples(0, 120, 0)
    assert case.analyze().totals("cost_basis") == {"bill": 0, "estimate": 1.006}


def test_the_first_rate_card_entry_that_fits_prices_owned_hardware(scenario):
    scenario.job(1, 0, 60, AllocTRES="gres/gpu:h100=2", nodes="a")
    scenario.job(2, 0, 60, AllocTRES="gres/gpu:a100_80=2", nodes="b")
    scenario.job(3, 0, 60, AllocTRES="gres/gpu:a10=2", nodes="c")
    scenario.settings(
        f'{RATE_CARD}gpu_model = "A100"\n[[rate_card]]\nper_gpu_hour = 3\ncurrency = "eur"\n'
        'hosts = ["a", "b"]'
    )
    assert scenario.analyze().totals("run_id, cost_basis, currency") == {
        ("1", "rate_card", "EUR"): 6,
        ("2", "rate_card", "USD"): 3.6,
        ("3", "none", None): None,
    }


def test_a_rate_card_with_a_gpu_count_shows_what_the_jobs_left_idle(scenario):
    scenario.job(1, 0, 60)
    scenario.job(2, 120, 180)
    scenario.settings(f'{RATE_CARD}hosts = "node"\ngpu_count = 2\nteam = "platform"')
    assert scenario.analyze().minutes("team, category") == {
        ("research", "unobserved"): 120,
        ("platform", "unobserved"): 60,
        ("platform", "idle"): 180,
    }


def test_an_unmatched_host_gets_no_general_rate_while_a_billed_machine_is_unmatched(scenario):
    scenario.add("cur.csv", cur_line(tags={}))
    scenario.samples(0, 120, 90, host="maybe-billed")
    scenario.samples(0, 60, 90, host="owned")
    scenario.settings(f'{RATE_CARD}hosts = "owned"\n{RATE_CARD}')
    assert scenario.analyze().minutes("host, cost_basis", "host is not null") == {
        ("maybe-billed", "none"): 60,
        ("maybe-billed", "rate_card"): 60,
        ("owned", "rate_card"): 60,
    }
    assert scenario.rows("select kind, subject from notices") == [
        ("unmatched_host", "maybe-billed"),
        ("unmatched_resource", "i-1"),
    ]


def test_two_charges_for_one_machine_and_period_buy_its_hours_once(case):
    case.machine(hours=1)
    case.machine(hours=1, cost=5)
    case.samples(0, 60, 0)
    assert case.analyze().rows("select category, gpu_hours, cost from ledger") == [("idle", 1, 65)]
