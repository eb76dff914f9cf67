"""Checks the published warehouse: Great Expectations validates each view's rows against its
declaration, and the checks that compare or sum views run as SQL."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from math import ceil
from typing import Any

import duckdb

from gpuledger.models.database import Connection, fetch_value, identifier
from gpuledger.models.schema import MONTH_PATTERN, Column, Table
from gpuledger.models.settings import load_settings
from gpuledger.models.views import MARTS
from gpuledger.pipelines.quality.check import MOST_SHOWN, Check, Outcome, Verdict, run_checks
from gpuledger.pipelines.quality.data_docs import write_data_docs
from gpuledger.pipelines.quality.suites import published_checks
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse

# Great Expectations has no DuckDB engine, so it gets a view in pandas batches of about this size.
BATCH_ROWS = 200_000


def check_published(home: Home, with_docs: bool = False) -> Verdict:
    """`with_docs` also writes the Data Docs, to `data_docs_file(home)`."""
    checks = published_checks(load_settings(home.settings_file), datetime.now(UTC).date())
    validations: list[Any] = []
    with open_warehouse(home) as warehouse:
        _add_missing_columns(warehouse)
        rows = {view.name: _count(warehouse, view) for view in MARTS}
        outcomes = validate(warehouse, checks, validations.append)
    if with_docs:
        write_data_docs(home, outcomes, validations)
    return Verdict(outcomes, rows)


def _add_missing_columns(warehouse: Connection) -> None:
    """A warehouse that an older release built lacks the newer views and columns."""
    query = "select table_name, list(column_name) from duckdb_columns group by all"
    present = dict(warehouse.execute(query).fetchall())
    for view in MARTS:
        if view.name not in present:
            warehouse.execute(f"create temp view {view.name} as {view.select_no_rows()}")
        elif set(view.column_names) - set(present[view.name]):
            warehouse.execute(
                f"create temp view {view.name} as select {view.select_list(present[view.name])} "
                f"from warehouse.main.{view.name}"
            )


def validate(
    connection: Connection,
    checks: Sequence[Check],
    on_validated: Callable[[Any], None] = lambda _: None,
) -> list[Outcome]:
    problems: dict[str, list[str]] = {}
    wanted, batches = {check.name for check in checks}, _batch_definition()
    for view in MARTS:
        if names := wanted & {f"{view.name}_key", f"{view.name}_ranges"}:
            problems |= {name: [] for name in names}
            try:
                for frame in _frames(connection, view):
                    validation = batches.get_batch({"dataframe": frame}).validate(_suite(view))
                    on_validated(validation)
                    for name, problem in _problems(view, validation, frame):
                        problems.setdefault(name, []).append(problem)
            except duckdb.Error as error:
                cause = f"It could not be run: {str(error).splitlines()[0]}"
                problems |= {name: [cause] for name in names}
    return [
        Outcome(check, tuple(dict.fromkeys(problems[check.name])))
        if check.name in problems
        else run_checks(connection, [check])[0]
        for check in checks
    ]


def _batch_definition() -> Any:
    import great_expectations as gx  # it takes seconds
    from great_expectations.data_context.types import base

    # Kept in memory, so that no project folder or cloud setting of the user's is picked up.
    context = gx.get_context(
        mode="ephemeral",
        project_config=base.DataContextConfig(
            store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            analytics_enabled=False,
            progress_bars=base.ProgressBarsConfig(globally=False),
        ),
    )
    frames = context.data_sources.add_pandas("warehouse").add_dataframe_asset("rows")
    return frames.add_batch_definition_whole_dataframe("all")


def _count(connection: Connection, view: Table) -> int:
    return int(fetch_value(connection, f"select count(*) from {view.name}"))


def _frames(connection: Connection, view: Table) -> Iterator[Any]:
    """Every row, with the columns that have a rule. Rows with the same key share a batch."""
    columns = [column for column in view.columns if column.rules or column.name in view.key]
    cells = ", ".join(f"{_cell(column)} as {identifier(column.name)}" for column in columns)
    key = ", ".join(map(identifier, view.key or view.column_names))
    batches = max(1, ceil(_count(connection, view) / BATCH_ROWS))
    for number in range(batches):
        query = f"select {cells} from {view.name} where hash({key}) % {batches} = {number}"
        yield connection.execute(query).df()


def _cell(column: Column) -> str:
    name = identifier(column.name)
    if column.sql_type.upper().startswith("MAP"):  # pandas cannot group by a dict
        return f"{name}::varchar"
    # pandas would take NaN for a missing value, which passes.
    return f"if(isnan({name}), '-inf', {name}::double)" if "bounds" in column.rules else name


def _suite(view: Table) -> Any:
    from great_expectations import ExpectationSuite
    from great_expectations import expectations as gxe

    expectations: list[Any] = []
    if len(view.key) > 1:
        expectations.append(
            gxe.ExpectCompoundColumnsToBeUnique(column_list=[*view.key], ignore_row_if="never")
        )
    elif view.key:
        expectations.append(gxe.ExpectColumnValuesToBeUnique(column=view.key[0]))
    for column in view.columns:
        bounds = {"min_value": column.at_least, "max_value": column.at_most}
        kinds: dict[str, tuple[Any, dict[str, Any]]] = {
            "not_null": (gxe.ExpectColumnValuesToNotBeNull, {}),
            "month": (gxe.ExpectColumnValuesToMatchRegex, {"regex": MONTH_PATTERN}),
            "values": (gxe.ExpectColumnValuesToBeInSet, {"value_set": [*column.values]}),
            "bounds": (gxe.ExpectColumnValuesToBeBetween, bounds),
        }
        for kind, wording in column.rules.items():
            expect, arguments = kinds[kind]
            expectations.append(expect(column=column.name, meta={"must_be": wording}, **arguments))
    return ExpectationSuite(view.name, expectations=expectations)


def _problems(view: Table, validation: Any, frame: Any) -> Iterator[tuple[str, str]]:
    """Each failure, as the name of its check and a sentence."""
    for result in validation.results:
        if result.success:
            continue
        config = result.expectation_config
        must_be = config.meta.get("must_be")
        name = f"{view.name}_{'ranges' if must_be else 'key'}"
        # Great Expectations reports an error as a result with no counts.
        if "unexpected_count" not in result.result:
            yield name, f"The expectation {config.type} could not be run{_cause(result)}"
            continue
        for position in result.result["partial_unexpected_index_list"][:MOST_SHOWN]:
            row = frame.loc[position].dropna()
            if must_be:
                column = config.kwargs["column"]
                yield name, f"{column} is {row.get(column, 'NULL')}, and must be {must_be}."
            else:
                key = ", ".join(str(row[column]) for column in view.key if column in row)
                yield name, f"{key}: several rows have this key."


def _cause(result: Any) -> str:
    details = getattr(result, "exception_info", None) or {}
    for each in (details, *details.values()):
        if hasattr(each, "get") and each.get("exception_message"):
            return f": {each['exception_message']}"
    return "."
