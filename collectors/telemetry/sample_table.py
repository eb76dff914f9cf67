"""Any table of readings, through --columns or a mapping in the settings."""

from dataclasses import replace
from functools import partial

from pydantic import ValidationError

from gpuledger.collectors.parsing.layouts import Head, Layout, header_key, split_line
from gpuledger.collectors.parsing.mapped import mapped_field, mapped_reader
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.telemetry import nvidia_smi
from gpuledger.collectors.telemetry.common import warn_of_ratio
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.mappings import SampleColumns, SampleMapping
from gpuledger.models.stored.samples import SAMPLES

_SCALES = {
    **{"percent": 1, "ratio": 100, "W": 1, "mW": 1e-3},
    **{"MiB": 1, "GiB": 1024, "MB": 1e6 / 2**20, "GB": 1e9 / 2**20, "bytes": 1 / 2**20},
}
_NAMES = {
    header_key(spelling): field.name
    for field in nvidia_smi.FIELDS
    for spelling in (field.name, *field.spellings)
    if field.name in SampleColumns.model_fields
}


def reader_for(name: str, mapping: SampleMapping, is_document: bool) -> Reader:
    reader = mapped_reader(name, mapping, partial(_read, mapping), is_document)
    return replace(
        reader,
        format="sample_table",
        subject=lambda file, options: (
            f"{nvidia_smi.host_of(file, options)}, {reader.subject(file, options)}"
        ),
        options=(*reader.options, "host"),
        survives_truncation=True,
    )


def mapping_from_pairs(text: str) -> SampleMapping:
    """From --columns, as `ts=Time,util_pct=Load`."""
    pairs = (pair.partition("=") for pair in text.split(","))
    columns = {_NAMES.get(header_key(name), name): header.strip() for name, _, header in pairs}
    try:
        return SampleMapping(type="samples", columns=SampleColumns(**columns))
    except ValidationError:
        raise GpuledgerError(
            "--columns needs ts=HEADER and util_pct=HEADER, and may also name "
            f"{', '.join(list(SampleColumns.model_fields)[2:])}."
        ) from None


def mapping_from_order(head: Head, names: list[str]) -> tuple[SampleMapping, Layout] | None:
    """For a file whose own header --columns is to stand in for."""
    for layout in head.layouts_with_header():
        if any(sum(map(str.isdigit, header)) > 3 for header in layout.columns):
            return None  # a row, with a date
        if len(layout.columns) == len(names) and all(layout.columns):
            pairs = zip(map(header_key, names), layout.columns, strict=True)
            columns = {_NAMES[key]: header for key, header in pairs if key in _NAMES}
            if {"ts", "util_pct"} <= columns.keys() and _has_a_time(head, layout, columns["ts"]):
                return SampleMapping(type="samples", columns=SampleColumns(**columns)), layout
    return None


def _has_a_time(head: Head, layout: Layout, header: str) -> bool:
    """Prose may have as many commas as a header, but has no column of times under it."""
    if layout.container != "delimited":
        return True
    position = layout.columns.index(header)
    rows = (split_line(line, layout.separator) for line in head.lines[layout.lines_before_rows :])
    times = [row[position] for row in rows if len(row) == len(layout.columns)]
    return sum(time[:1].isdigit() or ":" in time for time in times) > len(times) / 2


def _read(mapping: SampleMapping, reading: Reading) -> None:
    units = mapping.units
    memory = dict.fromkeys(("mem_used_mib", "mem_total_mib"), units.memory)
    unit_of = {"util_pct": units.utilization, "power_w": units.power, **memory}
    fields = []
    for field in nvidia_smi.FIELDS:
        field = mapped_field(field, getattr(mapping.columns, field.name, None), reading.layout)
        if (unit := unit_of.get(field.name)) and _SCALES[unit] != 1:
            field = replace(field, limits=(0, field.limits[1] / _SCALES[unit]), unit=unit)
        fields.append(field)
    cells = nvidia_smi.read_readings(reading, fields, has_quotes=True)
    if units.utilization == "percent":
        warn_of_ratio(reading, cells)
    scaled = ", ".join(
        f"{name} * {_SCALES[unit]}::double as {name}" for name, unit in unit_of.items()
    )
    reading.queries[SAMPLES] = f"select * replace ({scaled}) from ({reading.queries[SAMPLES]})"
