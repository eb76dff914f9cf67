"""What a check is, how to run one as SQL, and what came of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import duckdb

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.models.engine.graph import tables_read

MOST_SHOWN = 3


@dataclass(frozen=True)
class Check:
    name: str
    view: str
    """The view that it is listed under."""
    promise: str
    query: str
    """Selects the rows that break the promise. A column named `problem` says how, in a sentence."""
    is_blocking: bool = False
    remedy: str = "This is a fault in gpuledger, not in your files. Please report it."

    @property
    def reads(self) -> frozenset[str]:
        return tables_read(self.query)


@dataclass(frozen=True)
class Outcome:
    check: Check
    problems: tuple[str, ...]

    @property
    def blocks(self) -> bool:
        return bool(self.problems) and self.check.is_blocking

    def describe(self) -> str:
        heading = f"{'FAIL' if self.blocks else 'WARN'}  {self.check.name}: {self.check.promise}"
        return "\n      ".join([heading, *self.problems, self.check.remedy])


@dataclass(frozen=True)
class Verdict:
    outcomes: list[Outcome]
    rows_by_model: dict[str, int] = field(default_factory=dict)
    """The rows of each published view. Empty if a check stopped the build."""
    was_built: bool = False

    @property
    def blocking(self) -> list[str]:
        return [outcome.check.name for outcome in self.outcomes if outcome.blocks]


def run_checks(connection: Connection, checks: Iterable[Check]) -> list[Outcome]:
    """One query each, on whatever tables or views of those names the connection sees."""
    return [Outcome(check, _problems(connection, check)) for check in checks]


def _problems(connection: Connection, check: Check) -> tuple[str, ...]:
    try:
        rows = fetch_rows(connection, f"from ({check.query}\n) limit {MOST_SHOWN}")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        return (f"It could not be run: {str(error).splitlines()[0]}",)
    return tuple(map(_in_words, rows))


def _in_words(row: Row) -> str:
    return row.get("problem") or ", ".join(f"{name} {value}" for name, value in row.items())
