"""Runs the SQL models in order: those that plan the slicing, then those that use its slices."""

import re
from collections.abc import Iterable
from importlib.resources import files

from gpuledger.models.database import Connection, fetch_rows, identifier
from gpuledger.models.errors import CheckFailedError
from gpuledger.models.gpu_inference import infer_gpus
from gpuledger.models.lineage import Model, all_models, needed_for
from gpuledger.models.parameters import load_parameters
from gpuledger.models.settings import Settings

_PLANS = ("core_run_edges", "core_sampled_gpus")
_columns_of_query: dict[str, str] = {}


def define_macros(connection: Connection) -> None:
    connection.execute((files("gpuledger.models") / "macros.sql").read_text(encoding="utf-8"))


def plan(connection: Connection, settings: Settings) -> None:
    """Needs the stored tables but `samples`. Gives `core_run_edges` and `core_sampled_gpus`."""
    define_macros(connection)
    load_parameters(connection, settings)
    _run(connection, needed_for(_PLANS))


def complete(connection: Connection) -> None:
    """Needs `slices`. Gives the marts."""
    done = needed_for(_PLANS)
    _run(connection, (model for model in needed_for(all_models()) if model not in done))


def check(connection: Connection) -> None:
    """A check is a query for the rows that break its promise, which its first line states."""
    for file in sorted((files("gpuledger.models") / "checks").iterdir(), key=str):
        query = file.read_text(encoding="utf-8")
        if rows := fetch_rows(connection, f"from ({query}) limit 3"):
            promise = query.splitlines()[0].removeprefix("-- ")
            evidence = "\n".join(
                "  " + ", ".join(f"{name} {value}" for name, value in row.items()) for row in rows
            )
            raise CheckFailedError(
                f"The build failed the check {file.name.removesuffix('.sql')}. {promise}\n"
                f"{evidence}\nThe warehouse was left as it was. This is a fault in gpuledger, not "
                "in your files. Please report it."
            )


def _run(connection: Connection, models: Iterable[Model]) -> None:
    for model in models:
        if model.sql is None:
            infer_gpus(connection)
        elif all(_has_rows(connection, table) for table in essential_tables(model.sql)):
            connection.execute(f"create table {model.name} as {model.sql}")
        else:
            _create_empty(connection, model.name, model.sql)


def essential_tables(sql: str) -> list[str]:
    """Those of a line `-- Empty without: a or b`. Planning a query costs more than a small run."""
    line = re.search(r"^-- Empty without: (.+)", sql, re.MULTILINE)
    return line[1].split(" or ") if line else []


def _has_rows(connection: Connection, table: str) -> bool:
    return bool(connection.execute(f"select 1 from {table} limit 1").fetchall())


def _create_empty(connection: Connection, name: str, sql: str) -> None:
    if sql not in _columns_of_query:
        columns = connection.execute(f"describe {sql}").fetchall()
        _columns_of_query[sql] = ", ".join(f"{identifier(c[0])} {c[1]}" for c in columns)
    connection.execute(f"create table {name} ({_columns_of_query[sql]})")
