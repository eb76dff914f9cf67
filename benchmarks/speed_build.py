"""The speed of `build`, and of starting up."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import polars as pl
from fleet import FIRST_DAY, Fleet
from harness import Bench, Comparison, Cost, bare_scan, gpuledger, measure


def build_month(bench: Bench) -> Iterator[Comparison]:
    fleet = bench.fleet()
    home = bench.loaded_home(fleet)
    full = gpuledger("build", "--home", home)
    yield Comparison("build of 30 days", full, "a bare scan", bare_scan(home), 15)
    costs = bench.new_folder() / "costs.csv"
    fleet.costs(f"{FIRST_DAY:%Y-%m}").with_columns(cost=pl.lit("30.1")).write_csv(costs)
    gpuledger("ingest", costs, "--replace", "--home", home)
    restated = gpuledger("build", "--home", home)
    yield Comparison("build after a restated bill", restated, "a full build", full)


def build_week(bench: Bench) -> Iterator[Comparison]:
    home = bench.loaded_home(bench.fleet(days=7))
    full = gpuledger("build", "--home", home)
    yield Comparison("build of 7 days", full, "a bare scan", bare_scan(home))
    again = gpuledger("build", "--home", home, repeats=3)
    yield Comparison("build with nothing new", again, "a full build", full, 0.25)
    (home / "gpuledger.toml").write_text("[build]\nmemory_limit_mb = 600\n")
    limited = gpuledger("build", "--full", "--home", home)
    yield Comparison("build with memory_limit_mb = 600", limited, "the default", full)


def dimensions(bench: Bench) -> Iterator[Comparison]:
    """Each run has five labels, and few runs have the same five."""
    fleet, folder, home = bench.fleet(days=7), bench.new_folder(), bench.new_folder()
    fleet.write(folder)
    sizes = {"project": 20, "model": 50, "product": 5, "customer": 200, "env": 3}
    labels = {
        name: pl.format(name + "{}", pl.col("run_id").hash(size) % size)
        for name, size in sizes.items()
    }
    for path in (folder / "runs").iterdir():
        pl.read_csv(path, infer_schema=False).with_columns(**labels).write_csv(path)
    gpuledger("ingest", folder, "--home", home)
    (home / "gpuledger.toml").write_text("".join(f"[dimensions.{name}]\n" for name in sizes))
    labelled, plain = (
        gpuledger("build", "--full", "--home", each, repeats=3)
        for each in (home, bench.loaded_home(fleet))
    )
    yield Comparison("build of 7 days with five dimensions", labelled, "no labels", plain, 1.1)


def new_day(bench: Bench) -> Iterator[Comparison]:
    yield from _new_day(bench, 64, sampled_days=395)


def new_day_large(bench: Bench) -> Iterator[Comparison]:
    """Only the last 30 days are sampled, since a year's readings would take an hour to make."""
    yield from _new_day(bench, 1024, sampled_days=30)


def dask_share(bench: Bench) -> Iterator[Comparison]:
    """What is left of a first build on the machine that starts it."""
    from distributed import LocalCluster

    fleet = bench.fleet(64, 395)
    local = gpuledger("build", "--home", bench.loaded_home(fleet))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        home = bench.loaded_home(fleet)
        left = gpuledger("build", "--scheduler", cluster.scheduler_address, "--home", home)
    yield Comparison("13 months on Dask, without the workers", left, "a local build", local, 0.15)


def ten_thousand_gpus(bench: Bench) -> Iterator[Comparison]:
    """It fails if a month, split by groups of hosts, outgrows the default memory limit."""
    home = bench.loaded_home(replace(bench.fleet(10_000), tick_s=300))
    full = gpuledger("build", "--home", home)
    yield Comparison(
        "a month of 10,000 GPUs, read every 5 minutes", full, "a scan", bare_scan(home)
    )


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


def _new_day(bench: Bench, gpus: int, sampled_days: int) -> Iterator[Comparison]:
    short, long = (_after_a_new_day(bench, bench.fleet(gpus, d), sampled_days) for d in (30, 395))
    yield Comparison("first build of 13 months", long[0], "that of 1 month", short[0])
    yield Comparison("a new day after 13 months", long[1], "after 1 month", short[1], 1.5)


def _after_a_new_day(bench: Bench, fleet: Fleet, sampled_days: int) -> tuple[Cost, Cost]:
    """The first build, and the one after a further day's samples, runs and bill."""
    history, next_day, home = (bench.new_folder() for _ in range(3))
    fleet.write(history, first_sampled_day=fleet.days - sampled_days)
    replace(fleet, days=fleet.days + 1).write(next_day, from_day=fleet.days)
    gpuledger("ingest", history, "--home", home)
    full = gpuledger("build", "--home", home)
    gpuledger("ingest", next_day, "--home", home)
    return full, gpuledger("build", "--home", home)


def _bill_alone(bench: Bench, fleet: Fleet) -> Cost:
    folder = bench.new_folder()
    fleet.costs(f"{FIRST_DAY:%Y-%m}").write_csv(folder / "costs.csv")
    gpuledger("ingest", folder / "costs.csv", "--home", folder / "home")
    return gpuledger("build", "--home", folder / "home")


CASES = (
    build_month,
    build_week,
    dimensions,
    new_day,
    new_day_large,
    dask_share,
    ten_thousand_gpus,
    ten_times,
    start_up,
)
