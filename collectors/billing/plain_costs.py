"""The plain costs format, for GPU clouds with no standard export."""

from gpuledger.collectors.billing.common import (
    CURRENCY_IS_NO_CODE,
    MAX_GPUS_PER_MACHINE,
    provider_name,
)
from gpuledger.collectors.billing.cost_table import CostTable
from gpuledger.collectors.parsing.cells import (
    ENDS_BEFORE_START,
    Cells,
    Field,
    not_rounded,
    signature_of,
)
from gpuledger.collectors.parsing.json_records import for_json
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.settings.mappings import CostColumns, CostMapping
from gpuledger.models.stored.bills import BILL_LINES

_FIELDS = (
    Field("provider", required=True),
    Field("resource_id", required=True),
    Field("started_at", "time", required=True),
    Field("ended_at", "time", required=True),
    Field("cost", "money", required=True),
    Field("currency", required=True),
    Field("gpu_count", "number", required=True, limits=(0, MAX_GPUS_PER_MACHINE)),
    Field("gpu_model"),
    Field("team"),
    Field("purchase_option"),
)
_RULES = (ENDS_BEFORE_START, not_rounded("resource_id"), CURRENCY_IS_NO_CODE)


def _read(reading: Reading) -> None:
    Cells(reading, _FIELDS, _RULES).refuse_bad_rows()
    reading.queries[BILL_LINES] = f"""
        select
            {provider_name("provider")} as provider,
            strftime(started_at, '%Y-%m') as month,
            'Usage' as charge_type,
            cost < 0 as is_correction,
            false as is_unused,
            resource_id, gpu_model, gpu_count, purchase_option, started_at, ended_at,
            upper(currency) as currency,
            cost as billed_cost,
            cost as effective_cost,
            if(team is null, null, json_object('team', team)::varchar) as tags
        from cells
    """


READER = Reader("costs", "plain costs file", signature_of(_FIELDS), _read, is_bill=True)
_OWN_NAMES = CostColumns.model_fields.keys() - {"last_day"}
_BY_GPU_HOURS = CostTable(CostMapping(columns=CostColumns(**{name: name for name in _OWN_NAMES})))
READERS = (
    READER,
    for_json(READER),
    Reader(
        "table",
        "plain costs file with GPU-hours",
        tuple((name,) for name in ("gpu_hours", "provider", "started_at", "cost", "currency")),
        _BY_GPU_HOURS.read,
        ruled_out_by=("category",),
        is_bill=True,
    ),
)
