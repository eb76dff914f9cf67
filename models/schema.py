"""How a table is declared. Its types, comments and data dictionary derive from the declaration."""

from collections.abc import Collection
from dataclasses import dataclass

MONEY = "DECIMAL(38,12)"
TEXT = "VARCHAR"
TIME = "TIMESTAMP"


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    description: str


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def column_types(self) -> dict[str, str]:
        return {column.name: column.sql_type for column in self.columns}

    def pick(self, *names: str) -> tuple[Column, ...]:
        by_name = {column.name: column for column in self.columns}
        return tuple(by_name[name] for name in names)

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
