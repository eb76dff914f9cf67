"""Runs the SQL models in order: those that plan the slicing, then those that use its slices."""

from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files

from gpuledger.models.database import Connection, fetch_rows, run_fixed
from gpuledger.models.errors import CheckFailedError
from gpuledger.models.lineage import Model, all_models, needed_for
from gpuledger.models.parameters import load_parameters
from gpuledger.models.running import create, runs_as_view, runs_by_day
from gpuledger.models.settings import Settings

_PLANS = ("core_run_edges", "core_sampled_gpus")


def define_macros(connection: Connection) -> None:
    run_fixed(connection, (files("gpuledger.models") / "macros.sql").read_text(encoding="utf-8"))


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
