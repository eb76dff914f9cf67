"""Alerts as plain text, and as JSON."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import TextIO

from gpuledger.models.alert import Alert
from gpuledger.reports import formats
from gpuledger.reports.render.tables import printable, write_json

_FIELDS = (
    *("id", "day", "rule", "team", "owner", "category", "amount", "currency", "gpu_hours"),
    *("title", "evidence", "runs", "next_step", "links"),
)
# Chat services refuse long messages.
_MOST_IN_FULL, _MOST_LISTED = 2, 8


def moment(at: datetime) -> str:
    return f"{formats.day(at)} {at:%H:%M} UTC"


def explain_command(name: str) -> str:
    return f"`gpuledger explain {'-- ' * name.startswith('-')}{shlex.quote(name)}`."


def announcement(alerts: Sequence[Alert]) -> tuple[str, str]:
    """The title and body for one team's new alerts of one rule."""
    first = alerts[0]
    parts = [
        "\n".join([*[alert.title] * (len(alerts) > 1), *_details(alert)])
        for alert in alerts[:_MOST_IN_FULL]
    ]
    parts += ["\n".join(_one_line_each(alerts[_MOST_IN_FULL:]))] * (len(alerts) > _MOST_IN_FULL)
    return _heading(first) + _and_more(alerts), "\n\n".join(parts)


def resolution(alerts: Sequence[Alert]) -> tuple[str, str]:
    return (
        f"Resolved. {_heading(alerts[0])}{_and_more(alerts)}",
        "\n".join(["No longer found:", *_one_line_each(alerts)]),
    )


def write_text(alerts: Sequence[Alert], out: TextIO) -> None:
    blocks = [
        "\n  ".join([f"{alert.day} {alert.rule}", _heading(alert), *_details(alert)])
        for alert in alerts
    ]
    out.write(printable("\n\n".join(blocks) or "No alerts.") + "\n")


def write_as_json(alerts: Sequence[Alert], out: TextIO) -> None:
    write_json(_FIELDS, ([getattr(alert, name) for name in _FIELDS] for alert in alerts), out)


def _heading(alert: Alert) -> str:
    return f"{alert.team or 'All teams'}: {alert.title}"


def _and_more(alerts: Sequence[Alert]) -> str:
    return f" (and {len(alerts) - 1} more)" * (len(alerts) > 1)


def _details(alert: Alert) -> list[str]:
    return [
        *alert.evidence,
        f"Next: {alert.next_step}",
        *(f"See {link}" for link in alert.links),
        f"Owner: {alert.owner}. Snooze: `gpuledger alerts --snooze {alert.id}`",
    ]


def _one_line_each(alerts: Sequence[Alert]) -> list[str]:
    lines = [f"{alert.title} [{alert.id}]" for alert in alerts[:_MOST_LISTED]]
    return lines + [f"And {len(alerts) - _MOST_LISTED} more."] * (len(alerts) > _MOST_LISTED)
