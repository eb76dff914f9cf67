"""Turns dcgm-exporter's series into samples, and their pod and job labels into uses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from gpuledger.collectors.telemetry.common import MEMORY_LIMITS_MIB, POWER_LIMITS_W
from gpuledger.collectors.telemetry.dcgm_labels import (
    Hosts,
    Labels,
    exporter_pods,
    gpu_of,
    holder_of,
    names_an_exporter,
)
from gpuledger.models.algorithms.readings import MAX_VALID_MS, VALID_INTERVALS
from gpuledger.models.database import Row

FORMAT = "dcgm"

_MIB = 1 / (1 << 20)
# Each measure's metrics with their factors. The second name is that of dcgm-exporter 4.9.
_MEASURES: dict[str, dict[str, float]] = {
    "util": {"DEV_GPU_UTIL": 1, "DEV_GPU_UTIL_RATIO": 100},
    "engine": {"PROF_GR_ENGINE_ACTIVE": 100, "PROF_GR_ENGINE_UTIL_RATIO": 100},
    "sm": {"PROF_SM_ACTIVE": 100, "PROF_SM_UTIL_RATIO": 100},
    "copy": {"DEV_MEM_COPY_UTIL": 1},
    "dram": {"PROF_DRAM_ACTIVE": 100},
    "used": {"DEV_FB_USED": 1, "DEV_FB_USED_BYTES": _MIB},
    "free": {"DEV_FB_FREE": 1, "DEV_FB_FREE_BYTES": _MIB},
    "reserved": {"DEV_FB_RESERVED": 1, "DEV_FB_RESERVED_BYTES": _MIB},
    "total": {"DEV_FB_TOTAL": 1, "DEV_FB_CAPACITY_BYTES": _MIB},
    "power": {"DEV_POWER_USAGE": 1, "DEV_BOARD_POWER_WATTS": 1},
    "energy": {"DEV_TOTAL_ENERGY_CONSUMPTION": 0.001, "DEV_GPU_ENERGY_JOULES_TOTAL": 1},
}
METRICS = {
    f"DCGM_FI_{name}": (measure, float(factor))
    for measure, factors in _MEASURES.items()
    for name, factor in factors.items()
}
# DCGM's sentinel values for a blank are above all of these limits.
_LIMITS = {
    **dict.fromkeys(("util", "engine", "sm", "copy", "dram"), 100.0),
    **dict.fromkeys(("used", "free", "reserved", "total"), MEMORY_LIMITS_MIB[1]),
    "power": POWER_LIMITS_W[1],
    "energy": 1e11,
}
_EXPORTER_INTERVAL_MS = 30_000
_GPU = ["host", "gpu_index", "mig_slice"]
_WORKLOAD = ["slurm_job_id", "pod_uid", "namespace", "pod"]
_USE = [*_GPU, "mig_profile", *_WORKLOAD]
_SUBJECT_SCHEMA = pl.Schema(
    {
        "gpu_index": pl.Int16(),
        **dict.fromkeys(["host", "mig_slice", "mig_profile", "gpu_uuid", "gpu_model"], pl.String()),
        **dict.fromkeys(_WORKLOAD, pl.String()),
    }
)
POINT_SCHEMA = pl.Schema({"series": pl.UInt32(), "ms": pl.Int64(), "value": pl.Float64()})


@dataclass(frozen=True)
class Series:
    labels: Sequence[Labels]
    points: pl.DataFrame
    """Its `series` is a position in `labels`."""


@dataclass(frozen=True)
class Readings:
    samples: pl.DataFrame
    spans: pl.DataFrame
    """For `uses_of`, which also joins those of neighbouring answers."""
    unplaced_series: int
    """Those whose labels name no host or GPU."""

    def exporter_hosts(self) -> list[str]:
        return sorted(filter(names_an_exporter, self.samples["host"].unique()))


def readings_of(series: Series, hosts: Hosts) -> Readings:
    subjects, described, unplaced = _describe(series.labels, hosts)
    points = series.points.filter(described["gpu"].is_not_null().gather(series.points["series"]))
    described = _with_percent_ratios(described, subjects, points)
    samples = _samples(_measures(points, described), subjects)
    return Readings(samples.drop("gpu"), _spans(points, described, subjects, samples), unplaced)


def _describe(series: Sequence[Labels], hosts: Hosts) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """The subjects, a row for each series, and the number of series that name no GPU.

    A subject is a GPU with its holder. All of its metrics have the same labels, which are read
    once. A series that is of no use has NULL in its row.
    """
    exporters = exporter_pods(series)
    subjects: list[Row] = []
    subject_of: dict[tuple[tuple[str, str], ...], int | None] = {}
    rows, unplaced = [], 0
    for labels in series:
        others = dict(labels)
        metric = METRICS.get(others.pop("__name__", ""))
        if metric and (key := tuple(others.items())) not in subject_of:
            gpu = gpu_of(labels, hosts)
            subject_of[key] = len(subjects) if gpu else None
            subjects += [gpu | holder_of(labels, exporters)] if gpu else []
        unplaced += bool(metric) and subject_of[key] is None
        rows.append((subject_of[key], *metric) if metric else (None, None, None))
    numbered = pl.DataFrame(subjects, schema=_SUBJECT_SCHEMA).with_columns(
        gpu=pl.struct(*_GPU, "mig_profile", "gpu_uuid").rank("dense"),
        board=pl.struct("host", "gpu_index").rank("dense"),
        use=pl.struct(_USE).rank("dense"),
    )
    schema = {"subject": pl.UInt32(), "measure": pl.Enum(list(_MEASURES)), "factor": pl.Float64()}
    described = pl.DataFrame(list(zip(*rows, strict=True)) or None, schema, orient="col")
    return numbered, described.hstack(numbered["gpu", "use"][described["subject"]]), unplaced


def _with_percent_ratios(
    described: pl.DataFrame, subjects: pl.DataFrame, points: pl.DataFrame
) -> pl.DataFrame:
    """DCGM 4.6 fills GPU_UTIL_RATIO with whole percents. Only a reading over 1 shows that."""
    is_ratio = (pl.col("measure") == "util") & (pl.col("factor") > 1)
    if (ratios := described.with_row_index("series").filter(is_ratio)).is_empty():
        return described
    value = pl.col("value").filter(pl.col("value").is_between(0, 100))
    percents = (
        points.join(ratios.select("series", host=subjects["host"][ratios["subject"]]), on="series")
        .group_by("series", "host")
        .agg(is_over_one=(value >= 2).any(), is_whole=(value % 1 == 0).all())
        .filter(pl.col("is_whole") & pl.col("is_over_one").any().over("host"))
    )
    return described.with_columns(described["factor"].clone().scatter(percents["series"], 1.0))


def uses_of(spans: Sequence[pl.DataFrame], cluster: str | None) -> pl.DataFrame:
    return _joined(pl.concat(spans), _USE).select(
        *_USE,
        origin=pl.lit(FORMAT),
        cluster=pl.lit(cluster, pl.String),
        started_at=pl.col("ms").cast(pl.Datetime("ms")),
        ended_at=(pl.col("last_ms") + pl.col("interval_ms")).cast(pl.Datetime("ms")),
    )


def _of_each_point(column: pl.Series, points: pl.DataFrame) -> np.ndarray:
    """From a column with a row for each series."""
    return column.to_physical().fill_null(0).to_numpy().take(points["series"].to_numpy())


def _instants(
    number: str, points: pl.DataFrame, described: pl.DataFrame
) -> tuple[pl.DataFrame, np.ndarray]:
    """The distinct pairs of the column `number` and `ms` in order, and each point's row there."""
    ms = points["ms"].to_numpy()
    first_ms, span_ms = (ms.min(), np.ptp(ms) + 1) if len(ms) else (0, 1)
    keys = _of_each_point(described[number], points) * np.int64(span_ms) + (ms - first_ms)
    # Each series is in order of time already, so a stable sort only has to merge them.
    order = keys.argsort(kind="stable")
    keys = keys[order]
    is_first = np.diff(keys, prepend=-1) != 0
    rows = np.empty_like(order)
    rows[order] = is_first.cumsum() - 1
    numbers, ms = np.divmod(keys[is_first], span_ms)
    return pl.DataFrame({number: numbers.astype(np.uint32), "ms": ms + first_ms}), rows


def _measures(points: pl.DataFrame, described: pl.DataFrame) -> pl.DataFrame:
    """A row for each `gpu` and `ms`, with a column for each measure."""
    instants, rows = _instants("gpu", points, described)
    measure = _of_each_point(described["measure"], points).astype(np.intp)
    values = points["value"].to_numpy() * _of_each_point(described["factor"], points)
    limits = np.array([_LIMITS[name] for name in _MEASURES])[measure]
    is_valid = (values >= 0) & (values <= limits * 1.001)
    values = np.where(is_valid, np.minimum(values, limits), -1)
    columns = np.full((len(_MEASURES), len(instants)), -1.0)
    # Under time-slicing each pod reports the card's value, or its own smaller share of it.
    np.maximum.at(columns.reshape(-1), measure * len(instants) + rows, values)
    columns[columns < 0] = np.nan
    return instants.hstack(
        pl.DataFrame(dict(zip(_MEASURES, columns, strict=True)), nan_to_null=True)
    )


def _samples(measures: pl.DataFrame, subjects: pl.DataFrame) -> pl.DataFrame:
    gpus = subjects.group_by("gpu").agg(
        pl.col(*_GPU, "mig_profile", "gpu_uuid", "gpu_model", "board").max()
    )
    gpus = gpus.cast({pl.String: pl.Categorical})  # text repeats on every sample
    is_slice = pl.col("mig_slice").is_not_null()
    has_board, is_cut = pl.lit(True), pl.lit(False)
    if subjects.select(is_slice.any()).item():
        # Every slice repeats the power and energy of the whole board.
        has_board = ~is_slice | (pl.col("gpu") == pl.col("gpu").min().over("board", "ms"))
        # Under MIG, GPU_UTIL is absent or a false 0, also on a row for the whole card.
        is_cut = is_slice.any().over("board", "ms")
    return measures.join(gpus, on="gpu", maintain_order="left").select(
        "gpu",
        *_GPU,
        "mig_profile",
        "gpu_uuid",
        "gpu_model",
        ts=pl.col("ms").cast(pl.Datetime("ms")),
        util_pct=pl.when(is_slice).then("engine").when(~is_cut).then(pl.coalesce("util", "engine")),
        sm_active_pct="sm",
        mem_bandwidth_pct=pl.when(~is_slice & ~is_cut).then(pl.max_horizontal("copy", "dram")),
        mem_used_mib="used",
        mem_total_mib=pl.coalesce(
            "total", pl.col("used") + pl.col("free") + pl.col("reserved").fill_null(0)
        ),
        power_w=pl.when(has_board).then("power"),
        energy_j=pl.when(has_board).then("energy"),
    )


def _spans(
    points: pl.DataFrame, described: pl.DataFrame, subjects: pl.DataFrame, samples: pl.DataFrame
) -> pl.DataFrame:
    held = subjects.filter(pl.any_horizontal(pl.col(_WORKLOAD).is_not_null())).unique("use")
    gap_ms = pl.col("ts").diff().dt.total_milliseconds()
    is_interval = (pl.col("gpu") == pl.col("gpu").shift()) & (gap_ms <= MAX_VALID_MS)
    intervals = (
        samples.select("gpu", interval_ms=pl.when(is_interval).then(gap_ms))
        .group_by("gpu")
        .agg(pl.col("interval_ms").median().cast(pl.Int64))
    )
    seen = (
        _instants("use", points, described)[0]
        .join(held.select("use", "gpu").join(intervals, on="gpu"), on="use", maintain_order="left")
        .with_columns(pl.col("interval_ms").fill_null(_EXPORTER_INTERVAL_MS), last_ms="ms")
    )
    return _joined(seen, ["use"]).join(held.select("use", *_USE), on="use").drop("use")


def _joined(spans: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Joins nearby spans. A label stays valid for as long as a sample does."""
    is_same = pl.all_horizontal(pl.col(key).eq_missing(pl.col(key).shift()))
    is_near = pl.col("ms") - pl.col("last_ms").shift() <= VALID_INTERVALS * pl.col("interval_ms")
    return (
        spans.sort(*key, "ms")
        .group_by(*key, island=(~(is_same & is_near).fill_null(False)).cum_sum())
        .agg(pl.col("ms").min(), pl.col("last_ms").max(), pl.col("interval_ms").last())
        .drop("island")
    )
