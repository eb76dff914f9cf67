"""The in-memory database that a step of a build runs in, and its share of the machine."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from gpuledger.models.database import (
    Connection,
    connect,
    fetch_value,
    identifier,
    read_parquet,
)
from gpuledger.models.engine.parameters import load_parameters
from gpuledger.models.engine.runner import define_macros
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings

# DuckDB's other optimizers cost more in planning than they save here. Joins run in the order
# written, so a wrong row estimate cannot turn one into a cross product.
_OPTIMIZERS = [
    *("expression_rewriter", "filter_pushdown", "join_filter_pushdown", "cte_inlining"),
    *("unused_columns", "column_lifetime", "empty_result_pullup", "deliminator"),
    "build_side_probe_side",
]
_LIBRARIES_MB = 250
# DuckDB uses more memory than it counts against its limit.
_DUCKDB_SHARE_OF_THE_REST = 0.65
_MB_PER_THREAD = 180
# With fewer rows than this for each, threads cost more than they save.
_ROWS_PER_THREAD = 20_000


@dataclass(frozen=True)
class Budget:
    memory_mb: int
    """For the work itself, after what the libraries take."""
    cores: int

    @classmethod
    def of(cls, settings: Settings) -> "Budget":
        return cls(settings.build.memory_limit_mb - _LIBRARIES_MB, os.cpu_count() or 1)

    @property
    def duckdb_mb(self) -> int:
        return round(self.memory_mb * _DUCKDB_SHARE_OF_THE_REST)

    def share(self, of_tasks: int) -> "Budget":
        return Budget(self.memory_mb // of_tasks, max(1, self.cores // of_tasks))

    def threads_for(self, rows: int) -> int:
        return max(1, min(self.cores, self.duckdb_mb // _MB_PER_THREAD, rows // _ROWS_PER_THREAD))


@dataclass(frozen=True)
class ParquetTable:
    """Rows on their way from one step to another."""

    column_types: Mapping[str, str]
    files: Sequence[Path]

    @property
    def query(self) -> str:
        casts = [(identifier(name), kind) for name, kind in self.column_types.items()]
        if not self.files:
            return f"select {', '.join(f'null::{k} as {name}' for name, k in casts)} where false"
        columns = ", ".join(f"{name}::{kind} as {name}" for name, kind in casts)
        return f"select {columns} from {read_parquet(self.files)}"


def types_of(connection: Connection, table: str) -> dict[str, str]:
    relation = connection.sql(f"from {table}")
    return dict(zip(relation.columns, map(str, relation.types), strict=True))


def for_parquet(column_types: Mapping[str, str]) -> str:
    """A select list. Parquet would round a HUGEINT, and money is counted in those."""
    return ", ".join(
        f"{identifier(name)}::{kind.replace('HUGEINT', 'DECIMAL(38,0)')} as {identifier(name)}"
        for name, kind in column_types.items()
    )


@contextmanager
def workspace(spill: Path, settings: Settings, budget: Budget, rows: int) -> Iterator[Connection]:
    """It has the macros and the settings' tables. `rows` is roughly how many it will work on."""
    try:
        with connect(spill) as connection:
            others = "select string_agg(name, ',') from duckdb_optimizers() where name not in ?"
            connection.execute(
                "set disabled_optimizers = ?", [fetch_value(connection, others, [_OPTIMIZERS])]
            )
            connection.execute(
                f"set memory_limit = '{budget.duckdb_mb}MB';"
                f"set threads = {budget.threads_for(rows)};"
                "set enable_external_file_cache = false;"
                # With a wrong row estimate, a nested-loop ASOF join would take quadratic time.
                "set asof_loop_join_threshold = 0"
            )
            define_macros(connection)
            load_parameters(connection, settings)
            yield connection
    except duckdb.OutOfMemoryException as error:
        raise GpuledgerError(
            "The build needs more memory than it may use. The warehouse was left as it was. Raise "
            "memory_limit_mb under [build] in gpuledger.toml."
        ) from error


@contextmanager
def lending_memory(connection: Connection, budget: Budget, keep_mb: int) -> Iterator[None]:
    """Spills the connection's tables, so that other work fits in the budget meanwhile."""
    connection.execute(f"set memory_limit = '{keep_mb}MB'")
    try:
        yield
    finally:
        connection.execute(f"set memory_limit = '{budget.duckdb_mb}MB'")
