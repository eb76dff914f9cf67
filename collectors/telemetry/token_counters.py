"""The token counters of vLLM, SGLang and TGI, from Prometheus' series."""

import hashlib
import re
from collections.abc import Sequence

import polars as pl

from gpuledger.collectors.telemetry.dcgm import Series
from gpuledger.collectors.telemetry.dcgm_labels import Labels
from gpuledger.models.algorithms.readings import DAY_MS
from gpuledger.models.database import Row

# Some servers and scrapers write the colon as an underscore. TGI has histograms, whose sums count.
COUNTERS = {
    **{
        f"{server}{mark}{name}_tokens_total": unit
        for server in ("vllm", "sglang")
        for mark in ":_"
        for name, unit in (("prompt", "input_tokens"), ("generation", "output_tokens"))
    },
    "tgi_request_input_length_sum": "input_tokens",
    "tgi_request_generated_tokens_sum": "output_tokens",
}
_SCRAPER_LABELS = ("job", "service", "endpoint", "prometheus", "prometheus_replica", "replica")
_LARGEST_COUNT = 1e18
_TEXTS = ("series", "target", "scraper", "unit", "experiment", "run_id", "host", "model")


def counter_readings(series: Series) -> pl.DataFrame:
    """Rows of `unit_counts`, before thinning."""
    described = pl.DataFrame(
        [
            {"number": n, **_describe(labels)}
            for n, labels in enumerate(series.labels)
            if _counts(labels)
        ],
        {"number": pl.UInt32, **dict.fromkeys(_TEXTS, pl.String)},
    )
    points = series.points.rename({"series": "number"})
    is_count = pl.col("value").is_between(0, _LARGEST_COUNT)
    return points.join(described, on="number").filter(is_count).drop("number")


def thinned(readings: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A counter's growth follows from its ends and resets, so little else is kept."""
    rows = pl.concat(readings)
    day, value = pl.col("ms") // DAY_MS, pl.col("value")
    is_edge = (pl.col("series") != pl.col("series").shift()) | (day != day.shift())
    starts_span = (is_edge | (value < value.shift())).fill_null(True)
    at = pl.col("ms").cast(pl.Datetime("ms"))
    return (
        rows.sort("series", "ms", "value")
        .filter(starts_span | starts_span.shift(-1, fill_value=True))
        .select(*_TEXTS, "value", started_at=at, ended_at=at)
    )


def _counts(labels: Labels) -> bool:
    return labels.get("__name__") in COUNTERS


def _describe(labels: Labels) -> Row:
    def first(*names: str) -> str | None:
        return next(filter(None, map(labels.get, names)), None)

    unit = COUNTERS[labels["__name__"]]
    pod = first("exported_pod", "pod", "kubernetes_pod_name", "pod_name")
    target = pod, first("instance"), first("cluster")
    host = first("node", "kubernetes_node", "hostname", "host", "instance")
    return {
        "series": _digest(sorted(labels.items())),
        "target": _digest(target if pod or first("instance") else first("job")),
        "scraper": _digest([labels.get(name) for name in _SCRAPER_LABELS]),
        "unit": unit,
        "experiment": first("experiment"),
        "run_id": pod or first("hpc_job", "slurm_job_id", "run_id"),
        "host": host and re.sub(r":\d+$", "", host),
        "model": first("model_name", "job"),
    }


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
