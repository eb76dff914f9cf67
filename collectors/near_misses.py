"""Says why a file that looks like money or readings cannot be read, and what would do."""

import re

from gpuledger.collectors.parsing.json_records import json_layout
from gpuledger.collectors.parsing.layouts import Head, Layout
from gpuledger.collectors.telemetry.smi_screens import dmon_columns, is_watch_output

_TIME = "date|^start|^day$|time|period|month|^ts$"
_COST = "cost|amount|^charge|^spend|^(total|price)|usd$"
_UTILISATION = "util|^gpu(load|usage|percent|pct)$"
_COST_COLUMNS = (
    "provider",
    "resource_id",
    "started_at",
    "ended_at",
    "cost",
    "currency",
    "gpu_count",
)
_CSV_LOG = "`nvidia-smi --query-gpu=timestamp,index,utilization.gpu --format=csv --loop=30`"


def readings_hint(head: Head, layouts: list[Layout]) -> str | None:
    """Tried before a file is taken for a job log by its name."""
    start = "\n".join(head.lines[:12])
    if dmon_columns(head):
        return "it is the output of nvidia-smi dmon, with no dates. Run it with `-o DT`."
    if re.search(r"(?m)^ *#.*\bgpu +pid +type\b", start):
        return f"it is the output of nvidia-smi pmon, which has no GPU's totals. Save {_CSV_LOG}."
    if is_watch_output(head):
        return f"it is the output of watch, which has only each screen's changes. Save {_CSV_LOG}."
    if "<nvidia_smi_log>" in start or "==NVSMI LOG==" in head.first_line:
        return f"it is the output of nvidia-smi -q, which is not read. Save {_CSV_LOG}."
    for layout in layouts[:3]:
        time, util = _column(layout, _TIME), _column(layout, _UTILISATION)
        if util and _is_table(head, layout) and not layout.has("waste_cost", "attempt_key"):
            gpu = _column(layout, "^(gpu|device)?(id|index|idx)$|^(gpu|device)$")
            if not time:
                return "it looks like GPU readings, but has no column of times. Log it with one."
            pairs = f"ts={time},{f'gpu_index={gpu},' if gpu else ''}util_pct={util}"
            return (
                "it looks like GPU readings, but lacks the columns ts, host, gpu_index and "
                f"util_pct. Say which is which, for example with --columns '{pairs}'"
            )
    return None


def costs_hint(head: Head, layouts: list[Layout]) -> str | None:
    for layout in (*(each for each in layouts if _is_table(head, each)), json_layout(head)):
        is_our_own = layout.has("waste_cost", "is_waste", "cost_centre")
        has_subject = _column(layout, f"{_TIME}|gpu|hours|instance|invoice")
        if has_subject and _column(layout, _COST) and not is_our_own:
            missing = [name for name in _COST_COLUMNS if not layout.has(name)]
            return (
                "it looks like a table of costs in no known format, so its money is not counted. "
                + (f"As plain costs, it lacks {', '.join(missing)}. " if missing else "")
                + "Name its columns under [mappings.NAME] in gpuledger.toml."
            )
    return None


def _column(layout: Layout, pattern: str) -> str | None:
    named = zip(layout.columns, layout.keys, strict=True)
    return next((name for name, key in named if len(key) < 30 and re.search(pattern, key)), None)


def _is_table(head: Head, layout: Layout) -> bool:
    """Prose and a job's output have commas too, but not a header of names over rows of numbers."""
    if layout.container != "delimited":
        return True
    below = head.lines[layout.lines_before_rows :][:3]
    has_rows = any(
        line.count(layout.separator) >= len(layout.columns) - 1 and re.search(r"\d", line)
        for line in below
    )
    return has_rows and not any(re.search(r"[:=] *[\d\"']|\d{4}", name) for name in layout.columns)
