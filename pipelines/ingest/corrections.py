"""What each load gave, and which earlier loads of a path a corrected file takes the place of."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from gpuledger.models.database import Connection, Row
from gpuledger.models.schema import Table
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.pipelines.ingest.loaded_files import Admission, options_of
from gpuledger.pipelines.storage.store import is_from
from gpuledger.reports.formats import counted

HAND_KEPT_COSTS = ("costs", "table")
_NOUNS = {SAMPLES: "reading", BILL_LINES: "bill line", ATTEMPT_RECORDS: "job record"}


@dataclass(frozen=True)
class Given:
    """One load's rows in one table."""

    table: Table
    rows: int
    first_at: datetime
    last_at: datetime
    cost: Decimal | None = None

    def __add__(self, other: "Given") -> "Given":
        return replace(
            self,
            rows=self.rows + other.rows,
            first_at=min(self.first_at, other.first_at),
            last_at=max(self.last_at, other.last_at),
            cost=None if self.cost is None else self.cost + (other.cost or 0),
        )

    def __str__(self) -> str:
        days = dict.fromkeys(f"{at:%Y-%m-%d}" for at in (self.first_at, self.last_at))
        billed = "" if self.cost is None else f" ({self.cost:,.2f} billed)"
        return f"{counted(self.rows, _NOUNS[self.table])} of {' to '.join(days)}{billed}"


def find_given(
    connection: Connection, queries: Iterable[tuple[Table, str]], source_ids: Collection[str]
) -> defaultdict[str, list[Given]]:
    """By source. Tables that have no dates are passed over."""
    found = defaultdict(list)
    for table, query in queries if source_ids else ():
        if table not in _NOUNS:
            continue
        # Late corrections and long jobs reach back into what an earlier export covered.
        end = "coalesce(ended_at, started_at)"
        first, last = {
            SAMPLES: ("ts", "ts"),
            BILL_LINES: ("greatest(started_at, (month || '-01')::timestamp)",) * 2,
            ATTEMPT_RECORDS: (f"if(origin = 'runs', started_at, {end})", end),
        }[table]
        cost = "sum(coalesce(billed_cost, effective_cost))" if table is BILL_LINES else "null"
        for source_id, *facts in connection.execute(
            f"select source_id, count(*), min({first}) as first_at, max({last}), {cost} "
            f"from ({query}) where {is_from(source_ids)} group by all having first_at is not null"
        ).fetchall():
            found[source_id].append(Given(table, *facts))
    return found


def describe(sources: Iterable[Row], given: Mapping[str, list[Given]]) -> str:
    totals: dict[Table, Given] = {}
    undated = []
    for source in sources:
        for each in given.get(source["source_id"], ()):
            totals[each.table] = totals[each.table] + each if each.table in totals else each
        if not given.get(source["source_id"]):
            undated.append(source)
    parts = list(map(str, totals.values()))
    if undated and not parts:
        rows = sum(source["rows_read"] or 0 for source in undated if source["tables"])
        is_counted = rows and BILL_LINES.name not in undated[0]["tables"]
        parts = [counted(rows, "row") if is_counted else f"its {undated[0]['label']}"]
    return " and ".join(parts)


def outdated(
    admission: Admission, given: Mapping[str, list[Given]], is_correction: bool
) -> list[Row]:
    """The rivals that are earlier forms of the file. The rest only passed through its path.

    With no --replace, that is only a load in another time zone whose whole span the file has.
    """
    new = _whole(given.get(admission.source["source_id"], []))
    hosts = {options_of(admission.source).get("host"), None}
    found = []
    for rival in admission.rivals:
        old = _whole(given.get(rival["source_id"], []))
        is_last = rival is admission.rivals[-1] and not (admission.is_known or admission.continues)
        if options_of(rival).get("host") not in hosts:
            continue
        if not (old and new):
            goes = is_correction and (not old or is_last) and not (old and old.table is BILL_LINES)
        elif not is_correction:
            first, last = (_rezoned(at, rival, admission.source) for at in _span(old))
            goes = new.first_at <= first and last <= new.last_at
        elif old.table is BILL_LINES:
            is_latest = rival is admission.rivals[-1]
            goes = _share(old, new) is not None or (is_latest and _is_redated(old, new))
        else:
            goes = not _precedes(old, new) if is_last else (_share(old, new) or 0) > 0.5
        found += [rival] * goes
    return found


def _whole(given: list[Given]) -> Given | None:
    return sum(given[1:], given[0]) if given else None


def _span(given: Given) -> tuple[datetime, datetime]:
    return given.first_at, given.last_at


def _precedes(old: Given, new: Given) -> bool:
    """A log that was rotated may repeat its last reading."""
    touches = old.table is SAMPLES and old.last_at == new.first_at < new.last_at
    return old.last_at < new.first_at or touches


def _share(old: Given, new: Given) -> float | None:
    """How much of the old span the new one covers. None if they do not meet."""
    shared = min(old.last_at, new.last_at) - max(old.first_at, new.first_at)
    if shared < timedelta(0):
        return None
    return shared / (old.last_at - old.first_at) if old.last_at > old.first_at else 1


def _is_redated(old: Given, new: Given) -> bool:
    """The same money under other dates, which are not simply the next day, week or month."""
    step = abs(new.first_at - old.last_at)
    is_next = old.last_at < new.first_at and step <= timedelta(days=31)
    return (old.rows, old.cost) == (new.rows, new.cost) and not is_next


def _rezoned(at: datetime, old: Row, new: Row) -> datetime:
    was, now = (ZoneInfo(options_of(each).get("timezone", "UTC")) for each in (old, new))
    local = at.replace(tzinfo=ZoneInfo("UTC")).astimezone(was)
    return local.replace(tzinfo=now).astimezone(ZoneInfo("UTC")).replace(tzinfo=None)
