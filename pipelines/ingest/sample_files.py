"""Takes files of samples through their reader's fast path, small files of one kind together."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl

from gpuledger.collectors.parsing.reader import CleanSamples, NotCleanError, Reader, SampleFile
from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.ingest.samples import SampleDays, Spilled, Spiller
from gpuledger.pipelines.progress import Progress

_SMALL_BYTES = 1 << 20
_BYTES_PER_TASK = 12 << 20


@dataclass(frozen=True)
class Task:
    """Files that share their reader, layout and options. It can be sent to another process."""

    clean_samples: CleanSamples
    format: str
    files: list[SampleFile]
    spiller: Spiller


@dataclass(frozen=True)
class Outcome:
    files: list[SampleFile]
    spilled: list[Spilled] | None
    """None if the file is not clean, and the general reader must read it."""


def in_tasks(files: Iterable[tuple[Reader, SampleFile]], days: SampleDays) -> Iterator[Task]:
    small: defaultdict[object, list[tuple[Reader, SampleFile]]] = defaultdict(list)
    small_bytes = 0

    def task(alike: list[tuple[Reader, SampleFile]]) -> Task:
        reader = alike[0][0]
        assert reader.clean_samples
        return Task(reader.clean_samples, reader.format, [f for _, f in alike], days.spiller())

    for reader, file in files:
        size_bytes = file.path.stat().st_size
        if size_bytes >= _SMALL_BYTES:
            yield task([(reader, file)])
            continue
        small[reader.label, file.layout, file.options].append((reader, file))
        small_bytes += size_bytes
        if small_bytes >= _BYTES_PER_TASK:
            yield from map(task, small.values())
            small.clear()
            small_bytes = 0
    yield from map(task, small.values())


def run_tasks(
    tasks: Iterator[Task], scheduler: str | None, progress: Progress
) -> Iterator[Outcome]:
    """In order, on the cluster at `scheduler` if there is one. What it leaves undone runs here."""
    unfinished: deque[Task] = deque()

    def remembered(task: Task) -> Task:
        unfinished.append(task)
        return task

    if scheduler and (first := next(tasks, None)):
        from gpuledger.pipelines.executors import cluster

        sent = chain([remembered(first)], map(remembered, tasks))
        try:
            with cluster(scheduler, progress) as pool:
                for outcomes in pool.map(read_clean, sent):
                    unfinished.popleft()
                    yield from outcomes
        except GpuledgerError as error:
            trouble = str(error).splitlines()[0].partition(". ")[0].rstrip(".")
            progress.warn(f"{trouble}. The sample files are read on this machine instead.")
    for task in chain(unfinished, tasks):
        yield from read_clean(task)


def read_clean(task: Task) -> list[Outcome]:
    """Where a file is not clean, it is found by halving, so that the others stay together."""
    task.files[0].path.open("rb").close()  # a worker that lacks the home must say so
    files = [replace(file) for file in task.files]  # a failed try must leave no counts behind
    label = pl.lit(task.format, pl.Categorical)
    batches = (batch.with_columns(format=label) for batch in task.clean_samples(files))
    try:
        return [Outcome(files, task.spiller.spill(batches))]
    except NotCleanError:
        if len(files) == 1:
            return [Outcome(task.files, None)]
    halves = task.files[: len(files) // 2], task.files[len(files) // 2 :]
    return [outcome for half in halves for outcome in read_clean(replace(task, files=half))]
