"""The rows behind `explain` of an experiment, a job name or a dimension's value."""

from dataclasses import dataclass

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.reports.queries.status import has_view

_CONDITIONS = {
    "Experiment": "experiment = $name",
    "Job name": "attempt_key in (select attempt_key from runs where name = $name)",
    # A tracker's run bears no cost of its own, and may be only one of those in its job.
    "Jobs that ran": "attempt_key in "
    "(select allocation_key from runs where $name in (experiment, name))",
}
_OF_VALUE = """
    lower(dimensions[split_part($name, '=', 1)]) = lower(substr($name, strpos($name, '=') + 1))
"""
_OF_TEAM = "team = substr($name, 6)"
_TOTALS = """
    select {by} as label, currency, count(distinct attempt_key) as attempts, min(day) as first_day,
        max(day) as last_day, sum(gpu_hours) as gpu_hours, sum(cost) as cost,
        if(bool_or(category <> 'unobserved'), sum(if(is_waste, 1, 0) * cost), null) as waste_cost
    from {rows} group by all order by cost desc, gpu_hours desc, label
"""
_FINAL = """
    from attempts where kind = 'training' and outcome = 'completed' and sweep is null
    order by ended_at desc, attempt_key limit 1
"""
# The final run includes its own earlier attempts. If it resumed from a checkpoint, it also includes
# the attempts of its experiment since the last one that began from nothing.
_PARTS = f"""
    with final as ({_FINAL}),
    earlier as (
        select run.*, final.resumed_from_step as final_step,
            (run.run_id, run.cluster) is not distinct from (final.run_id, final.cluster) as is_same
        from attempts as run, final
        where is_same or run.experiment = final.experiment and run.sweep is null
            and run.ended_at <= final.started_at
    ),
    chain as (
        select attempt_key from earlier
        where is_same or final_step > 0 and started_at >= (
            select max(started_at) from earlier
            where coalesce(resumed_from_step, 0) = 0 and coalesce(last_step > 0, true)
        )
    ),
    parted as (
        select entry.*, case
            when entry.category = 'non_gpu' then 'not GPUs'
            when attempt_key is null then 'outside any run'
            when attempt_key in (from chain) then 'final run'
            when kind = 'inference' then 'serving'
            when kind = 'interactive' then 'sessions'
            when sweep is not null or category in ('exploration', 'ablation_tax') then 'trials'
            else 'other runs'
        end as part
        from entries as entry left join attempts using (attempt_key)
    )
"""


@dataclass(frozen=True)
class Group:
    warehouse: Connection
    title: str
    condition: str
    name: str
    month: str | None

    def rows(self, query: str) -> list[Row]:
        """The query may read `entries`, the group's ledger rows, and `attempts`, its runs."""
        return fetch_rows(
            self.warehouse,
            f"""
            with entries as (
                from ledger where ({self.condition}) and coalesce(month = $month, true)
            ),
            attempts as (from runs semi join entries using (attempt_key))
            from ({query})
            """,
            {"name": self.name, "month": self.month},
        )

    def totals(self, by: str) -> list[Row]:
        return self.rows(_TOTALS.format(by=by, rows="entries"))

    def final_run(self) -> Row | None:
        return next(iter(self.rows(_FINAL)), None)

    def by_part(self) -> list[Row]:
        return self.rows(_PARTS + _TOTALS.format(by="part", rows="parted"))

    def waste(self) -> list[Row]:
        return self.rows(_TOTALS.format(by="category", rows="entries where is_waste"))

    def energy_kwh(self) -> float | None:
        """Runs have it only as a whole, so it is unknown for a single month."""
        (row,) = self.rows("select sum(energy_kwh) as kwh from attempts")
        return None if self.month else row["kwh"]

    def unit_costs(self) -> list[Row]:
        return self.rows("""
            from unit_costs
            where experiment in (select experiment from entries) and coalesce(month = $month, true)
            order by experiment, unit, month
        """)


def find_group(warehouse: Connection, name: str, month: str | None) -> Group | None:
    conditions = dict(_CONDITIONS)
    if name.startswith("team="):
        conditions["Spend of"] = _OF_TEAM
    elif name.partition("=")[0] in read_dimensions(warehouse):
        conditions["Spend on"] = _OF_VALUE
    groups = (Group(warehouse, title, each, name, month) for title, each in conditions.items())
    return next((group for group in groups if group.rows("from entries limit 1")), None)


def read_dimensions(warehouse: Connection) -> dict[str, list[str]]:
    """Each one's values, the dearest first. A warehouse of release 0.1.0 has none."""
    query = """
        select dimension,
            coalesce(list(value order by cost desc, value) filter (value is not null), [])
        from (select dimension, value, sum(cost) as cost from monthly_by_dimension group by all)
        group by dimension
    """
    return (
        dict(warehouse.execute(query).fetchall())
        if has_view(warehouse, "monthly_by_dimension")
        else {}
    )
