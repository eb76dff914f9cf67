"""Ways of buying on AWS. All lines are made up. Each case has an account of its own."""

import pytest

from support.scenario import DAY, Scenario, cur_line, focus_line, iso

APRIL = 30 * DAY


def case(account, *lines):
    place = {"line_item_usage_account_id": account, "product_region_code": account}
    return [{**line, **place} for line in lines]


def fee(start, end, cost, block="", **cells):
    cells = {"type": "Fee", "amount": 1, **cells}
    arn = block and f"arn:aws:ec2:us-east-2:1:capacity-reservation/{block}"
    return cur_line(
        start, end, cost, usage_type="CapacityBlockFee:p5.48xlarge", resource=arn, **cells
    )


def free(resource, first, hours, **cells):
    cells = {"usage_type": "BoxUsage:p5.48xlarge", "resource": resource, **cells}
    return [cur_line(first + 60 * hour, cost="0", **cells) for hour in range(hours)]


def month(number, invoice=""):
    return {"period": f"2026-{number:02}-01T00:00:00Z", "invoice": invoice}


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("blocks"))
    february, march, april = month(2, "F"), month(3, "M"), month(4)
    bought = (-5 * DAY, -5 * DAY + 60)
    unused = {"usage_type": "UnusedBox:p5.48xlarge", **march}
    in_block = {"capacity_reservation_capacity_reservation_arn": "cr-stated", **march}
    scenario.add(
        "cur.csv",
        *case(
            "dated",
            fee(0, DAY, "2400", **march),
            *free("i-dated", 0, 18, tags={"user_name": "dated"}, **march),
            cur_line(cost="90", usage_type="BoxUsage:p5.48xlarge", resource="i-paid", **march),
        ),
        *case("early", fee(*bought, "100", **february), *free("i-early", 0, 3, **march)),
        *case(
            "listed",
            fee(*bought, "400", "cr-listed", **february),
            *free("i-listed", 0, 3, **march),
            *free("cr-listed", 180, 1, **unused),
        ),
        *case(
            "stated", fee(*bought, "480", "cr-stated", **february), *free("i-s", 0, 6, **in_block)
        ),
        *case(
            "cancelled",
            fee(*bought, "70", "cr-cancelled", **february),
            fee(0, 60, "-70", "cr-cancelled", type="Refund", **march),
        ),
        *case("waiting", fee(0, 60, "55", "cr-waiting", **march)),
        *case("no fee", *free("i-free", 0, 1, usage_type="BoxUsage:p4d.24xlarge", **march)),
        *case(
            "running",
            fee(APRIL - DAY, APRIL + 3 * DAY, "960", "cr-running", **march),
            *free("i-running", APRIL - DAY, 24, **march),
            *free("i-running", APRIL, 10, **april),
            cur_line(APRIL + 660, usage_type="Requests", resource="bucket", **april),
        ),
    )
    scenario.add(
        "blocks.csv",
        {
            "reservation_id": "cr-stated",
            "instance_type": "p5.48xlarge",
            "instance_count": 2,
            "started_at": iso(0),
            "ended_at": iso(DAY),
        },
    )
    block = {
        "SubAccountId": "focus",
        "BillingAccountId": "2",
        "RegionId": "focus",
        "InvoiceId": "1",
    }
    scenario.add(
        "focus.csv",
        focus_line(
            0,
            240,
            ChargeCategory="Purchase",
            x_UsageType="CapacityBlockFee:p5.48xlarge",
            ResourceId="",
            ConsumedQuantity=1,
            BilledCost="40",
            EffectiveCost="40",
            **block,
        ),
        focus_line(x_UsageType="BoxUsage:p5.48xlarge", BilledCost="0", EffectiveCost="0", **block),
    )
    scenario.samples(0, 18 * 60, 0, gpus=range(8), host="dated", every=10)
    return scenario.analyze()


@pytest.mark.parametrize(
    ("account", "expected"),
    [
        ("dated", {"idle": 1800, "unused_commitment": 600, "unobserved": 90}),
        ("early", {"unobserved": 100}),
        ("listed", {"unobserved": 300, "unused_commitment": 100}),
        ("stated", {"unobserved": 60, "unused_commitment": 420}),
        ("focus", {"unobserved": 10, "unused_commitment": 30}),
        ("waiting", {"unobserved": 55}),
        ("cancelled", {}),
    ],
)
def test_a_blocks_fee_moves_onto_its_hours(blocks, account, expected):
    assert blocks.totals("month, category", f"account = '{account}' and cost <> 0") == {
        ("2026-03", category): cost for category, cost in expected.items()
    }


def test_the_invoice_keeps_the_fee_in_the_month_that_billed_it(blocks):
    assert blocks.rows(
        "select month, line_kind, purchase_option, sum(billed_cost), sum(effective_cost) "
        "from billing_lines where account = 'early' group by all order by all"
    ) == [
        ("2026-02", "amortisation", "committed", 0, -100),
        ("2026-02", "commitment_fee", "committed", 100, 100),
        ("2026-03", "amortisation", "committed", 0, 100),
        ("2026-03", "usage", "committed", 0, 0),
    ]
    assert blocks.minutes("account", "account = 'early'") == {"early": 3 * 8 * 60}


def test_hours_that_no_bill_has_reached_are_prepaid_and_not_unused(blocks):
    assert blocks.rows(
        "select month, kind, billed_cost, used_cost, unused_cost, expires_at::varchar "
        "from commitments where commitment_id = 'cr-running'"
    ) == [
        ("2026-03", "capacity_block", 960, 240, 0, "2026-04-04 00:00:00"),
        ("2026-04", "capacity_block", 0, 100, 20, "2026-04-04 00:00:00"),
    ]
    assert blocks.value("select message from notices where kind = 'prepaid'").startswith(
        "600.00 USD"
    )


def test_what_the_bill_leaves_open_is_warned_of(blocks):
    assert blocks.rows("select kind, subject from notices where is_warning order by all") == [
        ("block_dates_inferred", "cr-listed"),
        ("block_dates_inferred", "p5.48xlarge early 2026-02-25T00:00"),
        ("fee_not_spread", "CapacityBlockFee:p5.48xlarge"),
        ("free_gpu_hours", "p4d.24xlarge"),
    ]


def test_a_month_is_final_once_it_is_invoiced(blocks):
    assert dict(blocks.rows("select distinct month, is_final from billing_lines")) == {
        "2026-02": True,
        "2026-03": True,
        "2026-04": False,
    }


SAGEMAKER = {
    "USE1-Train:ml.p4d.24xlarge": (8, "on_demand"),
    "USE1-TrSpt:ml.g5.12xlarge": (4, "spot"),
    "USE1-Notebk:ml.g4dn.xlarge": (1, "on_demand"),
    "USE1-Studio:KernelGateway-ml.g4dn.xlarge": (1, "on_demand"),
    "USE1-Host:ml.g5.xlarge": (1, "on_demand"),
    "USE1-Cluster:ml.p5.48xlarge": (8, "on_demand"),
}


@pytest.fixture(scope="module")
def bill(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("aws"))
    reserved = {
        "reservation_reservation_a_r_n": "ri",
        "reservation_end_time": "2027-01-01T00:00:00.000Z",
    }
    pod = {"line_item_operation": "EKSPod-EC2", "usage_type": "EKS-EC2-Accelerator-Hours"}
    scenario.add(
        "cur.csv",
        *case("sagemaker", *(cur_line(usage_type=name, resource=name) for name in SAGEMAKER)),
        *case("cpu", cur_line(usage_type="USE1-Host:ml.m6g.large", resource="endpoint")),
        *case(
            "eks",
            cur_line(resource="i-eks"),
            cur_line(cost="6", resource="pod", **pod),
            cur_line(
                cost="1", resource="i-eks", usage_type="EKS-Auto:p4d.24xlarge-management-hours"
            ),
            cur_line(cost="2", resource="j-1", line_item_product_code="ElasticMapReduce"),
        ),
        *case(
            "reserved",
            cur_line(cost="0", type="DiscountedUsage", reservation_effective_cost="5", **reserved),
            cur_line(
                cost="7",
                type="RIFee",
                usage_type="HeavyUsage:p4d.24xlarge",
                resource="",
                reservation_unused_recurring_fee="2",
                **reserved,
            ),
            cur_line(cost="3", usage_type="UnusedBox:p4d.24xlarge", resource="cr-1"),
        ),
        *case(
            "kinds",
            *(
                cur_line(cost="1", type=name, usage_type="Other", resource="")
                for name in (
                    "Tax",
                    "Credit",
                    "Refund",
                    "EdpDiscount",
                    "Fee",
                    "SavingsPlanUpfrontFee",
                )
            ),
            cur_line(
                cost="1",
                type="Fee",
                resource="",
                usage_type="Dollar",
                line_item_product_code="AWSSupportBusiness",
            ),
        ),
    )
    plan = {
        "CommitmentDiscountId": "savingsplan/1",
        "BillingAccountId": "2",
        "PricingCategory": "Committed",
    }
    no_machine = {"ResourceId": "", "ChargeDescription": "Plan", **plan}
    scenario.add(
        "focus.csv",
        focus_line(ChargeCategory="Purchase", BilledCost="10", EffectiveCost="0", **no_machine),
        focus_line(
            BilledCost="0",
            EffectiveCost="8",
            ResourceId="i-f",
            CommitmentDiscountStatus="Used",
            **plan,
        ),
        focus_line(
            BilledCost="0", EffectiveCost="2", CommitmentDiscountStatus="Unused", **no_machine
        ),
    )
    return scenario.analyze()


def test_sagemaker_is_gpu_spend(bill):
    rows = bill.rows(
        "select usage_type, (gpu_count, purchase_option) from billing_lines "
        "where is_gpu and account in ('sagemaker', 'cpu')"
    )
    assert dict(rows) == SAGEMAKER


def test_pods_and_service_fees_do_not_count_a_machine_twice(bill):
    assert bill.rows("select sum(gpu_hours), sum(cost) from ledger where account = 'eks'") == [
        (8, 11)
    ]


def test_commitments_show_what_was_bought_used_and_unused(bill):
    assert bill.rows(
        "select commitment_id, kind, billed_cost, bought_cost, unused_cost, gpu_share, "
        "year(expires_at) from commitments where commitment_id is not null order by all"
    ) == [
        ("cr-1", "capacity_reservation", 3, 3, 3, 1, None),
        ("ri", "reservation", 7, 7, 2, 1, 2027),
        ("savingsplan/1", "savings_plan", 10, 10, 2, 1, None),
    ]
    assert bill.totals()["unused_commitment"] == 7


def test_each_line_is_sorted_for_the_invoice_bridge(bill):
    kinds = bill.value("select list(line_kind) from billing_lines where account = 'kinds'")
    assert sorted(kinds) == [
        "commitment_fee",
        "credit",
        "discount",
        "fee",
        "refund",
        "support",
        "tax",
    ]
