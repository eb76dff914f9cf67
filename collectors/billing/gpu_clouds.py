"""Built-in mappings for the cost exports of Modal, RunPod, Vast.ai and Together AI."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial

from gpuledger.collectors.billing.cost_table import CostTable
from gpuledger.collectors.parsing.cells import Field
from gpuledger.collectors.parsing.json_records import Record, for_json
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.settings.mappings import CostColumns, CostConstants, CostMapping

_Export = partial(CostTable, is_export=True)


def _mapping(provider: str, **columns: str) -> CostMapping:
    return CostMapping(
        columns=CostColumns(**columns), constants=CostConstants(provider=provider, currency="USD")
    )


_MODAL = _Export(
    _mapping(
        "modal",
        resource_id="Object ID",
        resource_name="Description",
        started_at="Interval Start",
        description="Resource",
        cost="Cost",
        tags="Tags",
    ).model_copy(update={"tags": {"environment": "Environment"}}),
    derived={
        "stated_measure": r"""case
            when regexp_matches(words(description), '\b(cpu|memory)\b') then 'machine_part'
            when description is null
                or regexp_matches(words(description), 'gpu|rtx|\b[a-z]{1,2}\d{1,3}[a-z]?\b')
                then 'machine_time'
            else 'other'
        end""",
        # An app may use several types of GPU in one interval.
        "instance_type": r"if(regexp_matches(description, '\d'), description, null)",
        "gpu_model": r"if(regexp_matches(description, '\d'), description, null)",
    },
)


def _read_modal(reading: Reading) -> None:
    _MODAL.read(reading)
    if not reading.layout.has("Resource"):
        reading.warnings.append(
            "it does not split an app's cost by resource, so all of it counts as GPU spend. A "
            "report with a Resource column tells GPUs from CPU-only apps."
        )


_RUNPOD = _Export(
    _mapping(
        "runpod", resource_id="podId", started_at="time", cost="amount", gpu_model="gpuTypeId"
    ),
    extra_fields=(
        Field("endpoint_id", headers=("endpointId",)),
        Field("billed_ms", "number", ("timeBilledMs",), limits=(0, 1e15)),
    ),
    derived={
        "resource_id": """coalesce(resource_id, endpoint_id,
            if(billed_ms is null and gpu_model is null, 'network-volumes', null))""",
        "instance_type": "gpu_model",
        "hours": "billed_ms / 3600000",
        # A stopped pod pays only for its disk.
        "stated_measure": """if(billed_ms > 0 or billed_ms is null and gpu_model is not null,
            'machine_time', 'other')""",
    },
)
_RUNPOD_V2 = _Export(
    _mapping(
        "runpod",
        resource_id="podId",
        started_at="startTime",
        ended_at="endTime",
        description="part",
        cost="totalAmount",
    ),
    extra_fields=(Field("measure"),),
    derived={"stated_measure": "measure"},
)


def _runpod_parts(record: Record) -> Iterator[Record]:
    row = {**record, "podId": record.get("podId") or record.get("serverlessId")}
    parts = {"gpu": "machine_time", "cpu": "machine_part", "disk": "other", "fee": "machine_part"}
    rest = Decimal(record["totalAmount"])
    for part, measure in parts.items():
        if amount := Decimal(record.get(f"{part}Amount") or 0):
            rest -= amount
            yield {**row, "part": part, "measure": measure, "totalAmount": str(amount)}
    if rest:
        yield {**row, "part": "other", "measure": "other", "totalAmount": str(rest)}


_VAST = _Export(
    _mapping(
        "vast",
        resource_id="source",
        resource_name="metadata.label",
        started_at="start",
        last_day="end",
        service="type",
        description="description",
        hours="hours",
        cost="amount",
    ),
    derived={"stated_measure": "if(service = 'gpu', 'machine_time', 'other')"},
)


def _vast_items(charge: Record) -> Iterator[Record]:
    rest = Decimal(charge["amount"])
    for item in charge.get("items") or []:
        rest -= Decimal(item["amount"])
        hours = re.match(r"([\d.]+) hours? at", item.get("description") or "")
        own = {key: item.get(key) for key in ("type", "description", "amount")}
        yield {**charge, **own, "items": None, "hours": hours and hours[1]}
    if rest:
        yield {**charge, "items": None, "amount": str(rest)}


_TOGETHER = _Export(
    _mapping(
        "together",
        started_at="start_time",
        ended_at="end_time",
        service="product_name",
        description="pricing_dimensions",
        cost="cost",
        tags="attributes",
    ),
    extra_fields=(Field("quantity", "number"),),
    derived={
        # The quantity has no unit. It is tokens for most products.
        "gpu_hours": "quantity",
        "stated_measure": r"""case
            when regexp_matches(words(service), '\b(tokens?|storage)\b') then 'other'
            when regexp_matches(words(service), '\bgpus?\b') then 'gpu_time'
            when regexp_matches(words(service), '\b(dedicated|clusters?)\b') then 'machine_time'
            else 'other'
        end""",
    },
)


def _together_items(window: Record) -> Iterator[Record]:
    for item in window["line_items"]:
        rates = " ".join((item.get("pricing_dimensions") or {}).values())
        times = {key: window.get(key) for key in ("start_time", "end_time")}
        yield {**item, **times, "pricing_dimensions": rates}


def _reader(name: str, label: str, read: Callable[[Reading], None], *signature: str) -> Reader:
    """A column's other spellings follow it after a `|`."""
    columns = tuple(tuple(column.split("|")) for column in signature)
    return Reader(name, label, columns, read, options=(), is_bill=True)


_MODAL_READER = _reader(
    "modal", "Modal billing report", _read_modal, "Object ID", "Interval Start", "Cost"
)
# `amount` and `time` are too common to identify the format, so the reader requires them later.
_RUNPOD_READER = _reader(
    "runpod", "RunPod billing history", _RUNPOD.read, *["timeBilledMs|diskSpaceBilledGb"] * 2
)
_RUNPOD_V2_KEYS = ("podId|serverlessId", "totalAmount", "startTime")
_VAST_KEYS = ("source", "start", "end", "type", "amount", "items")
_TOGETHER_KEYS = ("line_items", "start_time", "product_name", "pricing_dimensions", "cost")
READERS = (
    _MODAL_READER,
    for_json(_MODAL_READER),
    _RUNPOD_READER,
    for_json(_RUNPOD_READER),
    for_json(
        _reader("runpod_v2", "RunPod v2 billing history", _RUNPOD_V2.read, *_RUNPOD_V2_KEYS),
        _runpod_parts,
    ),
    for_json(_reader("vast", "Vast.ai charge list", _VAST.read, *_VAST_KEYS), _vast_items),
    for_json(
        _reader("together", "Together AI usage report", _TOGETHER.read, *_TOGETHER_KEYS),
        _together_items,
    ),
)
