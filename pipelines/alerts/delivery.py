"""Tells each team what is new and what is resolved, once.

A message is stored before it is sent and deleted afterwards. A crash may repeat it, never lose it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

from gpuledger.models.alert import Alert
from gpuledger.models.database import Connection
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.freshness import read_watermarks
from gpuledger.models.settings import load_settings
from gpuledger.models.settings.alerts import Alerts, Rule
from gpuledger.pipelines.alerts.digest import digests, user_digests
from gpuledger.pipelines.alerts.routing import route_digest, routes_for, routes_of, send
from gpuledger.pipelines.alerts.rules import find_alerts, has_lapsed, replay
from gpuledger.pipelines.alerts.situation import Situation
from gpuledger.pipelines.alerts.state import (
    Message,
    OpenAlert,
    State,
    load_state,
    save_state,
    sole_sender,
)
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.formats import counted
from gpuledger.reports.text import alerts as alert_messages


@dataclass(frozen=True)
class Delivery:
    alerts: list[Alert]
    """Every open alert."""
    messages_sent: int
    unrouted: int
    """Open alerts that no route takes."""
    failure: str | None


def today() -> date:
    return datetime.now(UTC).date()


def preview(home: Home, as_of: date | None = None, since: date | None = None) -> list[Alert]:
    """Sends and stores nothing. A past day is evaluated without regard to what was sent."""
    with open_warehouse(home) as warehouse:
        if as_of is None and since is None:
            return find_alerts(_present(home, warehouse, load_state(home), today()))
        now = _present(home, warehouse, State(), today())
        # A source with no good pull yet may not have existed on a past day, so leave it out.
        pulls = {name: at for name, at in now.last_pulls.items() if at}
        now = replace(now, day=as_of or now.day, last_pulls=pulls)
        if since and since > now.day:
            raise GpuledgerError(f"--since {since} is after {now.day}. Give an earlier day.")
        return list(replay(now, since or now.day))


def deliver(home: Home, day: date | None = None, failed_run: str | None = None) -> Delivery:
    """`failed_run` describes a scheduled run that failed before its alerts step."""
    with open_warehouse(home) as warehouse, sole_sender(home) as state:
        now = replace(_present(home, warehouse, state, day or today()), failed_run=failed_run)
        alerts, settings = find_alerts(now), now.settings.alerts
        _queue_changes(state, alerts, settings, now.day, day or today())
        monday = now.day - timedelta(days=now.day.weekday())
        for_teams = any(route.weekly_digest for route in settings.routes)
        for_users = any(route.users for route in settings.routes)
        if state.digest_week != monday and (for_teams or for_users):
            state.digest_week = monday
            weekly = [
                *(digests(now, alerts) if for_teams else ()),
                *(user_digests(now) if for_users else ()),
            ]
            state.outbox += [each for each in weekly if routes_of(settings, each)]
        save_state(home, state)
        sent, failure = _empty_outbox(home, state, settings)
    unrouted = sum(not routes_for(settings, alert.team, alert.rule) for alert in alerts)
    return Delivery(alerts, sent, unrouted, failure)


def snooze(home: Home, alert_id: str, days: int) -> date:
    """Returns the day on which the snooze ends."""
    known = {alert.id for alert in preview(home)}
    with sole_sender(home) as state:
        if alert_id not in {*known, *state.open_alerts, *state.snoozed_until}:
            raise GpuledgerError(
                f"No open alert has the id {alert_id}. `gpuledger alerts --dry-run` lists them."
            )
        until = state.snoozed_until[alert_id] = today() + timedelta(days=days)
        if alert_id in state.open_alerts:
            state.open_alerts[alert_id].is_reminder_due = True
        save_state(home, state)
    return until


def _present(home: Home, warehouse: Connection, state: State, day: date) -> Situation:
    settings, store = load_settings(home.settings_file), Store(home)
    if store.is_simulated:  # treat the demo's last day as today
        until = max(row["until"] for row in read_watermarks(warehouse))
        day = (until - timedelta(seconds=1)).date()
    pulls = {name: store.collected.get(name, {}).get("collected_at") for name in settings.sources}
    return Situation(
        warehouse,
        settings,
        day,
        {key: each.alert for key, each in state.open_alerts.items()},
        {name: at and datetime.fromisoformat(at) for name, at in pulls.items()},
    )


def _queue_changes(
    state: State, alerts: list[Alert], settings: Alerts, day: date, clock_day: date
) -> None:
    state.snoozed_until = {key: end for key, end in state.snoozed_until.items() if end > clock_day}
    earlier, state.open_alerts = state.open_alerts, {}
    news = []
    for alert in alerts:
        entry = state.open_alerts[alert.id] = earlier.pop(alert.id, OpenAlert(alert=alert))
        entry.alert = alert
        is_due = entry.is_reminder_due or alert.stage not in entry.stages_sent
        is_heard = routes_for(settings, alert.team, alert.rule)
        if is_due and is_heard and alert.id not in state.snoozed_until:
            entry.stages_sent = [*entry.stages_sent, alert.stage]
            entry.is_reminder_due = False
            news.append(alert)
    resolved = [
        entry.alert
        for key, entry in earlier.items()
        if entry.stages_sent
        and key not in state.snoozed_until
        and entry.alert.rule not in settings.muted_rules
        and not has_lapsed(entry.alert, day)
    ]
    for (team, rule), group in _grouped(news).items():
        title, body = alert_messages.announcement(group)
        state.outbox.append(Message(team=team, rule=rule, title=title, body=body, is_warning=True))
    for (team, rule), group in _grouped(resolved).items():
        title, body = alert_messages.resolution(group)
        state.outbox.append(Message(team=team, rule=rule, title=title, body=body))


def _grouped(alerts: Iterable[Alert]) -> Mapping[tuple[str | None, Rule], list[Alert]]:
    groups = defaultdict(list)
    for alert in alerts:
        groups[alert.team, alert.rule].append(alert)
    return groups


def _empty_outbox(home: Home, state: State, settings: Alerts) -> tuple[int, str | None]:
    sent, failures = 0, {}
    for message in list(state.outbox):
        routes = routes_of(settings, message)
        title = "[Simulated] " * state.is_simulated + message.title
        marked = message.model_copy(update={"title": title})
        for route in routes:
            if route_digest(route) in message.delivered_to:
                continue
            try:
                send(route.for_user(message.user), marked)
            except GpuledgerError as error:
                failures[settings.routes.index(route) + 1] = str(error)
            else:
                sent += 1
                message.delivered_to.append(route_digest(route))
                save_state(home, state)
        if routes and all(route_digest(route) in message.delivered_to for route in routes):
            state.outbox.remove(message)
            save_state(home, state)
    if not failures:
        return sent, None
    causes = "\n".join(f"alerts.routes[{number}]: {why}." for number, why in failures.items())
    return sent, (
        f"Could not deliver {counted(len(state.outbox), 'message')}.\n{causes}\n"
        "Nothing is lost: the next `gpuledger alerts` tries again."
    )
