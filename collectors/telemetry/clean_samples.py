"""The quick way through files of samples that are just as their logger wrote them.

It knows only the commonest spellings, and gives up on anything else. `Cells` then reads the file,
so what is read never depends on the way taken. Each distinct cell is converted only once.
Small files are parsed together, since most of the cost of parsing one is fixed.
"""

import re
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import polars as pl
import pyarrow
import pyarrow.csv
import pyarrow.parquet
from pyarrow import compute

from gpuledger.collectors.parsing.cells import Field
from gpuledger.collectors.parsing.reader import NotCleanError, SampleFile
from gpuledger.collectors.telemetry.common import FIRST_SECOND, LAST_SECOND, NON_VALUES

_CHUNK_BYTES = 16 << 20
_BATCH_ROWS = 1 << 18
_CODED_TEXT = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
_BLANK = rf"(?s)^(|\[.*\]|{'|'.join(NON_VALUES)})$"
_ZONE = re.compile(r"(Z|[-+]\d\d:?\d\d)$")

# The files that a batch's rows came from, in order, each with its number of rows.
_Origins = list[tuple[SampleFile, int]]
_Batch = tuple[_Origins, list[pyarrow.Array]]


def clean_batches(files: Sequence[SampleFile], fields: Sequence[Field]) -> Iterator[pl.DataFrame]:
    """The fields that the files have, and each row's `source_id` and `subject`.

    The first field is the time, and `gpu_index` must be given.
    """
    layout, options = files[0].layout, files[0].options
    found = {field: layout.position(*field.spellings) for field in fields}
    positions = {field: position for field, position in found.items() if position is not None}
    is_parquet = layout.container == "parquet"
    _require(is_parquet or layout.separator in (",", "\t"))
    _require(options.decimal_mark != "comma")
    _require(all(field in positions for field in fields if _is_required(field)))
    try:
        for origins, batch in (_parquet if is_parquet else _delimited)(files, positions):
            times, has_no_zone = _times(batch[0], options.timezone)
            columns = [times, *map(_values, batch[1:], list(positions)[1:])]
            for field, values in zip(positions, columns, strict=True):
                _require(not (_is_required(field) and values.has_nulls()))
            for file, rows in origins:
                file.rows_read += rows
                file.assumed_utc |= has_no_zone and not options.timezone
            named = dict(zip((field.name for field in positions), columns, strict=True))
            yield pl.DataFrame(named | _labels(origins))
    except (pyarrow.ArrowException, pl.exceptions.PolarsError, OSError, OverflowError):
        raise NotCleanError from None
    _require(all(file.rows_read for file in files))


def _labels(origins: _Origins) -> dict[str, pl.Series]:
    places = np.repeat(np.arange(len(origins), dtype=np.uint32), [rows for _, rows in origins])
    labels: dict[str, list[str | None]] = {
        "source_id": [file.source_id for file, _ in origins],
        "subject": [file.subject for file, _ in origins],
    }
    return {
        name: pl.Series(texts, dtype=pl.Categorical).gather(places)
        if len(texts) > 1
        else pl.repeat(texts[0], len(places), dtype=pl.Categorical, eager=True)
        for name, texts in labels.items()
    }


def _is_required(field: Field) -> bool:
    return field.required or field.name == "gpu_index"


def _require(is_clean: object) -> None:
    if not is_clean:
        raise NotCleanError


def _parquet(files: Sequence[SampleFile], positions: dict[Field, int]) -> Iterator[_Batch]:
    columns = files[0].layout.columns
    _require(len(set(columns)) == len(columns))
    names = [columns[position] for position in positions.values()]
    texts = [name for name, field in zip(names, positions, strict=True) if field.kind == "text"]
    for file in files:
        _require(set(names) <= set(pyarrow.parquet.read_metadata(file.path).schema.names))
        with pyarrow.parquet.ParquetFile(
            file.path, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 20
        ) as parquet:
            for batch in parquet.iter_batches(_BATCH_ROWS, columns=names):
                yield [(file, len(batch))], [batch[name] for name in names]


def _delimited(files: Sequence[SampleFile], positions: dict[Field, int]) -> Iterator[_Batch]:
    layout = files[0].layout
    types = {
        str(position): pyarrow.string() if field.kind == "time" else _CODED_TEXT
        for field, position in positions.items()
    }

    def parse(text: bytes) -> list[pyarrow.Array]:
        _require(b'"' not in text)
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(len(layout.columns))))),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, quote_char=False),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), check_utf8=False
            ),
        )
        return [column.combine_chunks() for column in table.columns]

    if len(files) == 1:
        for columns in map(parse, _lines_of(files[0])):
            yield [(files[0], len(columns[0]))], columns
        return
    texts = [b"".join(_lines_of(file)) for file in files]
    lines = [text.count(b"\n") for text in texts]
    columns = parse(b"".join(texts))
    # After an empty line, which gives no row, rows could be credited to the wrong file.
    _require(sum(lines) == len(columns[0]))
    yield list(zip(files, lines, strict=True)), columns


def _lines_of(file: SampleFile) -> Iterator[bytes]:
    """Blocks of whole lines, without the header."""
    with file.path.open("rb") as stream:
        header = [b"", *(stream.readline() for _ in range(file.layout.lines_before_rows))][-1]
        while block := stream.read(_CHUNK_BYTES) + stream.readline():
            if header:  # a logger that is started again writes it again
                block = block.removeprefix(header).replace(b"\n" + header, b"\n")
            yield block if block.endswith(b"\n") else block + b"\n"


def _times(cells: pyarrow.Array, timezone: str | None) -> tuple[pl.Series, bool]:
    """In UTC, and whether they came with no zone."""
    _require(len(cells) and not cells.null_count)
    if not pyarrow.types.is_timestamp(cells.type):
        cells = _parsed_times(cells)
    has_no_zone = cells.type.tz is None
    times = pl.Series(cells.cast(pyarrow.timestamp("us")))
    _require_between(times.to_physical(), FIRST_SECOND * 1e6, LAST_SECOND * 1e6)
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
        cells = compute.ascii_rtrim(cells, f" {field.unit}").cast(pyarrow.float64())
    is_float = pyarrow.types.is_floating(cells.type)
    _require(field.kind != "text" and (is_float or pyarrow.types.is_integer(cells.type)))
    numbers = pl.Series(_without(cells, compute.is_nan(cells)) if is_float else cells)
    _require_between(numbers, *field.limits)
    if field.kind != "count":
        return numbers.cast(pl.Float32)
    _require(not is_float or numbers.equals(numbers.floor()))
    return numbers.cast(pl.Int16)


def _is_text(cells: pyarrow.Array) -> bool:
    return cells.type in (pyarrow.string(), pyarrow.large_string())


def _without(cells: pyarrow.Array, is_blank: pyarrow.Array) -> pyarrow.Array:
    if not is_blank.true_count:
        return cells
    return compute.if_else(is_blank, pyarrow.nulls(len(cells), cells.type), cells)


def _require_between(numbers: pl.Series, low: float, high: float) -> None:
    least, most = cast("list[float | None]", [numbers.min(), numbers.max()])
    _require(least is None or most is None or low <= least <= most <= high)
