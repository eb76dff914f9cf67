"""Runs whole commands for their CPU time and peak memory, on inputs that are generated once."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fleet import Fleet

# A child starts with its parent's peak memory, so a small process stands between.
_METER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""
_SCAN = """
import duckdb, sys
duckdb.execute('''
    select count(*), sum(util) from (
        select host, gpu_index, date_trunc('hour', ts), avg(util_pct) as util,
            max(mem_used_mib), avg(power_w)
        from read_parquet(?) group by all
    )''', [sys.argv[1]]).fetchall()
"""


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    peak_mb: float

    def __add__(self, following: "Cost") -> "Cost":
        return Cost(self.cpu_s + following.cpu_s, max(self.peak_mb, following.peak_mb))

    def __str__(self) -> str:
        return f"{self.cpu_s:.2f} CPU-s, {self.peak_mb:,.0f} MB"


@dataclass(frozen=True)
class Comparison:
    work: str
    cost: Cost
    baseline: str
    baseline_cost: Cost
    at_most: float | None = None
    """The target for the ratio of their CPU times."""

    def __str__(self) -> str:
        ratio = self.cost.cpu_s / self.baseline_cost.cpu_s
        verdict = ""
        if self.at_most is not None:
            verdict = (
                f" (at most {self.at_most:.3g}: {'met' if ratio <= self.at_most else 'MISSED'})"
            )
        return (
            f"{self.work}: {self.cost}\n"
            f"    {ratio:.2f} times {self.baseline}: {self.baseline_cost}{verdict}"
        )


def measure(*command: object, repeats: int = 1) -> Cost:
    """The cheapest of the repeats, since other work on the machine only ever adds time."""
    costs = []
    for _ in range(repeats):
        done = subprocess.run(
            [sys.executable, "-c", _METER, *map(str, command)], capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr}")
        cpu_s, peak_bytes = map(float, done.stdout.split())
        costs.append(Cost(cpu_s, peak_bytes / 1e6))
    return min(costs, key=lambda cost: cost.cpu_s)


def gpuledger(*arguments: object, repeats: int = 1) -> Cost:
    return measure(sys.executable, "-m", "gpuledger.pipelines.cli", *arguments, repeats=repeats)


def bare_scan(home: Path) -> Cost:
    """DuckDB alone, grouping the home's stored samples by GPU and hour."""
    return measure(sys.executable, "-c", _SCAN, home / "data" / "samples" / "*.parquet", repeats=2)


@dataclass(frozen=True)
class Bench:
    inputs: Path
    """Kept between runs, and never changed once made."""
    scratch: Path
    scale: float = 1

    def fleet(self, gpus: int = 1024, days: int = 30) -> Fleet:
        return Fleet(max(1, round(gpus * self.scale / 8)) * 8, days)

    def once(self, name: str, write: Callable[[Path], object]) -> Path:
        """A folder of inputs, which `write` fills unless an earlier run did."""
        folder = self.inputs / name
        if not folder.exists():
            self.inputs.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=self.inputs))
            write(draft)
            draft.rename(folder)
        return folder

    def exports(self, fleet: Fleet) -> Path:
        return self.once(fleet.name, fleet.write)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def loaded_home(self, fleet: Fleet) -> Path:
        """A home of the caller's own, with the fleet ingested and nothing built."""
        loaded = self.once(
            f"{fleet.name}-home",
            lambda home: gpuledger("ingest", self.exports(fleet), "--home", home),
        )
        return shutil.copytree(loaded, self.new_folder() / "home")
