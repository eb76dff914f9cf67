"""The period's last month beside the month before, cut in several ways."""

from dataclasses import dataclass

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.reports import formats
from gpuledger.reports.queries.conversion import converted

Moves = dict[tuple[str, str | None, str | None], list[Row]]
"""By cut, currency and team (None for the company). Rows have `now` and `before`."""

# Each cut's view, and its rows: `name` is what moved, and `part` and `place` say more about it.
_MACHINES = (
    "coalesce(instance_type, gpu_model) as name, gpu_model as part, provider as place, cost, "
    "gpu_hours"
)
_CUTS = {
    "team": ("monthly_by_team", "team as name, cost"),
    "dimension": (
        "(select * replace (cost - coalesce(non_gpu_cost, 0) as cost) from monthly_by_dimension)",
        "value as name, dimension as part, cost",
    ),
    "machine": ("monthly_by_machine_type", _MACHINES),
    "commitment": (
        "(select *, bought_cost::decimal(38, 9) * gpu_share::decimal(10, 9) as cost "
        "from commitments where gpu_share > 0)",
        "kind as name, commitment_id as part, provider as place, cost",
    ),
    "team_machine": ("monthly_by_machine_type", f"team, {_MACHINES}"),
    "experiment": ("monthly_by_experiment", "team, experiment as name, cost"),
}
_KEPT_FOR_A_TEAM = 6


@dataclass(frozen=True)
class Movers:
    month: str
    moves: Moves
    days: int | None
    """Set if either month is partial. `before` is then scaled to this many days."""

    def of(self, cut: str, currency: str | None, team: str | None = None) -> list[Row]:
        """The largest change first."""
        return self.moves.get((cut, currency, team), [])


def read_movers(connection: Connection, trend: list[Row]) -> Movers | None:
    month = max((row["month"] for row in trend), default=None)
    last = next((r for r in trend if r["month"] == month and r["previous_cost"] is not None), None)
    if month is None or last is None:
        return None
    before = formats.month_before(month)
    is_partial = any(row["is_part_month"] for row in trend if row["month"] in (month, before))
    days, days_before = (last["days"], last["previous_days"]) if is_partial else (1, 1)
    size = f"abs(now * {days_before} - before * {days})"
    cuts = " union all by name ".join(
        f"(select '{cut}' as cut, month, currency, {columns} from {converted(view, 'cost')} "
        "where month in ($month, $before) and cost is not null"
        # A month closed by an earlier release lacks the newer views. That is no fall to zero.
        + (")" if cut == "commitment" else " qualify min(month) over () < max(month) over ())")
        for cut, (view, columns) in _CUTS.items()
    )
    moves: Moves = {}
    for row in fetch_rows(
        connection,
        f"""
        select cut, currency, team, name, part, place,
            coalesce(sum(cost) filter (month = $month), 0) as now,
            coalesce(sum(cost) filter (month = $before), 0) as before,
            sum(gpu_hours) filter (month = $month) as hours_now,
            sum(gpu_hours) filter (month = $before) as hours_before
        from ({cuts}) group by cut, currency, team, name, part, place
        qualify team is null or {_KEPT_FOR_A_TEAM} >= row_number() over (
            partition by cut, currency, team order by {size} desc, name)
        order by {size} desc, name, part, place
        """,
        {"month": month, "before": before},
    ):
        row["before"] = row["before"] * days / days_before
        row["hours_before"] = row["hours_before"] and row["hours_before"] * days / days_before
        row["change"] = row["now"] - row["before"]
        moves.setdefault((row["cut"], row["currency"], row["team"]), []).append(row)
    return Movers(month, moves, last["days"] if is_partial else None)
