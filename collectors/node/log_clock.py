"""Reads the times in a log: timestamps, and the elapsed time that progress bars show."""

from __future__ import annotations

import re
from collections.abc import Hashable
from datetime import datetime, timedelta
from typing import NamedTuple

_DAY_MS = 86_400_000
_EPOCH = datetime(1970, 1, 1)
_ANY_YEAR = 2001
UNDATED_START_MS = (datetime(_ANY_YEAR, 1, 1) - _EPOCH).days * _DAY_MS
_MAX_BARS = 1000

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME = re.compile(r"(?<![\d:])([012]\d):([0-5]\d):([0-5]\d)(?:[.,]\d+)?(Z|[+-]\d\d:?\d\d\b)?")
# What may stand before the time.
_DATES = [
    re.compile(date)
    for date in (
        r"(?P<year>20\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T _]$",
        r"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>20\d\d) $",
        r"(?<![\w/-])(?P<month>\d\d)[/-](?P<day>\d\d) $",
        r"\b[IWEF](?P<month>\d\d)(?P<day>\d\d) $",
        r"\b(?P<month>[A-Z][a-z]{2}) +(?P<day>\d\d?) $",
        # With a year of two digits, the order of day, month and year cannot be told.
        r"(?<![\w/-])\d\d[/-]\d\d[/-]\d\d $",
        r"^(?:\[rank\d+\]: ?)?\[?$",
    )
]
_PERIODS_MS = {"no_date": _DAY_MS, "no_year": 365 * _DAY_MS}


class Stamp(NamedTuple):
    clock: str
    at_ms: int


class Timestamps:
    """Carries times with no date past midnight, and dates with no year past New Year."""

    def __init__(self) -> None:
        self._latest_ms: dict[str, int] = {}

    def find(self, line: str) -> Stamp | None:
        for time in _TIME.finditer(line, 0, 200):
            before = line[max(0, time.start() - 20) : time.start()]
            date = next(filter(None, (each.search(before) for each in _DATES)), None)
            if date:
                return self._stamp(date.groupdict(), time)
        return None

    def _stamp(self, date: dict[str, str], time: re.Match[str]) -> Stamp | None:
        month = date.get("month", "1").lower()
        try:
            moment = datetime(
                int(date.get("year", _ANY_YEAR)),
                _MONTHS.index(month) + 1 if month.isalpha() else int(month),
                int(date.get("day", 1)),
                int(time[1]),
                int(time[2]),
                int(time[3]),
            )
        except ValueError:
            return None
        at_ms = (moment - _EPOCH) // timedelta(milliseconds=1)
        if "year" in date:
            return Stamp("utc", at_ms - _offset_ms(time[4])) if time[4] else Stamp("local", at_ms)
        clock = "no_year" if date else "no_date"
        period_ms, latest_ms = _PERIODS_MS[clock], self._latest_ms.get(clock, at_ms)
        # A line may be a little out of order. One that is far behind belongs to the next period.
        at_ms -= (at_ms - latest_ms + period_ms // 24) // period_ms * period_ms
        self._latest_ms[clock] = at_ms
        return Stamp(clock, at_ms)


def _offset_ms(zone: str) -> int:
    if zone == "Z":
        return 0
    return int(zone[0] + "1") * (int(zone[1:3]) * 60 + int(zone[-2:])) * 60_000


class Stopwatch:
    """Joins the elapsed times of a log's bars, which nest, follow one another and start again.

    Time between two bars is not seen, so it runs slow.
    """

    def __init__(self) -> None:
        self._now_ms = UNDATED_START_MS
        self._bars: dict[Hashable, tuple[int, int]] = {}

    def read(self, bar: Hashable, elapsed_ms: int) -> Stamp:
        began_ms, before_ms = self._bars.get(bar, (self._now_ms, 0))
        if elapsed_ms < before_ms / 2:
            began_ms = self._now_ms
        if len(self._bars) > _MAX_BARS:
            self._bars.clear()
        self._bars[bar] = (began_ms, elapsed_ms)
        return self.advance(max(0, began_ms + elapsed_ms - self._now_ms))

    def advance(self, duration_ms: int) -> Stamp:
        self._now_ms += duration_ms
        return Stamp("elapsed", self._now_ms)
