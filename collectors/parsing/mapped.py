"""Finds the file and the columns that a mapping in the settings names."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from fnmatch import fnmatch

from gpuledger.collectors.parsing.cells import Field
from gpuledger.collectors.parsing.json_records import as_json_lines, json_layout
from gpuledger.collectors.parsing.layouts import Head, Layout, header_key
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.mappings import CostMapping, TableMapping

_NO_COLUMN = "\0 not mapped"


def mapped_field(field: Field, header: str | None, layout: Layout) -> Field:
    """The field, read from this column. With no column it is NULL."""
    if header is None:
        return replace(field, headers=(_NO_COLUMN,), required=False)
    # `Cost ($)` and `Cost (%)` have the same key, so an exact match comes first.
    is_exact = header in layout.columns and layout.container != "jsonl"
    position = layout.columns.index(header) if is_exact else None
    return replace(field, headers=(header,), position=position)


def _has(layout: Layout, header: str) -> bool:
    if header in layout.columns or (header_key(header) and layout.has(header)):
        return True
    return "." in header and layout.container != "delimited" and layout.has(header.split(".")[0])


def mapping_for(head: Head, mappings: Mapping[str, TableMapping]) -> tuple[str, Layout] | None:
    """Of the mappings that fit a file, the one that names the most of its columns."""
    if not mappings:
        return None
    layouts = [*head.layouts_with_header(), json_layout(head)]
    fitting = {}
    for name, mapping in mappings.items():
        if mapping.files and not any(fnmatch(str(head.file.path), f"*/{p}") for p in mapping.files):
            continue
        missing = [[each for each in mapping.headers if not _has(at, each)] for at in layouts]
        if [] in missing:
            fitting[name] = layouts[missing.index([])]
        elif mapping.files and 0 < len(nearest := min(missing, key=len)) < len(mapping.headers):
            raise GpuledgerError(
                f"{head.file} has no column {nearest[0]}, which [mappings.{name}] names."
            )
    ranks = {name: (bool(mappings[name].files), len(mappings[name].headers)) for name in fitting}
    best = [name for name in fitting if ranks[name] == max(ranks.values())]
    if len(best) > 1:
        raise GpuledgerError(
            f"{head.file} fits both [mappings.{best[0]}] and [mappings.{best[1]}]. Give each a "
            "`files` pattern."
        )
    return (best[0], fitting[best[0]]) if best else None


def mapped_reader(
    name: str, mapping: TableMapping, read: Callable[[Reading], None], is_document: bool
) -> Reader:
    """The mapping is the file's subject, so a file is read again when its mapping changes."""
    digest = hashlib.sha256(mapping.model_dump_json(exclude_defaults=True).encode()).hexdigest()
    reader = Reader(
        "table",
        f"{name} table",
        tuple((header,) for header in mapping.headers),
        read,
        subject=lambda file, options: f"mapping {digest[:12]}",
        is_bill=isinstance(mapping, CostMapping) and bool(mapping.columns.cost),
    )
    if not is_document:
        return reader

    def read_document(reading: Reading) -> None:
        as_json_lines(reading, [header.split(".")[0] for header in mapping.headers])
        read(reading)

    return replace(reader, read=read_document, sniffs=lambda head: True, options=reader.all_options)
