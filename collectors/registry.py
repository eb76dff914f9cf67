"""Recognises a file by its content. A module registers its `READERS` and `COLLECTORS`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gpuledger.collectors.billing.cost_table import CostTable
from gpuledger.collectors.collector import Collector
from gpuledger.collectors.near_misses import costs_hint, readings_hint
from gpuledger.collectors.parsing.layouts import Head, Layout
from gpuledger.collectors.parsing.mapped import mapped_reader, mapping_for
from gpuledger.collectors.parsing.reader import Reader, ReadOptions
from gpuledger.collectors.runs import job_logs, sacct
from gpuledger.collectors.telemetry import nvidia_smi, sample_table
from gpuledger.models.discovery import declared_in
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.mappings import AnyMapping, SampleMapping

_PACKAGES = [
    f"gpuledger.collectors.{name}" for name in ("billing", "inventory", "runs", "telemetry")
]
# Native formats go first, since plain ones need so few columns that they match too.
READERS: list[Reader] = sorted(
    (reader for package in _PACKAGES for reader in declared_in(package, "READERS")),
    key=lambda reader: reader.label.startswith("plain"),
)
COLLECTORS: list[Collector[Any]] = [
    collector for package in _PACKAGES for collector in declared_in(package, "COLLECTORS")
]
LABELS = list(dict.fromkeys(reader.label for reader in (*READERS, job_logs.READER)))
_WORKBOOKS = (".xlsx", ".xls", ".ods")
_TABULAR = [reader for reader in READERS if not reader.sniffs]


@dataclass(frozen=True)
class Recognised:
    reader: Reader
    layout: Layout
    warning: str | None = None


@dataclass(frozen=True)
class Unrecognised:
    hint: str | None = None
    """Why a file that nearly matches a format cannot be read."""


def recognise(
    head: Head, options: ReadOptions, mappings: Mapping[str, AnyMapping] | None = None
) -> Recognised | Unrecognised:
    """A mapping with no `files` may name common columns, so the native formats come before it."""
    mapped = None if head.file.hint or head.is_archive else mapping_for(head, mappings or {})
    if not (mappings and mapped):
        return _recognise_format(head, options)
    name, layout = mapped
    if not mappings[name].files:
        with suppress(GpuledgerError):
            found = _recognise_format(head, options)
            if isinstance(found, Recognised) and found.reader.signature:
                return found
    return _mapped(head, name, mappings[name], layout)


def _mapped(head: Head, name: str, mapping: AnyMapping, layout: Layout) -> Recognised:
    is_document = layout not in head.layouts_with_header()
    if isinstance(mapping, SampleMapping):
        return Recognised(sample_table.reader_for(name, mapping, is_document), layout)
    return Recognised(mapped_reader(name, mapping, CostTable(mapping).read, is_document), layout)


def _by_given_pairs(head: Head, columns: str) -> Recognised | None:
    mapping = sample_table.mapping_from_pairs(columns)
    found = mapping_for(head, {"readings": mapping})
    return _mapped(head, "readings", mapping, found[1]) if found else None


def _recognise_format(head: Head, options: ReadOptions) -> Recognised | Unrecognised:
    if head.file.hint:
        return Unrecognised(head.file.hint)
    if head.is_archive:
        return Unrecognised(
            "it is a tar archive, an archive inside another, or packed with neither gzip nor zip. "
            "Unpack it first."
        )
    job_log = Recognised(job_logs.READER, Layout("delimited", ()))
    # The job may have begun by printing a table.
    if options.job or job_logs.is_slurm_output(head.file):
        return job_log
    for reader in READERS:
        if reader.sniffs and reader.sniffs(head):
            return Recognised(reader, Layout("delimited", ()))
    if "=" in (options.columns or ""):
        if by_pairs := _by_given_pairs(head, options.columns or ""):
            return by_pairs
        options = replace(options, columns=None)
    layouts = []
    for layout in head.layouts_with_header():
        if found := _by_columns(layout):
            return found
        layouts.append(layout)
    names = _given_columns(options.columns) if options.columns else []
    if names and (in_order := sample_table.mapping_from_order(head, names)):
        return _mapped(head, "readings", *in_order)
    given = head.layout_with_columns(names) if names else None
    for layout in (given, nvidia_smi.with_own_names(given)) if given else ():
        if found := _by_columns(layout):
            return found
        layouts.append(layout)
    if nvidia_smi.is_headerless_log(head):
        return _headerless_smi_log(head, options)
    if hint := _near_miss(head, layouts) or readings_hint(head, layouts):
        return Unrecognised(hint)
    if job_logs.run_id_of(head.file) and not head.is_parquet:
        return job_log
    return Unrecognised(costs_hint(head, layouts))


def _by_columns(layout: Layout) -> Recognised | None:
    return next((Recognised(each, layout) for each in _TABULAR if each.recognises(layout)), None)


def _given_columns(text: str) -> list[str]:
    """A list may be pasted from sacct's --format, with widths, or from a header, with units."""
    return [name.partition("%")[0].strip(" [") for name in text.split(",")]


def _headerless_smi_log(head: Head, options: ReadOptions) -> Recognised | Unrecognised:
    if names := nvidia_smi.columns_from_units(head):
        return Recognised(
            nvidia_smi.READER,
            Layout("delimited", tuple(names), ","),
            f"it has no header, so its columns were told from their units: {', '.join(names)}. "
            "Give --columns if that is wrong.",
        )
    return Unrecognised(
        f"it looks like an nvidia-smi log with no header and {head.first_line.count(',') + 1} "
        + ("columns, which --columns does not fit. " if options.columns else "columns. ")
        + "Name them in order, for example --columns timestamp,utilization.gpu,memory.used"
    )


def _near_miss(head: Head, layouts: list[Layout]) -> str | None:
    for layout in layouts:
        for reader in _TABULAR:
            missing = reader.missing_columns(layout)
            if len(missing) != 1 or layout.has(*reader.ruled_out_by):
                continue
            if reader.is_bill and not reader.label.startswith("plain"):
                # An error, not a warning: skipping a bill would leave the total too low.
                raise GpuledgerError(
                    f"{head.file} looks like a bill ({reader.label}) but has no column "
                    f"{missing[0]}. Export it again with that column."
                )
            if len(reader.signature) > 2 or layout.has("utilization.gpu"):
                advice = " Name its own with --columns." * bool(reader.clean_samples)
                return f"it looks like a {reader.label} but has no column {missing[0]}.{advice}"
    if sacct.is_fixed_width_output(head):
        return (
            "it is sacct's output, but lacks Start, End or AllocTRES. Export it with --parsable2 "
            "and a --format that has them."
        )
    if sacct.is_headerless_output(head):
        return (
            "it looks like sacct output with no header. Name its columns in order with "
            "--columns, as you gave them to sacct --format."
        )
    if head.start.startswith((b"PK", b"\xd0\xcf")) and head.file.path.suffix.lower() in _WORKBOOKS:
        return (
            "only an .xlsx workbook with no password, outside any archive, is read. Save it as CSV."
        )
    return None
