"""Spend by dimension, unit costs and energy, for the report."""

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.reports.queries.figures import IN_MONTH, Scope, Split


def read_splits_by_dimension(scope: Scope) -> dict[str, list[Split]]:
    """GPU spend, the dearest value first. Unlabelled spend has the label ""."""
    rows = scope.rows(f"""
        select dimension, coalesce(dimensions[dimension], '') as label, category,
            sum(amount) as amount, coalesce(sum(gpu_hours), 0) as gpu_hours
        from spend, (select distinct dimension from monthly_by_dimension where {IN_MONTH})
        group by all order by dimension, label
    """)
    found: dict[str, dict[str, Split]] = {}
    for row in rows:
        split = found.setdefault(row["dimension"], {}).setdefault(row["label"], Split(row["label"]))
        split.by_category[row["category"]] = row["amount"]
        split.gpu_hours += row["gpu_hours"]
    return {
        name: sorted(splits.values(), key=lambda split: -split.total)
        for name, splits in found.items()
    }


def read_dimension_budgets(connection: Connection, month: str | None) -> list[Row]:
    """Of the period's last month."""
    return fetch_rows(
        connection,
        f"from dimension_budgets where is_latest and budget is not null and {IN_MONTH} "
        "qualify month = max(month) over () order by dimension, cost desc, value",
        {"month": month},
    )


def read_unit_costs(connection: Connection, month: str | None) -> list[Row]:
    """Summed over the period. A training's steps matter to its owner, and are left out."""
    return fetch_rows(
        connection,
        f"""
        select experiment, unit, currency, sum(quantity) as quantity, sum(cost) as cost,
            sum(headroom_cost) as headroom_cost, count(cost_per_million) = count(*) as is_rated
        from unit_costs where {IN_MONTH} and unit not in ('steps', 'training_tokens')
        group by experiment, unit, currency
        order by max(sum(unit_costs.cost)) over (partition by experiment) desc, experiment, unit
        """,
        {"month": month},
    )


def read_energy(connection: Connection, month: str | None) -> list[Row]:
    return fetch_rows(
        connection,
        "select team, sum(columns('^(gpu_hours|power_gpu_hours|.*_kwh|co2_kg)$')) "
        f"from monthly_by_team where {IN_MONTH} group by team order by energy_kwh desc, team",
        {"month": month},
    )
