"""The verdicts on some ledger rows, and the bill lines behind their cost."""

from collections.abc import Iterable
from datetime import datetime

from gpuledger.models.database import Connection, Row
from gpuledger.reports.explanation.layout import duration, money, paragraph, span, table
from gpuledger.reports.explanation.rules import Rules
from gpuledger.reports.explanation.timeline import gpu_of, gpus_name, mean_util_pct, seconds
from gpuledger.reports.formats import hours
from gpuledger.reports.queries import explanation as queries
from gpuledger.reports.queries.explanation import LedgerRows

_MAX_EVIDENCE = 3
_MAX_BILL_ROWS = 12
_BASES = {
    "estimate": "is an estimate for hours that the bill has not reached",
    "rate_card": "comes from the rate card",
}


def verdict_lines(
    warehouse: Connection, rules: Rules, verdicts: list[Row], spans: list[Row]
) -> list[str]:
    lines = ["Verdicts"]
    for verdict in verdicts:
        time = f"{hours(verdict['gpu_hours'])} GPU-hours, " if verdict["gpu_hours"] else ""
        lines.append(
            f"  {verdict['category']} ({verdict['reason']}): {time}"
            f"{money(verdict['cost'], verdict['currency'])}, {verdict['confidence']}"
            + ", waste"
            * verdict["is_waste"]
        )
        if rule := rules.describe(verdict["category"], verdict["reason"]):
            lines += paragraph(f"Rule: {rule}", 4)
        if verdict["override_number"]:
            entry = queries.read_override(warehouse, verdict["override_number"])
            lines += paragraph(override_summary(entry, ", ".join(verdict["found_categories"])), 4)
        elif verdict["reason"] != "no_waste_found":
            lines += _evidence([row for row in spans if row["reason"] == verdict["reason"]])
    return lines


def bill_lines(ledger: LedgerRows, start: datetime, end: datetime) -> list[str]:
    """The bill lines of the machines in these ledger rows, between two moments."""
    rows = ledger.bill_items(start, end)
    lines = ["Behind its cost"]
    if rows:
        lines += table(
            ["resource", "item", "type", "lines", "effective cost"],
            (
                [
                    *(row[name] for name in ("resource_id", "item", "charge_type", "lines")),
                    money(row["cost"], row["currency"]),
                ]
                for row in rows[:_MAX_BILL_ROWS]
            ),
        )
        if len(rows) > _MAX_BILL_ROWS:
            lines.append(f"  and {len(rows) - _MAX_BILL_ROWS:,} more, in the view billing_lines")
    for basis in ledger.costs_by_basis():
        lines += paragraph(_basis(basis))
    return lines


def _basis(row: Row) -> str:
    amount, time = money(row["cost"], row["currency"]), hours(row["gpu_hours"] or 0)
    if row["cost"] is None:
        return f"{time} GPU-hours have no price. Load their bill, or add a [[rate_card]] entry."
    source = _BASES.get(row["cost_basis"], "is its part of these lines, split by GPU-seconds")
    return f"{amount}, for {time} GPU-hours, {source}."


def _evidence(spans: list[Row]) -> list[str]:
    """Merges adjacent spans, and lists GPUs that share a span on one line."""
    joined: list[Row] = []
    for row in spans:
        last = joined[-1] if joined else None
        if last and gpu_of(last) == gpu_of(row) and last["ended_at"] == row["started_at"]:
            last["ended_at"] = row["ended_at"]
            last["parts"].append(row)
        else:
            joined.append({**row, "parts": [row]})
    groups: dict[tuple[str | None, str], list[Row]] = {}
    for row in sorted(joined, key=seconds, reverse=True):
        groups.setdefault((row["host"], span(row["started_at"], row["ended_at"])), []).append(row)
    lines = []
    for rows in list(groups.values())[:_MAX_EVIDENCE]:
        mean = mean_util_pct([part for row in rows for part in row["parts"]])
        lines += paragraph(span_summary(rows[0], (row["gpu_index"] for row in rows), mean), 4)
    if len(groups) > _MAX_EVIDENCE:
        lines.append(f"    and {len(groups) - _MAX_EVIDENCE:,} shorter spans, in gpu_timeline")
    return lines


def span_summary(row: Row, gpus: Iterable[int], mean_pct: float | None) -> str:
    start, end = row["started_at"], row["ended_at"]
    return (
        f"Evidence: {gpus_name(row['host'], gpus)}, {span(start, end)} ({duration(end - start)})"
        + ("" if mean_pct is None else f", mean {mean_pct:.1f}%")
    )


def override_summary(entry: Row, found_categories: str) -> str:
    return (
        f"Entry {entry['override_number']}, by {entry['author']}, until {entry['expires']}: "
        f"{entry['reason']} (the rules had found: {found_categories})"
    )
