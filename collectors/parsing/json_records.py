"""Lets a reader of tables read a JSON document: a list of records, or an API's reply with one."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from gpuledger.collectors.parsing.documents import json_documents
from gpuledger.collectors.parsing.layouts import Head, Layout
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.errors import GpuledgerError

Record = dict[str, Any]
Unpack = Callable[[Record], Iterable[Record]]

_KEY = re.compile(r'"([^"\\]{1,200})"\s*:')
_NEXT_PAGE_KEYS = ("next_page_token", "next_token", "next_cursor")


def json_layout(head: Head) -> Layout:
    """The keys in the start of a JSON document, at any depth."""
    is_json = head.first_line.lstrip().startswith(("[", "{"))
    return _layout_of_keys("\n".join(head.lines) if is_json else "")


@lru_cache(maxsize=1)  # each reader asks in turn
def _layout_of_keys(text: str) -> Layout:
    return Layout("jsonl", tuple(dict.fromkeys(_KEY.findall(text))))


def for_json(reader: Reader, unpack: Unpack | None = None) -> Reader:
    """The same format as a JSON document. `unpack` makes rows of a record that holds several."""

    def sniffs(head: Head) -> bool:
        if not reader.recognises(json_layout(head)):
            return False
        return bool(unpack) or not any(map(reader.recognises, head.layouts_with_header()))

    def read(reading: Reading) -> None:
        as_json_lines(reading, [name for names in reader.signature for name in names], unpack)
        reader.read(reading)

    return replace(reader, read=read, sniffs=sniffs, options=reader.all_options)


def as_json_lines(reading: Reading, keys: list[str], unpack: Unpack | None = None) -> None:
    """Rewrites the snapshot with a row on each line. A record is known by having some of `keys`."""
    text = reading.snapshot.path.read_text(encoding="utf-8")
    path = reading.snapshot.path.with_suffix(".jsonl")
    count, has_more = 0, False
    with path.open("w", encoding="utf-8") as out:
        for document in json_documents(text, reading.file, parse_float=str):
            for record in _records(document, keys):
                count += 1
                try:
                    rows = list(unpack(record)) if unpack else [dict(record.items())]
                except (AttributeError, TypeError, LookupError, ValueError, ArithmeticError):
                    raise GpuledgerError(
                        f"{reading.file}, record {count}: a field is missing or of the wrong "
                        "type. Export it again."
                    ) from None
                out.writelines(json.dumps(row) + "\n" for row in rows)
            has_more = isinstance(document, dict) and any(map(document.get, _NEXT_PAGE_KEYS))
    if not count:
        raise GpuledgerError(f"{reading.file} holds no list of records with {keys[0]}.")
    if not path.stat().st_size:  # records with no rows in them
        path.write_text(json.dumps(dict.fromkeys(keys)) + "\n")
    if has_more:
        reading.warnings.append("it is one page of a longer reply. Load the other pages too.")
    reading.snapshot = replace(reading.snapshot, path=path, is_ascii=False, line_name="record")
    reading.layout = Layout("jsonl", ())


def _records(document: Any, keys: list[str]) -> Iterator[Any]:
    """A reply's other parts, such as its totals, may have a record's keys. Only lists count."""

    def is_record(value: Any) -> bool:
        return isinstance(value, dict) and Layout("jsonl", tuple(value)).has(*keys)

    if isinstance(document, list):
        yield from document
    elif isinstance(document, dict):
        if _is_whole(document, keys):
            yield document
            return
        parts = [document, *(part for part in document.values() if isinstance(part, dict))]
        for value in (value for part in parts for value in part.values()):
            if isinstance(value, list) and any(map(is_record, value)):
                yield from value
                return
        if is_record(document):
            yield document


def _is_whole(record: Record, keys: list[str]) -> bool:
    return all(map(Layout("jsonl", tuple(record)).has, keys))
