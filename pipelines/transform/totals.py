"""The last step of a build: puts the months' results together in a draft of the warehouse."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuledger.models.database import Connection, Row, identifier, literal
from gpuledger.models.engine import runner
from gpuledger.models.engine.graph import needed_for
from gpuledger.models.engine.stages import is_published_by_month, month_results, total_models
from gpuledger.models.schema import Table
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.views import MARTS
from gpuledger.pipelines.quality import gate
from gpuledger.pipelines.quality.check import Check
from gpuledger.pipelines.quality.suites import built_in_checks, month_checks
from gpuledger.pipelines.storage.warehouse import Draft
from gpuledger.pipelines.transform.cache import Cache, digest_of
from gpuledger.pipelines.transform.workspace import ParquetTable

_VIEWS = {view.name: view for view in MARTS}


def assemble(connection: Connection, draft: Draft, manifests: Sequence[Row], cache: Cache) -> None:
    """Replaces the changed months of the large views and all of the small ones, and checks them."""
    closes = needed_for(["close_status"])
    for model in closes:
        runner.create(connection, model)
    changed = draft.change_months(_digests_by_month(connection, manifests))
    connection.execute("set variable changed_months = ?::varchar[]", [changed])

    for name, model in month_results().items():
        results = [manifest["results"][name] for manifest in manifests]
        if is_published_by_month(model):
            draft.replace_months(_VIEWS[name], _changed_rows(_VIEWS[name], results, changed, cache))
            continue
        rows = _rows_of(results, results[0]["types"], cache)
        if name in _VIEWS:
            rows = _added_up(_VIEWS[name], rows)
        connection.execute(f"create temp view {name} as {rows}")
    for model in total_models():
        if is_published_by_month(model):
            draft.replace_months(_VIEWS[model.name], str(model.sql))
        elif model not in closes:
            runner.create(connection, model)
    for view in MARTS:
        if view not in draft.by_month:
            draft.replace(view)
    checks = [check for check in built_in_checks() if check not in month_checks()]
    gate.require(connection, [_of_changed_months(check, draft) for check in checks])


def _digests_by_month(connection: Connection, manifests: Sequence[Row]) -> dict[str, str]:
    """An invoice month changes with any month of use that has rows in it, and with its close."""
    made_from: defaultdict[str, list[object]] = defaultdict(list)
    for manifest in manifests:
        for result in manifest["results"].values():
            for month in result["months"]:
                made_from[month].append(result["file"])
    # A month of the bill that no result has must still be checked.
    billed = "select month, count(*), sum(effective_cost) from stg_bill_resources group by all"
    for query in (billed, "from close_status"):
        for month, *facts in connection.execute(query).fetchall():
            made_from[month].append(facts)
    return {month: digest_of(inputs) for month, inputs in made_from.items()}


def _rows_of(results: Sequence[Row], types: Mapping[str, str], cache: Cache) -> str:
    return ParquetTable(types, [cache.path(each["file"]) for each in results if each["rows"]]).query


def _changed_rows(view: Table, results: Sequence[Row], changed: Sequence[str], cache: Cache) -> str:
    """In order of month. Mostly, all of an invoice month's rows come from one month of use."""
    queries = []
    for month in changed:
        if having_it := [each for each in results if month in each["months"]]:
            rows = _rows_of(having_it, results[0]["types"], cache)
            rows = f"from ({rows}) where month = {literal(month)}"
            queries.append(_added_up(view, rows) if len(having_it) > 1 and view.key else rows)
    none = _rows_of([], results[0]["types"], cache)
    return " union all by name ".join(f"({query})" for query in queries or [none])


def _added_up(view: Table, rows: str) -> str:
    """Two months of use may each have a share of one row, as when a later invoice corrects both."""
    cells = []
    for column in view.columns:
        name = identifier(column.name)
        how = "sum" if column.sql_type.startswith(("DECIMAL", "DOUBLE")) else "max"
        cells.append(name if column.name in view.key else f"{how}({name}) as {name}")
    return f"select {', '.join(cells)} from ({rows}) group by all order by all"


def _of_changed_months(check: Check, draft: Draft) -> Check:
    """The other months passed when they were published."""
    narrowed = []
    for name in sorted(check.reads):
        view = _VIEWS.get(name, BILL_LINES if name == BILL_LINES.name else None)
        if view in draft.by_month:
            narrowed.append(f"{name} as not materialized ({draft.changed_rows(view)})")
        elif view and "month" in view.column_names:
            table = f"{'temp' if name in _VIEWS else 'memory.main'}.{name}"
            narrowed.append(f"{name} as not materialized (from {table} where {draft.is_changed()})")
    if not narrowed:
        return check
    return replace(check, query=f"with {', '.join(narrowed)} from ({check.query}\n)")
