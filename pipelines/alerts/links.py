"""Addresses on the teams' pages for all the data, which the daily job writes before it alerts."""

from gpuledger.models.alert import Alert
from gpuledger.models.settings.alerts import Alerts
from gpuledger.pipelines.alerts.situation import Situation
from gpuledger.pipelines.storage.home import Home
from gpuledger.reports.pages.team_files import run_fragment, team_file_stem

_MOST_LINKS = 3
# Ids are used again, so take each one's latest attempt. A run inside a job is shown with that job.
_ATTEMPTS = f"""
    select attempt_key
    from (
        select run_id, arg_max(coalesce(allocation_key, attempt_key), started_at) as attempt_key
        from runs
        where list_contains($runs, run_id) and started_at < $cutoff
            and coalesce(allocation_key, attempt_key) in (
                select attempt_key from ledger where team = $team
            )
        group by run_id
    )
    group by attempt_key order by min(list_position($runs, run_id)) limit {_MOST_LINKS}
"""


def page_address(settings: Alerts, team: str, attempt_key: str | None = None) -> str | None:
    if not settings.base_url:
        return None
    page = f"{settings.base_url.rstrip('/')}/{team_file_stem(team)}.html"
    return page + run_fragment(attempt_key) if attempt_key else page


def links_of(alert: Alert, now: Situation) -> tuple[str, ...]:
    settings = now.settings.alerts
    if not (settings.base_url and alert.team):
        return ()
    keys = []
    if alert.runs:
        rows = now.rows(_ATTEMPTS, runs=list(alert.runs), team=alert.team, cutoff=now.cutoff)
        keys = [row["attempt_key"] for row in rows]
    return tuple(filter(None, (page_address(settings, alert.team, key) for key in keys or [None])))


def is_report_behind(home: Home) -> bool:
    report = home.reports / "report.html"
    return not report.exists() or report.stat().st_mtime < home.warehouse.stat().st_mtime
