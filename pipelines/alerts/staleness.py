"""`stale_data`: something that used to arrive has stopped."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta

from gpuledger.models.alert import Alert, alert_id
from gpuledger.models.database import Row
from gpuledger.models.freshness import BILL, RECORDS, RETIRED_AFTER, SAMPLES
from gpuledger.pipelines.alerts.situation import Situation, amount_fields, in_cents
from gpuledger.reports import formats
from gpuledger.reports.formats import Unit
from gpuledger.reports.text.alerts import moment

# Job records get extra days, since a cluster may run no jobs over a long weekend.
_QUIET_DAYS = 4
_COVERAGE_FALL = 0.2
_DAILY_SPEND = """
    select currency, sum(cost) / count(distinct day) as per_day from ledger
    where day between $last_day - 6 and $last_day and category <> 'non_gpu' and cost is not null
        and coalesce(provider = $provider, $provider is null)
    group by currency order by per_day desc limit 1
"""
_COVERAGE = """
    select
        sum(sampled_gpu_hours) filter (is_recent) / sum(gpu_hours) filter (is_recent) as recent,
        sum(sampled_gpu_hours) filter (not is_recent) / sum(gpu_hours) filter (not is_recent)
            as usual
    from (select *, day > $last_day - $days as is_recent from daily_coverage)
    where day between $last_day - $days - 27 and $last_day
"""
_SILENT_HOSTS = """
    select host from daily_coverage where day between $last_day - $days - 27 and $last_day
    group by host
    having sum(sampled_gpu_hours) filter (day > $last_day - $days)
        < sum(gpu_hours) filter (day > $last_day - $days) / 2
    order by sum(sampled_gpu_hours) desc, host
"""
_STEP = "Run `gpuledger collect` and `gpuledger build`, and read what they say."


def stale_data(now: Situation) -> Iterator[Alert]:
    newest = now.watermark_of(BILL, SAMPLES, RECORDS)
    for row in now.watermarks:
        grace = timedelta(days=_QUIET_DAYS * (row["kind"] == RECORDS and row["until"] != newest))
        if newest and now.is_stale(row["until"] + grace) and newest - row["until"] < RETIRED_AFTER:
            yield _stopped(now, row)
    for name, pulled_at in now.last_pulls.items():
        if pulled_at is None or now.is_stale(pulled_at):
            yield _not_pulled(now, name, pulled_at)
    yield from _coverage_fall(now)
    if now.failed_run:
        yield Alert(
            rule="stale_data",
            subject="failed run",
            day=now.day,
            title="The scheduled run failed",
            evidence=(now.failed_run, "Alerts rest on the last good warehouse."),
            next_step="Read that run's log in Dagster, or run `gpuledger check --build`.",
        )


def _stopped(now: Situation, row: Row) -> Alert:
    until, label = row["until"], row["label"]
    days = now.days_since(until)
    unseen = _spend(now, until.date() - timedelta(days=1), row["provider"], days)
    evidence = [f"The newest data is from {moment(until)}."]
    if unseen:
        money = Unit(True, unseen["currency"]).phrase(unseen["amount"])
        evidence.append(f"At the earlier pace, about {money} was spent since.")
    return Alert(
        rule="stale_data",
        subject=f"{row['kind']} {row['provider']}",
        day=now.day,
        title=f"Nothing new in {label} for {formats.counted(days, 'day')}",
        evidence=tuple(evidence),
        next_step=f"Check that the export still runs. {_STEP}",
        lapses_on=(until + RETIRED_AFTER).date(),
        **unseen,
    )


def _not_pulled(now: Situation, name: str, pulled_at: datetime | None) -> Alert:
    return Alert(
        rule="stale_data",
        subject=f"source {name}",
        day=now.day,
        title=f"The source {name} is not being collected",
        evidence=(
            f"Its last good pull was at {moment(pulled_at)}."
            if pulled_at
            else "It has never had a good pull.",
        ),
        next_step=f"Run `gpuledger collect {name}`, and read what it says.",
    )


def _coverage_fall(now: Situation) -> Iterator[Alert]:
    until, last_day = now.watermark_of(SAMPLES), now.last_whole_day(SAMPLES)
    earlier = now.open_alerts.get(alert_id("stale_data", None, None, "coverage"))
    if until is None or last_day is None or now.is_stale(until):
        yield from [earlier] if earlier else []
        return
    days = now.settings.alerts.stale_days
    (row,) = now.rows(_COVERAGE, last_day=last_day, days=days)
    if row["recent"] is None or row["usual"] is None:
        return
    if earlier and (earlier.usual_share or 0) - row["recent"] > _COVERAGE_FALL / 2:
        yield earlier
    elif (fall := row["usual"] - row["recent"]) >= _COVERAGE_FALL:
        silent = now.rows(_SILENT_HOSTS, last_day=last_day, days=days)
        hosts = [each["host"] or "machines with no host name" for each in silent]
        yield Alert(
            rule="stale_data",
            subject="coverage",
            day=now.day,
            title=f"Samples cover {row['recent']:.0%} of GPU time, down from {row['usual']:.0%}",
            evidence=(
                f"In the {formats.counted(days, 'day')} to {formats.day(last_day)}, against the "
                "four weeks before.",
                *[f"Mostly unsampled: {formats.listed(hosts)}."] * bool(hosts),
            ),
            next_step="Restart the exporter or agent there. Until then their waste is not seen.",
            lapses_on=now.day + timedelta(days=28),
            usual_share=row["usual"],
            **_spend(now, last_day, None, days * fall),
        )


def _spend(now: Situation, last_day: date, provider: str | None, days: float) -> Row:
    """The cost of `days` days at the rate of the week to `last_day`, in the main currency."""
    for row in now.rows(_DAILY_SPEND, last_day=last_day, provider=provider):
        return amount_fields(Unit(True, row["currency"]), in_cents(row["per_day"] * days))
    return {}
