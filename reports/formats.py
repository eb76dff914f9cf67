"""Numbers as people read them. Money is rounded here, for display, and nowhere earlier."""

from dataclasses import dataclass
from datetime import date
from decimal import ROUND_HALF_UP, Decimal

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

    def cell(self, amount: Decimal) -> str:
        """For a column whose heading gives the unit."""
        if not self.is_money:
            return hours(amount)
        cents = _to_cents(abs(amount))
        if amount and not cents:
            return f"under {self.prefix}0.01"
        return f"{'-' if amount < 0 else ''}{self.prefix}{cents:,}"

    def step(self, before: Decimal, after: Decimal) -> str:
        """The change between two totals as they are shown, so that a bridge adds up by hand."""
        return self.cell(_to_cents(after) - _to_cents(before))

    def phrase(self, amount: Decimal) -> str:
        """For a sentence, where cents on a large sum are noise."""
        if not self.is_money:
            return f"{hours(amount)} GPU-hours"
        if abs(amount) < 1000:
            return self.cell(amount)
        return f"{'-' if amount < 0 else ''}{self.prefix}{abs(amount).quantize(1, ROUND_HALF_UP):,}"


def _to_cents(amount: Decimal) -> Decimal:
    return amount.quantize(Decimal("0.01"), ROUND_HALF_UP)


def hours(amount: Decimal | float) -> str:
    return f"{amount:,.4f}" if 0 < abs(float(amount)) < 0.1 else f"{amount:,.2f}"


def percent(part: Decimal | float, whole: Decimal | float) -> str:
    if whole <= 0:
        return "n/a"
    share = 100 * float(part) / float(whole)
    if 0 < share < 0.1:
        return "<0.1%"
    return f"{share:.1f}%" if 0 < share < 10 or 99 < share < 99.95 else f"{share:.0f}%"


def day(value: date) -> str:
    return f"{value.day} {value:%b %Y}"


def month(text: str) -> str:
    return f"{date.fromisoformat(text + '-01'):%B %Y}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: list[str], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
