"""FOCUS exports that have usage and no costs, such as CoreWeave's."""

from gpuledger.collectors.billing.common import provider_name
from gpuledger.collectors.parsing.cells import ENDS_BEFORE_START, Cells, Field
from gpuledger.collectors.parsing.json_records import for_json
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.stored.metered_usage import METERED_USAGE

_FIELDS = (
    Field("started_at", "time", ("ChargePeriodStart",), required=True),
    Field("ended_at", "time", ("ChargePeriodEnd",), required=True),
    Field("quantity", "number", ("PricingQuantity", "ConsumedQuantity"), required=True),
    Field("unit", headers=("PricingUnit", "ConsumedUnit"), required=True),
    Field("provider", headers=("ServiceProviderName", "ProviderName", "PublisherName")),
    Field("account", headers=("BillingAccountId",), is_id=True),
    Field("sku", headers=("SkuId",)),
    Field("description", headers=("ChargeDescription",)),
    Field("resource_id", headers=("ResourceId",)),
    Field("region", headers=("AvailabilityZone", "RegionId")),
    Field("cluster_name", headers=("x_ClusterName",)),
    Field("cluster_id", headers=("x_ClusterId",)),
    Field("capacity_plan", headers=("x_CapacityPlan",)),
    Field("pricing_category", headers=("PricingCategory",)),
    Field("family", headers=("x_ProductFamily", "ServiceName")),
)
# CoreWeave's SKUs name their GPUs, as in gd-8xh100ib-i128 and b200-8x.
_MODEL = r"upper(regexp_extract(lower(sku), '(g[bh]|[abh])\d{3}|l40s?|a40|rtxp6000'))"
_GPU_HOURS = r"""quantity * case
    when starts_with(words(unit), 'gpu hour') then 1
    when starts_with(words(unit), 'instance hour') and starts_with(words(family), 'gpu')
        then try_cast(regexp_extract(sku, '(\d+)x', 1) as integer)
end"""


def _read(reading: Reading) -> None:
    cells = Cells(reading, _FIELDS, [ENDS_BEFORE_START], is_utc=True)
    cells.refuse_bad_rows()
    if count := cells.count(f"{_GPU_HOURS} is null"):
        reading.warnings.append(
            f"{count:,} lines are not GPU time. They were left out, since the file has no costs."
        )
    reading.queries[METERED_USAGE] = f"""
        select
            {provider_name("provider")} as provider,
            account, region, resource_id, capacity_plan, started_at, ended_at,
            coalesce(sku, description) as sku,
            coalesce(cluster_name, cluster_id) as cluster,
            coalesce(replace(nullif({_MODEL}, ''), 'RTXP', 'RTX PRO '), description) as gpu_model,
            case lower(pricing_category)
                when 'standard' then 'on_demand'
                when 'dynamic' then 'spot'
                when 'committed' then 'committed'
            end as purchase_option,
            {_GPU_HOURS} as gpu_hours
        from cells
        where gpu_hours > 0
    """


READER = Reader(
    "focus_usage",
    "FOCUS usage export",
    signature=(("ChargePeriodStart",), ("PricingUnit", "ConsumedUnit")),
    read=_read,
    ruled_out_by=("BilledCost", "EffectiveCost", "ListCost", "ContractedCost"),
    options=(),
)
READERS = (READER, for_json(READER))
