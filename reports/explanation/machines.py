"""Explains a billed resource or a host."""

from datetime import datetime, time, timedelta

from gpuledger.models.database import Connection, fetch_rows
from gpuledger.reports.explanation import charges
from gpuledger.reports.explanation.layout import money, paragraph, table
from gpuledger.reports.explanation.rules import Rules
from gpuledger.reports.explanation.timeline import timeline
from gpuledger.reports.formats import hours, listed

_MAX_RUNS = 10
_ITS_ROWS = (
    "lower($name) in (lower(resource_id), lower(split_part(resource_id, '/', -1)), lower(host)) "
    "and ($month is null or month = $month)"
)


def explain_machine(warehouse: Connection, name: str, month: str | None) -> list[str]:
    """Nothing, if no machine has that name."""
    values = {"name": name, "month": month}
    (machine,) = fetch_rows(
        warehouse,
        "select min(day) as first_day, max(day) as last_day, "
        "list_sort(list_distinct(list(columns('^(resource_id|host|team)$')))) as '\\1s' "
        f"from ledger where {_ITS_ROWS}",
        values,
    )
    if machine["first_day"] is None:
        return []
    start = datetime.combine(machine["first_day"], time())
    end = datetime.combine(machine["last_day"], time()) + timedelta(days=1)
    # A host name may pass from one machine to the next, so only this one's days are taken.
    spans = fetch_rows(
        warehouse,
        f"""
        select span.* replace (greatest(started_at, $start) as started_at,
            least(ended_at, $end) as ended_at)
        from gpu_timeline as span
        semi join (from ledger where {_ITS_ROWS}) as entry on entry.host = span.host
            and entry.attempt_key is not distinct from span.attempt_key
            and entry.day between started_at::date and ended_at::date
        where started_at < $end and ended_at > $start
        order by host, gpu_index, started_at
        """,
        {**values, "start": start, "end": end},
    )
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
    verdicts = charges.read_verdicts(warehouse, _ITS_ROWS, values)
    return [
        f"Machine {name}, {machine['first_day']} to {machine['last_day']} UTC",
        *paragraph("; ".join(facts)),
        "",
        *timeline(spans, first, last),
        "",
        *charges.verdict_lines(warehouse, Rules(warehouse), verdicts, spans),
        *_wasteful_runs(warehouse, values),
        "",
        *charges.bill_lines(warehouse, _ITS_ROWS, values, start, end),
    ]


def _wasteful_runs(warehouse: Connection, values: dict[str, str | None]) -> list[str]:
    rows = warehouse.execute(
        f"""
        select run_id, team, outcome, sum(gpu_hours) as gpu_hours, sum(cost) as cost, currency
        from ledger where {_ITS_ROWS} and is_waste and attempt_key is not null
        group by attempt_key, run_id, team, outcome, currency
        order by cost desc, gpu_hours desc, attempt_key limit {_MAX_RUNS}
        """,
        values,
    ).fetchall()
    if not rows:
        return []
    return [
        "",
        "Runs with most waste on it",
        *table(
            ["run", "team", "outcome", "wasted GPU-hours", "waste"],
            ([*row[:3], hours(row[3]), money(*row[4:])] for row in rows),
        ),
    ]
