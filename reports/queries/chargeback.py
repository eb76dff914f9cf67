"""chargeback.csv: what each team owes, rounded so that the rows add up to the bill."""

import io
from decimal import Decimal
from itertools import groupby

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.reports.formats import cents_adding_up
from gpuledger.reports.render.tables import write_csv

_PARTS = ("direct", "unallocated", "overhead", "non_gpu")
_COLUMNS = (
    *("team", "currency", "total", "estimated", *_PARTS),
    *("gpu_hours", "cost_centre", "ledger_code", "period"),
)
_TEAMS = f"""
    with scope as (from {{source}} where coalesce(month = $month, true))
    select
        team, currency,
        -- Leave out unpriced hours. If nothing has a price, the amounts are NULL.
        coalesce(sum(columns('^(total|{"|".join(_PARTS)})$')) filter (cost_basis = 'bill'),
            (select if(count(total) > 0, 0, null) from scope)),
        sum(if(cost_basis = 'bill', 0, total)) as estimated,
        sum(gpu_hours)::decimal(38, 2) as gpu_hours,
        cost_centre, ledger_code,
        (select if(min(month) = max(month), min(month), min(month) || ' to ' || max(month))
            from scope) as period
    from scope
    group by team, currency, cost_centre, ledger_code
    order by currency, team, cost_centre, ledger_code
"""


def chargeback_csv(connection: Connection, month: str | None = None) -> str:
    out = io.StringIO()
    rows = ([_cell(row[name]) for name in _COLUMNS] for row in chargeback_rows(connection, month))
    write_csv(_COLUMNS, rows, out)
    return out.getvalue()


def chargeback_rows(
    connection: Connection, month: str | None = None, source: str = "chargeback"
) -> list[Row]:
    """By team, cost centre and currency. Totals add up to the rounded bill, parts to the total."""
    rows = fetch_rows(connection, _TEAMS.format(source=source), {"month": month})
    for _, group in groupby(rows, key=lambda row: row["currency"]):
        teams = list(group)
        for column in ("total", "estimated"):
            priced = [row for row in teams if row[column] is not None]
            for row, cents in zip(
                priced, cents_adding_up([row[column] for row in priced]), strict=True
            ):
                row[column] = cents
    for row in rows:
        if row["total"] is not None:
            parts = cents_adding_up([row[part] for part in _PARTS], row["total"])
            row.update(zip(_PARTS, parts, strict=True))
    return rows


def _cell(value: object) -> object:
    """As text, a sum keeps its two places."""
    return f"{value:f}" if isinstance(value, Decimal) else value
