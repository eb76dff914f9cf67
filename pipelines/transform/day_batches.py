"""Runs the models that work by day on a batch of days at a time, and keeps what they give.

A batch's results are stored under a digest of every row that they were made from, so a build
redoes only the batches whose inputs changed, and holds only one in memory.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import duckdb

from gpuledger.models.database import Connection, fetch_value, literal, read_parquet
from gpuledger.models.engine import runner
from gpuledger.models.engine.graph import Model, all_models, needed_for
from gpuledger.pipelines.storage.fingerprint import code_digest

# Enough to outweigh the planning of a batch's queries, and few enough to fit in memory.
GPU_DAYS_PER_BATCH = 8192
_MOST_DAYS_PER_BATCH = 32
_EPOCH = date(1970, 1, 1)


class DayBatches:
    def __init__(
        self, connection: Connection, slice_files: Sequence[Path], folder: Path, scratch: Path
    ) -> None:
        self._connection, self._folder, self._scratch = connection, folder, scratch
        self._days = _days_per_batch(connection)
        self._files: dict[str, dict[int, list[Path]]] = {"slices": defaultdict(list)}
        """For each table that is in files, those of each batch. A name stands for its content."""
        for path in slice_files:
            day = (date.fromisoformat(path.name[:10]) - _EPOCH).days
            self._files["slices"][day // self._days].append(path)
        folder.mkdir(parents=True, exist_ok=True)

    def run(self, models: Sequence[Model]) -> None:
        """Gives a view of each of these models that any other model reads."""
        steps = _with_their_views(models)
        inputs = sorted({name for step in steps for name in step.reads} - {s.name for s in steps})
        read_elsewhere = {n for m in all_models().values() if m not in models for n in m.reads}
        kept = [model.name for model in models if model.name in read_elsewhere]
        rules = code_digest(), duckdb.__version__, self._days, self._variables(steps)
        contents = [self._contents(name) for name in inputs]
        files: dict[str, dict[int, list[Path]]] = {name: {} for name in kept}
        # With no rows at all, an empty batch still gives the columns.
        for batch in sorted({batch for content in contents for batch in content} or {0}):
            made_from = rules, batch, [content.get(batch) for content in contents]
            digest = hashlib.sha256(repr(made_from).encode()).hexdigest()[:24]
            paths = {name: self._folder / f"{name}-{batch}-{digest}.parquet" for name in kept}
            if not all(path.exists() for path in paths.values()):
                self._make(batch, inputs, steps, paths)
            for name, path in paths.items():
                files[name][batch] = [path]
        self._files |= files
        for name in kept:
            rows = read_parquet(path for (path,) in files[name].values())
            self._connection.execute(f"create view {name} as from {rows}")

    def sweep(self) -> None:
        used = {p for table in self._files.values() for paths in table.values() for p in paths}
        for path in set(self._folder.iterdir()) - used:
            path.unlink()

    def _variables(self, steps: Sequence[Model]) -> list[tuple[str, str]]:
        """Macros that read variables are used only by the models that feed these."""
        sql = "".join(step.sql or "" for step in steps)
        names = sorted(set(re.findall(r"getvariable\('(\w+)'\)", sql)))
        return [(n, fetch_value(self._connection, f"select getvariable('{n}')")) for n in names]

    def _contents(self, table: str) -> dict[int, object]:
        """For each batch, what tells its rows of the table from any others."""
        if table in self._files:
            return {batch: [p.name for p in paths] for batch, paths in self._files[table].items()}
        # A row's hash is mixed again, so that cells that swap rows change the sum.
        digests = self._connection.execute(
            f"select floor(day / {self._days})::bigint, sum(hash(hash(*columns(*)))) "
            f"from {table} group by all"
        )
        return dict(digests.fetchall())

    def _make(
        self, batch: int, inputs: Sequence[str], steps: Sequence[Model], paths: dict[str, Path]
    ) -> None:
        """Temporary tables hide the whole ones under the same names."""
        execute = self._connection.execute
        for name in inputs:
            execute(f"create temp view {name} as {self._rows_of(name, batch)}")
        for step in steps:
            kind = "view" if runner.runs_as_view(step) else "table"
            runner.create(self._connection, step, f"temp {kind}")
        for name, path in paths.items():
            draft = self._scratch / path.name
            execute(f"copy {name} to {literal(draft)} (format parquet, compression lz4)")
            draft.replace(path)
        for step in reversed(steps):
            execute(f"drop {'view' if runner.runs_as_view(step) else 'table'} temp.{step.name}")
        for name in inputs:
            execute(f"drop view temp.{name}")

    def _rows_of(self, table: str, batch: int) -> str:
        if table not in self._files:
            first = batch * self._days
            return (
                f"from memory.main.{table} where day between {first} and {first + self._days - 1}"
            )
        if paths := self._files[table].get(batch):
            return f"from {read_parquet(paths)}"
        return f"from memory.main.{table} where false"


def _days_per_batch(connection: Connection) -> int:
    """A power of two, so that a growing fleet seldom has all its batches made again."""
    gpus = fetch_value(
        connection,
        "select max(gpus) from (select count(*) as gpus from core_sampled_gpus group by day)",
    )
    days = min(_MOST_DAYS_PER_BATCH, max(1, GPU_DAYS_PER_BATCH // (gpus or 1)))
    return 1 << (days.bit_length() - 1)


def _with_their_views(models: Sequence[Model]) -> list[Model]:
    wanted = {model.name for model in models}
    read: set[str] = set()
    steps = []
    for model in reversed(needed_for(wanted)):
        if model.name in wanted or (model.name in read and runner.runs_as_view(model)):
            steps.append(model)
            read |= model.reads
    return steps[::-1]
