"""Drops what Kubernetes polls repeat. Every build reads all their rows, and gives the same result.

The polls of one source become one row of `sources`. Saved listings are left alone, since each
file's rows may be withdrawn.
"""

from pathlib import Path

from gpuledger.models.database import Connection, fetch_value, identifier
from gpuledger.models.schema import Table
from gpuledger.models.stored import STORED_TABLES
from gpuledger.models.stored.clusters import NODE_STATES, UNREAD_REQUESTS
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.kubernetes import (
    CONTAINER_SIGHTINGS,
    NODE_SIGHTINGS,
    POD_LISTINGS,
    POD_SIGHTINGS,
    POD_STOPS,
)
from gpuledger.models.stored.runs import SCHEDULER_WINDOWS
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.storage.store import Store, StoredFile, is_small, write_parquet

# Fewer than MOST_SMALL_FILES, so that their files can be counted before they are merged.
POLLS_BETWEEN_THINNINGS = 24

_LAST_SEEN_COLUMNS = {POD_SIGHTINGS: "seen_at", HOST_RECORDS: "valid_to"}
_REPEATING_TABLES = (CONTAINER_SIGHTINGS, POD_STOPS)
_SPAN_TABLES = (SCHEDULER_WINDOWS, NODE_STATES, UNREAD_REQUESTS)


def thin_snapshots(store: Store, connection: Connection, scratch: Path) -> None:
    """Stages its changes, which the caller commits."""
    if len(store.files(POD_LISTINGS)) < POLLS_BETWEEN_THINNINGS:
        return
    connection.execute(
        f"""
        create or replace temp table polls as
        select source_id, tables, sha256(path)[:20] as merged_id from ({store.select(SOURCES)})
        where format = 'kubernetes' and starts_with(path, 'source ')
        """
    )
    fed = fetch_value(connection, "select list_distinct(flatten(list(tables))) from polls") or ()
    for table in STORED_TABLES:
        if table.name not in fed and table is not SOURCES:
            continue
        if files := [
            file for file in store.files(table) if _is_due(store, connection, table, file)
        ]:
            query = f"""
                with stored as not materialized ({store.select(table, files)}),
                polled as not materialized (
                    select stored.* replace (merged_id as source_id)
                    from stored join polls using (source_id)
                )
                from stored anti join polls using (source_id)
                union all by name from ({_thinned(table)})
            """
            typed = f"select {table.select_list()} from ({query})"
            thinned = write_parquet(connection, typed, scratch)
            for file in files:
                store.remove(file)
            store.add(store.stage(table, files[-1].partition, thinned))


def _is_due(store: Store, connection: Connection, table: Table, file: StoredFile) -> bool:
    """A large file is thinned once, so that the cost does not grow with the history."""
    is_settled = table is not SOURCES and not is_small(store, file)
    polls = "from polls" + " where source_id <> merged_id" * is_settled
    rows = f"from ({store.select(table, [file])}) semi join ({polls}) using (source_id) limit 1"
    return bool(connection.execute(f"select source_id {rows}").fetchall())


def _thinned(table: Table) -> str:
    """SQL on the table's `polled` rows."""

    def others(*names: str) -> str:
        return ", ".join(identifier(name) for name in table.column_names if name not in names)

    if table is SOURCES:
        totals = {
            "sha256": "max(sha256)",
            "ingest_number": "max(ingest_number)",
            "rows_read": "sum(rows_read)",
            "rows_skipped": "sum(rows_skipped)",
            "tables": "list_sort(list_distinct(flatten(list(tables))))",
            "warnings": "list_sort(list_distinct(flatten(list(warnings))))",
        }
        summed = ", ".join(f"{sql} as {name}" for name, sql in totals.items())
        return f"select {others(*totals)}, {summed} from polled group by all"
    if seen := _LAST_SEEN_COLUMNS.get(table):
        return f"select {others(seen)}, max({seen}) as {seen} from polled group by all"
    if table is NODE_SIGHTINGS:
        # A pod takes its share from the nearest snapshot, so both sides of each change are kept.
        state = f"row({others('seen_at')})"
        return f"""
            from polled window in_turn as (partition by source_id, host, resource order by seen_at)
            qualify lag({state}) over in_turn is distinct from {state}
                or lead({state}) over in_turn is distinct from {state}
        """
    if table in _SPAN_TABLES:
        key = others("started_at", "ended_at")
        in_turn = f"partition by {key} order by started_at, ended_at"
        return f"""
            select {key}, min(started_at) as started_at, max(ended_at) as ended_at
            from (
                select *, count_if(follows_gap) over ({in_turn}) as span_number
                from (
                    select *, coalesce(started_at > max(ended_at) over (
                        {in_turn} rows between unbounded preceding and 1 preceding
                    ), true) as follows_gap
                    from polled
                )
            )
            group by {key}, span_number
        """
    return "select distinct * from polled" if table in _REPEATING_TABLES else "from polled"
