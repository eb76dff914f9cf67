"""What goes on each team's own page. Unlike the finance copy's figures, these hold names."""

from dataclasses import dataclass

from gpuledger.models.database import Row
from gpuledger.reports.formats import Unit
from gpuledger.reports.queries.figures import ON_MACHINES, Part, Scope, Split, largest_first
from gpuledger.reports.queries.finance_figures import Books, in_unit

_RUNS_SHOWN = 8


@dataclass(frozen=True)
class TeamPart:
    unit: Unit
    whole: Split
    charge: Row | None
    overrides: list[Row]
    machines: list[Split]
    runs: list[Row]
    """The most wasteful first. Each also has the count and the sums of all the team's runs."""


def read_team_parts(scope: Scope, part: Part, books: Books) -> list[TeamPart]:
    machines = scope.splits_by(
        "team",
        "coalesce(name, machine, 'no instance named') || coalesce(' · ' || instance_type, '')",
        f"""(
            from (select *, coalesce(resource_id, host) as machine from {ON_MACHINES})
            left join (
                select coalesce(resource_id, host) as machine, max(name) as name
                from monthly_by_instance group by all
            ) using (machine)
        )""",
    )
    runs: dict[str, list[Row]] = {}
    for run in scope.rows(
        f"""
        select run_id, name, "user", outcome, started_at, gpu_count, held.*,
            count(*) over team as all_runs, sum(total) over team as all_total,
            sum(waste) over team as all_waste,
            row_number() over (team order by waste desc nulls last, total desc, attempt_key) as rank
        from (
            select team, attempt_key, sum(amount) as total, sum(amount) filter (is_waste) as waste,
                bool_or(category <> 'unobserved') as is_judged,
                arg_max(reason, (amount, reason)) filter (is_waste) as reason,
                arg_max(category, (amount, reason)) filter (is_waste) as category,
                bool_or(is_waste and is_estimated) as is_estimated
            from (
                select team, attempt_key, category, reason, is_waste, sum(amount) as amount,
                    bool_or(confidence = 'estimated') as is_estimated
                from spend group by all
            )
            group by team, attempt_key
        ) as held
        join runs using (attempt_key)
        window team as (partition by held.team)
        qualify rank <= {_RUNS_SHOWN}
        order by rank
        """
    ):
        runs.setdefault(run["team"], []).append(run)
    overrides = {row["override_number"]: row for row in books.overrides}
    overridden = {
        (row["team"], row["override_number"])
        for row in scope.rows("select distinct team, override_number from spend")
    }
    charges = {row["team"]: row for row in in_unit(books.charges, part.unit)}
    # A central team is charged for shared cost, though it holds no GPU.
    payers = [name for name, row in charges.items() if row["total"] or row["estimated"]]
    wholes = {name: Split(name) for name in payers} | {team.label: team for team in part.teams}
    return [
        TeamPart(
            part.unit,
            whole,
            charges.get(name),
            [row for number, row in overrides.items() if (name, number) in overridden],
            largest_first(machines.get(name, [])),
            runs.get(name, []),
        )
        for name, whole in wholes.items()
    ]
