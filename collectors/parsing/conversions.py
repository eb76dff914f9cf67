"""SQL that turns a cell's text into a typed value, or into NULL where it cannot be read.

Nothing is left to DuckDB's own guessing, which makes money a float, drops the leading zeros of
account ids, swaps day and month, and ignores a UTC offset in a cast to TIMESTAMP.
"""

import re
from collections.abc import Iterable
from typing import Literal

from gpuledger.models.database import literal
from gpuledger.models.schema import MONEY

DecimalMark = Literal["point", "comma", "probably point", "unclear"]

_POINTS_AS_THOUSANDS = r"-?[1-9]\d{0,2}(\.\d{3})+"
_COMMAS_AS_THOUSANDS = r"-?[1-9]\d{0,2}(,\d{3})+"
_ISO_WITHOUT_ZONE = r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?)?"
DAY_AND_MONTH_FIRST = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b"
ROUNDED_ID = r"\d([.,]\d+)?E\+\d\d"
"""A spreadsheet saves 123456789012 as 1.23457E+11."""
DAY_NUMBER = r"[45]\d{4}([.,]\d+)?"
"""A spreadsheet counts days from the end of 1899. These are the years 2009 to 2064."""
_NAMED_MONTH_FORMATS = [
    date + time
    for date in ("%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
    for time in ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f")
]
_OTHER_FORMATS = ["%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", *_NAMED_MONTH_FORMATS]


def has_no_zone(cell: str) -> str:
    zone_or_epoch = r"(Z|UTC|:\d\d(\.\d+)? ?[-+]\d\d(:?\d\d)?|^\d{9,13}(\.\d+)?)$"
    return f"if(ends_with({cell}, 'Z'), false, not regexp_matches({cell}, '{zone_or_epoch}'))"


def decimal_mark_of(separator: str, cells: Iterable[str]) -> DecimalMark:
    """Spreadsheets put semicolons between cells where the comma is the decimal mark."""
    has_comma = has_point = False
    for number in {
        match[0] for cell in cells if (match := re.search(r"\d[\d.,]*", "".join(cell.split())))
    }:
        if re.fullmatch(r"[\d.]+,\d+", number):
            has_comma |= separator == ";" or not re.fullmatch(_COMMAS_AS_THOUSANDS, number)
        elif re.fullmatch(r"[\d,]+\.\d+", number):
            has_point |= not re.fullmatch(_POINTS_AS_THOUSANDS, number)
    if has_comma != has_point:
        return "comma" if has_comma else "point"
    return "unclear" if separator == ";" else "probably point"


def to_money(cell: str, mark: DecimalMark) -> str:
    return _to_type(cell, mark, MONEY)


def to_number(cell: str, mark: DecimalMark, unit: str = "") -> str:
    return _to_type(f"rtrim({cell}, {literal(unit + ' ')})" if unit else cell, mark, "double")


def _to_type(cell: str, mark: DecimalMark, sql_type: str) -> str:
    value = f"try_cast({_with_decimal_point(cell, mark)} as {sql_type})"
    return f"coalesce({value}, try_cast({_without_thousands(cell, mark)} as {sql_type}))"


def without_adornment(cell: str) -> str:
    """Drops what a spreadsheet's number formats add: a currency sign, spaces and brackets."""
    bare = rf"regexp_replace(replace({cell}, chr(8722), '-'), '^([-(]?) ?[$€£¥] ?| ?[$€£¥]$', '\1')"
    signed = rf"regexp_replace({bare}, '^\((\d[^()]*)\)$|^(\d[\d.,]*)-$', '-\1\2')"
    gap = r"[ ''\x{2019}\x{202f}\x{2009}]"
    return f"""if(
        regexp_matches({signed}, '^-?\\d{{1,3}}({gap}\\d{{3}})+($|[.,]| [A-Z])'),
        regexp_replace({signed}, '(\\d){gap}(\\d)', '\\1\\2', 'g'), {signed})"""


def _with_decimal_point(cell: str, mark: DecimalMark) -> str:
    if mark.endswith("point"):
        return cell
    without_points = f"replace({cell}, '.', '')"
    return rf"""case
        when regexp_full_match({cell}, '(-?\d+|{_POINTS_AS_THOUSANDS}),\d+([eE][-+]?\d+)?')
            then replace({without_points}, ',', '.')
        when regexp_full_match({cell}, '{_POINTS_AS_THOUSANDS}')
            then {without_points if mark == "comma" else "null"}
        else {cell}
    end"""


def _without_thousands(cell: str, mark: DecimalMark) -> str:
    # `1,234` alone could be either convention.
    pattern = r"-?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})"
    if mark == "point":
        pattern += f"|{_COMMAS_AS_THOUSANDS}"
    return f"if(regexp_full_match({cell}, '{pattern}'), replace({cell}, ',', ''), null)"


def with_year_first(cell: str, date_order: str) -> str:
    """`date_order` is `dmy` or `mdy`."""
    year_first = r"\4-\3-\1" if date_order == "dmy" else r"\4-\1-\3"
    turned = f"regexp_replace({cell}, '{DAY_AND_MONTH_FIRST}', '{year_first}')"
    return rf"regexp_replace({turned}, '^(\d\d-\d\d?-\d\d?),?( |$)', '20\1\2')"


def from_day_number(cell: str) -> str:
    """To the second, since a saved file has few decimals."""
    seconds = f"round(try_cast(replace({cell}, ',', '.') as double) * 86400)"
    time = f"(timestamp '1899-12-30' + to_seconds({seconds}))::varchar"
    return f"if(regexp_full_match({cell}, '{DAY_NUMBER}'), {time}, {cell})"


def to_time(cell: str, timezone: str) -> str:
    """UTC."""
    with_zone = rf"regexp_replace({cell}, ' ([-+]\d\d:?\d\d)$', '\1')"
    formats = f"[{', '.join(map(literal, _OTHER_FORMATS))}]"
    return f"""case
        when {cell} like '____-__-__T__:__:__Z' then try_cast({cell} as timestamp)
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


def without_zero_fraction(cell: str) -> str:
    return rf"if(ends_with({cell}, '.0'), regexp_replace({cell}, '^(\d+)\.0$', '\1'), {cell})"


def is_rounded_id(cell: str) -> str:
    return f"if(contains({cell}, 'E+'), regexp_full_match({cell}, '{ROUNDED_ID}'), false)"


def to_json_object(cell: str) -> str:
    """Also reads an object without its braces, and a list of `key` and `value` pairs."""
    pairs = f"""from_json({cell}, '[{{"key": "VARCHAR", "value": "VARCHAR"}}]')"""
    return f"""case
        when starts_with({cell}, '{{') then if(json_valid({cell}), {cell}, null)
        when starts_with({cell}, '[') then try(to_json(map_from_entries({pairs}))::varchar)
        when json_valid('{{' || {cell} || '}}') then '{{' || {cell} || '}}'
    end"""
