"""The published warehouse: changed in a copy, renamed into place, and only ever opened to read."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

from gpuledger.models.database import (
    Connection,
    connect,
    fetch_rows,
    fetch_value,
    identifier,
    literal,
    read_parquet,
    run_fixed,
)
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.stored.samples import SAMPLES as STORED_SAMPLES
from gpuledger.models.views import MARTS
from gpuledger.models.views.samples import SAMPLES
from gpuledger.pipelines.storage.home import Home, move_into_place
from gpuledger.pipelines.storage.store import Store

# Engineers' DuckDB clients may be older than ours.
_STORAGE_VERSION = "v1.4.0"


class Draft:
    """The next warehouse. It starts as a copy of the last, if `layout` is the same as it had.

    Its views can be read on the connection as soon as they are replaced.
    """

    def __init__(
        self, connection: Connection, home: Home, scratch: Path, layout: str | None
    ) -> None:
        self._connection, self._home = connection, home
        self._path = scratch / home.warehouse.name
        self._published = _published_months(home, layout)
        self._changed: list[str] = []
        self._is_in_order = True
        self.by_month: list[Table] = []
        if self._published is not None:
            shutil.copyfile(home.warehouse, self._path)
        connection.execute(
            f"attach {literal(self._path)} as draft (storage_version '{_STORAGE_VERSION}');"
            "begin; create schema if not exists draft.internal"
        )

    def change_months(self, digests: Mapping[str, str]) -> list[str]:
        """Takes a digest of each month's content, and returns the months that must be replaced."""
        published = self._published or {}
        self._changed = sorted({month for month, _ in published.items() ^ digests.items()})
        self._is_in_order = all(
            month in self._changed for month in digests if self._changed[:1] < [month]
        )
        self._connection.execute(
            "create or replace table draft.internal.months as "
            "select unnest(?::varchar[]) as month, unnest(?::varchar[]) as digest",
            [list(digests), list(digests.values())],
        )
        return self._changed

    def is_changed(self, column: str = "month") -> str:
        return f"{column} in ({', '.join(map(literal, self._changed)) or 'null'})"

    def changed_rows(self, view: Table) -> str:
        return f"from {_table(view)} where {self.is_changed('published_with')}"

    def replace(self, view: Table) -> None:
        run_fixed(
            self._connection,
            f"create or replace table {_table(view)} as "
            f"select {view.select_list()} from temp.{view.name}",
        )

    def replace_months(self, view: Table, query: str) -> None:
        """`query` gives the rows of the changed months, each with its `month`."""
        table = _table(view)
        rows = f"select {view.select_list()}, month::varchar as published_with from ({query}\n)"
        if self._published is None:
            self._connection.execute(f"create table {table} as {rows}")
        elif self._changed:
            self._connection.execute(
                f"delete {self.changed_rows(view)}; insert into {table} {rows}"
            )
            if not self._is_in_order:  # so that a query with no `order by` lists them as ever
                in_order = f"from {table} order by published_with, rowid"
                self._connection.execute(f"create or replace table {table} as {in_order}")
        self._connection.execute(f"create temp view {view.name} as from {table}")
        self.by_month.append(view)

    def finish_rows(self) -> None:
        """Frees the connection for other writes."""
        self._connection.execute("commit")

    def publish(self, store: Store, fingerprint: str, layout: str) -> None:
        connection, home = self._connection, self._home
        sample_files = sorted(file.name for file in store.files(STORED_SAMPLES))
        written_at_s = int(time.time()) // 2 * 2  # some file systems keep only even seconds
        connection.execute("begin; use draft")
        connection.execute(
            "create or replace table internal.build as select ? as fingerprint, ? as home, "
            "?::varchar[] as sample_files, ? as is_simulated, ? as layout, "
            f"{written_at_s} as written_at_s",
            [fingerprint, str(home.folder), sample_files, store.is_simulated, layout],
        )
        for mart in MARTS if self._published is None else ():
            columns = "* exclude (published_with)" if mart in self.by_month else "*"
            _create_view(connection, mart, f"select {columns} from internal.{mart.name}_rows")
        _create_view(connection, SAMPLES, _samples_query(home, sample_files))
        connection.execute("commit; use memory; detach draft")
        # A client that opened it for writing would leave a log that spoils the next version.
        self._path.chmod(0o444)
        os.utime(self._path, (written_at_s, written_at_s))
        home.warehouse.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        move_into_place(self._path, home.warehouse)


def open_warehouse(home: Home, is_verified: bool = False) -> Connection:
    if not home.warehouse.exists():
        step = "gpuledger build" if home.index_file.exists() else "gpuledger analyze FOLDER"
        raise GpuledgerError(
            f"There is no warehouse in {home.folder} yet. Run `{step}`, or name another home "
            "with --home."
        )
    connection = connect()
    try:
        connection.execute(
            f"attach {literal(home.warehouse)} as warehouse (read_only); use warehouse"
        )
        ((built_in, sample_files),) = connection.execute(
            "select home, sample_files from internal.build"
        ).fetchall()
        if is_verified:
            _read_all_if_touched(connection, home)
    except duckdb.Error as error:
        connection.close()
        raise GpuledgerError(
            f"Cannot open {home.warehouse}: {str(error).splitlines()[0]}\nClose any program that "
            "has it open for writing. If it is damaged, `gpuledger build` makes it again."
        ) from None
    if built_in != str(home.folder) and all((home.data / name).exists() for name in sample_files):
        # The home was moved or copied, and the stored view still points to where it was.
        connection.execute(f"create temp view samples as {_samples_query(home, sample_files)}")
    return connection


def _read_all_if_touched(warehouse: Connection, home: Home) -> None:
    """DuckDB finds damage only in the blocks that it reads. A published file is never written."""
    (build,) = fetch_rows(warehouse, "from internal.build")
    if home.warehouse.stat().st_mtime == build.get("written_at_s"):
        return
    for (name,) in warehouse.execute(
        "select table_name from duckdb_tables() where schema_name = 'internal'"
    ).fetchall():
        warehouse.execute(f"select max(hash(entry)) from internal.{identifier(name)} as entry")


def published_fingerprint(home: Home) -> str | None:
    try:
        with open_warehouse(home) as connection:
            return str(fetch_value(connection, "select fingerprint from internal.build"))
    except GpuledgerError:
        return None


def warehouse_fault(home: Home) -> str | None:
    """Why the warehouse cannot be read, if there is one."""
    try:
        if home.warehouse.exists():
            open_warehouse(home, is_verified=True).close()
    except GpuledgerError as error:
        return str(error)
    return None


def is_simulated(warehouse: Connection) -> bool:
    return bool(fetch_value(warehouse, "select is_simulated from internal.build"))


def _published_months(home: Home, layout: str | None) -> dict[str, str] | None:
    """The digest of each month. None where the warehouse cannot be the start of the next one."""
    try:
        with open_warehouse(home, is_verified=True) as warehouse:
            if fetch_value(warehouse, "select layout from internal.build") == layout:
                return dict(warehouse.execute("from internal.months").fetchall())
    except (GpuledgerError, duckdb.Error):
        pass  # there is none, it is damaged, or an earlier release wrote it
    return None


def _table(view: Table) -> str:
    return f"draft.internal.{view.name}_rows"


def _samples_query(home: Home, names: Sequence[str]) -> str:
    if not names:
        return SAMPLES.select_no_rows()
    return f"from {read_parquet((home.data / name for name in names), SAMPLES.column_types)}"


def _create_view(connection: Connection, view: Table, query: str) -> None:
    name = f"draft.main.{view.name}"
    comments = (
        f"comment on column {name}.{identifier(column.name)} is {literal(column.description)};"
        for column in view.columns
    )
    connection.execute(f"create or replace view {name} as {query}")
    run_fixed(
        connection, f"comment on view {name} is {literal(view.description)}; {''.join(comments)}"
    )
