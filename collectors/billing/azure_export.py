"""Azure Cost Management's actual and amortised exports, which have the same columns."""

import re
from pathlib import PurePath

from gpuledger.collectors.billing.common import (
    CURRENCY_IS_NO_CODE,
    azure_machine,
    is_rerated,
    warn_of_gaps,
)
from gpuledger.collectors.parsing.cells import Cells, Field
from gpuledger.collectors.parsing.conversions import to_json_object
from gpuledger.collectors.parsing.documents import parse_json
from gpuledger.collectors.parsing.files import READ_ERRORS
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.stored.bills import BILL_LINES

_FIELDS = (
    Field("cost", "money", ("CostInBillingCurrency", "Cost", "PreTaxCost"), required=True),
    Field("day", "time", ("Date", "UsageDateTime", "UsageDate"), required=True),
    Field("period_started_at", "time", ("BillingPeriodStartDate",)),
    # Read only because a month's last day shows whether dates put the day first.
    Field("period_last_day", "time", ("BillingPeriodEndDate",)),
    Field("billing_account", headers=("BillingAccountId",), is_id=True),
    Field("account", headers=("SubscriptionId", "SubscriptionGuid"), is_id=True),
    Field("invoice_id"),
    Field("charge_type"),
    Field("category", headers=("MeterCategory",)),
    Field("meter", headers=("MeterName",)),
    Field("sku", headers=("MeterId",)),
    Field("product", headers=("ProductName", "Product", "MeterSubCategory")),
    Field("order_name", headers=("ProductOrderName",)),
    Field("resource_id", headers=("ResourceId", "InstanceId", "InstanceName")),
    Field("resource_name"),
    Field("region", headers=("ResourceLocation",)),
    Field("additional_info"),
    Field("pricing_model"),
    Field("benefit_id"),
    Field("reservation_id"),
    Field("quantity", "number", ("Quantity", "UsageQuantity", "ConsumedQuantity")),
    Field("unit", headers=("UnitOfMeasure",)),
    Field("currency", headers=("BillingCurrency", "BillingCurrencyCode", "Currency")),
    Field("list_cost", "money", ("PaygCostInBillingCurrency",)),
    Field("tags"),
)
_OWN_COST_HEADERS = ("CostInBillingCurrency", "PreTaxCost")
_TYPE = "lower(coalesce(charge_type, 'usage'))"
_COMMITMENT_KIND = """case
    when regexp_matches(concat(pricing_model, charge_type, benefit_id), '(?i)savings ?plan')
        then 'savings_plan'
    when regexp_matches(concat(pricing_model, charge_type, benefit_id), '(?i)reservation')
        or reservation_id is not null then 'reservation'
end"""
# Older exports write eastus2 as `US East 2`, and westeurope as `EU West`.
_REGION = r"""replace(regexp_replace(regexp_replace(lower(region),
    '^us (\D+)', '\1us'), '^eu (\D+)', '\1europe'), ' ', '')"""


def _manifest_paths(path: PurePath) -> list[PurePath]:
    return [path.with_name(name) for name in ("manifest.json", "_manifest.json")]


def _cost_type_in(*names: str) -> str | None:
    """The cost type in the first of these names that mentions one."""
    for name in names:
        if re.search("amorti[sz]", name, re.IGNORECASE):
            return "amortised"
        if re.search("(?<![a-z])actual|Actual|ACTUAL", name):
            return "actual"
    return None


def _cost_type_in_path(path: PurePath) -> str | None:
    """An export's name is at most four folders above its files."""
    return _cost_type_in(*path.parts[:-6:-1])


def _cost_type_in_manifest(reading: Reading) -> str | None:
    for path in _manifest_paths(reading.file.path):
        try:
            with reading.neighbours[path].open() as stream:
                return _cost_type_in(parse_json(stream.read())["exportConfig"]["type"])
        except (KeyError, TypeError, ValueError, *READ_ERRORS):
            continue
    return None


def _cost_type_in_lines(cells: Cells) -> str | None:
    """The two exports differ only in how they book reservations and savings plans."""
    committed = f"{_COMMITMENT_KIND} is not null"
    if cells.count(f"{committed} and cost <> 0 and {_TYPE} = 'purchase'"):
        return "actual"
    if cells.count(f"{committed} and cost <> 0 and {_TYPE} similar to 'usage|unused.*'"):
        return "amortised"
    return "actual" if cells.count(f"{committed} and {_TYPE} = 'usage'") else None


def _read(reading: Reading) -> None:
    cells = Cells(reading, _FIELDS, [CURRENCY_IS_NO_CODE], is_utc=True, is_month_first=True)
    cells.refuse_bad_rows()
    warn_of_gaps(reading, cells)
    cost_type = (
        _cost_type_in_manifest(reading)
        or _cost_type_in_lines(cells)
        or _cost_type_in_path(reading.file.path)
        or "actual"
    )
    resource_id, resource_name = azure_machine("(info ->> 'VMName')")
    rerated = is_rerated(cells, f"{_TYPE} = 'usage'", "resource_id, additional_info, meter, day")
    reading.queries[BILL_LINES] = f"""
        select
            'azure' as provider,
            '{cost_type}' as cost_type,
            billing_account, account, invoice_id,
            strftime(coalesce(period_started_at, day), '%Y-%m') as month,
            if({_TYPE} in ('usage', 'purchase', 'refund', 'tax'),
                upper({_TYPE}[1]) || {_TYPE}[2:], charge_type) as charge_type,
            {rerated} as is_correction,
            starts_with({_TYPE}, 'unused') as is_unused,
            category as service,
            nullif(concat_ws(': ', category, meter), '') as usage_type,
            sku,
            -- The order names what a reservation was bought for, which may differ from its use.
            if({_TYPE} = 'usage', product, nullif(concat_ws(', ', product, order_name), ''))
                as description,
            {resource_id} as resource_id,
            {resource_name} as resource_name,
            {_REGION} as region,
            nullif(info ->> 'ServiceType', '') as instance_type,
            case
                when commitment_kind is not null then 'committed'
                when regexp_matches(concat_ws(' ', pricing_model, meter), '(?i)spot|low priority')
                    then 'spot'
                when {_TYPE} = 'usage' then 'on_demand'
            end as purchase_option,
            lower(coalesce(reservation_id, split_part(benefit_id, '/', -1))) as commitment_id,
            commitment_kind,
            date_trunc('day', day) as started_at,
            date_trunc('day', day) + interval 1 day as ended_at,
            quantity, unit,
            upper(currency) as currency,
            {"cost" if cost_type == "actual" else "null"} as billed_cost,
            cost as effective_cost,
            list_cost,
            nullif({to_json_object("tags")}, '{{}}') as tags
        from (
            select *, {to_json_object("additional_info")} as info,
                {_COMMITMENT_KIND} as commitment_kind
            from cells
        )
    """


READER = Reader(
    "azure",
    "Azure cost export",
    # `Cost` and `Date` are too common to identify the format, so the reader requires them later.
    signature=(
        ("MeterCategory", "MeterId", "MeterName", *_OWN_COST_HEADERS),
        ("MeterCategory", "ConsumedService", "MeterSubCategory", *_OWN_COST_HEADERS),
    ),
    read=_read,
    ruled_out_by=("BilledCost",),
    # With no commitments, the two exports of a month may be equal byte for byte.
    subject=lambda file, options: _cost_type_in_path(file.path),
    options=(),
    is_bill=True,
    companions=_manifest_paths,
)
READERS = (READER,)
