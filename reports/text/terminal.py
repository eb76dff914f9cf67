"""The summary and the status, as plain text."""

import textwrap
from collections.abc import Mapping, Sequence
from datetime import date, datetime

from gpuledger.models.database import Row
from gpuledger.reports import findings, formats
from gpuledger.reports.categories import (
    GPU_CATEGORIES,
)
from gpuledger.reports.queries.figures import Figures, Part
from gpuledger.reports.render.tables import printable, text_table

_WIDTH = 100
_SUBJECTS_SHOWN = 40
_TIE_GPU_HOURS, _TIE_SHARE = 0.01, 0.001
_WHY_SREPORT_HAS_MORE = (
    "Jobs may be missing: not loaded, or hidden by PrivateData. sreport also counts runaway jobs "
    "(sacctmgr show runawayjobs), unused reservations, and a resized job's first part twice."
)
_WHY_SREPORT_HAS_LESS = (
    "sreport may not have added up the last hours yet, or PrivateData=usage may hide part of its "
    "total. For a saved report, check its time zone."
)


def summary(figures: Figures, stamp: Sequence[str]) -> str:
    heading = textwrap.fill(printable(". ".join([findings.period(figures), *stamp])), _WIDTH)
    blocks = [f"{heading}.", *map(_part, figures.parts)]
    if figures.coverage_by_day:
        blocks.append(f"{findings.coverage(figures)}.")
    return "\n\n".join(blocks)


def next_step(figures: Figures) -> str:
    steps = findings.next_steps(figures)
    if not steps:
        return 'Next: open the report, or try gpuledger sql "from monthly_by_team"'
    return textwrap.fill(f"Next: {steps[0]}", _WIDTH)


def status(figures: Figures, latest_by_source: Mapping[str, date | datetime]) -> str:
    latest = {
        source: f"up to {until:%Y-%m-%d %H:%M}" if isinstance(until, datetime) else f"up to {until}"
        for source, until in latest_by_source.items()
    }
    sources = [
        (
            row["label"],
            formats.counted(row["files"], "file"),
            "" if row["gives"] == ["job logs"] else formats.counted(row["rows_read"], "row"),
            f"{row['rows_skipped']:,} skipped" if row["rows_skipped"] else "",
            next((latest[source] for source in row["gives"] if source in latest), ""),
        )
        for row in figures.files
    ]
    blocks = [
        "\n".join(
            ["Sources (times in UTC)", *text_table(sources, right_aligned={1, 2, 3}, indent=2)]
        )
    ]
    if figures.coverage_by_day:
        blocks.append(f"{findings.period(figures)}: {findings.coverage(figures)}.")
    for notice in figures.notices:
        title = (
            "" if notice["kind"] == "file" else notice["kind"].replace("_", " ").capitalize() + ": "
        )
        subjects = formats.listed(notice["subjects"], _SUBJECTS_SHOWN)
        blocks.append(
            textwrap.fill(printable(title + subjects), _WIDTH, break_on_hyphens=False)
            + "\n"
            + textwrap.indent(textwrap.fill(printable(notice["message"]), _WIDTH - 2), "  ")
        )
    return "\n\n".join(blocks)


def label_keys(keys: Sequence[Row]) -> str:
    rows = [
        (
            row["key"],
            f"on {row['source']}s",
            formats.percent(row["share"], 1),
            formats.counted(row["value_count"], "value"),
        )
        for row in keys
    ]
    noun = "spend" if keys[0]["is_money"] else "time"
    title = f"Label keys, by share of GPU {noun}. Cut cost by one with [dimensions.NAME]"
    return "\n".join([title, *text_table(rows, right_aligned={2, 3}, indent=2)])


def scheduler_tie(tie: Row) -> str:
    """Bridges the runs' GPU-hours to sreport's."""
    unexplained = tie["unexplained_gpu_hours"]
    steps = {
        "Shards and MPS, which sreport leaves out": -tie["share_gpu_hours"],
        "MIG slices, which it counts as whole GPUs": tie["mig_gpu_hours"],
        "Not explained": unexplained,
    }
    rows = [
        ("The runs' GPU-hours", f"{tie['gpu_hours']:,.2f}"),
        *((label, f"{hours:+,.2f}") for label, hours in steps.items() if round(hours, 2)),
        ("sreport's", f"{tie['scheduler_gpu_hours']:,.2f}"),
    ]
    period = f"{tie['started_at']:%Y-%m-%d %H:%M} to {tie['ended_at']:%Y-%m-%d %H:%M} UTC"
    is_tied = abs(unexplained) <= max(_TIE_GPU_HOURS, _TIE_SHARE * tie["scheduler_gpu_hours"])
    verdict = "ties to" if is_tied else "DIFFERS FROM"
    lines = [printable(f"Cluster {tie['cluster']} {verdict} sreport, {period}")]
    lines += text_table(rows, right_aligned={1}, indent=2)
    if not is_tied:
        causes = _WHY_SREPORT_HAS_MORE if unexplained > 0 else _WHY_SREPORT_HAS_LESS
        lines.append(textwrap.indent(textwrap.fill(causes, _WIDTH - 2), "  "))
    return "\n".join(lines)


def _part(part: Part) -> str:
    unit, whole = part.unit, part.whole
    lines = [printable(f"{findings.headline(part)}.")]
    rows = [
        (
            category.label,
            unit.cell(amount),
            formats.percent(amount, whole.total),
            "waste" if category.is_waste else "",
        )
        for category in GPU_CATEGORIES
        if (amount := whole.by_category.get(category.name))
    ]
    if rows:
        rows.append(("Total", unit.cell(whole.total), "", ""))
        lines += text_table(rows, right_aligned={1, 2}, indent=2)
    if part.bill:
        verdict = "equals" if part.bill.in_ledger == part.bill.effective else "DIFFERS FROM"
        billed = "" if part.bill.billed is None else f" ({unit.cell(part.bill.billed)} billed)"
        lines.append(
            f"The ledger {verdict} the bill: {unit.cell(part.bill.effective)} effective{billed}, "
            f"of which {unit.cell(part.bill.non_gpu)} is not GPUs."
        )
    for basis, meaning in (("rate_card", "the rate card"), ("estimate", "hours not yet billed")):
        if basis in part.by_basis:
            lines.append(f"{unit.cell(part.by_basis[basis])} is an estimate, from {meaning}.")
    return "\n".join(lines)
