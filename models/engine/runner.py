"""Runs SQL models on a connection that holds what they read."""

from collections.abc import Collection, Sequence

from gpuledger.models.algorithms.gpu_assignment import infer_gpus
from gpuledger.models.algorithms.placement import place_requests
from gpuledger.models.database import Connection, column_names, run_fixed
from gpuledger.models.engine.category_macros import category_macros
from gpuledger.models.engine.graph import MODELS_FOLDER, Model

HostGroups = Sequence[tuple[int, int]]
"""The first and last `host_id` of each group."""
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
    host_of = {}
    for table in sorted(model.reads):
        columns = column_names(connection, f"from {table}")
        if "host_id" in columns:
            host_of[table] = "host_id between {0} and {1}"
        elif "gpu_id" in columns:
            host_of[table] = "gpu_id between gpu_id_of({0}, 0) and gpu_id_of({1} + 1, 0) - 1"
    for number, group in enumerate(host_groups):
        narrowed = ", ".join(
            f"{table} as not materialized (from temp.{table} where {condition.format(*group)})"
            for table, condition in host_of.items()
        )
        into = f"insert into {model.name}" if number else f"create temp table {model.name} as"
        connection.execute(f"{into} with {narrowed} from ({model.sql}\n)")
