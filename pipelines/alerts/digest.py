"""The weekly messages: each team's spend and actions, and each user's costliest waste."""

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from operator import itemgetter

from gpuledger.models.alert import Alert
from gpuledger.models.categories import CATEGORIES
from gpuledger.models.database import Row
from gpuledger.models.views.advice import TELLING_DAYS
from gpuledger.pipelines.alerts.links import page_address
from gpuledger.pipelines.alerts.situation import Situation, in_cents, query_file
from gpuledger.pipelines.alerts.state import Message
from gpuledger.reports import formats
from gpuledger.reports.categories import reason_label
from gpuledger.reports.formats import Unit
from gpuledger.reports.text import advice
from gpuledger.reports.text.alerts import explain_command

_RUNS_PER_USER = 3
_ACTIONS = f"""
    from recommendations
    where team = $team and realised_saving is null
        and month between strftime($last_day - 31, '%Y-%m') and strftime($last_day, '%Y-%m')
    qualify month = arg_max(month, (least(observed_days, {TELLING_DAYS}), month)) over ()
    order by monthly_saving desc nulls last, title limit 3
"""


def digests(now: Situation, open_alerts: Sequence[Alert]) -> Iterator[Message]:
    if (last_day := _end_of_week(now)) is None:
        return
    weeks = now.rows(query_file("team_weeks"), last_day=last_day)
    for team in dict.fromkeys(row["team"] for row in weeks):
        lines = [_spending(row) for row in weeks if row["team"] == team]
        lines += [f"Open: {alert.title}" for alert in open_alerts if alert.team == team][:5]
        lines += _actions(now, team, last_day)
        if address := page_address(now.settings.alerts, team):
            lines.append(f"See {address}")
        yield Message(
            team=team,
            rule=None,
            title=f"{team}: GPUs in the week to {formats.day(last_day)}",
            body="\n".join(lines),
        )


def user_digests(now: Situation) -> Iterator[Message]:
    """For each user whose waste in the week reaches the floor: their own costliest runs."""
    if (last_day := _end_of_week(now)) is None:
        return
    rows = now.rows(query_file("user_weeks"), last_day=last_day, most=_RUNS_PER_USER)
    for user, own in groupby(rows, itemgetter("user")):
        lines = []
        for unit, group in groupby(own, lambda row: Unit(row["is_priced"], row["currency"])):
            runs = list(group)
            if (waste := runs[0]["all_waste"]) >= now.floor(unit):
                lines.append(f"Your runs wasted {unit.phrase(waste)}. The costliest:")
                lines += (line for run in runs for line in _wasteful_run(now, unit, run))
        if lines:
            title = f"{user}: your GPU waste in the week to {formats.day(last_day)}"
            yield Message(team=None, rule=None, user=user, title=title, body="\n".join(lines))


def _wasteful_run(now: Situation, unit: Unit, run: Row) -> list[str]:
    name = f" ({run['name']})" if run["name"] else ""
    cause = formats.sentence_case(reason_label(run["reason"]))
    address = page_address(now.settings.alerts, run["team"], run["attempt_key"])
    return [
        f"{run['place']}. Run {run['run_id']}{name}: {unit.phrase(run['waste'])}. "
        f"{cause}. {CATEGORIES[run['category']].alert_step}",
        f"See {address or explain_command(run['run_id'])}",
    ]


def _end_of_week(now: Situation) -> date | None:
    """None where the data stopped over a week ago."""
    last_day = now.last_whole_day()
    return last_day if last_day and (now.day - last_day).days <= 7 else None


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
