"""Whether a week's share stands out from the four weeks before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

WEEK, BASELINE = 7, 28
_MIN_WEEKS, _MIN_DAYS = 3, 6


@dataclass(frozen=True)
class Comparison:
    usual_share: float
    share: float
    total: float
    """The week's spend, of which `share` is a part."""
    deviation: float
    """The standard deviation of `rise` in an ordinary week."""
    broad_rise: float
    """The rise with the week's worst day replaced by the mean of the other six."""

    @property
    def rise(self) -> float:
        return self.share - self.usual_share

    @property
    def excess(self) -> float:
        return self.rise * self.total

    def stands_out(self, deviations: float) -> bool:
        """Waste is bursty, so a rise caused by a single day needs twice the deviations."""
        bar = deviations * self.deviation
        return self.rise > 2 * bar or (self.rise > bar and self.broad_rise > 0.8 * bar)


def compare(wastes: Sequence[float], totals: Sequence[float]) -> Comparison | None:
    """Takes 35 days, oldest first. None where there is too little to compare."""
    before, total = totals[:BASELINE], sum(totals[BASELINE:])
    weeks = sum(any(before[start : start + WEEK]) for start in range(0, BASELINE, WEEK))
    active_days = sum(map(bool, before))
    if not total or weeks < _MIN_WEEKS or active_days < _MIN_DAYS:
        return None
    usual = sum(wastes[:BASELINE]) / sum(before)
    # Weighted by spend, so an extreme share on a quiet day counts for little.
    surprises = [waste - usual * spent for waste, spent in zip(wastes, totals, strict=True)]
    surprises, this_week = surprises[:BASELINE], surprises[BASELINE:]
    variance = max(_from_days(surprises, before), _from_weeks(surprises, weeks))
    usual_total = sum(before) / weeks
    # A week with little work is less steady; and the usual share is itself an estimate.
    variance *= max(1, usual_total / total) + 1 / weeks
    # A variance from few days is uncertain, so widen it (Student's t, to first order).
    widening = 1 + 2.5 / active_days
    return Comparison(
        usual,
        share=sum(wastes[BASELINE:]) / total,
        total=total,
        deviation=widening * sqrt(variance) / usual_total,
        broad_rise=sum(sorted(this_week)[:-1]) / total * WEEK / (WEEK - 1),
    )


def _from_days(surprises: list[float], totals: Sequence[float]) -> float:
    """A week's variance if days are independent. Each week has the same weekend, so the usual
    difference between weekdays is removed first."""
    variance = 0.0
    for weekday in range(WEEK):
        pairs = zip(surprises[weekday::WEEK], totals[weekday::WEEK], strict=True)
        values = [surprise for surprise, total in pairs if total]
        habit = sum(values) / len(values) if len(values) > 2 else 0
        squares = sum((value - habit) ** 2 for value in values)
        variance += squares / (BASELINE // WEEK - (len(values) > 2))
    return variance


def _from_weeks(surprises: list[float], weeks: int) -> float:
    """A week's variance from rolling 7-day windows, which captures long runs and bad weeks."""
    around = surprises + surprises[:WEEK]
    sums = [sum(around[start : start + WEEK]) for start in range(BASELINE)]
    return sum(each**2 for each in sums) / WEEK / (weeks - 1)
