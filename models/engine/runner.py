"""Runs SQL models on a connection that holds what they read."""

from collections.abc import Collection, Sequence

from gpuledger.models.algorithms.gpu_assignment import infer_gpus
from gpuledger.models.algorithms.placement import place_requests
from gpuledger.models.database import Connection, column_names, run_fixed
from gpuledger.models.engine.category_macros import category_macros
from gpuledger.models.engine.graph import MODELS_FOLDER, Model, all_models

HostGroups = Sequence[tuple[int, int]]
"""The first and last `host_id` of each group."""
_MANY_GROUPS = 5
_PYTHON_STEPS = {"inferred_gpus": infer_gpus, "placed_requests": place_requests}


def define_macros(connection: Connection) -> None:
    run_fixed(connection, category_macros())
    # Each may use those before it.
    for topic in ("time", "months", "money", "matching", "bills", "labels", "text"):
        run_fixed(connection, (MODELS_FOLDER / "macros" / f"{topic}.sql").read_text("utf-8"))


def create(connection: Connection, model: Model, host_groups: HostGroups = ()) -> None:
    """Creates the model as a table or view. Temporary ones can be made while a draft is written."""
    if model.sql is None:
        _PYTHON_STEPS[model.name](connection)
    elif model.header("Runs") == "by host" and len(host_groups) > 1:
        _create_by_host(connection, model, host_groups)
    else:
        run_fixed(connection, f"create temp {_kind(model)} {model.name} as {model.sql}")
        order_by_host(connection, model, host_groups)


def order_by_host(connection: Connection, model: Model, host_groups: HostGroups) -> None:
    """Lets each of many groups skip the other groups' rows, which may have spilled to disk."""
    if len(host_groups) < _MANY_GROUPS or _kind(model) == "view":
        return
    readers = (each for each in all_models().values() if model.name in each.reads)
    if any(reader.header("Runs") == "by host" for reader in readers) and (
        column := _host_column(connection, model.name)
    ):
        in_order = f"from {model.name} order by {column}"
        connection.execute(f"create or replace temp table {model.name} as {in_order}")


def drop(connection: Connection, model: Model) -> None:
    run_fixed(connection, f"drop {_kind(model)} {model.name}")


def create_all(
    connection: Connection,
    models: Sequence[Model],
    keep: Collection[str],
    host_groups: HostGroups = (),
) -> None:
    """Drops each table after its last reader, to save memory, unless it is to be kept."""
    by_name = {model.name: model for model in models}
    last_reader: dict[str, float] = dict.fromkeys(keep, float("inf"))
    for position, model in reversed(list(enumerate(models))):
        # A view reads its tables for as long as it is itself read.
        until = last_reader.get(model.name, position) if _kind(model) == "view" else position
        for name in model.reads:
            last_reader[name] = max(until, last_reader.get(name, 0))
    for position, model in enumerate(models):
        create(connection, model, host_groups)
        for name in by_name.keys() & {n for n, last in last_reader.items() if last == position}:
            drop(connection, by_name[name])


def _kind(model: Model) -> str:
    return "view" if model.header("Runs") == "as a view" else "table"


def _create_by_host(connection: Connection, model: Model, host_groups: HostGroups) -> None:
    """Each input that has a `gpu_id` or `host_id` is narrowed to one group of hosts at a time."""
    columns = {table: _host_column(connection, table) for table in sorted(model.reads)}
    for number, (first, last) in enumerate(host_groups):
        ranges = {
            "host_id": f"{first} and {last}",
            "gpu_id": f"gpu_id_of({first}, 0) and gpu_id_of({last + 1}, 0) - 1",
        }
        narrowed = ", ".join(
            f"{table} as not materialized "
            f"(from temp.{table} where {column} between {ranges[column]})"
            for table, column in columns.items()
            if column
        )
        into = f"insert into {model.name}" if number else f"create temp table {model.name} as"
        connection.execute(f"{into} with {narrowed} from ({model.sql}\n)")


def _host_column(connection: Connection, table: str) -> str | None:
    columns = column_names(connection, f"from {table}")
    return next((name for name in ("host_id", "gpu_id") if name in columns), None)
