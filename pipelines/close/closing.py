"""Closes a month: stores its figures in the raw store, as a new numbered revision."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from gpuledger.models.database import Connection, fetch_rows, fetch_value, literal
from gpuledger.models.engine.graph import all_models
from gpuledger.models.engine.parameters.closings import rule_digests
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.settings.base import check_month
from gpuledger.models.stored.closings import CLOSED_CHARGES, CLOSED_ENTRIES, CLOSINGS
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.close.snapshots import snapshot_views
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.quality.gate import BlockedError
from gpuledger.pipelines.storage.fingerprint import fingerprint_of
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store, write_parquet
from gpuledger.pipelines.storage.warehouse import open_warehouse, published_fingerprint
from gpuledger.pipelines.transform.build import build
from gpuledger.reports.formats import Unit, counted, listed


def close_month(
    home: Home, month: str, progress: Progress, early: bool = False, now: datetime | None = None
) -> int:
    """Returns the revision. The snapshot is stored whole or not at all."""
    now = now or datetime.now(UTC)
    check_month(month)
    if month >= f"{now:%Y-%m}" and not early:
        raise GpuledgerError(
            f"{month} is not over, so nothing was closed. To close it anyway, add --early."
        )
    try:
        result = build(home, progress, strict=True)
    except BlockedError as error:
        raise GpuledgerError(f"{error} {month} was not closed.") from None
    if not result.was_up_to_date:
        progress.note("The warehouse was behind the data or the settings, so it was built first.")
    with home.writing(progress) as scratch, open_warehouse(home) as warehouse:
        store, settings = Store(home), load_settings(home.settings_file)
        if fingerprint_of(home, store, settings) != published_fingerprint(home):
            raise GpuledgerError(
                "The data or the settings changed just now, so nothing was closed. Run this "
                "command again."
            )
        _require_month(warehouse, month)
        for reason in _reasons_to_wait(warehouse, month):
            progress.warn(f"{reason} What changes later will show in `gpuledger restatements`.")
        for gap in _gaps_in_the_journal(warehouse, settings, month):
            progress.warn(gap)
        revision: int = fetch_value(
            warehouse, "select count(*) + 1 from closed_months where month = ?", [month]
        )
        snapshot_views(warehouse, store, month, revision, scratch)
        _store_closing(warehouse, store, settings, month, revision, now, scratch)
        store.commit(scratch)
    with progress.working("Publishing the closed month"):
        build(home, Progress())  # its warnings were given already
    return revision


def _require_month(warehouse: Connection, month: str) -> None:
    months = fetch_value(warehouse, "select list(distinct month order by month) from ledger") or []
    if month not in months:
        raise GpuledgerError(
            f"The ledger has nothing for {month}. Its months are: {', '.join(months) or 'none'}."
        )


def _reasons_to_wait(warehouse: Connection, month: str) -> list[str]:
    reasons = []
    for bill in fetch_rows(warehouse, "from reconciliation where month = ?", [month]):
        if bill["status"] == "differs":
            gap = Unit(True, bill["currency"]).cell(abs(bill["unexplained"]))
            reasons.append(f"The {bill['provider']} export differs from its invoice by {gap}.")
        elif bill["effective_total"] is None:
            reasons.append(f"No {bill['provider']} export is loaded for the invoice that you gave.")
        elif not bill["is_final"]:
            reasons.append(
                f"The {bill['provider']} bill may not be final: its export does not say so, and "
                "[[finance.invoices]] has no total that it ties to."
            )
    days_left, provisional_hours = fetch_rows(
        warehouse,
        "select last_day(($month || '-01')::date) - max(day) filter (gpu_hours is distinct from 0) "
        "as days, sum(gpu_hours) filter (month = $month and is_provisional) as hours from ledger",
        {"month": month},
    )[0].values()
    if days_left and days_left > 0:
        reasons.append(f"The data ends {counted(days_left, 'day')} before {month} does.")
    if provisional_hours:
        reasons.append(f"{provisional_hours:,.1f} GPU-hours are not yet billed, or still running.")
    return list(dict.fromkeys(reasons))


def _gaps_in_the_journal(warehouse: Connection, settings: Settings, month: str) -> Iterator[str]:
    for row in fetch_rows(
        warehouse,
        "select currency, sum(total) as total, list(distinct team order by team) as teams "
        "from chargeback where month = ? and cost_centre is null and abs(total) >= 0.005 "
        "group by currency order by currency",
        [month],
    ):
        yield (
            f"{Unit(True, row['currency']).cell(row['total'])} has no cost centre, from "
            f"{listed(row['teams'])}. Give one for every day under [[finance.cost_centres]], and "
            "close again."
        )
    query = "select list(distinct currency order by currency) from journal where month = ?"
    currencies = fetch_value(warehouse, f"{query} and currency is not null", [month]) or []
    wanted = settings.finance.reporting_currency
    if len(currencies) > 1 or (wanted and currencies not in ([], [wanted])):
        yield (
            f"The journal has lines in {listed(currencies)}. To have it in one currency, give "
            "`reporting_currency` and [[finance.exchange_rates]], and close again."
        )


def _store_closing(
    warehouse: Connection,
    store: Store,
    settings: Settings,
    month: str,
    revision: int,
    now: datetime,
    scratch: Path,
) -> None:
    """Stores what `restatements` compares the ledger with."""
    models = all_models()
    facts = {"month": month, "revision": revision, "closed_at": now.isoformat()}
    cells = ", ".join(
        f"{literal(value)} as {name}" for name, value in (facts | rule_digests(settings)).items()
    )
    # The build's own models take the snapshot, so that both sides are computed the same way.
    warehouse.execute(
        f"create temp view sources as {store.select(SOURCES)};"
        f"create temp view close_changed_months as select {cells}, * "
        f"from ({models['close_source_digests'].sql})"
    )
    entries = models["close_current_entries"].sql
    for table, source in (
        (CLOSINGS, "close_changed_months"),
        (CLOSED_CHARGES, "chargeback join close_changed_months using (month)"),
        (CLOSED_ENTRIES, f"({entries}) join close_changed_months using (month)"),
    ):
        rows = write_parquet(warehouse, f"select {table.select_list()} from {source}", scratch)
        store.add(store.stage(table, f"{month}-r{revision}", rows))
