"""The rules about budgets, commitments and closed months."""

from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal

from gpuledger.models.alert import Alert, alert_id
from gpuledger.models.freshness import BILL
from gpuledger.pipelines.alerts.situation import Situation, amount_fields, in_cents, query_file
from gpuledger.reports import formats
from gpuledger.reports.formats import Unit

# To resolve, an amount must fall to this share of its limit, so that alerts do not flap.
_CLEARLY_UNDER = Decimal("0.95")
_CAUSES = {
    "provider_bill": "the provider's bill changed",
    "late_usage": "usage data came late",
    "changed_rules": "the rules changed",
}
_FORECASTS = """
    from (
        from daily_forecasts
        union all by name select *, dimension || '=' || value as scope from dimension_budgets
    )
    where budget is not null and month = $month and day <= $day
    qualify day = max(day) over () order by scope nulls first, team, currency
"""
_COMMITMENTS = """
    from commitments where month <= $month and gpu_share > 0 and commitment_id is not null
    qualify month = max(month) over (partition by provider, commitment_id)
    order by unused_cost desc, commitment_id
"""


def budget(now: Situation) -> Iterator[Alert]:
    # On the 1st, the newest whole day is still last month's.
    last_day = now.last_whole_day()
    day = last_day if last_day and (now.day - last_day).days <= 3 else now.day
    month = f"{day:%Y-%m}"
    for row in now.rows(_FORECASTS, month=month, day=now.day):
        unit, allowed, spent = Unit(True, row["currency"]), row["budget"], row["cost"]
        expected = max(spent, row["forecast"] or 0)
        limits = {pct: allowed * pct / 100 for pct in now.settings.alerts.budget_pcts}
        scope = f"{row['scope']}: " if row["scope"] else ""
        subject = f"{scope}{month} {row['currency']}"
        passed = [pct for pct, limit in limits.items() if expected > limit]
        if not passed:
            earlier = now.open_alerts.get(alert_id("budget", row["team"], None, subject))
            # Forecasts swing from day to day, so resolve only when the high forecast is under.
            at_worst = max(expected, row["forecast_high"] or 0)
            if earlier and any(at_worst > limit for limit in limits.values()):
                yield earlier
            continue
        pct = max(passed)
        is_spent = spent > limits[pct]
        evidence = [f"{unit.phrase(spent)} was spent by {formats.day(row['day'])}."]
        if row["forecast"] is not None and row["forecast_high"] > spent:
            evidence.append(
                f"The forecast is {unit.phrase(row['forecast'])}, from "
                f"{unit.phrase(row['forecast_low'])} to {unit.phrase(row['forecast_high'])}."
            )
        yield Alert(
            rule="budget",
            team=row["team"],
            subject=subject,
            day=now.day,
            title=f"{scope}{formats.month(month)} "
            f"{'has passed' if is_spent else 'is set to pass'} "
            f"{'' if pct == 100 else f'{pct}% of '}its budget of {unit.phrase(allowed)}. It "
            f"may end {unit.phrase(expected - limits[pct])} above that",
            evidence=tuple(evidence),
            next_step="Take the largest savings in `gpuledger advise`, or agree a new budget.",
            stage=f"{'spent' if is_spent else 'forecast'} {pct}",
            lapses_on=_next_month(day),
            **amount_fields(unit, expected - limits[pct]),
        )


def _next_month(day: date) -> date:
    return (day.replace(day=1) + timedelta(days=32)).replace(day=1)


def unused_commitment(now: Situation) -> Iterator[Alert]:
    last_day = now.last_whole_day(BILL)
    if last_day is None or (now.day - last_day).days > 7:
        yield from now.still_open("unused_commitment")
        return
    commitments = now.rows(_COMMITMENTS, month=f"{last_day:%Y-%m}")
    for row in now.rows(query_file("unused_commitments"), last_day=last_day):
        unit, subject = Unit(True, row["currency"]), f"{row['provider']} {row['currency']}"
        key = alert_id("unused_commitment", row["team"], "unused_commitment", subject)
        if row["unused"] < now.floor(unit) * (_CLEARLY_UNDER if key in now.open_alerts else 1):
            continue
        evidence = [f"In the 7 days to {formats.day(last_day)}."]
        names = [
            each["commitment_id"]
            for each in commitments
            if each["provider"] == row["provider"] and each["unused_cost"] > 0
        ]
        evidence += [f"Commitments: {formats.listed(names, 3)}."] * bool(names)
        step = "Queue work for the spare capacity, and renew less of it."
        if row["on_demand"]:
            evidence.append(f"Meanwhile {unit.phrase(row['on_demand'])} went on on-demand GPUs.")
            step = "Move on-demand work to the machine types and regions that are committed."
        yield Alert(
            rule="unused_commitment",
            team=row["team"],
            category="unused_commitment",
            subject=subject,
            day=now.day,
            title=f"{unit.phrase(row['unused'])} of {row['provider']} commitments went unused "
            "in a week",
            evidence=tuple(evidence),
            next_step=step,
            **amount_fields(unit, row["unused"]),
        )
    notice = timedelta(days=now.settings.alerts.expiry_days)
    for row in commitments:
        ends = row["expires_at"] and row["expires_at"].date()
        # A Capacity Block is meant to end, so its expiry needs no alert.
        if ends and now.day < ends <= now.day + notice and row["kind"] != "capacity_block":
            unit = Unit(True, row["currency"])
            yield Alert(
                rule="unused_commitment",
                subject=row["commitment_id"],
                day=now.day,
                title=f"A {row['provider']} {row['kind'].replace('_', ' ')} ends on "
                f"{formats.day(ends)}",
                evidence=(
                    f"{row['commitment_id']} cost {unit.phrase(row['bought_cost'])} in "
                    f"{formats.month(row['month'])}, and {unit.phrase(row['unused_cost'])} of that "
                    "went unused.",
                ),
                next_step="Decide what to renew. The rest will be billed on demand, and "
                "`gpuledger plan` says at what cost.",
                lapses_on=ends,
                **amount_fields(unit, row["bought_cost"]),
            )


def closed_month_changed(now: Situation) -> Iterator[Alert]:
    for row in now.rows(query_file("restated_months"), cutoff=now.cutoff):
        unit, net = Unit(True, row["currency"]), in_cents(row["net"])
        if net:
            change = f"its charge {'rose' if net > 0 else 'fell'} by {unit.phrase(abs(net))}"
        elif moved := in_cents(row["moved_centres"]):
            change = f"{unit.phrase(moved)} moved between cost centres"
        elif row["moved_categories"] >= now.floor(unit):
            change = f"{unit.phrase(row['moved_categories'])} moved between categories"
        else:
            continue
        parts = [(_CAUSES[cause], part) for cause, part in row["causes"]]
        if in_cents(row["from_sharing"]):
            parts.append(("its part of shared cost changed", row["from_sharing"]))
        evidence = [
            f"{unit.cell(part)} since revision {row['revision']}, because {why}."
            for why, part in parts
        ]
        yield Alert(
            rule="closed_month_changed",
            team=row["team"],
            subject=f"{row['month']} {row['currency']}",
            day=now.day,
            title=f"{formats.month(row['month'])} is closed, and {change}",
            evidence=tuple(evidence or ["Its cost centres or their dates changed."]),
            next_step="See `gpuledger restatements`. Post the month's true-up.csv, then accept "
            f"the change with `gpuledger close {row['month']}`.",
            stage=f"{row['revision']} {net}",
            **amount_fields(unit, net),
        )
