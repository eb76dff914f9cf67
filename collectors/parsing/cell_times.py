"""Ambiguous dates and times. The rest of the file resolves them, or an option does."""

from collections.abc import Callable, Iterable, Sequence

from gpuledger.collectors.parsing import conversions
from gpuledger.collectors.parsing.conversions import DAY_AND_MONTH_FIRST, DAY_NUMBER
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.models.database import create_table, fetch_rows, fetch_value, identifier, literal
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import TEXT


def find_rewriting(
    reading: Reading, texts: str, is_month_first: bool = False
) -> Callable[[str], str]:
    """Builds SQL that rewrites a cell year first, judging by all the times in column `text`."""
    order = _date_order(reading, texts, is_month_first)
    has_day_numbers = _are_day_numbers(reading, texts)

    def rewritten(cell: str) -> str:
        cell = conversions.from_day_number(cell) if has_day_numbers else cell
        return conversions.with_year_first(cell, order) if order else cell

    return rewritten


def iso_spellings(reading: Reading, texts: Iterable[str]) -> dict[str, str]:
    """For readers that do not use `Cells`. Texts that are not times are left out."""
    create_table(reading.connection, "times", {"text": TEXT}, [{"text": text} for text in texts])
    rewritten = find_rewriting(reading, "from times")
    query = f"""
        select text, strftime({conversions.to_time("plain", "UTC")}, '%Y-%m-%dT%H:%M:%S')
            || if({conversions.has_no_zone("plain")}, '', 'Z') as iso
        from (select text, {rewritten("text")} as plain from times)
    """
    return {row["text"]: row["iso"] for row in fetch_rows(reading.connection, query) if row["iso"]}


def _are_day_numbers(reading: Reading, texts: str) -> bool:
    """Whether the numbers among the query's `text` are a spreadsheet's count of days."""
    query = f"""
        select bool_and(regexp_full_match(text, '{DAY_NUMBER}')) from ({texts})
        where regexp_full_match(text, '\\d{{1,7}}([.,]\\d+)?')
    """
    return bool(fetch_value(reading.connection, query))


def _date_order(reading: Reading, texts: str, is_month_first: bool) -> str | None:
    """Whether the dates in the query's `text` put the day or the month first, if there are any."""
    (found,) = fetch_rows(
        reading.connection,
        f"""
        select
            -- 26/03/13 may begin with its year.
            bool_or(first > 12 and len(year) = 4 or mark = '.') as has_day_first,
            bool_or(second > 12) as has_month_first,
            min(text) filter (first <> second or first > 12) as unclear,
            bool_or(first > 12) as has_no_month_first,
            -- With the month first, this would be the same day of several months.
            count(distinct first) > 1 and count(distinct second) = 1 as has_one_day,
            count(*) as dates
        from (
            select text, parts.first::int as first, parts.second::int as second, parts.mark,
                parts.year
            from (
                select text, regexp_extract(
                    text, '{DAY_AND_MONTH_FIRST}', ['first', 'mark', 'second', 'year']) as parts
                from ({texts}) where regexp_matches(text, '{DAY_AND_MONTH_FIRST}')
            )
        )
        """,
    )
    if not found["dates"]:
        return None
    if found["has_month_first"] and (found["has_day_first"] or found["has_no_month_first"]):
        raise GpuledgerError(
            f"{reading.file}: some of its dates have the day first and others the month. Save "
            "the file with dates as YYYY-MM-DD."
        )
    if found["has_day_first"] or found["has_month_first"]:
        return "mdy" if found["has_month_first"] else "dmy"
    if not found["unclear"] or (
        is_month_first and not (found["has_one_day"] or found["has_no_month_first"])
    ):
        return "mdy"
    if reading.options.date_order:
        return reading.options.date_order
    raise GpuledgerError(
        f"{reading.file}: dates such as {found['unclear']!r} could have the day or the month "
        "first. Give --date-order dmy or --date-order mdy."
    )


def settle_repeated_hour(reading: Reading, field: str, series: Sequence[str] | None) -> bool:
    """Whether a local time in `cells` lies in the hour that clocks repeat. If so, the table
    `repeated_<field>` gives each such `record` its time in `utc`, or NULL where none can be told.

    In a log, whose `series` fields tell one GPU from another, the clock is seen to step back.
    """
    time, zone = identifier(field), literal(reading.options.timezone)
    slot = f"time_bucket(interval 30 minutes, {time})"
    local = f"timezone({zone}, timezone('UTC', {{}}))"
    reading.connection.execute(
        f"""
        create or replace temp table repeats as
        select slot, min(other) as first_slot, max(other) as second_slot
        from (
            select slot, slot + to_minutes(unnest([-60, -30, 0, 30, 60])) as other
            from (select distinct {slot} as slot from cells where local_{field})
        )
        where {local.format("slot")} = {local.format("other")}
        group by slot having count(*) > 1
        """
    )
    if not fetch_value(reading.connection, "select count(*) from repeats"):
        return False
    is_second = {"first": "false", "second": "true", None: "null"}[reading.options.repeated_hour]
    if series is not None:
        is_second = f"""case
            when count(*) filter (steps_back) over log = 1
                then bool_or(steps_back) over (log order by record)
            when bool_or(steps_back) over log then {is_second}
            when bool_or(is_after) over log <> bool_or(is_before) over log
                then bool_or(is_after) over log
            else {is_second}
        end"""
    log = f"log as (partition by {', '.join(['year(near)', *map(identifier, series or ())])})"
    reading.connection.execute(
        f"""
        create or replace temp table repeated_{field} as
        with changes as (select min(first_slot) as near from repeats group by year(slot)),
        around as (
            select *,
                coalesce({time} < lag({time}) over (log order by record), false) as steps_back,
                slot is null and {time} < near as is_before,
                slot is null and {time} > near as is_after
            from cells
            join changes on {time} between near - interval 3 hours and near + interval 5 hours
            left join repeats on slot = {slot}
            where local_{field}
            window {log}
        )
        select record,
            case is_second when true then second_slot when false then first_slot end
                + ({time} - slot) as utc
        from (select *, ({is_second})::boolean as is_second from around window {log})
        where slot is not null
        """
    )
    return True
