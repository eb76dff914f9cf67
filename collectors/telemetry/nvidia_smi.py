"""Logs of `nvidia-smi --query-gpu=... --format=csv`, with or without header and units."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from gpuledger.collectors.parsing.cells import Cells, Field
from gpuledger.collectors.parsing.files import InputFile, before_rotation
from gpuledger.collectors.parsing.layouts import Head, Layout, split_line
from gpuledger.collectors.parsing.reader import (
    NotCleanError,
    Reader,
    Reading,
    ReadOptions,
    SampleFile,
)
from gpuledger.collectors.telemetry.clean_samples import clean_batches
from gpuledger.collectors.telemetry.common import (
    MAX_GPU_INDEX,
    MEMORY_LIMITS_MIB,
    POWER_LIMITS_W,
    read_sample_cells,
)
from gpuledger.models.database import literal
from gpuledger.models.stored.samples import SAMPLES

_TIME_HEADERS = ("timestamp", "time", "datetime", "date", "ts")
FIELDS = (
    Field("ts", "time", _TIME_HEADERS, required=True),
    Field("util_pct", "number", ("utilization.gpu",), limits=(0, 100), unit="%"),
    Field("mem_bandwidth_pct", "number", ("utilization.memory",), limits=(0, 100), unit="%"),
    Field("host", headers=("host", "hostname", "node")),
    Field("gpu_index", "count", ("index", "gpu_index", "gpu"), limits=(0, MAX_GPU_INDEX)),
    Field("gpu_uuid", headers=("uuid", "gpu_uuid")),
    Field("bus_id", headers=("pci.bus_id", "gpu_bus_id")),
    Field("gpu_model", headers=("name", "gpu_name")),
    Field("mem_used_mib", "number", ("memory.used",), limits=MEMORY_LIMITS_MIB, unit="MiB"),
    Field("mem_total_mib", "number", ("memory.total",), limits=MEMORY_LIMITS_MIB, unit="MiB"),
    Field(
        "power_w",
        "number",
        ("power.draw", "power.draw.average", "power.draw.instant"),
        limits=POWER_LIMITS_W,
        unit="W",
    ),
)

_SMI_TIME = r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}"
_EXTENSIONS = re.compile(
    r"(\.(csv|tsv|txt|log|out|gz|zip|parquet|jsonl|xlsx))+(\.\d+)?(\.gz)?$", re.I
)
_COPY = re.compile(r"^Copy of |( ?\(\d+\)|( - |[ _])copy( ?\(?\d+\)?)?| \(copy\))+$", re.I)
_DATE = re.compile(
    r"[-_.]?(?<!\d)20\d\d(-\d\d(-\d\d)?|_\d\d_\d\d|[01]\d[0-3]\d)(?!\d)([T_-][\d:_-]{4,8}Z?)?"
)
_LOG_WORD = (
    "(gpus?[-_.]?)?(nvidia|nvsmi|smi|dmon|logs?|stats|usage|util|utilization|metrics|monitor)"
)
_LOG_AFFIX = re.compile(f"^({_LOG_WORD}[-_.])+|([-_.]{_LOG_WORD})+$|[-_.]gpus?$", re.I)
_NO_HOST_NAME = re.compile(
    rf"(({_LOG_WORD}|part)[-_.\d]*)*|[-_.\d]{{1,6}}"
    "|gpus?|out(put)?|data|samples|telemetry|exports?|(idle-|load-)?query[-_]gpu",
    re.I,
)


def host_of(file: InputFile, options: ReadOptions) -> str:
    """--host, else the file's name, else the nearest folder whose name says more than "log"."""
    if options.host:
        return options.host
    for name in reversed(file.path.parts[1:]):
        unrotated = before_rotation(PurePath(name)).name
        # Without a known extension before it, a number is part of the name, as in `gpu.rack-2`.
        stem = _EXTENSIONS.sub("", unrotated if _EXTENSIONS.search(unrotated) else name)
        stem = _DATE.sub("", _COPY.sub("", stem)).strip("-_.")
        if not _NO_HOST_NAME.fullmatch(stem):
            return _LOG_AFFIX.sub("", stem)
    return file.path.stem


def with_own_names(layout: Layout) -> Layout:
    """--columns may name a log's columns as the `samples` view does."""
    headers = {field.name: field.spellings[0] for field in FIELDS}
    return replace(layout, columns=tuple(headers.get(name, name) for name in layout.columns))


def is_headerless_log(head: Head) -> bool:
    return bool(re.search(f"(^|, ){_SMI_TIME}(, |$)", head.first_line)) and ", " in head.first_line


def columns_from_units(head: Head) -> list[str] | None:
    """Names the columns of a log with no header, where its units leave no doubt."""
    rows = [split_line(line, ",") for line in head.lines[:200]]
    width = len(split_line(head.first_line, ","))
    rows = [row for row in rows if len(row) == width]
    columns = list(zip(*rows[: max(1, len(rows) - 1)], strict=True))  # the last may be torn
    names = [f"unused {position}" for position in range(len(columns))]

    def matching(pattern: str) -> list[int]:
        return [
            position
            for position, cells in enumerate(columns)
            if any(re.fullmatch(pattern, cell) for cell in cells)
        ]

    def numbers(position: int) -> list[float]:
        return [float(found) for cell in columns[position] for found in re.findall(r"^\d+", cell)]

    if len(matching(r"\d+ %")) != 1:
        return None
    for name, pattern in {
        "timestamp": _SMI_TIME,
        "utilization.gpu": r"\d+ %",
        "power.draw": r"[\d.]+ W",
        "uuid": r"GPU-[\da-f-]+",
        "name": r"(NVIDIA|Tesla|Quadro|GeForce|TITAN) .*",
    }.items():
        if len(positions := matching(pattern)) == 1:
            names[positions[0]] = name
    memory = sorted(matching(r"\d+ MiB"), key=lambda position: sum(numbers(position)))
    if len(memory) == 1 or (len(memory) == 2 and len(set(numbers(memory[1]))) == 1):
        for position, name in zip(memory, ("memory.used", "memory.total"), strict=False):
            names[position] = name
    for position in matching(r"\d+"):
        values = sorted(set(numbers(position)))
        if values == list(range(len(values))) and len(values) > 1:
            names[position] = "index"
            break
    return names


def _read(reading: Reading) -> None:
    # nvidia-smi never quotes, and one stray quote would swallow the rest of its log.
    read_readings(reading, FIELDS, has_quotes=any('"' in line for line in reading.head.lines))


def read_readings(reading: Reading, fields: Sequence[Field], has_quotes: bool) -> Cells:
    """`fields` are `FIELDS`, under whatever headers the file has."""
    cells = read_sample_cells(reading, fields, has_quotes)
    named_host = host_of(reading.file, reading.options)
    host = literal(named_host)
    if not reading.options.host:
        host = f"coalesce(host, {host})"
        reading.assumed_host = None if cells.has("host") else named_host
    if cells.count("gpu_index is null"):
        _number_gpus(reading, cells)
    reading.queries[SAMPLES] = f"select * replace ({host} as host) from cells"
    return cells


def _clean_samples(files: Sequence[SampleFile]) -> Iterator[pl.DataFrame]:
    """A file's `subject` is the host that its name or --host gives."""
    if not all(file.subject for file in files):
        raise NotCleanError
    given_host = files[0].options.host
    for batch in clean_batches(files, FIELDS):
        has_hosts = "host" in batch.columns and not given_host
        yield batch.with_columns(host=pl.coalesce("host", "subject") if has_hosts else "subject")
    for file in files:
        file.assumed_host = None if has_hosts or given_host else file.subject


def _number_gpus(reading: Reading, cells: Cells) -> None:
    """Without an index column, uses row order: nvidia-smi prints GPUs in index order each tick."""
    if cells.count("gpu_index is not null"):
        numbered = "select record, gpu_index from cells where gpu_index is not null"
    elif not cells.count("coalesce(bus_id, gpu_uuid) is null"):
        numbered = """
            select record, dense_rank() over (partition by host order by bus_id, first_record) - 1
            from (
                select *, min(record) over (partition by host, bus_id, gpu_uuid) as first_record
                from cells
            )
        """
    else:
        numbered = _BY_PLACE_IN_TICK
    reading.connection.execute(
        f"""
        create or replace temp table numbered_cells as
        select cells.* replace (numbered.gpu_index as gpu_index)
        from cells join ({numbered}) as numbered(record, gpu_index) using (record);
        create or replace temp view cells as from numbered_cells
        """
    )
    if dropped := reading.rows_read - cells.count():
        reading.rows_read -= dropped
        reading.skip_rows(
            dropped, f"{dropped:,} rows whose GPU cannot be told. Add `index` to --query-gpu"
        )


# The rows of one tick are milliseconds apart. A tick with a row missing cannot be numbered,
# except the last, which was only cut short.
_BY_PLACE_IN_TICK = """
    with steps as (
        select record, coalesce(host, '') as host,
            abs(epoch_ms(ts) - lag(epoch_ms(ts)) over (partition by host order by record))
                as step_ms
        from cells
    ),
    ticks as (
        select record, host, count(*) filter (step_ms >= tick_ms) over by_record as tick
        from steps, (
            select greatest(20, least(500, quantile_disc(step_ms, 0.98) / 2)) as tick_ms from steps
        )
        window by_record as (partition by host order by record)
    ),
    sizes as (select host, tick, count(*) as size from ticks group by all),
    usual as (
        select host, mode(size order by size desc) as size, max(tick) as last_tick
        from sizes group by host
    )
    select record, row_number() over (partition by host, tick order by record) - 1
    from ticks join sizes using (host, tick) join usual using (host)
    where sizes.size = usual.size or tick = last_tick and sizes.size < usual.size
"""

READER = Reader(
    "nvidia_smi",
    "nvidia-smi log",
    signature=(("utilization.gpu",), _TIME_HEADERS),
    read=_read,
    subject=host_of,
    options=("host", "timezone", "columns"),
    survives_truncation=True,
    clean_samples=_clean_samples,
)
READERS = (READER,)
