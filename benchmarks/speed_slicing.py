"""The speed of the per-day step alone."""

import sys
from collections.abc import Iterator

from harness import Bench, Comparison, Cost, bare_scan, measure

_SLICE = """
import datetime, sys
from gpuledger.pipelines.transform.build import slice_days
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.progress import Progress
days = [datetime.date(2025, 3, day) for day in range(1, 31)]
slice_days(Home.at(sys.argv[1]), days, Progress())
"""


def slice_month(bench: Bench) -> Iterator[Comparison]:
    home = bench.loaded_home(bench.fleet())
    # The second run finds every day sliced, and so costs only the start and the plan.
    first, second = (measure(sys.executable, "-c", _SLICE, home) for _ in range(2))
    slicing = Cost(first.cpu_s - second.cpu_s, first.peak_mb)
    yield Comparison("slicing 30 days", slicing, "a bare scan", bare_scan(home))


CASES = (slice_month,)
