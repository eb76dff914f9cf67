"""The published warehouse: written whole, renamed into place, and only ever opened to read."""

from collections.abc import Sequence
from pathlib import Path

import duckdb

from gpuledger.models.database import (
    Connection,
    connect,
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


def publish(
    connection: Connection, home: Home, store: Store, fingerprint: str, scratch: Path
) -> None:
    sample_files = sorted(file.name for file in store.files(STORED_SAMPLES))
    draft = scratch / home.warehouse.name
    connection.execute(
        f"attach {literal(draft)} as draft (storage_version '{_STORAGE_VERSION}');"
        "begin; create schema draft.internal"
    )
    for mart in MARTS:
        run_fixed(
            connection,
            f"create table draft.internal.{mart.name}_rows as "
            f"select {mart.select_list()} from {mart.name}",
        )
    connection.execute(
        "create table draft.internal.build as "
        "select ? as fingerprint, ? as home, ?::varchar[] as sample_files, ? as is_simulated",
        [fingerprint, str(home.folder), sample_files, store.is_simulated],
    )
    connection.execute("use draft")
    for mart in MARTS:
        _create_view(connection, mart, f"from internal.{mart.name}_rows")
    _create_view(connection, SAMPLES, _samples_query(home, sample_files))
    connection.execute("commit; use memory; detach draft")
    # A client that opened it for writing would leave a log that spoils the next version.
    draft.chmod(0o444)
    home.warehouse.with_suffix(".duckdb.wal").unlink(missing_ok=True)
    move_into_place(draft, home.warehouse)


def open_warehouse(home: Home) -> Connection:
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
    except duckdb.Error as error:
        connection.close()
        raise GpuledgerError(
            f"Cannot open {home.warehouse}: {str(error).splitlines()[0]}\nClose any program that "
            "has it open for writing, or run `gpuledger build` to make it again."
        ) from None
    if built_in != str(home.folder) and all((home.data / name).exists() for name in sample_files):
        # The home was moved or copied, and the stored view still points to where it was.
        connection.execute(f"create temp view samples as {_samples_query(home, sample_files)}")
    return connection


def published_fingerprint(home: Home) -> str | None:
    try:
        with open_warehouse(home) as connection:
            return str(fetch_value(connection, "select fingerprint from internal.build"))
    except GpuledgerError:
        return None


def is_simulated(warehouse: Connection) -> bool:
    return bool(fetch_value(warehouse, "select is_simulated from internal.build"))


def _samples_query(home: Home, names: Sequence[str]) -> str:
    if not names:
        return SAMPLES.select_no_rows()
    return f"from {read_parquet((home.data / name for name in names), SAMPLES.column_types)}"


def _create_view(connection: Connection, view: Table, query: str) -> None:
    comments = (
        f"comment on column {view.name}.{identifier(column.name)} is {literal(column.description)};"
        for column in view.columns
    )
    connection.execute(f"create view {view.name} as {query}")
    run_fixed(
        connection,
        f"comment on view {view.name} is {literal(view.description)}; {''.join(comments)}",
    )
