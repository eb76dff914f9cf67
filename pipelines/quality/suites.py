"""Lists the checks: the built-in blocking ones, the advisory ones, and those on each view."""

from dataclasses import replace
from datetime import date
from functools import cache

from gpuledger.models.engine.graph import MODELS_FOLDER, tables_read
from gpuledger.models.engine.stages import fact_models, month_models, month_results, total_models
from gpuledger.models.freshness import RETIRED_AFTER, watermarks_query
from gpuledger.models.schema import Column
from gpuledger.models.settings import Settings
from gpuledger.models.views import VIEWS
from gpuledger.pipelines.quality.check import Check
from gpuledger.pipelines.quality.declared import broken_rules, declared_checks

_AGES = f"""
    select label as subject, '{{today}}'::date - until::date - 1 as empty_days
    from ({watermarks_query()})
    qualify until > max(until) over () - interval {RETIRED_AFTER.days} days
"""
_COVERAGE = """
    select 'the last 7 days' as subject,
        round(100 * sum(sampled_gpu_hours) / sum(gpu_hours), 1) as sampled_pct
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


@cache
def built_in_checks() -> tuple[Check, ...]:
    """Every publish must pass these. Some read models that are not published."""
    return tuple(check for check in _fixed_checks() if check.is_blocking)


@cache
def month_checks() -> tuple[Check, ...]:
    """Those that read a model which exists only while a month is built."""
    central = {model.name for model in (*fact_models(), *total_models())} | month_results().keys()
    inside = {model.name for model in month_models()} - central
    return tuple(check for check in built_in_checks() if check.reads & inside)


def published_checks(settings: Settings, today: date) -> list[Check]:
    """All that can run on the warehouse. Their names and views do not depend on the arguments."""
    views = {view.name for view in VIEWS}
    fixed = (check for check in _fixed_checks() if check.reads <= views)
    return [*fixed, *advisory_checks(settings, today)]


def _fixed_checks() -> list[Check]:
    checks = []
    for file in sorted((MODELS_FOLDER / "checks").glob("[!.]*.sql")):
        query = file.read_text(encoding="utf-8")
        reads = tables_read(query)
        view = "ledger" if "ledger" in reads else min(reads)
        promise = query.splitlines()[0].removeprefix("-- ")
        checks.append(Check(file.stem, view, promise, query, is_blocking=True))
    return checks + [check for view in VIEWS for check in declared_checks(view)]


def advisory_checks(settings: Settings, today: date) -> list[Check]:
    """Checks of the user's data. They only warn, unless `[quality] blocking` lists them."""
    limits = settings.quality
    checks = [
        Check(
            "freshness",
            "ledger",
            "Each kind of data is recent.",
            _outside(
                _AGES.format(today=today), "empty_days", at_most=settings.alerts.stale_days - 1
            ),
            remedy="Run `gpuledger collect`, or load newer files.",
        ),
        Check(
            "telemetry_coverage",
            "daily_coverage",
            "Samples cover the last 7 days of GPU time.",
            _outside(_COVERAGE, "sampled_pct", at_least=limits.min_coverage_pct),
            remedy="Load GPU samples. The `daily_coverage` view shows which hosts lack them.",
        ),
        Check(
            "unowned_spend",
            "ledger",
            "The last 30 days of GPU time have a team.",
            _share_over("unowned_pct", "team = 'unowned'", limits.max_unowned_pct),
            remedy="The `unowned_spend` view suggests the [[teams.rules]] to add.",
        ),
        Check(
            "unmatched_spend",
            "ledger",
            "The last 30 days of rented GPU time are matched to hosts.",
            _share_over(
                "unmatched_pct", "host is null and run_id is null", limits.max_unmatched_pct
            ),
            remedy="`gpuledger status` lists the unmatched machines, with the fix.",
        ),
        Check(
            "invoices_tie",
            "reconciliation",
            "The exports add up to the invoices.",
            _outside(_INVOICES, "gap", at_most=0),
            remedy="Load the final export, and check [[finance.invoices]].",
        ),
    ]
    return [replace(check, is_blocking=check.name in limits.blocking) for check in checks]


def _share_over(name: str, condition: str, limit_pct: float) -> str:
    return _outside(_SHARE_OF_SPEND.format(name=name, condition=condition), name, at_most=limit_pct)


def _outside(
    query: str, name: str, at_least: float | None = None, at_most: float | None = None
) -> str:
    """The rows of a query, which has a `subject` column, whose measure is out of bounds."""
    measure = Column(name, "DOUBLE", "", at_least=at_least, at_most=at_most)
    return broken_rules(f"({query})", [measure], prefix="subject || ': '")
