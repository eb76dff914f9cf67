"""Reads what a scenario has stored, without a build."""

from gpuledger.models.database import connect
from gpuledger.models.stored import STORED_TABLES
from gpuledger.pipelines.storage.store import Store


def stored(scenario, table, columns, rest="order by all"):
    with connect() as connection:
        rows = Store(scenario.home).select(table)
        return connection.execute(f"select {columns} from ({rows}) {rest}").fetchall()


def query_stored(scenario, query):
    with connect() as connection:
        store = Store(scenario.home)
        for table in STORED_TABLES:
            connection.execute(f"create view {table.name} as {store.select(table)}")
        return connection.execute(query).fetchall()
