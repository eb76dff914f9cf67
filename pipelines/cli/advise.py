"""Picks a month's recommendations from the warehouse, and writes them out."""

from typing import TextIO

from gpuledger.models.database import Connection, Row, fetch_rows, fetch_value
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.views.advice import RECOMMENDATIONS, TELLING_DAYS
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import is_simulated, open_warehouse
from gpuledger.reports import formats
from gpuledger.reports.render import tables
from gpuledger.reports.text import advice


def write_advice(
    home: Home, month: str | None, team: str | None, output_format: str, out: TextIO
) -> None:
    with open_warehouse(home) as warehouse:
        month = _latest_month(warehouse) if month is None else _chosen(warehouse, "month", month)
        team = None if team is None else _chosen(warehouse, "team", team)
        actions, earlier = (_actions(warehouse, month, back, team) for back in (0, 1))
        rates = fetch_rows(warehouse, "from exchange_rates")
        label = "This is simulated data.\n" * is_simulated(warehouse)
    if output_format == "table":
        out.write(f"{label}{advice.describe(month, actions, earlier, rates)}\n")
    else:
        write = tables.write_csv if output_format == "csv" else tables.write_json
        write(RECOMMENDATIONS.column_names, (list(action.values()) for action in actions), out)


def _chosen(warehouse: Connection, column: str, wanted: str) -> str:
    known: list[str] = fetch_value(
        warehouse, f"select coalesce(list_sort(list(distinct {column})), []) from ledger"
    )
    if matches := [value for value in known if value.lower() == wanted.lower()]:
        return wanted if wanted in matches else matches[0]
    raise GpuledgerError(
        f"--{column} {wanted}: there is no such {column}. There are: {formats.listed(known, 24)}."
    )


def _latest_month(warehouse: Connection) -> str:
    """Prefers the previous month to one that has only just begun."""
    month = fetch_value(
        warehouse,
        """
        select arg_max(month, (least(days, ?), month))
        from (
            select month, count(distinct day) as days from ledger where category <> 'non_gpu'
            group by month
        )
        """,
        [TELLING_DAYS],
    )
    if month is None:
        raise GpuledgerError("The ledger has no GPU use to advise on. See `gpuledger status`.")
    return str(month)


def _actions(warehouse: Connection, month: str, months_back: int, team: str | None) -> list[Row]:
    return fetch_rows(
        warehouse,
        """
        from recommendations
        where month = strftime(($month || '-01')::date - to_months($back), '%Y-%m')
            and team = coalesce($team, team)
        order by currency, monthly_saving desc nulls last, waste_cost desc nulls last, team, title
        """,
        {"month": month, "back": months_back, "team": team},
    )
