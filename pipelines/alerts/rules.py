"""Runs the rules, for one day or day by day."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

from gpuledger.models.alert import Alert
from gpuledger.models.settings.alerts import Rule
from gpuledger.pipelines.alerts.finance_rules import budget, closed_month_changed, unused_commitment
from gpuledger.pipelines.alerts.links import links_of
from gpuledger.pipelines.alerts.regression import waste_regression
from gpuledger.pipelines.alerts.situation import Situation
from gpuledger.pipelines.alerts.staleness import stale_data
from gpuledger.pipelines.alerts.usage_rules import idle_instance, oom_loop

RULES: dict[Rule, Callable[[Situation], Iterable[Alert]]] = {
    "waste_regression": waste_regression,
    "idle_instance": idle_instance,
    "oom_loop": oom_loop,
    "budget": budget,
    "unused_commitment": unused_commitment,
    "stale_data": stale_data,
    "closed_month_changed": closed_month_changed,
}


def find_alerts(now: Situation) -> list[Alert]:
    """Every alert that is open on the day, the costliest first."""
    limits = now.settings.alerts
    watched = {key: each for key, each in now.open_alerts.items() if not has_lapsed(each, now.day)}
    now = replace(now, open_alerts=watched)
    alerts = [
        alert.model_copy(
            update={
                "owner": limits.owners.get(alert.team or "") or _owner(alert, now),
                "links": links_of(alert, now),
            }
        )
        for name, rule in RULES.items()
        if name not in limits.muted_rules
        for alert in rule(now)
    ]
    return sorted(alerts, key=lambda alert: (-abs(alert.amount or Decimal(0)), alert.id))


def has_lapsed(alert: Alert, day: date) -> bool:
    return alert.lapses_on is not None and alert.lapses_on <= day


def _owner(alert: Alert, now: Situation) -> str:
    is_owned = alert.team and alert.team != "unowned"
    return str(alert.team) if is_owned else now.settings.alerts.default_owner


def replay(now: Situation, since: date) -> Iterator[Alert]:
    """Each alert on the day that a daily run would have sent it."""
    open_alerts: dict[str, Alert] = {}
    told: set[tuple[str, str]] = set()
    for offset in range((now.day - since).days + 1):
        found = find_alerts(replace(now, day=since + timedelta(offset), open_alerts=open_alerts))
        open_alerts = {alert.id: alert for alert in found}
        yield from (alert for alert in found if (alert.id, alert.stage) not in told)
        told = {pair for pair in told if pair[0] in open_alerts}
        told |= {(alert.id, alert.stage) for alert in found}
