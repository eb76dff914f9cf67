"""The speed of `build`, and of starting up."""

import sys
from collections.abc import Iterator

from fleet import Fleet
from harness import Bench, Comparison, bare_scan, gpuledger, measure


def build_month(bench: Bench) -> Iterator[Comparison]:
    home = bench.loaded_home(bench.fleet())
    full = gpuledger("build", "--home", home)
    yield Comparison("build of 30 days", full, "a bare scan", bare_scan(home), 4)


def build_week(bench: Bench) -> Iterator[Comparison]:
    home = bench.loaded_home(bench.fleet(days=7))
    full = gpuledger("build", "--home", home)
    yield Comparison("build of 7 days", full, "a bare scan", bare_scan(home), 6)
    again = gpuledger("build", "--home", home, repeats=3)
    yield Comparison("build with nothing new", again, "a full build", full, 0.25)


def start_up(bench: Bench) -> Iterator[Comparison]:
    home = bench.loaded_home(Fleet(64, 2))
    gpuledger("build", "--home", home)
    baseline = "importing duckdb", measure(sys.executable, "-c", "import duckdb", repeats=9)
    yield Comparison("--help", gpuledger("--help", repeats=9), *baseline, 2)
    query = gpuledger("sql", "from monthly_by_team", "--home", home, repeats=9)
    yield Comparison("a query on a mart", query, *baseline, 5)


CASES = (build_month, build_week, start_up)
