"""Why a run, a machine or a group of runs cost what it did, as text that its owner can check."""

from gpuledger.models.database import Connection
from gpuledger.models.errors import GpuledgerError
from gpuledger.reports.explanation.groups import explain_group
from gpuledger.reports.explanation.machines import explain_machine
from gpuledger.reports.explanation.runs import explain_runs
from gpuledger.reports.formats import listed
from gpuledger.reports.queries import explanation as queries
from gpuledger.reports.queries.groups import find_group, read_dimensions
from gpuledger.reports.render.tables import printable


def explain(warehouse: Connection, name: str, month: str | None = None) -> str:
    """`name` is a run id, an attempt key, a resource id, a host, an experiment, a job name or
    `dimension=value`. The first of these that fits is taken."""
    attempts = queries.read_attempts(warehouse, name, month)
    lines = (
        explain_runs(warehouse, attempts) if attempts else explain_machine(warehouse, name, month)
    )
    if not lines and (group := find_group(warehouse, name, month)):
        lines = explain_group(group)
    if not lines:
        raise GpuledgerError(_not_found(warehouse, name, month))
    return printable("\n".join(lines))


def _not_found(warehouse: Connection, name: str, month: str | None) -> str:
    dimension, is_value, _ = name.partition("=")
    if is_value and dimension != "team":
        values = read_dimensions(warehouse).get(dimension)
        if values is None:
            return (
                f"{dimension} is not a dimension. Declare [dimensions.{dimension}] in "
                "gpuledger.toml, then build. `gpuledger status` lists the label keys."
            )
        where = f" in {month}" if month else ""
        return f"No spend{where} has {name}. Its values are: {listed(values, 10) or 'none'}."
    close = queries.read_similar_names(warehouse, name)
    advice = (
        f"Did you mean {' or '.join(close)}?"
        if close
        else 'List the runs with: gpuledger sql "select run_id, name from runs"'
    )
    return f"No run or GPU machine is called {name}{f' in {month}' if month else ''}. {advice}"
