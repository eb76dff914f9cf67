"""Turns dcgm-exporter's series into samples, and their pod and job labels into uses."""

from collections.abc import Sequence
from dataclasses import dataclass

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

FORMAT = "dcgm"

_MIB = 1 / (1 << 20)
# Each measure's metrics with their factors. The second name is that of dcgm-exporter 4.9.
_MEASURES: dict[str, dict[str, float]] = {
    "util": {"DEV_GPU_UTIL": 1, "DEV_GPU_UTIL_RATIO": 100},
    "engine": {"PROF_GR_ENGINE_ACTIVE": 100, "PROF_GR_ENGINE_UTIL_RATIO": 100},
    "sm": {"PROF_SM_ACTIVE": 100, "PROF_SM_UTIL_RATIO": 100},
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
    **dict.fromkeys(("util", "engine", "sm"), 100.0),
    **dict.fromkeys(("used", "free", "reserved", "total"), MEMORY_LIMITS_MIB[1]),
    "power": POWER_LIMITS_W[1],
    "energy": 1e11,
}
_EXPORTER_INTERVAL_MS = 30_000
_GPU = ["host", "gpu_index", "mig_slice"]
_WORKLOAD = ["slurm_job_id", "pod_uid", "namespace", "pod"]
_USE = [*_GPU, "mig_profile", *_WORKLOAD]
_SERIES_SCHEMA = pl.Schema(
    {
        "series": pl.UInt32(),
        "gpu_index": pl.Int16(),
        **dict.fromkeys(["host", "mig_slice", "mig_profile", "gpu_uuid", "gpu_model"], pl.String()),
        **dict.fromkeys(_WORKLOAD, pl.String()),
        "measure": pl.Enum(list(_MEASURES)),
        "factor": pl.Float64(),
        "limit": pl.Float64(),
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
    exporters = exporter_pods(series.labels)
    rows, unplaced = [], 0
    for number, labels in enumerate(series.labels):
        if labels.get("__name__") not in METRICS:
            continue
        measure, factor = METRICS[labels["__name__"]]
        if gpu := gpu_of(labels, hosts):
            scale = {"measure": measure, "factor": factor, "limit": _LIMITS[measure]}
            rows.append({"series": number, **gpu, **holder_of(labels, exporters), **scale})
        else:
            unplaced += 1
    described = pl.DataFrame(rows, schema=_SERIES_SCHEMA).with_columns(
        gpu=pl.struct(*_GPU, "mig_profile", "gpu_uuid").rank("dense"),
        board=pl.struct("host", "gpu_index").rank("dense"),
        use=pl.struct(_USE).rank("dense"),
    )
    numbers = described.select("series", "gpu", "use", "measure", "factor", "limit")
    points = series.points.join(numbers, on="series")
    samples = _samples(points, described)
    return Readings(samples.drop("gpu"), _spans(points, described, samples), unplaced)


def uses_of(spans: Sequence[pl.DataFrame], cluster: str | None) -> pl.DataFrame:
    return _joined(pl.concat(spans), _USE).select(
        *_USE,
        origin=pl.lit(FORMAT),
        cluster=pl.lit(cluster, pl.String),
        started_at=pl.col("ms").cast(pl.Datetime("ms")),
        ended_at=(pl.col("last_ms") + pl.col("interval_ms")).cast(pl.Datetime("ms")),
    )


def _samples(points: pl.DataFrame, described: pl.DataFrame) -> pl.DataFrame:
    value = pl.col("value") * pl.col("factor")
    checked = pl.when(value.is_between(0, pl.col("limit") * 1.001)).then(value.clip(0, "limit"))
    # Under time-slicing each pod reports the card's value, or its own smaller share of it.
    measures = (
        points.lazy()
        .with_columns(value=checked)
        .select(
            "gpu",
            "ms",
            *(pl.when(pl.col("measure") == name).then("value").alias(name) for name in _MEASURES),
        )
        .group_by("gpu", "ms")
        .max()
    )
    gpus = (
        described.lazy()
        .group_by("gpu")
        .agg(pl.col(*_GPU, "mig_profile", "gpu_uuid", "gpu_model", "board").max())
    )
    is_slice = pl.col("mig_slice").is_not_null()
    # Every slice repeats the power and energy of the whole board.
    has_board = ~is_slice | (pl.col("gpu") == pl.col("gpu").min().over("board", "ms"))
    # Under MIG, GPU_UTIL is absent or a false 0, also on a row for the whole card.
    is_cut = is_slice.any().over("board", "ms")
    return (
        measures.join(gpus, on="gpu")
        .select(
            "gpu",
            *_GPU,
            "mig_profile",
            "gpu_uuid",
            "gpu_model",
            ts=pl.col("ms").cast(pl.Datetime("ms")),
            util_pct=pl.when(is_slice)
            .then("engine")
            .when(~is_cut)
            .then(pl.coalesce("util", "engine")),
            sm_active_pct="sm",
            mem_used_mib="used",
            mem_total_mib=pl.coalesce(
                "total", pl.col("used") + pl.col("free") + pl.col("reserved").fill_null(0)
            ),
            power_w=pl.when(has_board).then("power"),
            energy_j=pl.when(has_board).then("energy"),
        )
        .collect()
    )


def _spans(points: pl.DataFrame, described: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    held = described.filter(pl.any_horizontal(pl.col(_WORKLOAD).is_not_null())).unique("use")
    gap_ms = pl.col("ts").sort().diff().dt.total_milliseconds()
    intervals = samples.group_by("gpu").agg(
        interval_ms=gap_ms.filter(gap_ms <= MAX_VALID_MS).median().cast(pl.Int64)
    )
    seen = (
        points.select("use", "ms")
        .unique()
        .join(held.select("use", "gpu").join(intervals, on="gpu"), on="use")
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
