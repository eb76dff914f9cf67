"""How a table is declared. Its types, comments, checks and data dictionary follow from that."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

DIMENSIONS = "MAP(VARCHAR, VARCHAR)"
MONEY = "DECIMAL(38,12)"
TEXT = "VARCHAR"
TIME = "TIMESTAMP"
MONTH_PATTERN = r"^\d{4}-(?:0[1-9]|1[0-2])$"


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    description: str
    values: tuple[str, ...] = ()
    """If given, the only values allowed. NULL is allowed too, unless `not_null` is set."""
    at_least: float | None = None
    at_most: float | None = None
    is_month: bool = False
    not_null: bool = False

    @property
    def rules(self) -> dict[str, str]:
        """What was declared, by kind, in words that complete "must be"."""
        limits = (("at least", self.at_least), ("at most", self.at_most))
        rules = {
            "not_null": "known" * self.not_null,
            "month": "a month" * self.is_month,
            "values": f"one of {', '.join(self.values)}" * bool(self.values),
            "bounds": " and ".join(f"{word} {each:g}" for word, each in limits if each is not None),
        }
        return {kind: wording for kind, wording in rules.items() if wording}


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """No two rows agree on all of these columns. NULL counts as a value."""
    key_note: str = ""
    """What a reader must know about the key, or why there is none."""

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def column_types(self) -> dict[str, str]:
        return {column.name: column.sql_type for column in self.columns}

    def pick(self, *names: str) -> tuple[Column, ...]:
        by_name = {column.name: column for column in self.columns}
        return tuple(by_name[name] for name in names)

    def column(self, name: str, **changes: Any) -> Column:
        return replace(self.pick(name)[0], **changes)

    def select_list(self, present: Collection[str] | None = None) -> str:
        """SQL for the columns in order and type. Those not in `present` become NULL."""
        return ", ".join(
            f'cast("{column.name}" as {column.sql_type}) as "{column.name}"'
            if present is None or column.name in present
            else f'cast(null as {column.sql_type}) as "{column.name}"'
            for column in self.columns
        )

    def select_no_rows(self) -> str:
        return f"select {self.select_list(present=())} where false"
