"""What the tests of the cloud collectors share."""

from gpuledger.models.database import connect
from gpuledger.models.stored import STORED_TABLES
from gpuledger.pipelines.storage.store import Store


def stored_rows(scenario, query):
    """Asks the record itself, which is much quicker than a build."""
    store = Store(scenario.home)
    with connect() as connection:
        for table in STORED_TABLES:
            if table.name in query:
                connection.execute(f"create view {table.name} as {store.select(table)}")
        return connection.execute(query).fetchall()
