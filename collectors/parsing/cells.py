"""Reads declared fields from a file into the typed view `cells`, and finds the bad rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gpuledger.collectors.parsing import cell_times, conversions
from gpuledger.collectors.parsing.layouts import split_line
from gpuledger.collectors.parsing.limits import FIRST_TIME, LAST_TIME
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.collectors.parsing.rows import Rows
from gpuledger.models.database import fetch_rows, fetch_value, identifier, literal
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import MONEY

_SQL_TYPES = {"money": MONEY, "number": "DOUBLE", "count": "DOUBLE", "time": "TIMESTAMP"}
_NO_NUMBER = ("text", "time")
_PREVIEW_LINES = 500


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
    is_id: bool = False
    """Text that may have been taken for a number, and saved as `123.0`."""
    position: int | None = None
    """The column to take, where header keys could collide."""
    is_extra: bool = False
    """A row with only such cells, as a note under the table has, counts as empty."""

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


def not_rounded(field: str) -> RowRule:
    """Rejects ids that a spreadsheet has rounded, since two of them could become equal."""
    return RowRule(
        conversions.is_rounded_id(field),
        field,
        "is an id that a spreadsheet has rounded. Import that column as text",
    )


ENDS_BEFORE_START = RowRule("ended_at < started_at", "ended_at", "is before the start")


def signature_of(fields: Sequence[Field]) -> tuple[tuple[str, ...], ...]:
    return tuple(field.spellings for field in fields if field.required)


class Cells:
    """Creates the view `cells`: the fields, `record`, and `problem`, which is NULL if all is well.

    `blank` is SQL for "this cell means no value", with `{0}` for the cell. With `is_utc`, times
    without a zone are UTC by the format's own definition, whatever --timezone says.
    With `is_month_first`, dates are month-first by definition, unless the file suggests otherwise.
    A log names the fields that tell its `series` apart, each of which is in order of time.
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
        series: Sequence[str] | None = None,
    ) -> None:
        self._reading = reading
        self._rows = Rows(reading, has_quotes)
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
        self._times = [field.name for field in self._present if field.kind == "time"]
        self._rules = [rule for rule in rules if self.has(rule.field)]
        self._text_sql = self._cleaned_text(blank)
        self._decimal_mark = reading.options.decimal_mark or self._find_decimal_mark()
        self._may_be_local = not is_utc and reading.options.timezone != "UTC"
        self._rewritten: dict[str, str] = {}
        self._repeating: list[str] = []
        # Clean files take one pass. Rare forms are tried only on the cells that it could not read.
        self._create_table()
        if self._rewrite_spreadsheet_forms(is_month_first):
            self._create_table()
        if self._timezone != "UTC":
            self._repeating = [
                name
                for name in self._times
                if cell_times.settle_repeated_hour(reading, name, series)
            ]
            if self._repeating:
                self._create_table()
        elif self._may_be_local and self._times:
            reading.assumed_utc = bool(self.count(" or ".join(f"local_{n}" for n in self._times)))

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
            self._reading.connection.execute(
                f"create or replace temp view cells as {self._all_cells} where problem is null"
            )
            rows = "1 bad row, at" if count == 1 else f"{count:,} bad rows, the first at"
            self._reading.skip_rows(count, f"{rows} {first}")
        self._reading.rows_read = self.count()

    def _bad_rows(self) -> tuple[int, str]:
        malformed_count, first = self._rows.malformed()
        bad_count = self.count("problem is not null")
        if bad_count and not malformed_count:
            numbers = [f.name for f in self._present if f.kind not in _NO_NUMBER]
            (row,) = fetch_rows(
                self._reading.connection,
                "select *, problem.number as number, problem.text as text from cells "
                "where problem is not null order by record limit 1",
            )
            check = self._checks[row["number"]]
            column = self._reading.layout.columns[self._positions[check.field]]
            value = "the empty cell" if row["text"] is None else repr(row["text"][:60])
            first = (
                f"{self._rows.place_of(row['record'])}, column {column}: {value} {check.complaint}"
            )
            is_unclear = re.fullmatch(r"-?\d[\d.]*[.,]\d+( ?[A-Za-z%]+)?", row["text"] or "")
            if is_unclear and check.field in numbers and row[check.field] is None:
                first += ". Give --decimal-mark point or --decimal-mark comma"
        return malformed_count + bad_count, first

    def _cleaned_text(self, blank: str) -> str:
        """The rows with trimmed text, NULL for blanks, and no empty rows or repeated headers."""
        trimmed, cleaned = [], []
        for field in self._present:
            position, raw = self._positions[field.name], _raw(field.name)
            if self._is_native(field):
                trimmed.append(f"c{position} as {raw}")
                # NaN slips through range checks, which DuckDB answers from a file's statistics.
                is_float = self._rows.types[position] in ("DOUBLE", "FLOAT")
                cleaned.append(f"if(isnan({raw}), null, {raw}) as {raw}" if is_float else raw)
            else:
                text = f"c{position}::varchar"
                if key := self._nested_keys.get(field.name):
                    text = f"json_extract_string(if(json_valid({text}), {text}, null), '$.{key}')"
                trimmed.append(f"{self._trimmed(text)} as {raw}")
                cleaned.append(f"if({raw} = '' or {blank.format(raw)}, null, {raw}) as {raw}")
        is_row = " or ".join(
            f"{_raw(field.name)} is not null" for field in self._present if not field.is_extra
        )
        is_header = " and ".join(
            f"{_raw(field.name)} is not distinct from "
            + literal(self._reading.layout.columns[self._positions[field.name]])
            for field in self._present[:2]
            if not self._is_native(field)
        )
        return f"""
            select * from (
                select record, {", ".join(cleaned)}
                from (select record, {", ".join(trimmed)} from ({self._rows.sql}))
            )
            where ({is_row}) and not ({is_header or "false"})
        """

    def _trimmed(self, text: str) -> str:
        """`trim` decodes every character, to find Unicode's other spaces."""
        if not self._reading.snapshot.is_ascii:
            return f"trim({text})"
        return f"if(starts_with({text}, ' ') or ends_with({text}, ' '), trim({text}), {text})"

    def _find_decimal_mark(self) -> conversions.DecimalMark:
        layout = self._reading.layout
        if layout.container != "delimited":
            return "probably point"
        positions = [self._positions[f.name] for f in self._present if f.kind not in _NO_NUMBER]
        lines = self._reading.head.lines[layout.lines_before_rows :][:_PREVIEW_LINES]
        rows = (split_line(line, layout.separator) for line in lines)
        cells = (row[n] for row in rows if len(row) >= len(layout.columns) for n in positions)
        return conversions.decimal_mark_of(layout.separator, cells)

    def _is_native(self, field: Field) -> bool:
        """Parquet already has the right type. Money still goes through text, for its digits."""
        sql_type = self._rows.types.get(self._positions[field.name], "")
        if field.kind == "time":
            return sql_type.startswith("TIMESTAMP")
        is_numeric = bool(re.match("DOUBLE|FLOAT|DECIMAL|.*INT", sql_type))
        return field.kind in ("number", "count") and is_numeric

    def _field_checks(self) -> list[RowRule]:
        checks = [
            RowRule(
                f"repeats_{name} and {identifier(name)} is null",
                name,
                f"came twice in {self._timezone}, when clocks went back. Add its UTC offset, or "
                "give --repeated-hour first or --repeated-hour second",
            )
            for name in self._repeating
        ]
        for field in self._present:
            name, (low, high) = identifier(field.name), field.limits
            is_valid = {
                "text": "true",
                "money": f"abs({name}) < 1e13",
                "number": f"{name} between {low} and {high}",
                "count": f"{name} between {low} and {high} and {name} = floor({name})",
                "time": f"{name} between '{FIRST_TIME}' and '{LAST_TIME}'",
            }[field.kind]
            if field.required:
                checks.append(RowRule(f"{_raw(field.name)} is null", field.name, "needs a value"))
            if field.kind != "text":
                is_bad = f"{_raw(field.name)} is not null and not coalesce({is_valid}, false)"
                checks.append(RowRule(is_bad, field.name, field.expectation))
        return checks

    def _create_table(self) -> None:
        self._checks = [*self._field_checks(), *self._rules]
        typed = [f"{self._value(field)} as {identifier(field.name)}" for field in self._present]
        kept = [identifier(field.name) for field in self._present]
        if self._may_be_local:
            kept += [f"{self._is_local(name)} as local_{name}" for name in self._times]
        joins = "".join(
            f"left join (select record, utc as utc_{name}, true as repeats_{name} "
            f"from repeated_{name}) using (record) "
            for name in self._repeating
        )
        plain = "".join(f", {cell} as plain_{name}" for name, cell in self._rewritten.items())
        problems = " ".join(
            f"when {check.condition} then "
            f"{{'number': {number}, 'text': {_raw(check.field)}::varchar}}"
            for number, check in enumerate(self._checks)
        )
        absent = [
            f"null::{_SQL_TYPES.get(field.kind, 'VARCHAR')} as {identifier(field.name)}"
            for field in self._fields
            if not self.has(field.name)
        ]
        query = f"""
            select record, {", ".join(kept)}, case {problems} end as problem
            from (
                select *, {", ".join(typed + absent)}
                from (select *{plain} from ({self._text_sql})) {joins}
            )
        """
        self._all_cells = f"select {', '.join(['*', *absent])} from {self._rows.keep(query)}"
        self._reading.connection.execute(f"create or replace temp view cells as {self._all_cells}")

    def _value(self, field: Field) -> str:
        raw = f"plain_{field.name}" if field.name in self._rewritten else _raw(field.name)
        if field.kind == "text":
            return conversions.without_zero_fraction(raw) if field.is_id else raw
        if field.kind == "time":
            value = self._time(field, raw)
            if field.name in self._repeating:
                return f"if(repeats_{field.name}, utc_{field.name}, {value})"
            return value
        if self._is_native(field):
            return f"{raw}::double"
        if field.kind == "money":
            return conversions.to_money(raw, self._decimal_mark)
        return conversions.to_number(raw, self._decimal_mark, field.unit)

    def _time(self, field: Field, raw: str) -> str:
        if not self._is_native(field):
            return conversions.to_time(raw, self._timezone)
        timezone = self._timezone if self._is_local(field.name) == "true" else "UTC"
        return conversions.from_local_time(f"{raw}::timestamp", timezone)

    def _is_local(self, name: str) -> str:
        sql_type = self._rows.types.get(self._positions[name], "")
        if sql_type.startswith("TIMESTAMP"):
            return "false" if "ZONE" in sql_type else "true"
        return conversions.has_no_zone(_raw(name))

    def _rewrite_spreadsheet_forms(self, is_month_first: bool) -> bool:
        """Whether any cell that was not read is in a form that a second pass can read."""
        if not self.count("problem is not null"):
            return False
        times = [f for f in self._present if f.kind == "time" and not self._is_native(f)]
        is_date = f"regexp_matches(problem.text, '{conversions.DAY_AND_MONTH_FIRST}')"
        is_number = f"regexp_full_match(problem.text, '{conversions.DAY_NUMBER}')"
        if times and self.count(f"{is_date} or {is_number}"):
            cells = ", ".join(_raw(field.name) for field in times)
            texts = f"select unnest([{cells}]) as text from ({self._text_sql})"
            rewritten = cell_times.find_rewriting(self._reading, texts, is_month_first)
            self._rewritten = {field.name: rewritten(_raw(field.name)) for field in times}
        if self._rewritten or self.count(
            f"problem.text <> {conversions.without_adornment('problem.text')}"
        ):
            for field in self._present:
                if field.kind not in _NO_NUMBER and not self._is_native(field):
                    self._rewritten[field.name] = conversions.without_adornment(_raw(field.name))
        return bool(self._rewritten)


def _raw(field_name: str) -> str:
    return identifier(f"raw_{field_name}")
