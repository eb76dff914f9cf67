"""Builds one month of use from the rows that it is given. It runs here, or on a Dask worker."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gpuledger.models.database import Connection, Row, fetch_value, literal, read_parquet
from gpuledger.models.engine import runner
from gpuledger.models.engine.graph import Model, needed_for
from gpuledger.models.engine.stages import (
    PLANS,
    month_inputs,
    month_models,
    month_results,
    results_by_month,
)
from gpuledger.models.settings import Settings
from gpuledger.models.views import MARTS
from gpuledger.pipelines.executors import Pool, own_cluster, threads
from gpuledger.pipelines.quality import gate
from gpuledger.pipelines.quality.suites import month_checks
from gpuledger.pipelines.transform.cache import Cache
from gpuledger.pipelines.transform.slices import Day, Slicer, create_slices
from gpuledger.pipelines.transform.workspace import (
    Budget,
    ParquetTable,
    for_parquet,
    lending_memory,
    types_of,
    workspace,
)

_VIEWS = {view.name: view for view in MARTS}
# The intervals of GPU time that a group of hosts may have, for each MB that DuckDB may use.
INTERVALS_PER_MB = 800
_INTERVALS_BY_HOST = """
    select host_id, sum(intervals) as intervals
    from (
        select host_id, count(*) as intervals from core_slices group by all
        union all
        select host_id, gpu_count from core_period_hosts join core_hosts using (host)
        union all
        select host_id, 2 * gpu_count from core_attempt_hosts
    )
    group by host_id
"""


@dataclass(frozen=True)
class Month:
    """All that a month's results follow from."""

    name: str
    digest: str
    window: Row
    """Its row of `stg_month_windows`."""
    days: tuple[Day, ...]
    rows: Mapping[str, int]
    """How many rows of each table it is given."""
    settings: Settings
    inputs: Mapping[str, ParquetTable] = field(default_factory=dict)

    @property
    def manifest_name(self) -> str:
        """The cache has it only once it has all of the month's results."""
        return f"{self.name}-{self.digest}.json"

    @property
    def size(self) -> int:
        """Roughly the rows of its largest table. A GPU's day of samples gives some 40 slices."""
        return sum(self.rows.values()) + 40 * self.rows.get("sample_series", 0)

    @property
    def files(self) -> Iterator[Path]:
        for table in self.inputs.values():
            yield from table.files
        for day in self.days:
            yield from (*day.samples, *day.pruned_slices)


@dataclass(frozen=True)
class Built:
    days_sliced: int
    files: Mapping[str, bytes] = field(default_factory=dict)
    """New files for the cache, from a worker that cannot write to it. The manifest is last."""


def build_month(month: Month, cache: Cache, scratch: Path, budget: Budget) -> Built:
    return _build(month, cache, scratch, budget, partial(slicing_threads, budget))


def build_sent_month(month: Month, cache_folder: Path, spreads_days: bool) -> Built:
    """What a Dask worker runs. With few months to build, it hands its days to the other workers."""
    for path in month.files:
        path.open("rb").close()  # so that a home that is not mounted is named as the cause
    budget = Budget(Budget.of(month.settings).memory_mb, cores=1)
    pool = own_cluster if spreads_days else partial(slicing_threads, budget)
    with tempfile.TemporaryDirectory(prefix="gpuledger-") as folder:
        cache = Cache(Path(folder, "results"), behind=cache_folder)
        built = _build(month, cache, Path(folder), budget, pool)
        made = sorted(cache.folder.glob("*"), key=lambda path: path.name == month.manifest_name)
        return Built(built.days_sliced, {path.name: path.read_bytes() for path in made})


def slicing_threads(budget: Budget) -> AbstractContextManager[Pool]:
    # Besides its readings, each thread keeps about 100 MB of working space.
    return threads(max(1, min(4, budget.cores, budget.memory_mb // 400)))


@contextmanager
def planned(month: Month, scratch: Path, budget: Budget) -> Iterator[Connection]:
    """A workspace with the month's hosts, runs and bill lines matched, ready for slicing."""
    spill = scratch / f"spill-{month.name}"
    with workspace(spill, month.settings, budget, month.size) as connection:
        variables = {
            **{name: month.window[name] for name in ("build_month", "widest_first_ms")},
            "widest_last_ms": month.window["widest_last_ms"],
            **{f"month_{name}": month.window[name] for name in ("start_ms", "end_ms")},
            **{f"window_{name}": month.window[name] for name in ("first_ms", "last_ms")},
        }
        for name, value in variables.items():
            cell = literal(value) if isinstance(value, str) else f"{value}::bigint"
            connection.execute(f"set variable {name} = {cell}")
        for name, table in month.inputs.items():
            # A view would read and cast its file again for each of its many readers.
            kind = "view" if month.rows.get(name, 0) > 10_000 else "table"
            connection.execute(f"create {kind} {name} as {table.query}")
        plan = needed_for(PLANS, given=month_inputs())
        runner.create_all(connection, plan, keep=_read_after(plan))
        yield connection
    shutil.rmtree(spill, ignore_errors=True)


def read_manifest(month: Month, cache: Cache) -> dict[str, Any] | None:
    """None unless the cache has the month and all its files."""
    try:
        manifest: dict[str, Any] = json.loads(cache.path(month.manifest_name).read_bytes())
    except (OSError, ValueError):
        return None
    return manifest if all(cache.has(r["file"]) for r in manifest["results"].values()) else None


def _build(
    month: Month,
    cache: Cache,
    scratch: Path,
    budget: Budget,
    open_pool: Callable[[], AbstractContextManager[Pool]],
) -> Built:
    with planned(month, scratch, budget) as connection:
        slicer = Slicer(connection, month.settings, budget, open_pool)
        with lending_memory(connection, budget, keep_mb=budget.duckdb_mb // 2):
            slice_files, days_sliced = slicer.update(month.days, cache)
        create_slices(
            connection, month.settings, {d: cache.path(n) for d, n in slice_files.items()}
        )
        _run_models(connection, budget)
        gate.require(connection, month_checks())
        results = {
            name: _write_result(connection, model, cache, f"{month.name}-{month.digest}")
            for name, model in month_results().items()
        }
    with cache.writing(month.manifest_name) as draft:
        draft.write_text(json.dumps({"slices": list(slice_files.values()), "results": results}))
    return Built(days_sliced)


def _run_models(connection: Connection, budget: Budget) -> None:
    """All but the published views, which go straight to their files."""
    plan = needed_for(PLANS, given=month_inputs())
    done = [*month_inputs(), *(model.name for model in plan)]
    first = needed_for(["core_slices"], given=done)
    runner.create_all(connection, first, keep=_read_after([*plan, *first]))
    rest = [
        model
        for model in month_models()
        if model not in (*plan, *first) and model.name not in _VIEWS.keys() & month_results().keys()
    ]
    keep = _read_after([*plan, *first, *rest])
    groups = _host_groups(connection, budget)
    runner.order_by_host(connection, first[-1], groups)
    runner.create_all(connection, rest, keep, groups)


def _read_after(models: list[Model]) -> set[str]:
    later = [model for model in month_models() if model not in models]
    reads = (*(model.reads for model in later), *(check.reads for check in month_checks()))
    return {*PLANS, *month_results()}.union(*reads)


def _host_groups(connection: Connection, budget: Budget) -> runner.HostGroups:
    return connection.execute(f"""
        select min(host_id), max(host_id)
        from (
            select host_id, (sum(coalesce(intervals, 0)) over (order by host_id))::bigint
                // {max(1, round(INTERVALS_PER_MB * budget.duckdb_mb))} as host_group
            from core_hosts left join ({_INTERVALS_BY_HOST}) using (host_id)
        )
        group by host_group order by all
    """).fetchall()


def _write_result(connection: Connection, model: Model, cache: Cache, stem: str) -> Row:
    if view := _VIEWS.get(model.name):
        types, rows = {"month": "VARCHAR", **view.column_types}, f"({model.sql}\n)"
    else:
        types, rows = types_of(connection, model.name), model.name
    name, months = f"{stem}-{model.name}.parquet", []
    with cache.writing(name) as draft:
        count = fetch_value(
            connection,
            f"copy (select {for_parquet(types)} from {rows}) to {literal(draft)} "
            "(format parquet, compression lz4, row_group_size 60000)",
        )
        if count and model.name in results_by_month():
            months = fetch_value(
                connection, f"select list(distinct month) from {read_parquet([draft])}"
            )
    return {"file": name, "types": types, "rows": count, "months": sorted(months)}
