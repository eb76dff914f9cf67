"""Why a run or a machine cost what it did, as text that its owner can check."""

from gpuledger.models.database import Connection, fetch_rows
from gpuledger.models.errors import GpuledgerError
from gpuledger.reports.explanation.machines import explain_machine
from gpuledger.reports.explanation.runs import explain_runs
from gpuledger.reports.render.tables import printable


def explain(warehouse: Connection, name: str, month: str | None = None) -> str:
    """`name` is a run id, an attempt key, a resource id or a host name."""
    attempts = fetch_rows(
        warehouse,
        "from runs where $name in (run_id, attempt_key) and ($month is null or $month between "
        "strftime(started_at, '%Y-%m') and strftime(ended_at, '%Y-%m')) order by started_at",
        {"name": name, "month": month},
    )
    lines = (
        explain_runs(warehouse, attempts) if attempts else explain_machine(warehouse, name, month)
    )
    if not lines:
        raise GpuledgerError(_not_found(warehouse, name, month))
    return printable("\n".join(lines))


def _not_found(warehouse: Connection, name: str, month: str | None) -> str:
    rows = warehouse.execute(
        """
        select known, jaro_winkler_similarity(known, $name) as similarity
        from (
            select run_id as known from runs
            union select unnest([resource_id, host]) from monthly_by_instance
        )
        where similarity > 0.85 and known <> $name order by similarity desc, known limit 3
        """,
        {"name": name},
    ).fetchall()
    close = [known for known, _ in rows]
    advice = (
        f"Did you mean {' or '.join(close)}?"
        if close
        else 'List the runs with: gpuledger sql "select run_id, name from runs"'
    )
    return f"No run or GPU machine is called {name}{f' in {month}' if month else ''}. {advice}"
