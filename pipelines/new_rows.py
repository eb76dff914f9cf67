"""Gathers an ingest's rows for the small tables."""

from collections import defaultdict

from gpuledger.models.database import Connection, Row, create_table
from gpuledger.models.schema import Table

_ROWS_IN_PYTHON = 50_000


class NewRows:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tables: dict[Table, str] = {}
        self._waiting: defaultdict[Table, list[Row]] = defaultdict(list)

    def add(self, table: Table, rows: list[Row]) -> None:
        """A query for each of a thousand job logs would cost more than reading them."""
        self._waiting[table] += rows
        if len(self._waiting[table]) >= _ROWS_IN_PYTHON:
            self._flush(table)

    def add_query(self, table: Table, query: str) -> None:
        if table in self._tables:
            self._connection.execute(f"insert into {self._tables[table]} {query}")
        else:
            self._connection.execute(f"create temp table new_{table.name} as {query}")
            self._tables[table] = f"new_{table.name}"

    def tables(self) -> dict[Table, str]:
        """Each table, with the name that its new rows have in SQL."""
        for table in list(self._waiting):
            self._flush(table)
        return self._tables

    def _flush(self, table: Table) -> None:
        if rows := self._waiting.pop(table):
            create_table(self._connection, "waiting_rows", table.column_types, rows)
            self.add_query(table, "from waiting_rows")
