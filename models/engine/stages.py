"""Which models run before the months, in each month, and after them.

A header line places a model. `Replaces: TABLE` gives each month its own rows of that table.
`Kept: for each month` makes it a month's result. The rest run wherever they are needed.
"""

from functools import cache

from gpuledger.models.engine.graph import Model, all_models, needed_for
from gpuledger.models.views import MARTS

PLANS = ("core_run_edges", "core_sampled_gpus")
"""What slicing reads."""


@cache
def month_inputs() -> dict[str, Model]:
    """By the name of the table that each replaces."""
    return {table: m for m in all_models().values() if (table := m.header("Replaces"))}


@cache
def month_results() -> dict[str, Model]:
    return {name: model for name, model in all_models().items() if model.header("Kept")}


@cache
def fact_models() -> list[Model]:
    return needed_for(model.name for model in month_inputs().values())


@cache
def month_models() -> list[Model]:
    return needed_for([*PLANS, *month_results()], given=month_inputs())


@cache
def total_models() -> list[Model]:
    """The months' results that they read are not among them."""
    facts = [model.name for model in fact_models()]
    return needed_for((view.name for view in MARTS), given=[*month_results(), *facts])


def is_published_by_month(model: Model) -> bool:
    """It is large, so a build replaces only its changed months. It needs a `month` column."""
    return bool(model.header("Published"))


@cache
def results_by_month() -> set[str]:
    """The months' results whose `month` says which published months they bear on."""
    published = [model for model in all_models().values() if is_published_by_month(model)]
    names = {name for model in published for name in (model.name, *model.reads)}
    return names & month_results().keys()
