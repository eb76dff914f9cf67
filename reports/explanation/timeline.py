"""Utilisation over time, one line per GPU, with its waste marked below."""

from collections import Counter
from datetime import datetime
from itertools import groupby

from gpuledger.models.database import Row
from gpuledger.reports.explanation.layout import duration

_CELLS = 60
_MAX_GPUS = 16
_BARS = "▁▂▃▄▅▆▇█"
_NO_SAMPLES = "·"
_MARKS = {
    "idle": "i",
    "over_provisioning": "u",
    "oom_retry": "o",
    "interrupted": "x",
    "ablation_tax": "t",
}
_LEGEND = {"i": "idle", "u": "unused", "o": "out of memory", "x": "interrupted", "t": "trial"}


def gpu_name(row: Row) -> str:
    return f"{row['host'] or ''} GPU {row['gpu_index']}".strip()


def timeline(spans: list[Row], start: datetime, end: datetime) -> list[str]:
    """`spans` are rows of `gpu_timeline`, sorted by GPU."""
    if end <= start or not any(span["signal"] for span in spans):
        return ["Utilisation", "  There are no samples of it."]
    gpus = [(name, list(rows)) for name, rows in groupby(spans, gpu_name)]
    width = max(len(name) for name, _ in gpus[:_MAX_GPUS])
    lines = [f"Utilisation, {duration((end - start) / _CELLS)} a column"]
    marks_used: set[str] = set()
    for name, rows in gpus[:_MAX_GPUS]:
        bars, marks = _draw(rows, start, end)
        lines.append(f"  {name:<{width}}  {bars}  {_summary(rows)}".rstrip())
        if marks.strip():
            lines.append(f"  {'':<{width}}  {marks}".rstrip())
            marks_used.update(marks)
    if len(gpus) > _MAX_GPUS:
        lines.append(f"  and {len(gpus) - _MAX_GPUS:,} more GPUs, in the view gpu_timeline")
    legend = [f"{mark} {label}" for mark, label in _LEGEND.items() if mark in marks_used]
    return [*lines, "  " + ", ".join([f"▁ 0% to █ 100%, {_NO_SAMPLES} no samples", *legend])]


def mean_util_pct(spans: list[Row]) -> float | None:
    sampled = [(span["mean_util_pct"], seconds(span)) for span in spans if span["signal"]]
    total = sum(length for _, length in sampled)
    return sum(mean * length for mean, length in sampled) / total if total else None


def seconds(span: Row) -> float:
    return float((span["ended_at"] - span["started_at"]).total_seconds())


def _draw(spans: list[Row], start: datetime, end: datetime) -> tuple[str, str]:
    cell = (end - start) / _CELLS
    busy, sampled = [0.0] * _CELLS, [0.0] * _CELLS
    marks: list[Counter[str]] = [Counter({" ": 0}) for _ in range(_CELLS)]
    for span in spans:
        first, last = ((span[edge] - start) / cell for edge in ("started_at", "ended_at"))
        for column in range(max(0, int(first)), min(_CELLS, int(last) + 1)):
            part = max(0, min(last, column + 1) - max(first, column))
            marks[column][_MARKS.get(span["category"], " ")] += part
            if span["signal"]:
                sampled[column] += part
                busy[column] += part * span["mean_util_pct"]
    bars = "".join(
        _BARS[round(total / part / 100 * (len(_BARS) - 1))] if part > 1e-6 else _NO_SAMPLES
        for total, part in zip(busy, sampled, strict=True)
    )
    return bars, "".join(counts.most_common(1)[0][0] for counts in marks)


def _summary(spans: list[Row]) -> str:
    mean = mean_util_pct(spans)
    peak_mib = max(span["peak_memory_mib"] or 0 for span in spans)
    return ", ".join(
        [f"mean {mean or 0:.0f}%"] * (mean is not None)
        + [f"peak {peak_mib / 1024:.1f} GiB"] * bool(peak_mib)
    )
