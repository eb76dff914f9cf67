"""Runs a user's SQL on the warehouse, which it can only read."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TextIO

import duckdb

from gpuledger.models.database import Connection
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.views import VIEWS
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.render import tables

_WRITERS = {
    "table": tables.write_table,
    "csv": tables.write_csv,
    "json": tables.write_json,
}
# These run other text as SQL, or write files of their own.
_WRITING_FUNCTION = re.compile(
    r"query|json_execute_serialized_sql|enable_\w+|\w+_external_resource\w*"
)
_WORD = re.compile(rb"[\"']?\w+|\S?")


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
    """A read-only database still allows COPY TO, which could overwrite the raw store."""
    if _hides_a_write(query):
        return False
    kinds = [statement.type.name for statement in connection.extract_statements(query)]
    if kinds == ["MULTI"]:  # what a PIVOT becomes, also inside a COPY
        try:
            return len(connection.extract_statements(f"from ({query.rstrip().rstrip(';')}\n)")) == 1
        except duckdb.ParserException:
            return False
    return kinds == ["SELECT"] or (kinds == ["EXPLAIN"] and "ANALY" not in query.upper())


def _hides_a_write(query: str) -> bool:
    """A SELECT may hold a COPY in its WITH clause, or call a function that writes."""
    text = query.encode(errors="replace").lower()  # the tokens' positions count bytes
    matches = (_WORD.match(text, start) for start, _ in duckdb.tokenize(query))
    words = [match[0].decode(errors="replace") for match in matches if match]
    return ("copy" in words and "to" in words[words.index("copy") :]) or any(
        following == "(" and _WRITING_FUNCTION.fullmatch(word.lstrip("\"'"))
        for word, following in pairwise(words)
    )
