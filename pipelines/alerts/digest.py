"""A team's week in a few lines, with up to three actions."""

from collections.abc import Iterator, Sequence
from datetime import date

from gpuledger.models.alert import Alert
from gpuledger.models.database import Row
from gpuledger.models.views.advice import TELLING_DAYS
from gpuledger.pipelines.alerts.situation import Situation, in_cents, query_file
from gpuledger.pipelines.alerts.state import Message
from gpuledger.reports import formats
from gpuledger.reports.formats import Unit
from gpuledger.reports.text import advice

_ACTIONS = f"""
    from recommendations
    where team = $team and realised_saving is null
        and month between strftime($last_day - 31, '%Y-%m') and strftime($last_day, '%Y-%m')
    qualify month = arg_max(month, (least(observed_days, {TELLING_DAYS}), month)) over ()
    order by monthly_saving desc nulls last, title limit 3
"""


def digests(now: Situation, open_alerts: Sequence[Alert]) -> Iterator[Message]:
    last_day = now.last_whole_day()
    if last_day is None or (now.day - last_day).days > 7:
        return
    weeks = now.rows(query_file("team_weeks"), last_day=last_day)
    for team in dict.fromkeys(row["team"] for row in weeks):
        lines = [_spending(row) for row in weeks if row["team"] == team]
        lines += [f"Open: {alert.title}" for alert in open_alerts if alert.team == team][:5]
        yield Message(
            team=team,
            rule=None,
            title=f"{team}: GPUs in the week to {formats.day(last_day)}",
            body="\n".join([*lines, *_actions(now, team, last_day)]),
        )


def _spending(row: Row) -> str:
    unit, total = Unit(row["is_priced"], row["currency"]), row["total"]
    line = f"Used {unit.phrase(total)}, against {unit.phrase(row['before'])} the week before. "
    if row["unobserved"] == total:
        return line + "None of it was observed, so its waste is unknown."
    line += f"Waste: {unit.phrase(row['waste'])} ({formats.percent(row['waste'], total)})."
    unseen = f" Not observed: {formats.percent(row['unobserved'], total)}."
    return line + unseen * bool(row["unobserved"])


def _actions(now: Situation, team: str, last_day: date) -> Iterator[str]:
    for number, row in enumerate(now.rows(_ACTIONS, team=team, last_day=last_day), 1):
        worth = ""
        if row["monthly_saving"] is not None:
            saving = Unit(True, row["currency"]).phrase(in_cents(row["monthly_saving"]))
            gain = "saves" if row["is_cash"] else "frees capacity worth"
            worth = f" ({gain} {saving} {advice.period([row])})"
        yield f"{number}. {row['title']}{worth}. {row['fix']}"
