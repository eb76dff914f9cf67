"""The checks that follow from a view's declaration: its key, and its columns' rules."""

from collections.abc import Iterator, Sequence

from gpuledger.models.database import identifier, literal
from gpuledger.models.schema import MONTH_PATTERN, Column, Table
from gpuledger.pipelines.quality.check import Check

_BLOCKING = ("ledger_key", "ledger_ranges", "runs_key")
# A year of samples is billions of rows.
_NEWEST_SAMPLES = "(from samples where ts >= (select max(ts)::date from samples))"


def declared_checks(view: Table) -> Iterator[Check]:
    if view.key:
        name, key = f"{view.name}_key", ", ".join(map(identifier, view.key))
        rows = _NEWEST_SAMPLES if view.name == "samples" else view.name
        yield Check(
            name,
            view.name,
            "No two rows share a key.",
            f"select concat_ws(', ', {key}) || ': ' || count(*) || ' rows have this key.' "
            f"as problem from {rows} group by {key} having count(*) > 1",
            is_blocking=name in _BLOCKING,
        )
    if any(column.rules for column in view.columns):
        name = f"{view.name}_ranges"
        yield Check(
            name,
            view.name,
            "Each column holds what the data dictionary allows.",
            broken_rules(view.name, view.columns),
            is_blocking=name in _BLOCKING,
            remedy="Look for such values in the files that you loaded. If there are none, please "
            "report it.",
        )


def broken_rules(rows: str, columns: Sequence[Column], prefix: str = "''") -> str:
    """SQL that names the first rule that each row breaks, in one scan."""
    cases = " ".join(
        f"when {_breaks(column, kind)} then concat({prefix}, '{column.name} is ', "
        f"coalesce({identifier(column.name)}::varchar, 'NULL'), "
        f"{literal(f', and must be {wording}.')})"
        for column in columns
        for kind, wording in column.rules.items()
    )
    return f"select distinct case {cases} end as problem from {rows} where problem is not null"


def _breaks(column: Column, kind: str) -> str:
    name = identifier(column.name)
    low = "-inf" if column.at_least is None else column.at_least
    high = "inf" if column.at_most is None else column.at_most
    return {
        "not_null": f"{name} is null",
        "month": f"not regexp_matches({name}, {literal(MONTH_PATTERN)})",
        "values": f"{name} not in ({', '.join(map(literal, column.values))})",
        # DuckDB sorts NaN above infinity, so this catches it too.
        "bounds": f"{name}::double not between '{low}'::double and '{high}'::double",
    }[kind]
