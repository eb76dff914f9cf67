"""A month's recommended actions, for the terminal."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.models.views.advice import TELLING_DAYS
from gpuledger.reports import formats
from gpuledger.reports.render.tables import printable

A_MONTH = "a month"

_WIDTH = 100
_SHOWN_IN_FULL = 10


def describe(month: str, actions: Sequence[Row], earlier: Sequence[Row]) -> str:
    """`actions` are ranked. `earlier` are the month before's."""
    worth = [action for action in actions if action["monthly_saving"]]
    sections = [_headline(month, worth)]
    sections += [
        _in_full(f"{rank}.", action) for rank, action in enumerate(worth[:_SHOWN_IN_FULL], start=1)
    ]
    if rest := worth[_SHOWN_IN_FULL:]:
        sections.append(_smaller(rest))
    if spot := [action for action in actions if action["realised_saving"] is not None]:
        sections.append(_spot_results(spot))
    if unknown := [action for action in actions if action["monthly_saving"] is None]:
        sections += [
            "No figure yet, for want of an input",
            *(_in_full("-", action) for action in unknown[:_SHOWN_IN_FULL]),
        ]
        if more := unknown[_SHOWN_IN_FULL:]:
            sections.append(f"  {len(more):,} more are in `gpuledger advise --format csv`.")
    if followed := [action for action in earlier if action["next_month_waste_cost"] is not None]:
        sections.append(_results(followed[:_SHOWN_IN_FULL]))
    return printable("\n\n".join(sections))


def _money(action: Row, column: str) -> str:
    return formats.Unit(True, action["currency"]).phrase(action[column])


def _gain(is_cash: bool | None) -> str:
    return "in cash" if is_cash else "of freed capacity"


def period(actions: Sequence[Row]) -> str:
    """The period that the savings cover. A few days' savings are not scaled to a month."""
    days = max(action["observed_days"] for action in actions)
    return A_MONTH if days >= TELLING_DAYS else f"over the {formats.counted(days, 'day')} seen"


def is_about_the_same(before: Decimal, after: Decimal) -> bool:
    return abs(after - before) <= before / 20


def _headline(month: str, worth: Sequence[Row]) -> str:
    if not worth:
        return f"{formats.month(month)}: no action with a known saving was found."
    totals: dict[tuple[bool, str | None], Decimal] = defaultdict(Decimal)
    for action in worth:
        totals[bool(action["is_cash"]), action["currency"]] += action["monthly_saving"]
    sums = " and ".join(
        f"{formats.Unit(True, currency).phrase(total)} {_gain(is_cash)}"
        for (is_cash, currency), total in sorted(totals.items(), key=lambda item: not item[0][0])
    )
    count = formats.counted(len(worth), "action")
    return f"{formats.month(month)}: {count}, worth {sums} {period(worth)}."


def _in_full(marker: str, action: Row) -> str:
    facts = [f"Team {action['team']}"]
    if action["monthly_saving"]:
        facts += [
            f"{_money(action, 'monthly_saving')} {_gain(action['is_cash'])} {period([action])}",
            f"{action['confidence']} confidence",
        ]
    places = [
        f"{label} {action[column]}"
        for label, column in (("run", "run_id"), ("host", "host"), ("resource", "resource_id"))
        if action[column]
    ]
    if action["example_run_id"]:
        places.append(f"compare with run {action['example_run_id']}")
    lines = [f"{marker:>3} {action['title']}", f"    {', '.join(facts)}"]
    for label, text in (
        ("Seen:", action["evidence"]),
        ("Fix:", action["fix"]),
        ("Needs:", action["missing_input"]),
        ("See:", ", ".join(places)),
    ):
        lines += textwrap.wrap(
            text or "",
            _WIDTH,
            initial_indent=f"    {label:7}",
            subsequent_indent=" " * 11,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)


def _smaller(actions: Sequence[Row]) -> str:
    shown = actions[: 2 * _SHOWN_IN_FULL]
    lines = ["Smaller actions. `--team NAME` or `--format csv` gives their details."]
    lines += [
        f"{_money(action, 'monthly_saving'):>12} {'cash' if action['is_cash'] else 'capacity':8}  "
        f"{action['title']} ({action['team']})"
        for action in shown
    ]
    more = len(actions) - len(shown)
    return "\n".join(lines + [f"{'':12} and {more:,} more"] * bool(more))


def _spot_results(actions: Sequence[Row]) -> str:
    lines = ["What spot really saved this month, after lost work, against on-demand list prices"]
    lines += [
        f"{_money(action, 'realised_saving'):>12}  {action['title']} ({action['team']})"
        for action in actions
    ]
    return "\n".join(lines)


def _results(actions: Sequence[Row]) -> str:
    lines = [f"The waste behind the actions of {formats.month(actions[0]['month'])}, then and now"]
    for action in actions:
        before, after = action["waste_cost"], action["next_month_waste_cost"]
        is_same = is_about_the_same(before, after)
        change = "same" if is_same else "fell" if after < before else "rose"
        lines.append(
            f"{_money(action, 'waste_cost'):>12} {_money(action, 'next_month_waste_cost'):>10}"
            f"  {change}  {action['title']} ({action['team']})"
        )
    return "\n".join(lines)
