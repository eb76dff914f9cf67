"""From bill lines to GPU-seconds, and the prices of time that is on no bill."""

from decimal import Decimal

import pytest

from support.scenario import DAY, build_fleet, cur_line, focus_line, on

ONE_GPU = {"usage_type": "BoxUsage:g5.xlarge"}
RATE_CARD = "[[rate_card]]\nper_gpu_hour = 1.80\n"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return build_fleet(tmp_path_factory.mktemp("pricing"), globals())


def bill(fleet, name, *period, **cells):
    """A line of the account `name`. Unless told otherwise, it is for the host of that name."""
    own = {"payer": name, "resource": f"i-{name}", "tags": {"user_name": name}}
    fleet.add("cur.csv", cur_line(*period, **{**own, **cells}))


def focus_bill(fleet, name, **cells):
    own = {"BillingAccountId": name, "ResourceId": f"i-{name}", "ResourceName": name}
    fleet.add("focus.csv", focus_line(**own, **cells))


def of(name):
    return f"(account = '{name}' or host = '{name}')"


def add_thirds(fleet):
    bill(fleet, "thirds", cost="1", **ONE_GPU)
    for number in range(3):
        fleet.run(f"third-{number}", 20 * number, 20 * number + 20, host="thirds")


def test_a_dollar_split_in_thirds_is_still_a_dollar(fleet):
    costs = sorted(cost for (cost,) in fleet.rows(f"select cost from ledger where {of('thirds')}"))
    assert costs == [Decimal("0.333333333333")] * 2 + [Decimal("0.333333333334")]


def add_partly_billed_periods(fleet):
    bill(fleet, "half", cost="30", amount=0.5, **ONE_GPU)
    fleet.run("half", 20, 40, host="half")

    bill(fleet, "daily", 0, DAY, cost="360", amount=6, **ONE_GPU)
    fleet.samples(120, 240, 90, host="daily")
    fleet.samples(900, 1080, 0, host="daily")

    bill(fleet, "stopped", 0, DAY, cost="180", amount=3, **ONE_GPU)
    fleet.job(1, 0, 60, nodes="stopped")
    fleet.job(2, 1200, 1260, nodes="stopped")

    bill(fleet, "spot", 0, cost="60", resource="i-old", **ONE_GPU)
    bill(fleet, "spot", 60, cost="15", amount=0.25, resource="i-old", **ONE_GPU)
    bill(fleet, "spot", 60, cost="60", amount=0.5, resource="i-new", **ONE_GPU)
    bill(fleet, "spot", 120, cost="120", resource="i-new", **ONE_GPU)
    fleet.run("on-old", 0, 75, host="spot")
    fleet.run("on-new", 90, 180, host="spot")


def test_a_part_hour_is_placed_where_the_machine_was_up(fleet):
    assert fleet.totals("run_id, category", of("half")) == {
        ("half", "unobserved"): 20,
        (None, "unobserved"): 10,
    }


def test_a_daily_row_is_placed_on_the_hours_that_it_bills(fleet):
    assert fleet.totals(where=of("daily")) == {"productive": 120, "idle": 180, "unobserved": 60}


def test_a_scheduler_does_not_make_a_stopped_machine_idle(fleet):
    assert fleet.totals("run_id, category", of("stopped")) == {
        ("1", "unobserved"): 60,
        ("2", "unobserved"): 60,
        (None, "unobserved"): 60,
    }


def test_a_spot_machine_and_its_replacement_share_an_hour(fleet):
    assert fleet.totals("resource_id, run_id", of("spot")) == {
        ("i-old", "on-old"): 75,
        ("i-new", "on-new"): 180,
    }


def add_several_lines_for_one_hour(fleet):
    covered = {"type": "SavingsPlanCoveredUsage", "savings_plan_savings_plan_effective_cost": "2"}
    bill(fleet, "halves", amount=0.5, cost="4", **covered)
    bill(fleet, "halves", amount=0.5, cost="4")
    fleet.samples(0, 60, 0, gpus=range(8), host="halves")

    fleet.machine(hours=1, host="twice")
    fleet.machine(hours=1, host="twice", cost=5)
    fleet.samples(0, 60, 0, host="twice")


def test_lines_that_each_cover_part_of_one_hour_make_it_whole(fleet):
    assert fleet.totals(where=of("halves")) == {"idle": 6}
    assert fleet.minutes("category", of("halves")) == {"idle": 480}


def test_two_charges_for_one_machine_and_period_buy_its_hours_once(fleet):
    assert fleet.totals("category, gpu_hours", on("twice")) == {("idle", 1): 65}


def add_adjustments(fleet):
    april = {"BillingPeriodStart": "2026-04-01T00:00:00Z", "ChargeClass": "Correction"}
    fix = {"BilledCost": "-6", "EffectiveCost": "-6", "ChargeDescription": "Price fix", **april}
    focus_bill(fleet, "fixed", BilledCost="60", EffectiveCost="60")
    focus_bill(fleet, "fixed", **fix)
    fleet.run("died", 0, 20, "gpu_oom", host="fixed")
    fleet.run("retried", 20, 60, host="fixed")

    bill(fleet, "edp", resource="i-1", cost="10")
    bill(fleet, "edp", resource="i-2", cost="10")
    bill(fleet, "edp", 0, DAY, type="EdpDiscount", resource="", cost="-2")
    bill(fleet, "edp", 0, DAY, type="Credit", resource="", cost="-5")


def test_a_correction_follows_the_seconds_it_corrects_into_its_own_month(fleet):
    assert fleet.totals("day::varchar, run_id, category, gpu_hours", "month = '2026-04'") == {
        ("2026-03-02", "died", "oom_retry", 0): -2,
        ("2026-03-02", "retried", "unobserved", 0): -4,
    }


def test_a_discount_row_with_no_resource_follows_the_machines_of_its_type(fleet):
    assert fleet.totals("resource_id, category", of("edp")) == {
        ("i-1", "unobserved"): 9,
        ("i-2", "unobserved"): 9,
        (None, "non_gpu"): -5,
    }


def add_unused_commitments(fleet):
    def plan(**cells):
        bill(fleet, "plan", savings_plan_savings_plan_a_r_n="plan", **cells)

    covered = {"type": "SavingsPlanCoveredUsage"}
    cpu = {"resource": "i-cpu", "usage_type": "BoxUsage:m6g.large"}
    plan(cost="9", savings_plan_savings_plan_effective_cost="6", **covered)
    plan(cost="3", savings_plan_savings_plan_effective_cost="2", **covered, **cpu)
    plan(cost="-12", type="SavingsPlanNegation", resource="")
    plan(
        cost="10",
        type="SavingsPlanRecurringFee",
        resource="",
        usage_type="ComputeSP:1yrNoUpfront",
        savings_plan_total_commitment_to_date="10",
        savings_plan_used_commitment="8",
    )
    fee = {"type": "RIFee", "usage_type": "HeavyUsage:p4d.24xlarge", "resource": ""}
    bill(fleet, "reserved", 0, 30 * DAY, "900", reservation_unused_recurring_fee="300", **fee)


def test_an_unused_plan_is_gpu_waste_in_the_share_that_gpus_used_it(fleet):
    expected = {"unobserved": 6, "unused_commitment": 1.5, "non_gpu": 2.5}
    assert fleet.totals(where=of("plan")) == expected
    assert fleet.value("select sum(billed_cost) from billing_lines where account = 'plan'") == 10


def test_an_unused_reservation_is_spread_over_its_days(fleet):
    days = fleet.rows(f"select category, cost from ledger where {of('reserved')}")
    assert days == [("unused_commitment", 10)] * 30


def add_surroundings(fleet):
    def line(cost, **cells):
        bill(fleet, "around", cost=cost, **cells)

    line(8)
    line(0, usage_type="USE2-Reservation:p4d.24xlarge", resource="cr-1")
    line(16, usage_type="USE2-UnusedBox:p4d.24xlarge", resource="cr-1")
    line(1, usage_type="DataTransfer-Regional-Bytes", product_instance_type="p4d.24xlarge")
    line(2, usage_type="EBSOptimized:p4d.24xlarge")
    line(4, usage_type="EBS:VolumeUsage.gp3", resource="vol-1")
    line(32, usage_type="BoxUsage:m6g.large", resource="i-ui", tags={"user_name": "gpu-ui"})
    line(64, type="Tax")
    pod = {"resource": "pod", "line_item_operation": "EKSPod-EC2"}
    line(0, usage_type="EKS-EC2-Accelerator-Hours", **pod)


def test_what_surrounds_a_gpu_machine_is_told_from_its_compute(fleet):
    expected = {"unobserved": 8, "unused_commitment": 16, "overhead": 7, "non_gpu": 96}
    assert fleet.totals(where=of("around")) == expected
    assert fleet.totals("account", of("around"), "gpu_hours") == {"around": 8}


def described(provider, description, **cells):
    return {"ProviderName": provider, "ChargeDescription": description, **cells}


MACHINES = {
    "p5": (described("AWS", "Spot", x_UsageType="USW2-SpotUsage:p5.48xlarge"), 8),
    "sagemaker": (described("AWS", "Training", x_UsageType="USE1-Train:ml.g5.12xlarge"), 4),
    "fraction": ({"x_UsageType": "BoxUsage:g6f.2xlarge"}, 0.25),
    "meter": (described("Microsoft", "NCads A100 v4 Series - NC48ads A100 v4 - US East"), 2),
    "size": (
        described("Microsoft", "VM", x_SkuDetails='{"ServiceType": "Standard_ND96isr_H100_v5"}'),
        8,
    ),
    "nebius": (described("Nebius", "VM", SkuPriceDetails='{"GpuCount": 4}'), 4),
    "lambda": (described("Lambda", "gpu_8x_h100_sxm5"), 8),
    "runpod": (described("RunPod", "2x L40S with 1 TB storage"), 2),
    "unit": (described("CoreWeave", "Compute", ConsumedUnit="GPU-Hours", ConsumedQuantity=2), 2),
}


def add_ways_of_naming_a_machine(fleet):
    for number, (name, (cells, _)) in enumerate(MACHINES.items()):
        fleet.add("focus.csv", focus_line(BillingAccountId=name, ResourceId=f"m{number}", **cells))


@pytest.mark.parametrize("name", MACHINES)
def test_a_gpu_machine_is_found_wherever_the_bill_names_it(fleet, name):
    assert fleet.totals("category", of(name), "gpu_hours") == {"unobserved": MACHINES[name][1]}


def add_gcp_machine(fleet):
    for description, quantity, unit, cost in [
        ("Nvidia Tesla A100 GPU running in Americas", 2, "hour", "6"),
        ("A2 Instance Core running in Americas", 24, "hour", "1"),
        ("A2 Instance Ram running in Americas", 170, "gibibyte hour", "1"),
    ]:
        line = described("Google Cloud", description, ConsumedQuantity=quantity, ConsumedUnit=unit)
        focus_bill(fleet, "gce", BilledCost=cost, EffectiveCost=cost, **line)
    fleet.samples(0, 60, 0, gpus=[0, 1], host="gce")


def test_a_gcp_machines_cores_and_memory_belong_to_its_gpus(fleet):
    assert fleet.totals("provider, category, gpu_hours", of("gce")) == {("gcp", "idle", 2): 8}


def add_runs_on_several_machines(fleet):
    for currency in ("USD", "EUR"):
        fleet.machine(hours=1, host=f"in-{currency}", currency=currency)
        fleet.run("abroad", 0, 60, host=f"in-{currency}")
    for host, team, gpus in (("a", "vision", 2), ("b", "vision", 2), ("c", "speech", 3)):
        fleet.machine(hours=1, gpus=gpus, host=host, team=team)
        fleet.run("borrower", 0, 60, host=host, gpu_count=gpus)


def test_currencies_are_kept_apart(fleet):
    run = "run_id = 'abroad'"
    assert fleet.totals("currency", run) == {"USD": 60, "EUR": 60}
    assert fleet.rows(f"select gpu_hours, cost, currency from runs where {run}") == [
        (2, None, None)
    ]


def test_a_run_on_several_teams_machines_is_listed_under_the_team_with_most_of_it(fleet):
    assert fleet.totals("team", on("a", "b", "c")) == {"vision": 240, "speech": 180}
    assert fleet.rows("select team from runs where run_id = 'borrower'") == [("vision",)]


def add_bill_alone(fleet):
    bill(fleet, "alone", tags={"user_team": "robots"})
    bill(fleet, "alone", resource="", amount=3, cost="24", tags={})


def test_a_bill_alone_gives_spend_by_owner_and_no_waste_figure(fleet):
    assert fleet.totals("team, category, gpu_hours", of("alone")) == {
        ("robots", "unobserved", 8): 8,
        ("unowned", "unobserved", 24): 24,
    }
    robots = "select gpu_hours, waste_cost from monthly_by_team where team = 'robots'"
    assert fleet.rows(robots) == [(8, None)]


def ledger(scenario, columns):
    scenario.ingest()
    return scenario.model("ledger", columns, "group by all order by all")


def test_an_unknown_gpu_type_keeps_its_cost_until_the_catalogue_is_extended(scenario):
    scenario.add("cur.csv", cur_line(usage_type="BoxUsage:p9.48xlarge"))
    assert ledger(scenario, "category, gpu_hours, sum(cost)") == [("unobserved", None, 8)]
    ((subject, message),) = scenario.model("notices", "subject, message", "where is_warning")
    assert f"{subject}: {message}".startswith("p9.48xlarge: It is not in the GPU catalogue")
    scenario.settings(
        '[[catalogue.instances]]\nprovider = "aws"\ninstance_type = "p9.48xlarge"\ngpu_count = 16'
    )
    assert ledger(scenario, "gpu_hours, sum(cost)") == [(16, 8)]


def test_hours_past_the_bill_are_estimated_until_it_arrives_or_is_invoiced(scenario):
    bill(scenario, "behind", 0, cost="5", **ONE_GPU)
    bill(scenario, "behind", 60, cost="3", **ONE_GPU)
    scenario.samples(0, 240, 0, host="behind")
    bill(scenario, "free", cost="0", **ONE_GPU)
    bill(scenario, "final", cost="5", invoice="1234", **ONE_GPU)
    bill(scenario, "no-payer", cost="5", invoice="1234", payer=None, **ONE_GPU)
    for host in ("free", "final", "no-payer"):
        scenario.samples(0, 120, 0, host=host)
    assert scenario.analyze().totals("host, cost_basis, resource_id") == {
        ("behind", "bill", "i-behind"): 8,
        ("behind", "estimate", "i-behind"): 6,  # at its last rate
        ("free", "bill", "i-free"): 0,
        ("free", "estimate", "i-free"): 1.006,  # at its list price
        ("final", "bill", "i-final"): 5,
        ("final", "none", None): None,
        ("no-payer", "bill", "i-no-payer"): 5,
        ("no-payer", "none", None): None,
    }
    for start in (120, 180):
        bill(scenario, "behind", start, cost="1", **ONE_GPU)
    assert scenario.analyze().totals("cost_basis", on("behind")) == {"bill": 10}


def test_the_first_rate_card_entry_that_fits_prices_owned_hardware(scenario):
    scenario.job(1, 0, 60, AllocTRES="gres/gpu:h100=2", nodes="a")
    scenario.job(2, 0, 60, AllocTRES="gres/gpu:a100_80=2", nodes="b")
    scenario.job(3, 0, 60, AllocTRES="gres/gpu:a10=2", nodes="c")
    scenario.settings(
        f'{RATE_CARD}gpu_model = "A100"\n[[rate_card]]\nper_gpu_hour = 3\ncurrency = "eur"\n'
        'hosts = ["a", "b"]'
    )
    assert ledger(scenario, "run_id, cost_basis, currency, sum(cost)") == [
        ("1", "rate_card", "EUR", 6),
        ("2", "rate_card", "USD", Decimal("3.6")),
        ("3", "none", None, None),
    ]


def test_a_rate_card_with_a_gpu_count_shows_what_the_jobs_left_idle(scenario):
    scenario.job(1, 0, 60)
    scenario.job(2, 120, 180)
    scenario.settings(f'{RATE_CARD}hosts = "node"\ngpu_count = 2\nteam = "platform"')
    assert ledger(scenario, "team, category, sum(gpu_hours)") == [
        ("platform", "idle", 3),
        ("platform", "unobserved", 1),
        ("research", "unobserved", 2),
    ]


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
