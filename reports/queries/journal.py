"""journal.csv, and true-up.csv: the journal of what has changed since a close."""

import io
from collections.abc import Iterable

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.models.views.finance import JOURNAL_ENTRIES
from gpuledger.reports.render.tables import write_csv

_COLUMNS = ("date", "account", "cost_centre", "vendor", "debit", "credit", "currency", "memo")
_DEBITS_FIRST = "order by month, currency, vendor, debit = 0, entry, account, cost_centre"
# On a connection that shows closed books, `journal` is the snapshot and the warehouse's is today's.
_TRUE_UP = f"""
    with closings as (
        select month, revision from closed_months
        where coalesce(month = $month, true) and coalesce(revision = $revision, is_latest)
    ),
    changes as (
        select month, account, cost_centre, vendor, entry, currency, sum(amount) as net
        from (
            select *, debit - credit as amount from warehouse.main.journal
            union all by name
            select *, credit - debit as amount from journal
        )
        group by all having net <> 0
    ),
    -- A true-up is posted to the first month after its own that is still open.
    open_months as (
        select distinct last_day((month || '-01')::date + interval 1 month) as date
        from closed_months where strftime(date, '%Y-%m') not in (select month from closed_months)
    )
    select
        changes.*, revision, greatest(net, 0) as debit, greatest(-net, 0) as credit,
        (select min(date) from open_months where strftime(date, '%Y-%m') > month) as date
    from changes join closings using (month)
    {_DEBITS_FIRST}
"""


def journal_csv(connection: Connection, month: str | None = None) -> str:
    query = f"from journal where coalesce(month = ?, true) {_DEBITS_FIRST}"
    lines = fetch_rows(connection, query, [month])
    return _as_csv(line | {"memo": _memo(line)} for line in lines)


def true_up_lines(closed_books: Connection, month: str | None, revision: int | None) -> list[Row]:
    """Today's journal less that of the revision. With no month, of every closed month's latest."""
    return fetch_rows(closed_books, _TRUE_UP, {"month": month, "revision": revision})


def true_up_csv(closed_books: Connection, month: str | None, revision: int | None = None) -> str:
    return _as_csv(
        line | {"memo": f"{_memo(line)}, true-up since revision {line['revision']}"}
        for line in true_up_lines(closed_books, month, revision)
    )


def _memo(line: Row) -> str:
    return f"{line['month']} {JOURNAL_ENTRIES[line['entry']]}"


def _as_csv(lines: Iterable[Row]) -> str:
    out = io.StringIO()
    # As text, a sum keeps its two places.
    cells = (line | {side: f"{line[side]:.2f}" for side in ("debit", "credit")} for line in lines)
    write_csv(_COLUMNS, ([line[name] for name in _COLUMNS] for line in cells), out)
    return out.getvalue()
