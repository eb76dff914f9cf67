"""The views' rows at the close of a month: taking them, and showing them in place of today's."""

from pathlib import Path

import duckdb

from gpuledger.models.database import Connection, column_names, literal, read_parquet
from gpuledger.models.engine.graph import all_models
from gpuledger.models.engine.parameters.finance import finance_options
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.settings import load_settings
from gpuledger.models.stored.closings import SNAPSHOTS
from gpuledger.models.views import MARTS
from gpuledger.models.views.finance import (
    CHARGEBACK,
    EXCHANGE_RATES,
    JOURNAL,
    RECONCILIATION,
    SPEND_BY_ACCOUNT,
)
from gpuledger.models.views.ledger import LEDGER
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store, write_parquet

# The timeline is large, and no figure of a report rests on it.
LIVE_VIEWS = ("closed_months", "restatements", "chargeback_adjustments", "gpu_timeline")
_FROZEN_VIEWS = [view for view in MARTS if view.name not in LIVE_VIEWS]


def snapshot_views(
    warehouse: Connection, store: Store, month: str, revision: int, scratch: Path
) -> None:
    for view in _FROZEN_VIEWS:
        rows = write_parquet(warehouse, f"from {view.name} where {_kept(view, month)}", scratch)
        store.add(store.stage(SNAPSHOTS, _partition(view, month, revision), rows))


def use_closed_books(
    warehouse: Connection, home: Home, month: str | None, revision: int | None = None
) -> int | None:
    """Makes this connection's views show the month as it was closed, and returns the revision.

    An open month gives None. With no month, each closed month's rows replace today's.
    """
    closings = warehouse.execute(
        "select month, revision from closed_months where coalesce(month = $month, true) "
        "and coalesce(revision = $revision, is_latest) order by month",
        {"month": month, "revision": revision},
    ).fetchall()
    if revision is not None and not (month and closings):
        raise GpuledgerError(
            f"There is no revision {revision} of {month or 'all months'}. The view closed_months "
            "lists each month's revisions."
        )
    if not closings:
        return None
    store = Store(home)
    for each, number in closings:
        if not store.files(SNAPSHOTS, _partition(LEDGER, each, number)):
            raise GpuledgerError(
                f"The warehouse has {each} as closed, but {home.data} has no such snapshot. "
                "Restore that folder from a backup, or run `gpuledger build`."
            )
    try:
        for view in _FROZEN_VIEWS:
            snapshots = {
                each: _closed_rows(warehouse, home, store, view, each, n) for each, n in closings
            }
            query = snapshots[month] if month else _with_open_months(view, snapshots)
            warehouse.execute(f"create or replace temp view {view.name} as {query}")
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise GpuledgerError(
            f"Cannot read a closed month: {str(error).splitlines()[0]}\nRestore {home.data} from "
            "a backup."
        ) from None
    return int(closings[0][1]) if month else None


def _partition(view: Table, month: str, revision: int) -> str:
    return f"{month}-r{revision}-{view.name}"


def _kept(view: Table, month: str) -> str:
    """Summaries keep the earlier months too, since a report shows their trend."""
    columns, closed = view.column_names, literal(month)
    if view.name == "notices":
        return f"not (kind = 'restated' and subject = {closed})"  # this close includes it
    if "month" in columns:
        is_detail = view.name == "billing_lines" or "attempt_key" in columns
        return f"month {'=' if is_detail else '<='} {closed}"
    if "attempt_key" not in columns:
        return "true"
    return f"""attempt_key in (
        select attempt_key from ledger where month = {closed}
        union all
        select attempt_key from runs
        where {closed} between strftime(started_at, '%Y-%m') and strftime(ended_at, '%Y-%m')
    )"""


def _closed_rows(
    warehouse: Connection, home: Home, store: Store, view: Table, month: str, revision: int
) -> str:
    """A month that 0.1.0 closed has no journal. It follows from the figures that were closed."""
    is_stored = store.files(SNAPSHOTS, _partition(view, month, revision))
    if is_stored or view not in (SPEND_BY_ACCOUNT, JOURNAL):
        return _snapshot(warehouse, store, view, month, revision)
    options = finance_options(load_settings(home.settings_file).finance)
    cells = ", ".join(f"{literal(value or '')} as {name}" for name, value in options.items())
    inputs = {
        each.name: f"from ({_snapshot(warehouse, store, each, month, revision)}) "
        f"where month = {literal(month)}"
        for each in (LEDGER, CHARGEBACK, RECONCILIATION, EXCHANGE_RATES)
    }
    inputs["finance_options"] = f"select {cells}"
    inputs[SPEND_BY_ACCOUNT.name] = (
        Path(__file__).with_name("early_accounts.sql").read_text("utf-8")
    )
    inputs[JOURNAL.name] = str(all_models()[JOURNAL.name].sql)
    tables = ", ".join(f"{name} as ({query}\n)" for name, query in inputs.items())
    return f"(with {tables} select {view.select_list()} from {view.name})"


def _snapshot(warehouse: Connection, store: Store, view: Table, month: str, revision: int) -> str:
    """A view or column that was added after the close is empty, not filled from today's data."""
    files = store.files(SNAPSHOTS, _partition(view, month, revision))
    if not files:
        return view.select_no_rows()
    rows = f"from {read_parquet(map(store.path, files))}"
    return f"select {view.select_list(column_names(warehouse, rows))} {rows}"


def _with_open_months(view: Table, snapshots: dict[str, str]) -> str:
    current = f"from warehouse.main.{view.name}"
    if "month" not in view.column_names:
        return current
    return " union all ".join(
        [
            f"({current} where coalesce(month, '') not in ({', '.join(map(literal, snapshots))}))",
            *(
                f"(from ({rows}) where month = {literal(month)})"
                for month, rows in snapshots.items()
            ),
        ]
    )
