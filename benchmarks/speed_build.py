"""The speed of `build`, and of starting up."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl
from fleet import FIRST_DAY, Fleet
from harness import Bench, Comparison, Cost, bare_scan, gpuledger, measure


def build_month(bench: Bench) -> Iterator[Comparison]:
    fleet = bench.fleet()
    home = bench.loaded_home(fleet)
    full = gpuledger("build", "--home", home)
    yield Comparison("build of 30 days", full, "a bare scan", bare_scan(home), 4)
    yield Comparison("the same with its slices kept", _after_slicing(home), "all of it", full)
    costs = bench.new_folder() / "costs.csv"
    fleet.costs(f"{FIRST_DAY:%Y-%m}").with_columns(cost=pl.lit("30.1")).write_csv(costs)
    gpuledger("ingest", costs, "--replace", "--home", home)
    restated = gpuledger("build", "--home", home)
    yield Comparison("build after a restated bill", restated, "a full build", full)


def build_week(bench: Bench) -> Iterator[Comparison]:
    home = bench.loaded_home(bench.fleet(days=7))
    full = gpuledger("build", "--home", home)
    yield Comparison("build of 7 days", full, "a bare scan", bare_scan(home), 6)
    again = gpuledger("build", "--home", home, repeats=3)
    yield Comparison("build with nothing new", again, "a full build", full, 0.25)
    (home / "gpuledger.toml").write_text("[build]\nmemory_limit_mb = 600\n")
    limited = gpuledger("build", "--full", "--home", home)
    yield Comparison("build with memory_limit_mb = 600", limited, "the default", full)


def new_day(bench: Bench) -> Iterator[Comparison]:
    short, long = (_after_a_new_day(bench, bench.fleet(64, days)) for days in (30, 395))
    yield Comparison("a new day after 1 month", short[1], "its full build", short[0])
    yield Comparison("a new day after 13 months", long[1], "its full build", long[0])
    yield Comparison("a new day after 13 months", long[1], "after 1 month", short[1], 2)


def year_of_runs(bench: Bench) -> Iterator[Comparison]:
    """It fails if a step over all months outgrows the default memory limit."""
    short, long = (_with_a_week_of_samples(bench, bench.fleet(days=days)) for days in (30, 395))
    yield Comparison("build of 13 months of runs and bills", long, "1 month", short)


def ten_times(bench: Bench) -> Iterator[Comparison]:
    small = bench.fleet(256, 3)
    few, many = (
        gpuledger("build", "--home", bench.loaded_home(fleet))
        for fleet in (small, replace(small, gpus=10 * small.gpus))
    )
    yield Comparison(f"build of {10 * small.gpus:,} GPUs", many, "a tenth of them", few, 12)
    small = bench.fleet(1024, 30)
    few, many = (_bill_alone(bench, replace(small, gpus=n * small.gpus)) for n in (1, 10))
    lines = 10 * len(small.hosts) * small.days * 24
    yield Comparison(f"build of {lines:,} bill lines", many, "a tenth of them", few, 12)


def start_up(bench: Bench) -> Iterator[Comparison]:
    home = bench.loaded_home(Fleet(64, 2))
    gpuledger("build", "--home", home)
    baseline = "importing duckdb", measure(sys.executable, "-c", "import duckdb", repeats=9)
    yield Comparison("--help", gpuledger("--help", repeats=9), *baseline, 2)
    query = gpuledger("sql", "from monthly_by_team", "--home", home, repeats=9)
    yield Comparison("a query on a mart", query, *baseline, 5)


def _after_slicing(home: Path) -> Cost:
    shutil.rmtree(home / "cache" / "batches", ignore_errors=True)
    (home / "warehouse.duckdb").unlink()
    return gpuledger("build", "--home", home)


def _after_a_new_day(bench: Bench, fleet: Fleet) -> tuple[Cost, Cost]:
    """The first build, and the one after a further day's samples, runs and bill."""
    home, exports = bench.loaded_home(fleet), bench.new_folder()
    full = gpuledger("build", "--home", home)
    replace(fleet, days=fleet.days + 1).write(exports, from_day=fleet.days)
    gpuledger("ingest", exports, "--home", home)
    return full, gpuledger("build", "--home", home)


def _with_a_week_of_samples(bench: Bench, fleet: Fleet) -> Cost:
    exports, home = bench.new_folder(), bench.new_folder()
    fleet.write(exports, first_sampled_day=fleet.days - 7)
    gpuledger("ingest", exports, "--home", home)
    return gpuledger("build", "--home", home)


def _bill_alone(bench: Bench, fleet: Fleet) -> Cost:
    folder = bench.new_folder()
    fleet.costs(f"{FIRST_DAY:%Y-%m}").write_csv(folder / "costs.csv")
    gpuledger("ingest", folder / "costs.csv", "--home", folder / "home")
    return gpuledger("build", "--home", folder / "home")


CASES = (build_month, build_week, new_day, year_of_runs, ten_times, start_up)
