"""Why a run or a machine cost what it did, as text that its owner can check."""

from gpuledger.models.database import Connection
from gpuledger.models.errors import GpuledgerError
from gpuledger.reports.explanation.machines import explain_machine
from gpuledger.reports.explanation.runs import explain_runs
from gpuledger.reports.queries import explanation as queries
from gpuledger.reports.render.tables import printable


def explain(warehouse: Connection, name: str, month: str | None = None) -> str:
    """`name` is a run id, an attempt key, a resource id or a host name."""
    attempts = queries.read_attempts(warehouse, name, month)
    lines = (
        explain_runs(warehouse, attempts) if attempts else explain_machine(warehouse, name, month)
    )
    if not lines:
        raise GpuledgerError(_not_found(warehouse, name, month))
    return printable("\n".join(lines))


def _not_found(warehouse: Connection, name: str, month: str | None) -> str:
    close = queries.read_similar_names(warehouse, name)
    advice = (
        f"Did you mean {' or '.join(close)}?"
        if close
        else 'List the runs with: gpuledger sql "select run_id, name from runs"'
    )
    return f"No run or GPU machine is called {name}{f' in {month}' if month else ''}. {advice}"
