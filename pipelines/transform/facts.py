"""The first step of a build: the facts of all history, and from them what each month is given."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import duckdb

from gpuledger.models.database import Connection, fetch_rows, literal
from gpuledger.models.engine import runner
from gpuledger.models.engine.stages import fact_models, month_inputs, month_models, total_models
from gpuledger.models.settings import Settings
from gpuledger.models.stored import STORED_TABLES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.pipelines.storage.fingerprint import code_digest
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.transform.cache import digest_of
from gpuledger.pipelines.transform.months import Month
from gpuledger.pipelines.transform.slices import days_around, stored_days
from gpuledger.pipelines.transform.workspace import ParquetTable, for_parquet, types_of

# No month reads these sections. One that is added later counts until it is listed here.
_NOT_FOR_MONTHS = {
    "sources",
    "alerts",
    "schedule",
    "report",
    "build",
    "quality",
    "finance",
    "export",
}


def find_months(connection: Connection, store: Store, settings: Settings) -> list[Month]:
    """Runs the facts. Each month comes with its digest, but not yet with its inputs."""
    for table in STORED_TABLES:
        if table is not SAMPLES:
            connection.execute(f"create view {table.name} as {store.select(table)}")
    keep = {name for model in total_models() for name in model.reads}
    keep |= {"stg_month_windows", "stg_bill_resources", "stg_bill_blocks", "stg_bill_amortisation"}
    runner.create_all(connection, fact_models(), keep | {m.name for m in month_inputs().values()})

    sums = _sums_of_rows(connection)
    all_days = stored_days(connection, store)
    sampled = dict(
        connection.execute(
            "select build_month, list(distinct first_at::date) from stg_month_sample_series "
            "group by all"
        ).fetchall()
    )
    rules = code_digest(), duckdb.__version__, settings.model_dump_json(exclude=_NOT_FOR_MONTHS)
    months = []
    for window in fetch_rows(connection, "from stg_month_windows order by build_month"):
        name, own_days = window["build_month"], set(sampled.get(window["build_month"], ()))
        first, last = (_day_of(window[edge]) for edge in ("first_ms", "last_ms"))
        # A reading near midnight may hold into a day that has none of its own.
        near = {each for day in own_days for each in days_around(day) if first <= each < last}
        days = tuple(all_days[day] for day in sorted((own_days | near) & all_days.keys()))
        digest = digest_of(rules, window, sums[name], sums[None], [day.content for day in days])
        rows = {table: count for table, count, _ in (*sums[name], *sums[None])}
        months.append(Month(name, digest, window, days, rows, settings))
    return months


def with_inputs(connection: Connection, months: Sequence[Month], scratch: Path) -> list[Month]:
    """Writes out the rows that these months are given, so that they can be built anywhere."""
    if not months:
        return []
    scratch.mkdir()
    inputs: dict[str, dict[str, ParquetTable]] = {month.name: {} for month in months}
    for table, rows in _month_rows().items():
        types = types_of(connection, rows)
        del types["build_month"]
        folder = scratch / table
        if any(table in month.rows for month in months):
            connection.execute(
                f"copy (select build_month, {for_parquet(types)} from {rows} "
                f"where build_month in ({', '.join(map(literal, inputs))}) or build_month is null) "
                f"to {literal(folder)} (format parquet, compression lz4, partition_by build_month, "
                "row_group_size 30000)"
            )
        for name, given in inputs.items():
            part = f"build_month={name}" if table in month_inputs() else "*"
            given[table] = ParquetTable(types, sorted(folder.glob(f"{part}/*.parquet")))
    return [replace(month, inputs=inputs[month.name]) for month in months]


def _month_rows() -> dict[str, str]:
    """For each table that months are given, SQL for its rows with their `build_month`.

    A stored table that no model replaces goes whole to every month, with no `build_month`.
    """
    read = {name for model in month_models() for name in model.reads}
    whole = sorted(read & {table.name for table in STORED_TABLES})
    return {name: f"(select null::varchar as build_month, * from {name})" for name in whole} | {
        table: model.name for table, model in month_inputs().items()
    }


def _sums_of_rows(connection: Connection) -> dict[str | None, list[tuple[str, int, int]]]:
    """For each month, each table's count of rows, and a sum that stands for their content."""
    # A row's hash is mixed again, so that cells that swap rows change the sum.
    query = " union all ".join(
        f"select build_month, '{table}', count(*), sum(hash(hash(*columns(*)))) from {rows} "
        "group by build_month"
        for table, rows in _month_rows().items()
    )
    sums = defaultdict(list)
    for month, *figures in connection.execute(f"{query} order by all").fetchall():
        sums[month].append(tuple(figures))
    return sums


def _day_of(at_ms: int) -> date:
    return date.fromordinal(date(1970, 1, 1).toordinal() + at_ms // 86_400_000)
