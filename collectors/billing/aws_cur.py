"""AWS Cost and Usage Reports: legacy and 2.0, CSV and Parquet."""

import re

from gpuledger.collectors.billing.common import (
    CURRENCY_IS_NO_CODE,
    IS_SPLIT_COST,
    aws_account,
    capacity_reservation_id,
    is_rerated,
    warn_of_gaps,
)
from gpuledger.collectors.parsing.cells import ENDS_BEFORE_START, Cells, Field, RowRule
from gpuledger.collectors.parsing.conversions import to_json_object, to_time
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.database import literal
from gpuledger.models.stored.bills import BILL_LINES

_TAG_COLUMN = re.compile(r"resource[_ ]?tags[/_ ](.+)", re.IGNORECASE)

# In months with a private discount, each of these also has a column that is net of it.
_GROSS_AND_NET = {
    "unblended": ("lineItem", "UnblendedCost"),
    "plan_effective": ("savingsPlan", "SavingsPlanEffectiveCost"),
    "plan_upfront": ("savingsPlan", "AmortizedUpfrontCommitmentForBillingPeriod"),
    "plan_recurring": ("savingsPlan", "RecurringCommitmentForBillingPeriod"),
    "reserved_effective": ("reservation", "EffectiveCost"),
    "reserved_unused_upfront": ("reservation", "UnusedAmortizedUpfrontFeeForBillingPeriod"),
    "reserved_unused_recurring": ("reservation", "UnusedRecurringFee"),
}

_FIELDS = (
    Field("started_at", "time", ("lineItem/UsageStartDate",), required=True),
    Field("ended_at", "time", ("lineItem/UsageEndDate",)),
    Field("period_started_at", "time", ("bill/BillingPeriodStartDate",)),
    Field("invoice_id", headers=("bill/InvoiceId",), is_id=True),
    Field("bill_type", headers=("bill/BillType",)),
    Field("billing_account", headers=("bill/PayerAccountId",), is_id=True),
    Field("account", headers=("lineItem/UsageAccountId",), is_id=True),
    Field("line_type", headers=("lineItem/LineItemType",)),
    Field("service", headers=("lineItem/ProductCode",)),
    Field("usage_type", headers=("lineItem/UsageType", "product/usagetype")),
    Field("operation", headers=("lineItem/Operation",)),
    Field("description", headers=("lineItem/LineItemDescription",)),
    Field("resource_id", headers=("lineItem/ResourceId",)),
    Field("quantity", "number", ("lineItem/UsageAmount",)),
    Field("unit", headers=("pricing/unit",)),
    Field("currency", headers=("lineItem/CurrencyCode", "pricing/currency")),
    Field("list_cost", "money", ("pricing/publicOnDemandCost",)),
    Field("sku", headers=("product/sku",)),
    Field("instance_type", headers=("product/instanceType",)),
    Field("region", headers=("product/regionCode", "product/region")),
    Field("product"),
    Field("tags", headers=("resource_tags",)),
    # CUR 2.0 may also have this column, with the account's tags and others under prefixes.
    Field("all_tags", headers=("tags",)),
    Field("plan_arn", headers=("savingsPlan/SavingsPlanARN",)),
    Field("plan_commitment", "money", ("savingsPlan/TotalCommitmentToDate",)),
    Field("plan_used", "money", ("savingsPlan/UsedCommitment",)),
    Field("plan_ends_at", headers=("savingsPlan/EndTime",)),
    Field("reservation_arn", headers=("reservation/ReservationARN",)),
    Field("reservation_ends_at", headers=("reservation/EndTime",)),
    Field("capacity_arn", headers=("capacityReservation/CapacityReservationARN",)),
    Field("capacity_status", headers=("capacityReservation/CapacityReservationStatus",)),
    *(
        Field(prefix.lower() + name, "money", (f"{group}/{prefix}{column}",))
        for name, (group, column) in _GROSS_AND_NET.items()
        for prefix in ("", "Net_")
    ),
)

# Split-cost rows and reserved hours cost nothing themselves, and AWS may leave theirs blank.
_LACKS_COST = (
    "unblended is null and net_unblended is null and line_type is distinct from 'DiscountedUsage' "
    "and coalesce(quantity, 1) <> 0 and coalesce(operation, '') not similar to '(EKS|ECS).*'"
)
_BLANK_COST = RowRule(
    f"{_LACKS_COST} and coalesce(line_type, 'Usage') like '%Usage'",
    "unblended",
    "needs a cost, since the line bills usage",
)
_RULES = (ENDS_BEFORE_START, _BLANK_COST, CURRENCY_IS_NO_CODE)
_IS_DISCOUNT = "coalesce(line_type like '%Discount', false)"


def _net(name: str) -> str:
    return f"coalesce(net_{name}, {name}, 0)"


def _read(reading: Reading) -> None:
    tag_keys = {
        position: match[1]
        for position, column in enumerate(reading.layout.columns)
        if (match := _TAG_COLUMN.fullmatch(column))
    }
    tag_fields = [Field(f"tag_{position}", position=position) for position in tag_keys]
    cells = Cells(reading, [*_FIELDS, *tag_fields], _RULES, is_utc=True)
    cells.refuse_bad_rows()
    warn_of_gaps(reading, cells)
    if count := cells.count(_LACKS_COST):
        reading.warnings.append(f"the cost is blank on {count:,} lines, which count as 0.")
    if not cells.has("ended_at"):
        reading.warnings.append("it has no usage end date, so each line is taken as one hour.")

    own_tags, all_tags = to_json_object("tags"), to_json_object("all_tags")
    tags = own_tags if cells.has("tags") else all_tags
    if cells.has("tags") and cells.has("all_tags"):
        tags = f"coalesce(json_merge_patch(coalesce({all_tags}, '{{}}'), {own_tags}), {all_tags})"
        tags += "::varchar"
    if tag_keys:
        pairs = ", ".join(f"{literal(key)}, tag_{position}" for position, key in tag_keys.items())
        tags = f"json_merge_patch(coalesce({tags}, '{{}}'), json_object({pairs}))::varchar"
    billed = _net("unblended")
    if cells.count(f"net_unblended <> unblended and not {_IS_DISCOUNT}"):
        # The net columns already include the discount, so these rows would subtract it twice.
        billed = f"if({_IS_DISCOUNT}, 0, {billed})"
    billed = f"if({IS_SPLIT_COST}, 0, {billed})"

    rerated = is_rerated(cells, "line_type = 'Usage'", "resource_id, usage_type, started_at")
    reading.queries[BILL_LINES] = f"""
        select
            'aws' as provider,
            {aws_account("billing_account")} as billing_account,
            coalesce({aws_account("account")}, {aws_account("cells.billing_account")}) as account,
            strftime(coalesce(period_started_at, started_at), '%Y-%m') as month,
            -- Purchases and refunds are invoiced mid-month, which does not make the month final.
            if(coalesce(bill_type, 'Anniversary') = 'Anniversary', invoice_id, null) as invoice_id,
            coalesce(line_type, 'Usage') as charge_type,
            {rerated} as is_correction,
            coalesce(line_type in ('RIFee', 'SavingsPlanRecurringFee')
                or lower(capacity_status) = 'unused'
                or regexp_matches(usage_type, '(^|-)Unused(Box|Ded)'), false) as is_unused,
            service, usage_type, operation, sku, description, resource_id,
            coalesce(region, try(product ->> 'region')) as region,
            coalesce(instance_type, try(product ->> 'instance_type')) as instance_type,
            case
                when line_type in ('DiscountedUsage', 'SavingsPlanCoveredUsage') then 'committed'
                when regexp_matches(usage_type, 'SpotUsage|TrSpt') then 'spot'
                when regexp_matches(usage_type, '(Box|Dedicated)Usage|[:-]ml\\.') then 'on_demand'
            end as purchase_option,
            coalesce(plan_arn, reservation_arn) as commitment_id,
            case
                when plan_arn is not null or line_type like 'SavingsPlan%' then 'savings_plan'
                when line_type in ('DiscountedUsage', 'RIFee') or reservation_arn is not null
                    then 'reservation'
            end as commitment_kind,
            {to_time("coalesce(plan_ends_at, reservation_ends_at)", "UTC")} as commitment_ends_at,
            {capacity_reservation_id("capacity_arn", "reservation_arn", "resource_id")}
                as reservation_id,
            started_at,
            coalesce(ended_at, started_at + interval 1 hour) as ended_at,
            quantity, unit,
            upper(currency) as currency,
            {billed} as billed_cost,
            case when {IS_SPLIT_COST} then 0
                {_savings_plan_costs(reading, cells)} {_reservation_costs(reading, cells)}
                else {billed}
            end as effective_cost,
            list_cost,
            nullif({tags}, '{{}}') as tags
        from cells
    """


def _savings_plan_costs(reading: Reading, cells: Cells) -> str:
    """`when` clauses that move a plan's fee onto the usage that it covered."""
    effective = "coalesce(net_plan_effective, plan_effective)"
    if blanks := cells.count(f"line_type = 'SavingsPlanCoveredUsage' and {effective} is null"):
        if not cells.count(f"{effective} <> 0"):
            reading.warnings.append(
                "the effective cost of its savings plan lines is absent, so billed cost stands "
                "in: covered machines show the on-demand price. Export the savingsPlan columns too."
            )
            return ""
        reading.warnings.append(
            f"the effective cost is absent on {blanks:,} savings plan lines, which look free."
        )
    if cells.count("line_type = 'SavingsPlanRecurringFee' and plan_commitment is null"):
        reading.warnings.append(
            "its savings plan fees have no commitment columns, so the effective cost of unused "
            "commitment is absent. Export the savingsPlan columns too."
        )
    unused = "(coalesce(plan_commitment, 0) - coalesce(plan_used, 0))"
    net_commitment = f"({_net('plan_upfront')} + {_net('plan_recurring')})"
    net_unused = (
        f"from_units(to_units({unused}) * to_units({net_commitment}) // to_units(plan_commitment))"
    )
    return f"""
        when line_type = 'SavingsPlanCoveredUsage' then {_net("plan_effective")}
        when line_type in ('SavingsPlanNegation', 'SavingsPlanUpfrontFee') then 0
        when line_type = 'SavingsPlanRecurringFee' then if(
            coalesce(net_plan_upfront, net_plan_recurring) is not null and plan_commitment > 0,
            {net_unused}, {unused})
        when line_type = 'Refund' and service = 'ComputeSavingsPlans'
            and starts_with(description, 'Refund for one-time fee for Savings Plan ID') then 0
    """


def _reservation_costs(reading: Reading, cells: Cells) -> str:
    """`when` clauses that move a reservation's fees onto the usage that it covered."""
    amortised = " or ".join(
        f"coalesce(net_{name}, {name}) is not null"
        for name in _GROSS_AND_NET
        if name.startswith("reserved")
    )
    if cells.count("line_type in ('DiscountedUsage', 'RIFee')") and not cells.count(amortised):
        reading.warnings.append(
            "the effective cost of its reserved instances is absent, so billed cost stands in: "
            "reserved machines look free. Export the reservation columns too."
        )
        return ""
    return f"""
        when line_type = 'DiscountedUsage' then {_net("reserved_effective")}
        when line_type = 'RIFee'
            then {_net("reserved_unused_upfront")} + {_net("reserved_unused_recurring")}
        -- AWS never spreads a Capacity Block's fee, so zeroing it would lose the money.
        when line_type = 'Fee' and reservation_arn is not null
            and is_block_fee_type(usage_type) is not true then 0
    """


READER = Reader(
    "aws_cur",
    "AWS Cost and Usage Report",
    signature=(
        ("lineItem/UnblendedCost", "lineItem/NetUnblendedCost"),
        ("lineItem/UsageStartDate",),
    ),
    read=_read,
    options=(),
    is_bill=True,
)
READERS = (READER,)
