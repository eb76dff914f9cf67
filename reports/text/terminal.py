"""The summary and the status, as plain text."""

import textwrap
from collections.abc import Collection, Sequence

from gpuledger.models.database import Connection, fetch_rows
from gpuledger.reports import findings, formats
from gpuledger.reports.categories import (
    GPU_CATEGORIES,
)
from gpuledger.reports.queries.figures import Figures, Part
from gpuledger.reports.render.tables import printable

_WIDTH = 100
_SUBJECTS_SHOWN = 40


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


def status(connection: Connection, figures: Figures) -> str:
    latest = {
        row["source"]: f"up to {row['latest']:%Y-%m-%d %H:%M}"
        for row in fetch_rows(
            connection,
            """
            from (
                select 'a bill' as source,
                    coalesce(max(ended_at) filter (is_gpu), max(started_at)) as latest
                from billing_lines
                union all select 'job records', max(ended_at) from runs
            ) where latest is not null
            """,
        )
    }
    sampled_days = [day["day"] for day in figures.coverage_by_day if day["sampled_gpu_hours"]]
    if sampled_days:
        latest["GPU samples"] = f"up to {sampled_days[-1]}"
    sources = [
        (
            row["label"],
            formats.counted(row["files"], "file"),
            "" if "job logs" in row["gives"] else formats.counted(row["rows_read"], "row"),
            f"{row['rows_skipped']:,} skipped" if row["rows_skipped"] else "",
            next((latest[source] for source in row["gives"] if source in latest), ""),
        )
        for row in figures.files
    ]
    blocks = [f"Sources (times in UTC)\n{_columns(sources, left={0, 4})}"]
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
        lines.append(_columns([*rows, ("Total", unit.cell(whole.total), "", "")], left={0, 3}))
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


def _columns(rows: Sequence[Sequence[str]], left: Collection[int]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  "
        + "  ".join(
            cell.ljust(width) if position in left else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
