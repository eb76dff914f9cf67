"""Reads what a scenario has stored, without a build."""

from gpuledger.models.database import connect
from gpuledger.pipelines.storage.store import Store


def stored(scenario, table, columns, rest="order by all"):
    with connect() as connection:
        rows = Store(scenario.home).select(table)
        return connection.execute(f"select {columns} from ({rows}) {rest}").fetchall()
