"""Reads declared fields from a file into the typed table `cells`, and finds the bad rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gpuledger.collectors import conversions
from gpuledger.collectors.reader import Reading
from gpuledger.collectors.rows import Rows
from gpuledger.models.database import fetch_rows, fetch_value, identifier, literal
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import MONEY

_SQL_TYPES = {"money": MONEY, "number": "DOUBLE", "count": "DOUBLE", "time": "TIMESTAMP"}
_PREVIEW_ROWS = 50


@dataclass(frozen=True)
class Field:
    name: str
    kind: Literal["text", "money", "number", "count", "time"] = "text"
    headers: tuple[str, ...] = ()
    """The spellings of its header, if they differ from `name`. `sku.id` is also found as the key
    `id` in a column `sku` of nested records."""
    required: bool = False
    limits: tuple[float, float] = (-1e18, 1e18)
    unit: str = ""
    """A unit that may follow the number in the cell."""
    position: int | None = None
    """The column to take, where header keys could collide."""

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.headers or (self.name,)

    @property
    def expectation(self) -> str:
        low, high = self.limits
        bounds = f" from {low:g} to {high:g}" if high < 1e18 else ""
        return {
            "text": "is not allowed here",
            "money": "is not a clear amount of money, such as 1234.56",
            "number": f"is not a number{bounds}",
            "count": f"is not a whole number{bounds}",
            "time": "is not a time, such as 2026-03-30T14:00:00Z",
        }[self.kind]


@dataclass(frozen=True)
class RowRule:
    """A row is bad where `condition`, SQL over the typed fields, holds."""

    condition: str
    field: str
    complaint: str


ENDS_BEFORE_START = RowRule("ended_at < started_at", "ended_at", "is before the start")


def signature_of(fields: Sequence[Field]) -> tuple[tuple[str, ...], ...]:
    return tuple(field.spellings for field in fields if field.required)


class Cells:
    """Creates the table `cells`: the fields, `record`, and `problem`, which is NULL if all is well.

    `blank` is SQL for "this cell means no value", with `{0}` for the cell. With `is_utc`, times
    without a zone are UTC by the format's own definition, whatever --timezone says.
    With `is_month_first`, dates are month-first by definition, unless the file suggests otherwise.
    """

    def __init__(
        self,
        reading: Reading,
        fields: Sequence[Field],
        rules: Sequence[RowRule] = (),
        blank: str = "{0} in ('NULL', 'null')",
        is_utc: bool = False,
        has_quotes: bool = True,
        is_month_first: bool = False,
    ) -> None:
        self._reading = reading
        self._rows = Rows(reading, has_quotes)
        self._is_utc = is_utc
        self._is_month_first = is_month_first
        self._decimal_mark = conversions.decimal_mark_of(
            reading.layout.separator, reading.head.lines
        )
        self._timezone = "UTC" if is_utc else reading.options.timezone or "UTC"
        self._positions = {}
        self._nested_keys: dict[str, str] = {}
        for field in fields:
            position = field.position
            if position is None:
                position = reading.layout.position(*field.spellings)
            if position is None and "." in field.spellings[0]:
                parent, _, self._nested_keys[field.name] = field.spellings[0].partition(".")
                position = reading.layout.position(parent)
            if position is not None:
                self._positions[field.name] = position
            elif field.required:
                raise GpuledgerError(
                    f"{reading.file} has no column {field.spellings[0]}. Export it again with "
                    "that column."
                )
        self._fields = fields
        self._present = [field for field in fields if self.has(field.name)]
        self._text_sql = self._cleaned_text(blank)
        self._checks = [*self._field_checks(), *(rule for rule in rules if self.has(rule.field))]
        self._create_table()

    def has(self, field_name: str) -> bool:
        return field_name in self._positions

    def count(self, condition: str = "true") -> int:
        query = f"select count(*) from cells where {condition}"
        return int(fetch_value(self._reading.connection, query))

    def refuse_bad_rows(self) -> None:
        count, first = self._bad_rows()
        if count:
            others = f" {count - 1:,} more rows are bad too." if count > 1 else ""
            raise GpuledgerError(
                f"{self._reading.file}, {first}.{others} Correct the file or export it again."
            )
        self._reading.rows_read = self.count()

    def skip_bad_rows(self) -> None:
        count, first = self._bad_rows()
        if count:
            self._reading.connection.execute("delete from cells where problem is not null")
            rows = "1 bad row, at" if count == 1 else f"{count:,} bad rows, the first at"
            self._reading.skip_rows(count, f"{rows} {first}")
        self._reading.rows_read = self.count()

    def _bad_rows(self) -> tuple[int, str]:
        malformed_count, first = self._rows.malformed()
        bad_count = self.count("problem is not null")
        if bad_count and not malformed_count:
            (row,) = fetch_rows(
                self._reading.connection,
                "select record, problem.number, problem.text from cells "
                "where problem is not null order by record limit 1",
            )
            check = self._checks[row["number"]]
            column = self._reading.layout.columns[self._positions[check.field]]
            value = "the empty cell" if row["text"] is None else repr(row["text"][:60])
            first = (
                f"{self._rows.place_of(row['record'])}, column {column}: {value} {check.complaint}"
            )
        return malformed_count + bad_count, first

    def _cleaned_text(self, blank: str) -> str:
        """The rows with trimmed text, NULL for blanks, and no empty rows or repeated headers."""
        trimmed, cleaned = [], []
        for field in self._present:
            position, raw = self._positions[field.name], _raw(field.name)
            if self._is_native(field):
                trimmed.append(f"c{position} as {raw}")
                cleaned.append(raw)
            else:
                text = f"c{position}::varchar"
                if key := self._nested_keys.get(field.name):
                    text = f"json_extract_string(if(json_valid({text}), {text}, null), '$.{key}')"
                trimmed.append(f"trim({text}) as {raw}")
                cleaned.append(f"if({raw} = '' or {blank.format(raw)}, null, {raw}) as {raw}")
        is_row = " or ".join(f"{_raw(field.name)} is not null" for field in self._present)
        is_header = " and ".join(
            f"{_raw(field.name)}::varchar is not distinct from "
            + literal(self._reading.layout.columns[self._positions[field.name]])
            for field in self._present[:2]
        )
        return f"""
            select * from (
                select record, {", ".join(cleaned)}
                from (select record, {", ".join(trimmed)} from ({self._rows.sql}))
            )
            where ({is_row}) and not ({is_header})
        """

    def _is_native(self, field: Field) -> bool:
        """Parquet already has the right type. Money still goes through text, for its digits."""
        sql_type = self._rows.types.get(self._positions[field.name], "")
        if field.kind == "time":
            return sql_type.startswith("TIMESTAMP")
        is_numeric = bool(re.match("DOUBLE|FLOAT|DECIMAL|.*INT", sql_type))
        return field.kind in ("number", "count") and is_numeric

    def _field_checks(self) -> list[RowRule]:
        checks = []
        for field in self._present:
            name, (low, high) = identifier(field.name), field.limits
            is_valid = {
                "text": "true",
                "money": f"abs({name}) < 1e13",
                "number": f"{name} between {low} and {high}",
                "count": f"{name} between {low} and {high} and {name} = floor({name})",
                "time": f"{name} between '1990-01-01' and '2200-01-01'",
            }[field.kind]
            if field.required:
                checks.append(RowRule(f"{_raw(field.name)} is null", field.name, "needs a value"))
            is_bad = f"{_raw(field.name)} is not null and not coalesce({is_valid}, false)"
            checks.append(RowRule(is_bad, field.name, field.expectation))
        return checks

    def _create_table(self) -> None:
        preview = fetch_rows(self._reading.connection, f"{self._text_sql} limit {_PREVIEW_ROWS}")
        typed = []
        for field in self._fields:
            if not self.has(field.name):
                value = f"null::{_SQL_TYPES.get(field.kind, 'VARCHAR')}"
            elif field.kind == "time":
                value = self._time(field, [row[f"raw_{field.name}"] for row in preview])
            else:
                value = self._value(field)
            typed.append(f"{value} as {identifier(field.name)}")
        problems = " ".join(
            f"when {check.condition} then "
            f"{{'number': {number}, 'text': {_raw(check.field)}::varchar}}"
            for number, check in enumerate(self._checks)
        )
        names = ", ".join(identifier(field.name) for field in self._fields)
        self._reading.connection.execute(
            f"""
            drop table if exists reject_errors;
            drop table if exists reject_scans;
            create or replace temp table cells as
            select record, {names}, case {problems} end as problem
            from (select *, {", ".join(typed)} from ({self._text_sql}))
            """
        )

    def _value(self, field: Field) -> str:
        raw = _raw(field.name)
        if field.kind == "text":
            return raw
        if self._is_native(field):
            return f"{raw}::double"
        if field.kind == "money":
            return conversions.to_money(raw, self._decimal_mark)
        return conversions.to_number(raw, self._decimal_mark, field.unit)

    def _time(self, field: Field, preview: list[object]) -> str:
        raw = _raw(field.name)
        if self._is_native(field):
            if "ZONE" in self._rows.types[self._positions[field.name]]:
                return f"{raw}::timestamp"
            self._note_missing_zone()
            return conversions.from_local_time(f"{raw}::timestamp", self._timezone)
        texts = [text for text in preview if isinstance(text, str)]
        if any(map(conversions.has_no_zone, texts)):
            self._note_missing_zone()
        needs_order = not texts or any(re.match(conversions.DAY_AND_MONTH_FIRST, t) for t in texts)
        return conversions.to_time(raw, self._timezone, self._date_order if needs_order else None)

    def _note_missing_zone(self) -> None:
        if not self._is_utc and self._reading.options.timezone is None:
            self._reading.assumed_utc = True

    @cached_property
    def _date_order(self) -> str | None:
        """Whether the file's dates put the day or the month first. It is never guessed."""
        times = ", ".join(
            f"{_raw(field.name)}::varchar" for field in self._present if field.kind == "time"
        )
        (found,) = fetch_rows(
            self._reading.connection,
            f"""
            select
                bool_or(parts.first::int > 12 or parts.mark = '.') as has_day_first,
                bool_or(parts.second::int > 12) as has_month_first,
                min(text) filter (parts.first::int <> parts.second::int) as unclear,
                -- With the month first, this would be the same day of several months.
                count(distinct parts.first::int) > 1 and count(distinct parts.second::int) = 1
                    as has_one_day,
                count(*) as dates
            from (
                select text, regexp_extract(text, $pattern, ['first', 'mark', 'second']) as parts
                from (select unnest([{times}]) as text from ({self._text_sql}))
                where regexp_matches(text, $pattern)
            )
            """,
            {"pattern": conversions.DAY_AND_MONTH_FIRST},
        )
        is_shown = found["has_day_first"] or found["has_month_first"]
        if found["dates"] and self._is_month_first and not (is_shown or found["has_one_day"]):
            return "mdy"
        if found["unclear"] and found["has_day_first"] == found["has_month_first"]:
            raise GpuledgerError(
                f"{self._reading.file}: dates such as {found['unclear']!r} could have the day or "
                "the month first. Save the file with dates as YYYY-MM-DD."
            )
        if not found["dates"]:
            return None
        return "mdy" if found["has_month_first"] else "dmy"


def _raw(field_name: str) -> str:
    return identifier(f"raw_{field_name}")
