"""DuckDB connections that stay off the network, and safe ways to hand them values."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb

Connection = duckdb.DuckDBPyConnection
Row = dict[str, Any]
_parsed: dict[str, list[duckdb.Statement]] = {}


def connect(spill_folder: Path | None = None) -> Connection:
    """An in-memory database. Work that outgrows memory goes to `spill_folder`."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(spill_folder or ""),
        }
    )
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return connection


def run_fixed(connection: Connection, sql: str) -> Connection:
    """Runs SQL whose text never varies, parsing it once in a process."""
    if sql not in _parsed:
        _parsed[sql] = connection.extract_statements(sql)
    for statement in _parsed[sql]:
        connection.execute(statement)
    return connection


def literal(text: object) -> str:
    """A string literal, for the places where DuckDB takes no parameter."""
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """A path for DuckDB's readers, which would otherwise take `[`, `*` and `?` as a glob."""
    return literal("".join(f"[{char}]" if char in "[*?" else char for char in str(path)))


def read_parquet(paths: Iterable[Path], column_types: Mapping[str, str] | None = None) -> str:
    """With `column_types`, columns are read by name, and are NULL in a file that lacks them."""
    files = ", ".join(map(file_literal, paths))
    columns = ", ".join(
        f"{literal(name)}: {{name: {literal(name)}, type: {literal(kind)}, default_value: null}}"
        for name, kind in (column_types or {}).items()
    )
    schema = f", schema = map {{{columns}}}" if columns else ""
    # A home under a folder such as `month=3` must not gain a column from it.
    return f"read_parquet([{files}], hive_partitioning = false{schema})"


def fetch_rows(connection: Connection, query: str, parameters: object = None) -> list[Row]:
    cursor = connection.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def fetch_value(connection: Connection, query: str, parameters: object = None) -> Any:
    return connection.execute(query, parameters).fetchall()[0][0]


def column_names(connection: Connection, query: str) -> list[str]:
    return [row[0] for row in connection.execute(f"describe {query}").fetchall()]


def create_table(
    connection: Connection,
    name: str,
    column_types: Mapping[str, str],
    rows: Sequence[Mapping[str, Any]],
) -> None:
    """Load Python rows into a table. A key that a row lacks is NULL."""
    columns = {column: [row.get(column) for row in rows] for column in column_types}
    create_table_of_columns(connection, name, column_types, columns)


def create_table_of_columns(
    connection: Connection,
    name: str,
    column_types: Mapping[str, str],
    columns: Mapping[str, Sequence[Any]],
) -> None:
    if not any(columns.values()):
        definitions = ", ".join(f"{identifier(c)} {kind}" for c, kind in column_types.items())
        run_fixed(connection, f"create or replace table {name} ({definitions})")
        return
    # Imported here so that read-only commands start quickly.
    import pyarrow

    arrow_rows = pyarrow.table(dict(columns))
    casts = ", ".join(
        f"cast({identifier(column)} as {sql_type}) as {identifier(column)}"
        for column, sql_type in column_types.items()
    )
    connection.register("python_rows", arrow_rows)
    connection.execute(f"create or replace table {name} as select {casts} from python_rows")
    connection.unregister("python_rows")
