"""Finds times that a wrong clock gave: those in the future, or far from the rest of a source."""

from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.reports.formats import counted

# No NVIDIA GPU could be monitored before this, and a clock that was never set starts earlier.
_FIRST_DAY = date(2007, 1, 1)
_LONG_GAP = timedelta(days=366)
_ANY_SHARE_GAP = 5 * _LONG_GAP
_SMALL_SHARE = 0.1
_ADVICE = "Check the clock that wrote them."


def _last_day() -> date:
    """A local time that was taken as UTC may be up to a day ahead."""
    return datetime.now(UTC).date() + timedelta(days=1)


def stray_days(readings_by_day: Mapping[str, int]) -> set[str]:
    """Days are grouped at long gaps, and judged against the group with the most readings."""
    groups: list[list[date]] = []
    last_day = _last_day()
    for day in sorted(map(date.fromisoformat, readings_by_day)):
        if _FIRST_DAY <= day <= last_day:
            if not groups or day - groups[-1][-1] > _LONG_GAP:
                groups.append([])
            groups[-1].append(day)

    def size(group: list[date]) -> int:
        return sum(readings_by_day[str(day)] for day in group)

    main = max(reversed(groups), key=size, default=[])
    sound = {
        str(day)
        for group in groups
        if size(group) >= _SMALL_SHARE * size(main)
        and max(group[0] - main[-1], main[0] - group[-1]) < _ANY_SHARE_GAP
        for day in group
    }
    return readings_by_day.keys() - sound


def take_out_stray_records(connection: Connection, table_name: str) -> list[Row]:
    """Deletes them from a table of job records. Gives each source's `count` and `days`."""
    strays = f"""
        select rowid as number, source_id, if(is_future, latest, started_at)::date::varchar as day
        from (
            select rowid, source_id, started_at,
                greatest(started_at, if(outcome = 'running', null, ended_at)) as latest,
                latest::date > date '{_last_day()}' as is_future,
                quantile_disc(if(is_future, null, started_at), 0.5)
                    over (partition by source_id) as usual_at
            from {table_name}
        )
        where is_future or started_at < date '{_FIRST_DAY}'
            or started_at + interval {_ANY_SHARE_GAP.days * 2} days < usual_at
    """
    found = fetch_rows(
        connection,
        f"select source_id, count(*) as count, list(distinct day) as days from ({strays}) "
        "group by all",
    )
    if found:
        connection.execute(
            f"delete from {table_name} where rowid in (select number from ({strays}))"
        )
    return found


def stray_warning(count: int, noun: str, days: Collection[str]) -> str:
    dates = " to ".join(dict.fromkeys([min(days), max(days)]))
    return (
        f"left out {counted(count, noun)} dated {dates}, in the future or years from the rest. "
        f"{_ADVICE}"
    )
