"""The one total of a month's savings, for wherever it is printed."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from gpuledger.models.database import Row


@dataclass(frozen=True)
class Savings:
    """In one currency. Folded actions count towards it."""

    currency: str | None
    cash: Decimal
    capacity: Decimal
    actions: list[Row]
    """Those with a figure."""


def total_savings(actions: Sequence[Row], rates: Sequence[Row] = ()) -> list[Savings]:
    """Takes all of a month's or a team's `recommendations`, and rows of `exchange_rates`.

    Gives one total in the reporting currency, and one for each currency that has no rate.
    """
    known = {(rate["month"], rate["currency"]): rate for rate in rates}
    priced: dict[str | None, list[tuple[Row, Decimal]]] = {}
    for action in actions:
        if saving := action["monthly_saving"]:
            own = {"reporting_currency": action["currency"], "rate": 1}
            rate = known.get((action["month"], action["currency"]), own)
            priced.setdefault(rate["reporting_currency"], []).append(
                (action, saving * rate["rate"])
            )
    totals = [
        Savings(
            currency,
            cash=sum((saving for action, saving in pairs if action["is_cash"]), Decimal(0)),
            capacity=sum((saving for action, saving in pairs if not action["is_cash"]), Decimal(0)),
            actions=[action for action, _ in pairs],
        )
        for currency, pairs in priced.items()
    ]
    return sorted(totals, key=lambda total: (-len(total.actions), total.currency or ""))
