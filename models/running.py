"""Makes one model's table, and reads the lines at its head that say how."""

import re
from functools import cache

from gpuledger.models.database import Connection, identifier, run_fixed
from gpuledger.models.gpu_inference import infer_gpus
from gpuledger.models.lineage import Model

_columns_of: dict[Model, str] = {}


def runs_by_day(model: Model) -> bool:
    """Its rows for a day follow from that day's rows of its inputs, which all have a `day`."""
    return _header(model.sql, "Runs") == "by day"


def runs_as_view(model: Model) -> bool:
    """It is large and quick to make. If a model that runs by day reads it, it keeps days apart."""
    return _header(model.sql, "Runs") == "as a view"


def essential_tables(model: Model) -> list[str]:
    """Those without which it has no rows. Planning a query costs more than a small run of it."""
    tables = _header(model.sql, "Empty without")
    return tables.split(" or ") if tables else []


def create(connection: Connection, model: Model, kind: str = "table") -> None:
    if model.sql is None:
        infer_gpus(connection)
    elif kind.endswith("view") or all(
        run_fixed(connection, f"select 1 from {table} limit 1").fetchall()
        for table in essential_tables(model)
    ):
        run_fixed(connection, f"create {kind} {model.name} as {model.sql}")
    else:
        create_empty(connection, model, kind)


def create_empty(connection: Connection, model: Model, kind: str) -> None:
    if model not in _columns_of:
        columns = connection.execute(f"describe {model.sql}").fetchall()
        _columns_of[model] = ", ".join(f"{identifier(c[0])} {c[1]}" for c in columns)
    run_fixed(connection, f"create {kind} {model.name} ({_columns_of[model]})")


@cache
def _header(sql: str | None, label: str) -> str | None:
    line = re.search(rf"^-- {label}: (.+)", sql or "", re.MULTILINE)
    return line[1] if line else None
