"""All the checks."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from importlib.resources import files

from gpuledger.models.engine.graph import tables_read
from gpuledger.models.settings import Settings
from gpuledger.models.views import MARTS
from gpuledger.pipelines.quality.check import Check, between
from gpuledger.pipelines.quality.declared import declared_checks

_DEARER_RUNS = """
    with billed as (
        select provider, lower(resource_id) as machine, month, currency,
            sum(greatest(effective_cost, 0)) as machine_cost
        from billing_lines group by all
    ),
    charged as (
        select provider, lower(resource_id) as machine, month, currency, attempt_key,
            sum(cost) as run_cost
        from ledger where cost_basis = 'bill' and attempt_key is not null and machine is not null
        group by all
    )
    select concat_ws(', ', attempt_key, machine, month) as subject,
        (run_cost - coalesce(machine_cost, 0))::double as excess_cost
    from charged left join billed using (provider, machine, month, currency)
    order by excess_cost desc limit 100
"""
_DOUBLE_BOOKINGS = """
    with changes as (
        select host, gpu_index, moment, sum(change) as change
        from (
            select host, gpu_index, unnest([started_at, ended_at]) as moment,
                unnest([share, -share]) as change
            from gpu_timeline
        )
        group by all
    )
    select concat_ws(', ', host, 'GPU ' || gpu_index, moment) as subject, booked_share
    from (
        select *, round(sum(change) over (partition by host, gpu_index order by moment), 3)
            as booked_share
        from changes where host is not null
    )
    order by booked_share desc limit 100
"""
_AGES = """
    select subject, '{today}'::date - until::date - 1 as empty_days from (
        select 'the ' || provider || ' bill' as subject, max(ended_at) as until
        from billing_lines where line_kind = 'usage' group by provider
        union all select 'GPU samples', max(ended_at) from gpu_timeline where signal <> 'job_mean'
        union all select 'job records', max(ended_at) from runs
    )
    -- One that is this far behind the others was given up.
    qualify until > max(until) over () - interval 35 days
"""
_COVERAGE = """
    select round(100 * sum(sampled_gpu_hours) / sum(gpu_hours), 1) as sampled_pct
    from daily_coverage where day > (select max(day) - 7 from daily_coverage)
"""
_SHARE_OF_SPEND = """
    select coalesce(currency, 'no price') as subject,
        round(100 * coalesce(sum(size) filter ({condition}), 0) / sum(size), 1) as {name}
    from (
        select *, coalesce(cost::double, gpu_hours) as size from ledger
        where category <> 'non_gpu' and gpu_hours is distinct from 0
        qualify day > max(day) over () - 30
    )
    group by all having sum(size) > 0
"""
_INVOICES = """
    select concat_ws(' ', provider, month, currency) as subject, abs(difference)::double as gap
    from reconciliation where status = 'differs'
"""


def all_checks(settings: Settings, today: date) -> list[Check]:
    """Their names and views do not depend on the arguments."""
    advisories = (
        replace(check, is_blocking=check.name in settings.quality.blocking)
        for check in _advisories(settings, today)
    )
    declared = (check for view in MARTS for check in declared_checks(view))
    return [*_invariants(), *advisories, *declared]


def _invariants() -> Iterator[Check]:
    views = {view.name for view in MARTS}
    # Of the queries that guard every publish, these can be run again on the warehouse alone.
    for file in sorted((files("gpuledger.models") / "checks").iterdir(), key=str):
        query = file.read_text(encoding="utf-8")
        if "ledger" in (read := tables_read(query)) and read <= views:
            yield Check(
                file.name.removesuffix(".sql"),
                "ledger",
                query.splitlines()[0].removeprefix("-- "),
                f"select count(*) as bad_rows, min(bad::varchar) as subject from ({query}) as bad",
                (between("bad_rows", high=0),),
                is_blocking=True,
            )
    yield Check(
        "no_run_dearer_than_its_hosts",
        "ledger",
        "A run costs no more on a machine than the machine's bill.",
        _DEARER_RUNS,
        (between("excess_cost", high=0.01),),
        is_blocking=True,
    )
    yield Check(
        "no_gpu_second_booked_twice",
        "gpu_timeline",
        "The holders' shares of a GPU never add up to more than one.",
        _DOUBLE_BOOKINGS,
        (between("booked_share", high=1),),
        is_blocking=True,
    )


def _advisories(settings: Settings, today: date) -> Iterator[Check]:
    limits = settings.quality
    yield Check(
        "freshness",
        "ledger",
        "Each kind of data is recent.",
        _AGES.format(today=today),
        (between("empty_days", high=settings.alerts.stale_days - 1),),
        remedy="Run `gpuledger collect`, or load newer files.",
    )
    yield Check(
        "telemetry_coverage",
        "daily_coverage",
        "Samples cover the last 7 days of GPU time.",
        _COVERAGE,
        (between("sampled_pct", low=limits.min_coverage_pct),),
        remedy="Load GPU samples. The `daily_coverage` view shows which hosts lack them.",
    )
    yield Check(
        "unowned_spend",
        "ledger",
        "The last 30 days of GPU time have a team.",
        _SHARE_OF_SPEND.format(name="unowned_pct", condition="team = 'unowned'"),
        (between("unowned_pct", high=limits.max_unowned_pct),),
        remedy="The `unowned_spend` view suggests the [[teams.rules]] to add.",
    )
    yield Check(
        "unmatched_spend",
        "ledger",
        "The last 30 days of rented GPU time are tied to hosts.",
        _SHARE_OF_SPEND.format(name="unmatched_pct", condition="host is null and run_id is null"),
        (between("unmatched_pct", high=limits.max_unmatched_pct),),
        remedy="`gpuledger status` lists the unmatched machines, with the fix.",
    )
    yield Check(
        "invoices_tie",
        "reconciliation",
        "The exports add up to the invoices.",
        _INVOICES,
        (between("gap", high=0),),
        remedy="Load the final export, and check [[finance.invoices]].",
    )
