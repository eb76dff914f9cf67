"""Explains a run, attempt by attempt."""

import shlex
from collections import defaultdict
from datetime import timedelta
from decimal import Decimal

from gpuledger.models.database import Connection, Row
from gpuledger.models.settings.disputes import EXAMPLE_AUTHOR, EXAMPLE_REASON
from gpuledger.reports.explanation import charges
from gpuledger.reports.explanation.layout import duration, money, paragraph, span, table
from gpuledger.reports.explanation.rules import Rules
from gpuledger.reports.explanation.timeline import timeline
from gpuledger.reports.formats import counted, hours, listed, toml_string
from gpuledger.reports.queries import explanation as queries
from gpuledger.reports.queries.explanation import LedgerRows

_MAX_LISTED = 30
_MAX_DETAILED = 3


def explain_runs(warehouse: Connection, attempts: list[Row]) -> list[str]:
    run, rules = attempts[-1], Rules(warehouse)
    facts = [f"{name} {run[name]}" for name in ("team", "user", "experiment", "sweep") if run[name]]
    name = f" ({run['name']})" if run["name"] else ""
    lines = [f"Run {run['run_id']}{name}", *paragraph(", ".join([run["kind"], *facts]))]
    if len(attempts) > 1:
        lines += ["", f"{counted(len(attempts), 'attempt')}{_total(attempts)}. Times are UTC."]
        lines += table(
            ["attempt", "outcome", "GPU-hours", "cost", "waste"],
            map(_attempt_row, attempts[-_MAX_LISTED:]),
        )
    by_waste = sorted(attempts, key=lambda row: (row["waste_gpu_hours"] or 0, row["started_at"]))
    detailed = [row for row in attempts if row in by_waste[-_MAX_DETAILED:]]
    for attempt in detailed:
        lines += ["", *_attempt(warehouse, rules, attempt)]
    if len(detailed) < len(attempts):
        lines += ["", "Those are the attempts with most waste. Explain another by its key."]
    wasteful = [row for row in attempts if row["waste_gpu_hours"]]
    return lines + (_how_to_object(wasteful[-1]) if wasteful else [])


def attempt_summary(attempt: Row) -> str:
    start, end = attempt["started_at"], attempt["ended_at"]
    noun = f"{attempt['gpu_model'] or ''} GPU".strip()
    gpus = counted(attempt["gpu_count"], noun) if attempt["gpu_count"] else "GPUs not recorded"
    hosts = f" on {listed(attempt['hosts'])}" if attempt["hosts"] else ""
    saved_at = attempt["last_checkpoint_at"]
    saved = f", last checkpoint {saved_at:%Y-%m-%d %H:%M}" if saved_at and saved_at > start else ""
    when = f"{span(start, end)} UTC ({duration(end - start)})"
    return f"{when}, {attempt['outcome']}, {gpus}{hosts}{saved}"


def _attempt(warehouse: Connection, rules: Rules, attempt: Row) -> list[str]:
    start, end = attempt["started_at"], attempt["ended_at"]
    lines = [f"Attempt {attempt['attempt_key']}", *paragraph(attempt_summary(attempt))]
    if attempt["allocation_key"]:
        allocation = queries.read_attempt(warehouse, attempt["allocation_key"])
        lines.append(f"  It ran inside {allocation['run_id']}, which bears its cost:")
        return [*lines, "", *_attempt(warehouse, rules, allocation)]

    key = attempt["attempt_key"]
    ledger = LedgerRows.of_attempt(warehouse, key)
    verdicts = ledger.verdicts()
    if not verdicts:
        return [*lines, "  It held no GPU time that is in the ledger."]
    spans = queries.read_attempt_spans(warehouse, key)
    if any(row["is_inferred"] for row in spans):
        lines.append("  Its record gives only a count, so which GPUs it held was inferred.")
    first = min([start, *(row["started_at"] for row in spans)])
    if first < start:
        lines.append(f"  It also holds the {duration(start - first)} since its machine's launch.")
    lines += ["", *timeline(spans, first, end, queries.read_events(warehouse, key))]
    if progress := progress_summary(attempt):
        lines += ["", "Progress", *paragraph(progress)]
    if loss := lost_work_summary(attempt):
        lines += ["", f"Lost work (basis: {attempt['lost_work_basis']})", *paragraph(loss)]
    lines += ["", *charges.verdict_lines(warehouse, rules, verdicts, spans)]
    for sizing in queries.read_right_sizing(warehouse, key):
        lines += ["", "Fewer or smaller GPUs", *paragraph(sizing["finding"])]
    lines += ["", "Rules that did not fire"]
    for reason in rules.not_fired(attempt, spans, {row["reason"] for row in verdicts}):
        lines += paragraph(reason)
    return [*lines, "", *charges.bill_lines(ledger, first, end)]


def progress_summary(attempt: Row) -> str | None:
    unit = attempt["step_unit"] or "step"
    facts = [
        words.format(unit=unit, number=attempt[column])
        for column, words in (
            ("resumed_from_step", "resumed from {unit} {number:,}"),
            ("last_step", "reached {unit} {number:,}"),
            ("total_steps", "planned {number:,}"),
            ("last_checkpoint_step", "last saved at {unit} {number:,}"),
        )
        if attempt[column] is not None
    ]
    return ", ".join(facts).capitalize() + "." if facts else None


def lost_work_summary(attempt: Row) -> str | None:
    if not attempt["lost_work_basis"]:
        return None
    lost_from = attempt["lost_work_from"]
    loss = f"Work from {lost_from:%Y-%m-%d %H:%M} on was lost."
    is_lost = lost_from < attempt["ended_at"]
    return f"{attempt['lost_work_evidence']} {loss if is_lost else 'Nothing was lost.'}"


def _attempt_row(attempt: Row) -> list[str]:
    waste, currency = attempt["waste_gpu_hours"], attempt["currency"]
    if attempt["allocation_key"]:
        return [attempt["attempt_key"], attempt["outcome"], "", "in its job", ""]
    if waste is None:
        wasted = "not observed"
    else:
        wasted = money(attempt["waste_cost"], currency) if currency else f"{hours(waste)} GPU-hours"
    held = hours(attempt["gpu_hours"])
    return [
        attempt["attempt_key"],
        attempt["outcome"],
        held,
        money(attempt["cost"], currency),
        wasted,
    ]


def _total(attempts: list[Row]) -> str:
    costs: defaultdict[str, Decimal] = defaultdict(Decimal)
    for attempt in attempts:
        if attempt["cost"] is not None:
            costs[attempt["currency"]] += attempt["cost"]
    amounts = " and ".join(money(cost, currency) for currency, cost in costs.items())
    return f", {amounts} in all" if amounts else ""


def _how_to_object(attempt: Row) -> list[str]:
    return [
        "",
        "To object, file a dispute:",
        f"  gpuledger dispute {shlex.quote(attempt['attempt_key'])} "
        f"--reason '{EXAMPLE_REASON}' --author '{EXAMPLE_AUTHOR}'",
        "Or add this to gpuledger.toml and run `gpuledger build`:",
        "  [[overrides]]",
        f"  run_id = [{toml_string(attempt['attempt_key'])}]",
        '  category = "productive"',
        f'  reason = "{EXAMPLE_REASON}"',
        f'  author = "{EXAMPLE_AUTHOR}"',
        f"  expires = {attempt['ended_at'].date() + timedelta(days=1)}",
    ]
