"""A month's recommended actions, for the terminal."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.models.views.advice import TELLING_DAYS
from gpuledger.reports import formats
from gpuledger.reports.queries.savings import total_savings
from gpuledger.reports.render.tables import printable

A_MONTH = "a month"

_WIDTH = 100
_SHOWN_IN_FULL = 10


def describe(
    month: str, actions: Sequence[Row], earlier: Sequence[Row], rates: Sequence[Row]
) -> str:
    """`actions` are ranked. `earlier` are the month before's."""
    worth = [action for action in actions if action["monthly_saving"]]
    # A small team's actions may all be folded, beside those of the company.
    shown = ([action for action in worth if not action["is_folded"]] or worth)[:_SHOWN_IN_FULL]
    sections = [f"{formats.month(month)}: {headline(actions, rates)}."]
    sections += [_in_full(f"{rank}.", action) for rank, action in enumerate(shown, start=1)]
    if rest := [action for action in worth if action not in shown]:
        sections.append(_smaller(rest, rates))
    if spot := [action for action in actions if action["realised_saving"] is not None]:
        sections.append(_spot_results(spot))
    if unknown := [action for action in actions if action["monthly_saving"] is None]:
        sections.append(_unpriced(unknown))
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


def headline(actions: Sequence[Row], rates: Sequence[Row] = ()) -> str:
    """The total of all these actions, in the same words in the terminal and the report."""
    totals = total_savings(actions, rates)
    if not totals:
        return "No action with a known saving was found"
    cash, capacity = (
        " and ".join(
            formats.Unit(True, total.currency).phrase(getattr(total, kind))
            for total in totals
            if getattr(total, kind)
        )
        for kind in ("cash", "capacity")
    )
    gains = [f"save {cash} in cash"] * bool(cash) + [f"free {capacity} of capacity"] * bool(
        capacity
    )
    worth = [action for total in totals for action in total.actions]
    return f"{formats.counted(len(worth), 'action')} would {' and '.join(gains)} {period(worth)}"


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


def _smaller(actions: Sequence[Row], rates: Sequence[Row]) -> str:
    lines = [
        f"Of that total, the other {headline(actions, rates)}.",
        "`--team NAME` or `--format csv` gives their details.",
    ]
    lines += [
        f"{_money(action, 'monthly_saving'):>12} {'cash' if action['is_cash'] else 'capacity':8}  "
        f"{action['title']} ({action['team']})"
        for action in actions
        if not action["is_folded"]
    ]
    return "\n".join(lines)


def _unpriced(actions: Sequence[Row]) -> str:
    needs = Counter(action["missing_input"] for action in actions)
    lines = [f"No figure yet for {formats.counted(len(actions), 'action')}, in `--format csv`"]
    lines += [f"{count:>12,}  Needs: {need}" for need, count in needs.most_common()]
    return "\n".join(lines)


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
