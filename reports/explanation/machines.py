"""Explains a billed resource or a host."""

from datetime import datetime, time, timedelta

from gpuledger.models.database import Connection, Row
from gpuledger.reports.explanation import charges
from gpuledger.reports.explanation.layout import money, paragraph, table
from gpuledger.reports.explanation.rules import Rules
from gpuledger.reports.explanation.timeline import timeline
from gpuledger.reports.formats import hours, listed
from gpuledger.reports.queries.explanation import LedgerRows


def explain_machine(warehouse: Connection, name: str, month: str | None) -> list[str]:
    """Returns no lines if no machine has that name."""
    ledger = LedgerRows.of_machine(warehouse, name, month)
    machine = ledger.overview()
    if machine["first_day"] is None:
        return []
    start = datetime.combine(machine["first_day"], time())
    end = datetime.combine(machine["last_day"], time()) + timedelta(days=1)
    spans = ledger.spans(start, end)
    facts = [
        f"{label} {listed(machine[column])}"
        for label, column in (
            ("billed as", "resource_ids"),
            ("host", "hosts"),
            ("charged to", "teams"),
        )
        if machine[column]
    ]
    first = min((row["started_at"] for row in spans), default=start)
    last = max((row["ended_at"] for row in spans), default=end)
    verdicts = ledger.verdicts()
    return [
        f"Machine {name}, {machine['first_day']} to {machine['last_day']} UTC",
        *paragraph("; ".join(facts)),
        "",
        *timeline(spans, first, last),
        "",
        *charges.verdict_lines(warehouse, Rules(warehouse), verdicts, spans),
        *_wasteful_runs(ledger.wasteful_runs()),
        "",
        *charges.bill_lines(ledger, start, end),
    ]


def _wasteful_runs(rows: list[Row]) -> list[str]:
    if not rows:
        return []
    return [
        "",
        "Runs with most waste on it",
        *table(
            ["run", "team", "outcome", "wasted GPU-hours", "waste"],
            (
                [
                    row["run_id"],
                    row["team"],
                    row["outcome"],
                    hours(row["gpu_hours"]),
                    money(row["cost"], row["currency"]),
                ]
                for row in rows
            ),
        ),
    ]
