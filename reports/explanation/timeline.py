"""Utilisation over time, one line per GPU, with its waste marked below."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from gpuledger.models.categories import CATEGORIES
from gpuledger.models.database import Row
from gpuledger.reports.explanation.layout import duration

_CELLS = 60
_MAX_LINES = 16
_BARS = "▁▂▃▄▅▆▇█"
_NO_SAMPLES = "·"
_MARKS = {name: each.timeline_mark[0] for name, each in CATEGORIES.items() if each.timeline_mark}
_LEGEND = dict(each.timeline_mark for each in CATEGORIES.values() if each.timeline_mark)
# A later mark covers an earlier one in the same column.
_EVENT_MARKS = {
    "step": ("-", "step logged"),
    "save": ("S", "saved"),
    "resume": ("R", "resumed"),
    "diverged": ("N", "loss became NaN"),
}
_PROGRESS = "progress"
gpu_of = itemgetter("host", "gpu_index")


def gpus_name(host: str | None, gpus: Iterable[int]) -> str:
    """Such as `node GPU 0,2-7`."""
    numbered = enumerate(sorted(set(gpus)))
    runs = [[gpu for _, gpu in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0])]
    ranges = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{host or ''} GPU {ranges}".strip()


def timeline(
    spans: list[Row], start: datetime, end: datetime, events: Sequence[Row] = ()
) -> list[str]:
    """`spans` are rows of `gpu_timeline`, sorted by GPU, and `events` of `run_events`."""
    if end <= start or not ((spans and events) or any(span["signal"] for span in spans)):
        return ["Utilisation", "  There are no samples of it."]
    alike: defaultdict[tuple[str | None, str, str, str], list[int]] = defaultdict(list)
    for (host, gpu), group in groupby(spans, gpu_of):
        rows = list(group)
        alike[host, *_draw(rows, start, end), _summary(rows)].append(gpu)
    shown = {gpus_name(key[0], gpus): key[1:] for key, gpus in list(alike.items())[:_MAX_LINES]}
    width = max(map(len, [*shown, _PROGRESS * bool(events)]))
    lines = [f"Utilisation, {duration((end - start) / _CELLS)} a column"]
    marks_used: set[str] = set()
    for name, (bars, marks, summary) in shown.items():
        lines.append(f"  {name:<{width}}  {bars}  {summary}".rstrip())
        if marks.strip():
            lines.append(f"  {'':<{width}}  {marks}".rstrip())
            marks_used.update(marks)
    if hidden := sum(map(len, list(alike.values())[_MAX_LINES:])):
        lines.append(f"  and {hidden:,} more GPUs, in the view gpu_timeline")
    legend = [f"{mark} {label}" for mark, label in _LEGEND.items() if mark in marks_used]
    if events:
        marks = _draw_events(events, start, end)
        lines.append(f"  {_PROGRESS:<{width}}  {marks}".rstrip())
        legend += [f"{mark} {label}" for mark, label in _EVENT_MARKS.values() if mark in marks]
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


def _draw_events(events: Sequence[Row], start: datetime, end: datetime) -> str:
    marks = [" "] * _CELLS
    for kind, (mark, _) in _EVENT_MARKS.items():
        for event in events:
            if event["kind"] == kind:
                marks[
                    min(_CELLS - 1, int((event["logged_at"] - start) / (end - start) * _CELLS))
                ] = mark
    return "".join(marks)


def _summary(spans: list[Row]) -> str:
    mean = mean_util_pct(spans)
    peak_mib = max(span["peak_memory_mib"] or 0 for span in spans)
    return ", ".join(
        [f"mean {mean or 0:.0f}%"] * (mean is not None)
        + [f"peak {peak_mib / 1024:.1f} GiB"] * bool(peak_mib)
    )
