"""SQL that turns a cell's text into a typed value, or into NULL where it cannot be read.

Nothing is left to DuckDB's own guessing, which makes money a float, drops the leading zeros of
account ids, swaps day and month, and ignores a UTC offset in a cast to TIMESTAMP.
"""

import re
from collections.abc import Sequence
from typing import Literal

from gpuledger.models.database import literal
from gpuledger.models.schema import MONEY

DecimalMark = Literal["point", "comma", "unclear"]

_POINTS_AS_THOUSANDS = r"-?[1-9]\d{0,2}(\.\d{3})+"
_ISO_WITHOUT_ZONE = r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?)?"
DAY_AND_MONTH_FIRST = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4})"
_NAMED_MONTH_FORMATS = [
    date + time
    for date in ("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
    for time in ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f")
]
_OTHER_FORMATS = ["%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", *_NAMED_MONTH_FORMATS]


def has_no_zone(text: str) -> bool:
    return bool(re.fullmatch(f"{_ISO_WITHOUT_ZONE}|{DAY_AND_MONTH_FIRST}[ \\d:.APM]*", text))


def decimal_mark_of(separator: str, lines: Sequence[str]) -> DecimalMark:
    """Spreadsheets put semicolons between cells where the comma is the decimal mark."""
    if separator != ";":
        return "point"
    cells = {cell.strip('" ') for line in lines for cell in line.split(";")}
    if any(re.fullmatch(r"-?[\d.]+,\d+( ?[A-Za-z%]+|[eE][-+]?\d+)?", cell) for cell in cells):
        return "comma"
    with_point = (cell for cell in cells if re.fullmatch(r"-?\d+\.\d+", cell))
    is_clear = any(not re.fullmatch(_POINTS_AS_THOUSANDS, cell) for cell in with_point)
    return "point" if is_clear else "unclear"


def to_money(cell: str, mark: DecimalMark) -> str:
    value = f"try_cast({_with_decimal_point(cell, mark)} as {MONEY})"
    return f"coalesce({value}, try_cast({_without_thousands(cell)} as {MONEY}))"


def to_number(cell: str, mark: DecimalMark, unit: str = "") -> str:
    bare = f"rtrim({cell}, {literal(unit + ' ')})" if unit else cell
    value = f"try_cast({_with_decimal_point(bare, mark)} as double)"
    return f"coalesce({value}, try_cast({_without_thousands(bare)} as double))"


def _with_decimal_point(cell: str, mark: DecimalMark) -> str:
    if mark == "point":
        return cell
    without_points = f"replace({cell}, '.', '')"
    return rf"""case
        when regexp_full_match({cell}, '(-?\d+|{_POINTS_AS_THOUSANDS}),\d+([eE][-+]?\d+)?')
            then replace({without_points}, ',', '.')
        when regexp_full_match({cell}, '{_POINTS_AS_THOUSANDS}')
            then {without_points if mark == "comma" else "null"}
        else {cell}
    end"""


def _without_thousands(cell: str) -> str:
    # `1,234` alone could be either convention, so it stays unreadable.
    pattern = r"-?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})"
    return f"if(regexp_full_match({cell}, '{pattern}'), replace({cell}, ',', ''), null)"


def to_time(cell: str, timezone: str, date_order: str | None = None) -> str:
    """UTC. `date_order` is `dmy` or `mdy` for dates that do not start with the year."""
    if date_order:
        year_first = r"\4-\3-\1" if date_order == "dmy" else r"\4-\1-\3"
        cell = f"regexp_replace({cell}, '{DAY_AND_MONTH_FIRST}', '{year_first}')"
    with_zone = rf"regexp_replace({cell}, ' ([-+]\d\d:?\d\d)$', '\1')"
    formats = f"[{', '.join(map(literal, _OTHER_FORMATS))}]"
    return f"""case
        when regexp_full_match({cell}, '{_ISO_WITHOUT_ZONE}')
            then {from_local_time(f"try_cast({cell} as timestamp)", timezone)}
        when regexp_full_match({cell}, '{_ISO_WITHOUT_ZONE}(Z| UTC|\\+00(:?00)?)')
            then try_cast({cell} as timestamp)
        when regexp_full_match({cell}, '{_ISO_WITHOUT_ZONE} ?[-+]\\d\\d(:?\\d\\d)?')
            then timezone('UTC', try_cast({with_zone} as timestamptz))
        when regexp_full_match({cell}, '\\d{{9,10}}(\\.\\d+)?')
            then make_timestamp(try_cast(try_cast({cell} as decimal(28,6)) * 1000000 as bigint))
        when regexp_full_match({cell}, '\\d{{13}}') then epoch_ms(try_cast({cell} as bigint))
        when regexp_full_match({cell}, '\\d{{8}}')
            then {from_local_time(f"try_strptime({cell}, '%Y%m%d')", timezone)}
        else {from_local_time(f"try_strptime({cell}, {formats})", timezone)}
    end"""


def from_local_time(value: str, timezone: str) -> str:
    if timezone == "UTC":
        return value
    return f"timezone('UTC', timezone({literal(timezone)}, {value}))"


def to_json_object(cell: str) -> str:
    """Also reads an object without its braces, and a list of `key` and `value` pairs."""
    pairs = f"""from_json({cell}, '[{{"key": "VARCHAR", "value": "VARCHAR"}}]')"""
    return f"""case
        when starts_with({cell}, '{{') then if(json_valid({cell}), {cell}, null)
        when starts_with({cell}, '[') then try(to_json(map_from_entries({pairs}))::varchar)
        when json_valid('{{' || {cell} || '}}') then '{{' || {cell} || '}}'
    end"""
