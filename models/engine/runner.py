"""Runs the SQL models in order: those that plan the slicing, then those that use its slices."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from gpuledger.models.algorithms.gpu_assignment import infer_gpus
from gpuledger.models.database import Connection, run_fixed
from gpuledger.models.engine.category_macros import category_macros
from gpuledger.models.engine.graph import MODELS_FOLDER, Model, all_models, needed_for
from gpuledger.models.engine.parameters import load_parameters
from gpuledger.models.settings import Settings

_PLANS = ("core_run_edges", "core_sampled_gpus")


def define_macros(connection: Connection) -> None:
    run_fixed(connection, category_macros())
    for topic in ("time", "money", "matching", "text"):  # each may use those before it
        run_fixed(connection, (MODELS_FOLDER / "macros" / f"{topic}.sql").read_text("utf-8"))


def plan(connection: Connection, settings: Settings) -> None:
    """Needs the stored tables but `samples`. Gives `core_run_edges` and `core_sampled_gpus`."""
    define_macros(connection)
    load_parameters(connection, settings)
    for model in needed_for(_PLANS):
        create(connection, model)


def complete(
    connection: Connection, run_by_day: Callable[[Sequence[Model]], None] | None = None
) -> None:
    """Needs `slices`. Gives the marts. Without `run_by_day`, all days are done at once."""
    done = set(needed_for(_PLANS))
    models = [model for model in needed_for(all_models()) if model not in done]
    if run_by_day is None:
        for model in models:
            create(connection, model)
        return
    for over_all_days, by_day in _stages(models):
        for model in over_all_days:
            create(connection, model, "view" if runs_as_view(model) else "table")
        if by_day:
            run_by_day(by_day)


def _stages(models: Sequence[Model]) -> Iterator[tuple[list[Model], list[Model]]]:
    """Models over all days, then those by day that they make possible, and so on in turn."""
    stage: dict[Model, int] = {}
    for model in models:
        stage[model] = max(
            (
                stage[read] + (runs_by_day(read) and not runs_by_day(model))
                for name in model.reads
                if (read := all_models().get(name)) and read in stage
            ),
            default=0,
        )
    for number in range(max(stage.values()) + 1):
        due = [model for model in models if stage[model] == number]
        yield [m for m in due if not runs_by_day(m)], [m for m in due if runs_by_day(m)]


def runs_by_day(model: Model) -> bool:
    """Its rows for a day follow from that day's rows of its inputs, which all have a `day`."""
    return _header(model.sql, "Runs") == "by day"


def runs_as_view(model: Model) -> bool:
    """It is large and quick to make. If a model that runs by day reads it, it keeps days apart."""
    return _header(model.sql, "Runs") == "as a view"


def create(connection: Connection, model: Model, kind: str = "table") -> None:
    if model.sql is None:
        infer_gpus(connection)
    else:
        run_fixed(connection, f"create {kind} {model.name} as {model.sql}")


@cache
def _header(sql: str | None, label: str) -> str | None:
    line = re.search(rf"^-- {label}: (.+)", sql or "", re.MULTILINE)
    return line[1] if line else None
