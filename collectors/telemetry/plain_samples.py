"""The plain samples format."""

from collections.abc import Iterator, Sequence

import polars as pl

from gpuledger.collectors.parsing.cells import Field, signature_of
from gpuledger.collectors.parsing.reader import NotCleanError, Reader, Reading, SampleFile
from gpuledger.collectors.telemetry.clean_samples import clean_batches
from gpuledger.collectors.telemetry.common import (
    MAX_GPU_INDEX,
    MEMORY_LIMITS_MIB,
    POWER_LIMITS_W,
    read_sample_cells,
    warn_of_ratio,
)
from gpuledger.models.stored.samples import SAMPLES

_FIELDS = (
    Field("ts", "time", required=True),
    Field("host", required=True),
    Field("gpu_index", "count", required=True, limits=(0, MAX_GPU_INDEX)),
    Field("util_pct", "number", limits=(0, 100), unit="%"),
    Field("mem_used_mib", "number", limits=MEMORY_LIMITS_MIB),
    Field("mem_total_mib", "number", limits=MEMORY_LIMITS_MIB),
    Field("power_w", "number", limits=POWER_LIMITS_W),
    Field("mem_bandwidth_pct", "number", limits=(0, 100), unit="%"),
    Field("gpu_uuid"),
    Field("gpu_model"),
)


def _read(reading: Reading) -> None:
    warn_of_ratio(reading, read_sample_cells(reading, _FIELDS))
    reading.queries[SAMPLES] = "select * from cells"


def _clean_samples(files: Sequence[SampleFile]) -> Iterator[pl.DataFrame]:
    highest: dict[str, float] = {}
    for batch in clean_batches(files, _FIELDS):
        start = 0
        for rows, source_id in batch["source_id"].rle().struct.unnest().iter_rows():
            util_pct = batch.slice(start, rows).select(pl.max("util_pct")).item() or 0
            highest[source_id] = max(highest.get(source_id, 0), util_pct)
            start += rows
        yield batch
    if any(0 < util_pct <= 1 for util_pct in highest.values()):  # it may be a ratio
        raise NotCleanError


READER = Reader(
    "samples",
    "plain samples file",
    (*signature_of(_FIELDS), ("util_pct",)),
    _read,
    survives_truncation=True,
    clean_samples=_clean_samples,
)
READERS = (READER,)
