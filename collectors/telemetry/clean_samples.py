"""The quick way through a file of samples that is just as its logger wrote it.

It knows only the commonest spellings, and gives up on anything else. `Cells` then reads the file,
so what is read never depends on the way taken. Each distinct cell is converted only once.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow
import pyarrow.csv
import pyarrow.parquet
from pyarrow import compute

from gpuledger.collectors.parsing.cells import Field
from gpuledger.collectors.parsing.limits import FIRST_TIME, LAST_TIME
from gpuledger.collectors.parsing.reader import NotCleanError, Reading
from gpuledger.collectors.telemetry.common import NON_VALUES, drop_torn_line

_CHUNK_BYTES = 16 << 20
_BATCH_ROWS = 1 << 18
_CODED_TEXT = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
_BLANK = rf"(?s)^(|\[.*\]|{'|'.join(NON_VALUES)})$"
_ZONE = re.compile(r"(Z|[-+]\d\d:?\d\d)$")


def clean_batches(reading: Reading, fields: Sequence[Field]) -> Iterator[pl.DataFrame]:
    """The fields that the file has. The first is the time, and `gpu_index` must be given."""
    drop_torn_line(reading)
    found = {field: reading.layout.position(*field.spellings) for field in fields}
    positions = {field: position for field, position in found.items() if position is not None}
    is_parquet = reading.layout.container == "parquet"
    _require(is_parquet or reading.layout.separator in (",", "\t"))
    _require(reading.options.decimal_mark != "comma")
    _require(all(field in positions for field in fields if _is_required(field)))
    rows, is_local = 0, False
    try:
        for batch in (_parquet if is_parquet else _delimited)(reading, positions):
            times, has_no_zone = _times(batch[0], reading.options.timezone)
            columns = [times, *map(_values, batch[1:], list(positions)[1:])]
            for field, values in zip(positions, columns, strict=True):
                _require(not (_is_required(field) and values.has_nulls()))
            rows, is_local = rows + len(times), is_local or has_no_zone
            yield pl.DataFrame(dict(zip((f.name for f in positions), columns, strict=True)))
    except (pyarrow.ArrowException, pl.exceptions.PolarsError, OSError, OverflowError):
        raise NotCleanError from None
    _require(rows > 0)
    reading.rows_read = rows
    reading.assumed_utc = is_local and not reading.options.timezone


def _is_required(field: Field) -> bool:
    return field.required or field.name == "gpu_index"


def _require(is_clean: object) -> None:
    if not is_clean:
        raise NotCleanError


def _parquet(reading: Reading, positions: dict[Field, int]) -> Iterator[list[pyarrow.Array]]:
    columns = reading.layout.columns
    _require(len(set(columns)) == len(columns))
    names = [columns[position] for position in positions.values()]
    texts = [name for name, field in zip(names, positions, strict=True) if field.kind == "text"]
    _require(set(names) <= set(pyarrow.parquet.read_metadata(reading.snapshot.path).schema.names))
    with pyarrow.parquet.ParquetFile(
        reading.snapshot.path, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 20
    ) as file:
        for batch in file.iter_batches(_BATCH_ROWS, columns=names):
            yield [batch[name] for name in names]


def _delimited(reading: Reading, positions: dict[Field, int]) -> Iterator[list[pyarrow.Array]]:
    layout = reading.layout
    types = {
        str(position): pyarrow.string() if field.kind == "time" else _CODED_TEXT
        for field, position in positions.items()
    }
    with reading.snapshot.path.open("rb") as stream:
        header = [b"", *(stream.readline() for _ in range(layout.lines_before_rows))][-1]
        while chunk := stream.read(_CHUNK_BYTES) + stream.readline():
            _require(b'"' not in chunk)
            if header:  # a logger that is started again writes it again
                chunk = chunk.removeprefix(header).replace(b"\n" + header, b"\n")
            table = pyarrow.csv.read_csv(
                pyarrow.BufferReader(chunk),
                pyarrow.csv.ReadOptions(column_names=list(map(str, range(len(layout.columns))))),
                pyarrow.csv.ParseOptions(delimiter=layout.separator, quote_char=False),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), check_utf8=False
                ),
            )
            yield [column.combine_chunks() for column in table.columns]


def _times(cells: pyarrow.Array, timezone: str | None) -> tuple[pl.Series, bool]:
    """In UTC, and whether they came with no zone."""
    _require(len(cells) and not cells.null_count)
    if not pyarrow.types.is_timestamp(cells.type):
        cells = _parsed_times(cells)
    has_no_zone = cells.type.tz is None
    cells = cells.cast(pyarrow.timestamp("us"))
    _require_between(cells, FIRST_TIME, LAST_TIME)
    times = pl.Series(cells)
    if has_no_zone and timezone not in (None, "UTC"):
        # This raises for the hours in which clocks change.
        times = times.dt.replace_time_zone(timezone).to_physical().cast(pl.Datetime("us"))
    return times, has_no_zone


def _parsed_times(texts: pyarrow.Array) -> pyarrow.Array:
    """Arrow reads ISO 8601 strictly, and wants a zone on all of the times or on none."""
    _require(_is_text(texts))
    first = texts[0].as_py()
    if first.startswith(" "):
        texts = compute.ascii_ltrim(texts, " ")
    if "/" in first:
        *others, characters = texts.buffers()
        dashed = pyarrow.py_buffer(characters.to_pybytes().replace(b"/", b"-"))
        texts = pyarrow.Array.from_buffers(
            texts.type, len(texts), [*others, dashed], 0, texts.offset
        )
    has_zone = bool(_ZONE.search(first))
    shortest = compute.min(compute.binary_length(texts)).as_py()
    _require(shortest >= len("2026-03-30 14:00:00") + has_zone)
    return texts.cast(pyarrow.timestamp("us", "UTC" if has_zone else None))


def _values(cells: pyarrow.Array, field: Field) -> pl.Series:
    if isinstance(cells, pyarrow.DictionaryArray):
        return _values(cells.dictionary, field).gather(pl.Series(cells.indices))
    if _is_text(cells):
        cells = compute.ascii_trim(cells, " ")
        cells = _without(cells, compute.match_substring_regex(cells, _BLANK))
        number = rf"^[0-9]{{1,15}}(\.[0-9]{{1,20}})?( {field.unit})?$"
        shape = r"(?s)^\PZ(.*\PZ)?$" if field.kind == "text" else number
        _require(not compute.match_substring_regex(cells, shape).false_count)
        if field.kind == "text":
            return pl.Series(cells).cast(pl.Categorical)
        cells = compute.ascii_rtrim(cells, f" {field.unit}")
    else:
        is_number = pyarrow.types.is_integer(cells.type) or pyarrow.types.is_floating(cells.type)
        _require(is_number and field.kind != "text")
    numbers = cells.cast(pyarrow.float64())
    if pyarrow.types.is_floating(cells.type):
        numbers = _without(numbers, compute.is_nan(numbers))
    _require_between(numbers, *field.limits)
    # A cast to whole numbers raises where it would drop a fraction.
    return pl.Series(numbers.cast(pyarrow.int16() if field.kind == "count" else pyarrow.float32()))


def _is_text(cells: pyarrow.Array) -> bool:
    return cells.type in (pyarrow.string(), pyarrow.large_string())


def _without(cells: pyarrow.Array, is_blank: pyarrow.Array) -> pyarrow.Array:
    if not is_blank.true_count:
        return cells
    return compute.if_else(is_blank, pyarrow.nulls(len(cells), cells.type), cells)


def _require_between(values: pyarrow.Array, low: Any, high: Any) -> None:
    found = compute.min_max(values).as_py()
    _require(found["min"] is None or low <= found["min"] <= found["max"] <= high)
