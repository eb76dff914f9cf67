"""Numbers as people read them. Money is rounded here, for display, and nowhere earlier."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import ROUND_FLOOR, ROUND_HALF_UP, Decimal, localcontext

MINUS = "\N{MINUS SIGN}"

_CENT = Decimal("0.01")
_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}


@dataclass(frozen=True)
class Unit:
    """What a part of the report is measured in: one currency, or GPU-hours that have no price."""

    is_money: bool
    currency: str | None = None

    @property
    def noun(self) -> str:
        return "GPU spend" if self.is_money else "GPU time"

    @property
    def prefix(self) -> str:
        return _SYMBOLS.get(self.currency or "", f"{self.currency} " if self.currency else "")

    @property
    def column(self) -> str:
        return "Spend" if self.is_money else "GPU-hours"

    @property
    def name(self) -> str:
        return (self.currency or "currency not stated") if self.is_money else "hours with no price"

    def cell(self, amount: Decimal) -> str:
        """For a column whose heading gives the unit."""
        if not self.is_money:
            return hours(amount)
        cents = to_cents(abs(amount))
        if amount > 0 and not cents:
            return f"<{self.prefix}0.01"
        return f"{MINUS if amount < 0 and cents else ''}{self.prefix}{cents:,}"

    def figure(self, amount: Decimal, beside: Decimal = Decimal(0)) -> str:
        """For a chart or a heading, where large sums are shown without decimals."""
        if max(abs(amount), beside) < 1000 or abs(amount) < 1:
            return self.cell(amount)
        return f"{MINUS * (amount < 0)}{self.prefix}{abs(amount).quantize(1, ROUND_HALF_UP):,}"

    def change(self, amount: Decimal) -> str:
        return "+" * (to_cents(amount) > 0) + self.cell(amount)

    def phrase(self, amount: Decimal) -> str:
        return self.figure(amount) + ("" if self.is_money else " GPU-hours")


def to_cents(amount: Decimal) -> Decimal:
    return amount.quantize(_CENT, ROUND_HALF_UP)


def cents_adding_up(amounts: Sequence[Decimal], total: Decimal | None = None) -> list[Decimal]:
    """Rounds down, then gives the cents that the rounded total needs to the largest remainders."""
    with localcontext(prec=50):
        if total is None:
            total = to_cents(sum(amounts, Decimal(0)))
        floors = [amount.quantize(_CENT, ROUND_FLOOR) for amount in amounts]
        by_remainder = sorted(range(len(amounts)), key=lambda at: floors[at] - amounts[at])
        for position in by_remainder[: int((total - sum(floors)) / _CENT)]:
            floors[position] += _CENT
    return floors


def hours(amount: Decimal | float) -> str:
    return f"{amount:,.4f}" if 0 < abs(float(amount)) < 0.1 else f"{amount:,.2f}"


def rate(per_million: Decimal | None, currency: str | None) -> str:
    """A unit cost, on the scale that suits it."""
    if per_million is None:
        return "not known"
    prefix = Unit(True, currency).prefix
    amount, per = (
        (per_million, "per million") if per_million < 1000 else (per_million / 10**6, "each")
    )
    return f"{prefix}{amount:,.{4 if 0 < amount < 0.1 else 2}f} {per}"


def percent(part: Decimal | float, whole: Decimal | float) -> str:
    if whole <= 0:
        return "n/a"
    share = 100 * float(part) / float(whole)
    if 0 < share < 0.1:
        return "<0.1%"
    places = 1 if 0 < abs(share) < 9.95 or 99 < share < 99.95 else 0
    return f"{MINUS if share < 0 else ''}{abs(share):,.{places}f}%"


def day(value: date) -> str:
    return f"{value.day} {value:%b %Y}"


def month(text: str) -> str:
    return f"{date.fromisoformat(text + '-01'):%B %Y}"


def short_month(text: str) -> str:
    return f"{date.fromisoformat(text + '-01'):%b %Y}"


def month_before(text: str) -> str:
    return (date.fromisoformat(text + "-01") - timedelta(days=1)).isoformat()[:7]


def sentence_case(text: str) -> str:
    """Unlike `str.capitalize`, it leaves GPU in capitals."""
    return text[:1].upper() + text[1:]


def toml_string(text: str) -> str:
    """For a line that users paste into their settings."""
    return json.dumps(text, ensure_ascii=False)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: list[str], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
