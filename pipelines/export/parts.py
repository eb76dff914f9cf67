"""The files of an export, each with a digest of its rows and the SQL that gives them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuledger.models.database import Connection, fetch_value, identifier, literal
from gpuledger.models.views import MARTS
from gpuledger.pipelines.progress import Progress

_NO_MONTH = "__HIVE_DEFAULT_PARTITION__"
_PARQUET = "format parquet, compression snappy"
_CSV = "format csv, header, timestampformat '%Y-%m-%dT%H:%M:%SZ'"
# A spreadsheet would run such a cell as a formula.
_AS_TEXT = r"'\1"
_FORMULA = r"^([=@\t\r]|[-+].*[^\d.])"


@dataclass(frozen=True)
class Part:
    name: str
    digest: str
    query: str
    copy_options: str


def parquet_parts(warehouse: Connection, month: str | None, progress: Progress) -> Iterator[Part]:
    for view in MARTS:
        rows = f"from {view.name}"
        if "month" in view.column_names:
            yield from _by_month(warehouse, view.name, "data.parquet", rows, month, _PARQUET)
        elif "started_at" in view.column_names and "attempt_key" in view.column_names:
            rows = f"select *, strftime(started_at, '%Y-%m') as month {rows}"
            yield from _by_month(warehouse, view.name, "data.parquet", rows, month, _PARQUET)
        elif month is None:
            query = f"select count(*), sum(hash(entry)) from {view.name} as entry"
            digest = _digest(warehouse, rows, warehouse.execute(query).fetchall())
            yield Part(f"{view.name}/data.parquet", digest, rows, _PARQUET)


def focus_parts(warehouse: Connection, month: str | None, progress: Progress) -> Iterator[Part]:
    of_month = f"from ledger where coalesce(month = {literal(month) if month else 'null'}, true)"
    if hours := fetch_value(warehouse, f"select sum(gpu_hours) {of_month} and cost is null"):
        progress.warn(f"{hours:,.1f} GPU-hours have no price, so FOCUS has no rows for them.")
    if fetch_value(warehouse, f"select count(cost) {of_month} and currency is null"):
        progress.warn("Some costs have no currency, which FOCUS requires. Set assumed_currency.")
    declared = "select distinct dimension from monthly_by_dimension order by all"
    dimensions = "".join(
        f", dimensions[{literal(name)}] as {identifier(f'x_Dimension_{name}')}"
        for (name,) in warehouse.execute(declared).fetchall()
    )
    focus = Path(__file__).with_name("focus.sql").read_text("utf-8")
    rows = f"select * exclude (dimensions){dimensions} from ({focus}\n)"
    cells = ", ".join(
        f"regexp_replace({identifier(name)}, {literal(_FORMULA)}, {literal(_AS_TEXT)}) "
        f"as {identifier(name)}"
        if kind == "VARCHAR"
        else identifier(name)
        for name, kind in _types(warehouse, rows)
    )
    rows = f"select {cells} from ({rows})"
    yield from _by_month(warehouse, "focus", "focus.csv", rows, month, _CSV, "order by all")


def _by_month(
    warehouse: Connection,
    folder: str,
    file_name: str,
    rows: str,
    only_month: str | None,
    copy_options: str,
    order: str = "",
) -> Iterator[Part]:
    """The month is in the path and not in the file, since Athena and Spark refuse it in both."""
    wanted = f"month = {literal(only_month)}" if only_month else "true"
    totals = f"select month, count(*), sum(hash(entry)) from ({rows}) as entry where {wanted}"
    for month, *sums in warehouse.execute(f"{totals} group by all order by all").fetchall():
        is_own = f"month = {literal(month)}" if month else "month is null"
        query = f"select * exclude (month) from ({rows}) where {is_own} {order}"
        name = f"{folder}/month={month or _NO_MONTH}/{file_name}"
        yield Part(name, _digest(warehouse, rows, sums), query, copy_options)


def _digest(warehouse: Connection, rows: str, sums: object) -> str:
    return hashlib.sha256(repr((_types(warehouse, rows), sums)).encode()).hexdigest()[:32]


def _types(warehouse: Connection, rows: str) -> list[tuple[str, str]]:
    relation = warehouse.sql(rows)
    return list(zip(relation.columns, map(str, relation.types), strict=True))
