"""Runs a user's SQL on the warehouse, which it can only read."""

from collections.abc import Iterator
from typing import Any, TextIO

import duckdb

from gpuledger.models.database import Connection
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.views import VIEWS
from gpuledger.pipelines.home import Home
from gpuledger.pipelines.warehouse import open_warehouse
from gpuledger.reports import query_results

_WRITERS = {
    "table": query_results.write_table,
    "csv": query_results.write_csv,
    "json": query_results.write_json,
}


def run_query(home: Home, query: str, output_format: str, out: TextIO) -> None:
    with open_warehouse(home) as connection:

        def rows() -> Iterator[tuple[Any, ...]]:
            while batch := connection.fetchmany(10_000):
                yield from batch

        try:
            if not _only_reads(connection, query):
                raise GpuledgerError("`sql` runs one query, and only reads. Give one SELECT.")
            names = [column[0] for column in connection.execute(query).description]
            _WRITERS[output_format](names, rows(), out)
        except duckdb.CatalogException as error:
            views = ", ".join(sorted(view.name for view in VIEWS))
            raise GpuledgerError(f"{str(error).splitlines()[0]}\nThe views are: {views}.") from None
        except duckdb.Error as error:
            raise GpuledgerError(str(error)) from None


def _only_reads(connection: Connection, query: str) -> bool:
    """A read-only database still allows COPY TO, which could overwrite the record."""
    kinds = [statement.type.name for statement in connection.extract_statements(query)]
    if kinds == ["MULTI"]:  # what a PIVOT becomes, also inside a COPY
        try:
            return len(connection.extract_statements(f"from ({query.rstrip().rstrip(';')}\n)")) == 1
        except duckdb.ParserException:
            return False
    return kinds == ["SELECT"] or (kinds == ["EXPLAIN"] and "ANALY" not in query.upper())
