"""`waste_regression`: one kind of waste has risen, in a team or a dimension's value."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from gpuledger.models.alert import Alert, alert_id
from gpuledger.models.categories import CATEGORIES, waste_shown_by
from gpuledger.models.settings.alerts import Alerts
from gpuledger.models.settings.attribution import Dimension
from gpuledger.models.settings.base import Dated
from gpuledger.pipelines.alerts.situation import Situation, amount_fields, in_cents, query_file
from gpuledger.pipelines.alerts.variation import BASELINE, WEEK, Comparison, compare
from gpuledger.reports import formats
from gpuledger.reports.formats import Unit
from gpuledger.reports.text.alerts import explain_command

_CULPRITS = f"""
    select run_id, if(run_id is null, machine_name, null) as host,
        coalesce(sum(value) filter (counted_as = $category), 0) as waste
    from comparable_rows
    where day_number >= {BASELINE} and team = $team and is_priced = $is_priced
        and currency is not distinct from $currency
    group by all
    having waste > $usual * sum(value) and coalesce(run_id, host) is not null
    order by waste - $usual * sum(value) desc, run_id, host
"""
_IS_FULL_DAY = """
    select max(hours) filter (day = $day) >= 0.9 * max(hours) filter (day < $day) as is_full
    from (
        select day, sum(gpu_hours) as hours from ledger
        where $day - day in (0, 7, 14, 21, 28) group by day
    )
"""
_MOST_NAMED = 5


@dataclass(frozen=True)
class Series:
    team: str
    category: str
    unit: Unit
    wastes: list[float]
    totals: list[float]
    dimension: str | None = None
    """If set, `team` is one of its values."""

    @property
    def owning_team(self) -> str | None:
        return None if self.dimension else self.team

    @property
    def scope(self) -> str:
        return f"{self.dimension}={self.team}: " if self.dimension else ""

    @property
    def subject(self) -> str:
        unit = (self.unit.currency or "money") if self.unit.is_money else "GPU-hours"
        return self.scope + unit


def waste_regression(now: Situation) -> Iterator[Alert]:
    last_day = _last_comparable_day(now)
    if last_day is None or (now.day - last_day).days > WEEK:
        yield from now.still_open("waste_regression")
        return
    yield from _regressions(now, last_day, None)
    watched = now.settings.alerts.dimensions
    for name in now.settings.dimensions if watched is None else watched:
        yield from _regressions(now, last_day, name)


def _regressions(now: Situation, last_day: date, dimension: str | None) -> Iterator[Alert]:
    limits = now.settings.alerts
    for series in daily_series(now, last_day, dimension):
        week = compare(series.wastes, series.totals)
        key = alert_id("waste_regression", series.owning_team, series.category, series.subject)
        earlier = now.open_alerts.get(key)
        if week and _has_risen(week, limits) and in_cents(week.excess) >= now.floor(series.unit):
            alert = _alert(now, series, week, last_day)
            kept = earlier.model_dump(include={"usual_share", "lapses_on"}) if earlier else {}
            yield alert.model_copy(update=kept)
        elif earlier and (week is None or _is_still_up(week, earlier, limits)):
            yield earlier


def _last_comparable_day(now: Situation) -> date | None:
    """Counts an unfinished day too if it has its usual GPU-hours, as when work stops at night."""
    whole_day = now.last_whole_day()
    if whole_day is None or whole_day == now.day:
        return whole_day
    (row,) = now.rows(_IS_FULL_DAY, day=whole_day + timedelta(days=1))
    return whole_day + timedelta(days=bool(row["is_full"]))


def _has_risen(week: Comparison, limits: Alerts) -> bool:
    points = round(100 * week.rise, 6)
    return points >= limits.regression_points and week.stands_out(limits.regression_deviations)


def _is_still_up(week: Comparison, earlier: Alert, limits: Alerts) -> bool:
    """Compares with the share before the rise, because a lasting rise lifts the baseline."""
    return week.share - (earlier.usual_share or 0) > limits.regression_points / 100 / 2


def daily_series(now: Situation, last_day: date, dimension: str | None = None) -> Iterator[Series]:
    first_day = last_day - timedelta(days=BASELINE + WEEK - 1)

    def starts_or_ends(rule: Dated) -> bool:
        return any(day and first_day < day <= last_day for day in (rule.valid_from, rule.valid_to))

    dated_rules = [
        f"teams.rules[{number}]"
        for number, rule in enumerate(now.settings.teams.rules, 1)
        if starts_or_ends(rule) and not dimension
    ]
    # A value that a dated rule gives changes its make-up, so its weeks cannot be compared.
    declared = now.settings.dimensions[dimension] if dimension else Dimension()
    moved = {declared.unaliased(rule.value) for rule in declared.rules if starts_or_ends(rule)}
    now.warehouse.execute(
        f"create or replace temp table comparable_rows as {query_file('comparable_rows')}",
        {
            "first_day": first_day,
            "last_day": last_day,
            "cutoff": now.cutoff,
            "dated_rules": dated_rules,
            "dimension": dimension,
            "shown_by_records": [*waste_shown_by("job records"), *waste_shown_by("node states")],
            "shown_by_bill": waste_shown_by("a bill"),
        },
    )
    for row in now.rows(query_file("daily_waste"), shown_by_samples=waste_shown_by("GPU samples")):
        if row["team"] in moved:
            continue
        if row["had_records"] or CATEGORIES[row["category"]].needs != "job records":
            wastes, totals = [0.0] * (BASELINE + WEEK), [0.0] * (BASELINE + WEEK)
            for position, day in enumerate(row["day_numbers"]):
                wastes[day], totals[day] = row["wastes"][position], row["totals"][position]
            unit = Unit(row["is_priced"], row["currency"])
            yield Series(row["team"], row["category"], unit, wastes, totals, dimension)


def _alert(now: Situation, series: Series, week: Comparison, last_day: date) -> Alert:
    unit = series.unit
    culprits = now.rows(
        _CULPRITS,
        team=series.team,
        category=series.category,
        is_priced=unit.is_money,
        currency=unit.currency,
        usual=week.usual_share,
    )
    named = [
        (f"Run {row['run_id']}" if row["run_id"] else f"{row['host']}, outside any run")
        + f": {unit.phrase(in_cents(row['waste']))}"
        for row in culprits[:_MOST_NAMED]
    ]
    step = CATEGORIES[series.category].alert_step
    if culprits:
        step += f" Start with {explain_command(culprits[0]['run_id'] or culprits[0]['host'])}"
    return Alert(
        rule="waste_regression",
        team=series.owning_team,
        category=series.category,
        subject=series.subject,
        day=now.day,
        title=f"{series.scope}{CATEGORIES[series.category].label} "
        f"rose from {week.usual_share:.0%} to "
        f"{week.share:.0%} of {unit.noun}: {unit.phrase(in_cents(week.excess))} more in a week",
        evidence=(
            f"The 7 days to {formats.day(last_day)} are {100 * week.rise:.1f} points above the "
            f"four weeks before. An ordinary week varies by {100 * week.deviation:.1f}.",
            *named,
        ),
        runs=tuple(row["run_id"] for row in culprits if row["run_id"])[:50],
        next_step=step,
        lapses_on=now.day + timedelta(days=BASELINE),
        usual_share=week.usual_share,
        **amount_fields(unit, week.excess),
    )
