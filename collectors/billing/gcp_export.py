"""Extracts of Google Cloud's detailed and standard billing exports, nested or flattened."""

import json
import re
from dataclasses import replace

from gpuledger.collectors.billing.common import CURRENCY_IS_NO_CODE, warn_of_gaps
from gpuledger.collectors.parsing.cells import ENDS_BEFORE_START, Cells, Field, RowRule
from gpuledger.collectors.parsing.conversions import to_json_object
from gpuledger.collectors.parsing.layouts import Head, Layout
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import MONEY
from gpuledger.models.stored.bills import BILL_LINES

_FIELDS = (
    Field("cost", "money", required=True),
    Field("started_at", "time", ("usage_start_time",), required=True),
    Field("ended_at", "time", ("usage_end_time",)),
    Field("exported_at", "time", ("export_time",)),
    Field("invoice_month", headers=("invoice.month",), is_id=True),
    Field("cost_type"),
    Field("billing_account", headers=("billing_account_id",)),
    Field("account", headers=("project.id",)),
    Field("service", headers=("service.description",)),
    Field("sku", headers=("sku.id",)),
    Field("description", headers=("sku.description",)),
    Field("global_name", headers=("resource.global_name",)),
    Field("name", headers=("resource.name",)),
    Field("region", headers=("location.region",)),
    Field("priced_quantity", "number", ("usage.amount_in_pricing_units",)),
    Field("priced_unit", headers=("usage.pricing_unit",)),
    Field("base_quantity", "number", ("usage.amount",), limits=(-1e30, 1e30)),
    Field("base_unit", headers=("usage.unit",)),
    Field("currency"),
    Field("list_cost", "money", ("cost_at_list",)),
    Field("credits", headers=("credits", "credits.amount", "credit_amount", "total_credits")),
    Field("labels"),
    Field("project_labels", headers=("project.labels",)),
    Field("system_labels"),
    Field("adjustment_id", headers=("adjustment_info.id",)),
    Field("adjustment_type", headers=("adjustment_info.type",)),
    Field("consumption_model", headers=("consumption_model.description",)),
)
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")


def _as_json(cell: str) -> str:
    """A table exported through Python has lists in Python syntax, so convert those to JSON."""
    respelled = rf"""regexp_replace(replace({cell}, '''', '"'), ': None\b', ': null', 'g')"""
    return f"if(json_valid({cell}), {cell}, {respelled})"


def _labels(cell: str) -> str:
    return to_json_object(_as_json(cell))


# A query that flattens the export may have summed each row's credits already.
_CREDITS = f"""case
    when credits is null then []
    when try_cast(credits as {MONEY}) is not null
        then [{{'type': null, 'name': null, 'amount': credits}}]
    when starts_with(credits, '[') then try(from_json(
        {_as_json("credits")}, '[{{"type": "VARCHAR", "name": "VARCHAR", "amount": "VARCHAR"}}]'
    ))
end"""
_RULES = (
    ENDS_BEFORE_START,
    CURRENCY_IS_NO_CODE,
    RowRule(
        r"not regexp_full_match(invoice_month, '\d{4}-?(0[1-9]|1[0-2])')",
        "invoice_month",
        "is not a month such as 202603",
    ),
    RowRule(
        f"coalesce(list_bool_or([try_cast(credit.amount as {MONEY}) is null "
        f"for credit in {_CREDITS}]), {_CREDITS} is null)",
        "credits",
        "is not a list of credits with amounts",
    ),
)


def _credit(pattern: str) -> str:
    """The sum of the row's credits of some types. Old exports give only a credit's name."""
    return f"""coalesce(list_sum([
        credit.amount::{MONEY} for credit in credit_list
        if regexp_matches(words(coalesce(credit.type, credit.name, '')), '{pattern}')
    ]), 0)"""


def _read(reading: Reading) -> None:
    cells = Cells(reading, _FIELDS, _RULES, is_utc=True)
    cells.refuse_bad_rows()
    warn_of_gaps(reading, cells)
    _warn_of_columns(reading, cells)
    reading.queries[BILL_LINES] = f"""
        with parsed as (
            select
                *,
                {_CREDITS} as credit_list,
                {_credit("")} as all_credits,
                {_credit("^promotion")} as promotion,
                {_credit("^committed us(ag)?e discount.*(dollar|spend)")} as spend_credit,
                {_credit("^committed us(ag)?e discount")} - spend_credit as resource_credit,
                {_credit("^fee utilization offset")} <> 0
                    or coalesce(description ilike '%committed use discount%', false)
                    as is_offset_fee,
                {_labels("system_labels")} as system,
                coalesce(priced_quantity, base_quantity) as quantity,
                strftime(timezone('America/Los_Angeles', timezone('UTC', started_at)), '%Y-%m')
                    as usage_month,
                coalesce(invoice_month[:4] || '-' || invoice_month[-2:], usage_month) as month,
                replace(words(coalesce(cost_type, 'regular')), ' ', '') as kind
            from cells
        ),
        lines as (
            select
                'gcp' as provider, billing_account, account, month, exported_at, promotion,
                case
                    when kind = 'tax' then 'Tax'
                    when kind = 'roundingerror' then 'Rounding'
                    when is_offset_fee or description ilike 'commitment%' then 'Purchase'
                    when kind in ('regular', 'adjustment') then 'Usage'
                    else cost_type
                end as charge_type,
                kind = 'adjustment' or coalesce(adjustment_id, adjustment_type) is not null
                    or coalesce(quantity < 0, cost < 0)
                    -- The row that replaces a negated one need not be marked.
                    or row_number() over newest_first <= count(*) filter (quantity < 0) over charge
                        and coalesce(exported_at >= min(exported_at) filter (quantity < 0)
                            over charge, true) as is_correction,
                is_offset_fee or coalesce(
                    lower(system ->> '$."compute.googleapis.com/is_unused_reservation"') = 'true',
                    false
                ) as is_unused,
                service, sku, description, region,
                coalesce(global_name, name) as resource_id,
                split_part(name, '/', -1) as resource_name,
                system ->> '$."compute.googleapis.com/machine_spec"' as instance_type,
                -- These commitments lower the price itself, and leave only the unused fee to pay.
                if(is_offset_fee or regexp_matches(consumption_model, '(?i)CUD|commit'),
                    'flexible', null) as commitment_id,
                if(commitment_id is null, null, 'committed_use') as commitment_kind,
                case
                    when resource_credit < 0 or spend_credit < 0 or commitment_id is not null
                        then 'committed'
                    when regexp_matches(description, '(?i)\\b(spot|preemptible)\\b') then 'spot'
                    when charge_type = 'Usage' then 'on_demand'
                end as purchase_option,
                system ->> '$."compute.googleapis.com/reservation_name"' as reservation_id,
                if(resource_credit < 0,
                    coalesce(quantity, 1) * least(1, -resource_credit / nullif(abs(cost), 0)), null)
                    as covered_quantity,
                if(spend_credit < 0, -spend_credit, null) as covered_cost,
                started_at,
                coalesce(ended_at, started_at + interval 1 hour) as ended_at,
                quantity,
                if(priced_quantity is null, base_unit, priced_unit) as unit,
                upper(currency) as currency,
                cost + all_credits - promotion as billed_cost,
                list_cost,
                nullif(json_merge_patch(
                    coalesce({_labels("project_labels")}, '{{}}'),
                    coalesce({_labels("labels")}, '{{}}')
                )::varchar, '{{}}') as tags
            from parsed
            window
                charge as (
                    partition by account, global_name, name, sku, description, started_at, month
                ),
                newest_first as (charge order by quantity < 0, exported_at desc, record desc)
        )
        select *, billed_cost as effective_cost
        from (
            select * exclude (promotion) from lines
            union all by name
            -- Keep promotions off the machine's cost, or the waste that they paid for would look
            -- free.
            select
                provider, billing_account, account, month, exported_at, service, sku, started_at,
                ended_at, currency, 'Credit' as charge_type, false as is_correction,
                false as is_unused, promotion as billed_cost,
                concat_ws(' on ', 'Promotion', coalesce(resource_name, resource_id)) as description
            from lines where promotion <> 0
        )
    """


def _warn_of_columns(reading: Reading, cells: Cells) -> None:
    if not cells.has("credits") and reading.layout.container != "jsonl":
        reading.warnings.append(
            "it has no credits column, so its costs are before discounts. Extract credits too."
        )
    if reading.layout.has("credits.type", "credits.name", "labels.key"):
        reading.warnings.append(
            "its credits or labels were unnested, which repeats a row's cost for each of them. "
            "Extract them with TO_JSON_STRING, or as JSON or Parquet."
        )
    if count := cells.count("invoice_month is null"):
        reading.warnings.append(
            f"{count:,} lines have no invoice.month, so their US Pacific month of use stands in."
        )
    if count := cells.count(f"labels is not null and {_labels('labels')} is null"):
        reading.warnings.append(
            f"the labels of {count:,} lines are not JSON. Their cost is kept, without the labels."
        )


def _is_json_document(head: Head) -> bool:
    """An array of rows, as `bq` and the console save them, or indented rows one after another."""
    first = head.first_line.strip()
    is_json = first.startswith("[") or (first.startswith("{") and not first.endswith("}"))
    return is_json and any('"usage_start_time"' in line for line in head.lines)


def _read_json_document(reading: Reading) -> None:
    text = reading.snapshot.path.read_text(encoding="utf-8")
    lines = reading.snapshot.path.with_suffix(".jsonl")
    decoder = json.JSONDecoder(parse_float=str)
    position = record_lines = 0
    with lines.open("w", encoding="utf-8") as out:
        while (gap := _BETWEEN_RECORDS.match(text, position)) and gap.end() < len(text):
            # Blank lines keep each record on the line that it starts on, for messages.
            out.write("\n" * max(gap[0].count("\n") + record_lines, bool(position)))
            try:
                record, position = decoder.raw_decode(text, gap.end())
            except RecursionError:
                raise GpuledgerError(f"{reading.file} is nested too deeply to be a bill.") from None
            except json.JSONDecodeError as error:
                raise GpuledgerError(
                    f"{reading.file}, line {error.lineno}: it is not valid JSON ({error.msg}). "
                    "Extract it again."
                ) from None
            out.write(json.dumps(record))
            record_lines = text.count("\n", gap.end(), position)
    if text.lstrip().startswith("[") and not text.rstrip().endswith("]"):
        raise GpuledgerError(f"{reading.file} is cut short: its list never ends. Extract it again.")
    reading.snapshot = replace(reading.snapshot, path=lines)
    reading.layout = Layout("jsonl", ())
    _read(reading)


READER = Reader(
    "gcp",
    "Google Cloud billing export",
    # `cost` is too common a name to identify the format, so the reader requires it later.
    signature=(("usage_start_time",), ("usage_end_time", "usage_start_time")),
    read=_read,
    options=(),
    is_bill=True,
)
READERS = (
    READER,
    replace(
        READER,
        label="Google Cloud billing JSON document",
        read=_read_json_document,
        sniffs=_is_json_document,
    ),
)
