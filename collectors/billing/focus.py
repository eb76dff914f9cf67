"""Bills in the FOCUS format, versions 1.0 to 1.3, from any provider."""

from gpuledger.collectors.billing.common import (
    CURRENCY_IS_NO_CODE,
    MAX_GPUS_PER_MACHINE,
    azure_machine,
    capacity_reservation_id,
    provider_name,
    warn_of_gaps,
)
from gpuledger.collectors.parsing.cells import ENDS_BEFORE_START, Cells, Field
from gpuledger.collectors.parsing.conversions import to_json_object
from gpuledger.collectors.parsing.json_records import for_json
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.database import fetch_rows
from gpuledger.models.stored.bills import BILL_LINES

_FIELDS = (
    Field("billed_cost", "money", ("BilledCost",), required=True),
    Field("started_at", "time", ("ChargePeriodStart",), required=True),
    Field("ended_at", "time", ("ChargePeriodEnd",)),
    Field("effective_cost", "money", ("EffectiveCost",)),
    Field("list_cost", "money", ("ListCost",)),
    Field("period_started_at", "time", ("BillingPeriodStart",)),
    Field("provider", headers=("ServiceProviderName", "ProviderName", "InvoiceIssuerName")),
    Field("billing_account", headers=("BillingAccountId",), is_id=True),
    Field("account", headers=("SubAccountId",), is_id=True),
    Field("invoice_id", headers=("InvoiceId",), is_id=True),
    Field("exported_at", "time", ("x_ExportTime",)),
    Field("category", headers=("ChargeCategory",)),
    Field("charge_class", headers=("ChargeClass",)),
    Field("description", headers=("ChargeDescription",)),
    Field("service", headers=("x_ServiceCode", "ServiceName")),
    Field("usage_type", headers=("x_UsageType", "SkuMeter")),
    Field("operation", headers=("x_Operation",)),
    Field("sku", headers=("SkuId",)),
    Field("price_details", headers=("SkuPriceDetails",)),
    Field("azure_details", headers=("x_SkuDetails",)),
    Field("resource_id", headers=("ResourceId",)),
    Field("resource_name", headers=("ResourceName",)),
    Field("region", headers=("RegionId", "Region")),
    Field("pricing_category", headers=("PricingCategory",)),
    Field("commitment_id", headers=("CommitmentDiscountId",)),
    Field("commitment_status", headers=("CommitmentDiscountStatus",)),
    Field("commitment_category", headers=("CommitmentDiscountCategory",)),
    Field("reservation_id", headers=("CapacityReservationId",)),
    Field("reservation_status", headers=("CapacityReservationStatus",)),
    Field("consumed_quantity", "number", ("ConsumedQuantity",)),
    Field("consumed_unit", headers=("ConsumedUnit",)),
    Field("pricing_quantity", "number", ("PricingQuantity",)),
    Field("pricing_unit", headers=("PricingUnit",)),
    Field("currency", headers=("BillingCurrency",)),
    Field("tags", headers=("Tags",)),
)
# Azure always spreads a commitment over its hours, even if those are in another file.
_IS_SPREAD_PURCHASE = f"""(
    lower(category) = 'purchase' and effective_cost is not null and commitment_id is not null and (
        {provider_name("provider")} = 'azure' or lower(commitment_id) in (
            select lower(commitment_id) from cells
            where lower(category) = 'usage' and effective_cost > billed_cost
        )
    )
)"""


def _read(reading: Reading) -> None:
    cells = Cells(reading, _FIELDS, [ENDS_BEFORE_START, CURRENCY_IS_NO_CODE], is_utc=True)
    cells.refuse_bad_rows()
    warn_of_gaps(reading, cells)
    _warn_of_effective_costs(reading, cells)
    if count := cells.count(f"{_IS_SPREAD_PURCHASE} and effective_cost <> 0"):
        reading.warnings.append(
            f"{count:,} purchases of commitments have an EffectiveCost. It was taken as 0, since "
            "the commitments' used and unused hours carry that cost."
        )
    if not cells.has("ended_at"):
        reading.warnings.append("it has no ChargePeriodEnd, so each line is taken as one hour.")
    resource_id, resource_name = azure_machine("try(azure_details ->> 'VMName')")
    reading.queries[BILL_LINES] = f"""
        select
            {provider_name("provider")} as provider,
            billing_account,
            coalesce(account, billing_account) as account,
            -- A provider's month may start at its local midnight, hours either side of UTC's.
            strftime(coalesce(period_started_at + interval 14 hour, started_at), '%Y-%m') as month,
            invoice_id, exported_at,
            coalesce(upper(category[1]) || lower(category[2:]), 'Usage') as charge_type,
            coalesce(lower(charge_class) = 'correction', false) as is_correction,
            coalesce('unused' in (lower(commitment_status), lower(reservation_status)), false)
                or coalesce(regexp_matches(usage_type, '(^|-)Unused(Box|Ded)'), false) as is_unused,
            service, usage_type, operation, sku, description, region,
            {resource_id} as resource_id,
            {resource_name} as resource_name,
            coalesce(
                try(price_details ->> 'InstanceType'), try(azure_details ->> 'ServiceType')
            ) as instance_type,
            try_cast(try(price_details ->> 'GpuCount') as double) as stated_gpus,
            if(stated_gpus between 0 and {MAX_GPUS_PER_MACHINE}, stated_gpus, null) as gpu_count,
            -- Azure leaves covered usage at the Standard category.
            case if(lower(commitment_status) = 'used', 'committed', lower(pricing_category))
                when 'standard' then 'on_demand'
                when 'dynamic' then 'spot'
                when 'committed' then 'committed'
            end as purchase_option,
            commitment_id,
            case
                when lower(commitment_category) = 'spend'
                    or regexp_matches(commitment_id, '(?i)savings?plan') then 'savings_plan'
                when commitment_id is not null then 'reservation'
            end as commitment_kind,
            coalesce({capacity_reservation_id("reservation_id", "cells.resource_id")},
                reservation_id) as reservation_id,
            started_at,
            coalesce(ended_at, started_at + interval 1 hour) as ended_at,
            coalesce(consumed_quantity, pricing_quantity) as quantity,
            -- Only the pricing quantity counts blocks, such as `10 Hours`.
            if(consumed_quantity is null, pricing_unit, regexp_replace(consumed_unit, '^10+ ', ''))
                as unit,
            upper(currency) as currency,
            billed_cost,
            if({_IS_SPREAD_PURCHASE}, 0, coalesce(effective_cost, billed_cost)) as effective_cost,
            list_cost,
            nullif({to_json_object("tags")}, '{{}}') as tags
        from cells
    """


def _warn_of_effective_costs(reading: Reading, cells: Cells) -> None:
    if count := cells.count("effective_cost is null"):
        reading.warnings.append(
            f"EffectiveCost is absent on {count:,} lines, so BilledCost stands in: prepaid use "
            "looks free. Export EffectiveCost too."
        )
    suspects = fetch_rows(
        reading.connection,
        """
        select
            coalesce(provider, 'its') as provider,
            bool_and(effective_cost = 0) as is_all_zero,
            sum(billed_cost) as billed,
            sum(effective_cost) as effective
        from cells
        where lower(coalesce(category, 'usage')) = 'usage' and effective_cost is not null
        group by provider
        having bool_and(effective_cost = round(effective_cost))
                and bool_or(effective_cost <> billed_cost and effective_cost = round(billed_cost))
            or bool_and(effective_cost = round(effective_cost, 2))
                and bool_or(effective_cost <> billed_cost
                    and effective_cost = round(billed_cost, 2))
            or is_all_zero and billed <> 0
        order by provider
        """,
    )
    for row in suspects:
        symptom = "absent (all zero)" if row["is_all_zero"] else "rounded"
        reading.warnings.append(
            f"EffectiveCost looks {symptom} on {row['provider']} lines: their usage is "
            f"{row['effective']:,.2f} effective against {row['billed']:,.2f} billed. The ledger "
            "spreads effective cost, so export the bill again with full precision."
        )


READER = Reader(
    "focus",
    "FOCUS bill",
    signature=(("BilledCost",), ("ChargePeriodStart",)),
    read=_read,
    options=(),
    is_bill=True,
)
READERS = (READER, for_json(READER))
