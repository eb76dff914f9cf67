"""The oracle of the monthly build: the same models, run once with all of history as the window."""

from functools import partial

from gpuledger.models.engine import runner
from gpuledger.models.engine.graph import needed_for
from gpuledger.models.engine.stages import PLANS
from gpuledger.models.settings import load_settings
from gpuledger.models.stored import STORED_TABLES
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.transform.cache import Cache
from gpuledger.pipelines.transform.months import slicing_threads
from gpuledger.pipelines.transform.slices import Slicer, create_slices, stored_days
from gpuledger.pipelines.transform.workspace import Budget, workspace


def whole_history(home, views, folder):
    """Each view's rows, sorted. `folder` is for its slices."""
    store, settings, cache = Store(home), load_settings(home.settings_file), Cache(folder)
    budget = Budget.of(settings)
    with workspace(folder / "spill", settings, budget, 0) as connection:
        for table in STORED_TABLES:
            connection.execute(f"create view {table.name} as {store.select(table)}")
        plan = needed_for(PLANS)
        for model in plan:
            runner.create(connection, model)
        slicer = Slicer(connection, settings, budget, partial(slicing_threads, budget))
        names, _ = slicer.update(list(stored_days(connection, store).values()), cache)
        create_slices(connection, settings, {day: cache.path(name) for day, name in names.items()})
        for model in needed_for([view.name for view in views], [model.name for model in plan]):
            runner.create(connection, model)
        return {view.name: rows_of(connection, view) for view in views}


def rows_of(connection, view):
    """Hours are floats, whose last digit depends on the order in which they were added."""
    cells = (
        f'round("{c.name}", 7)' if c.sql_type == "DOUBLE" else f'"{c.name}"::{c.sql_type}'
        for c in view.columns
    )
    return connection.execute(f"select {', '.join(cells)} from {view.name} order by all").fetchall()
