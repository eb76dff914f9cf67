"""A simulated fleet of any size, written quickly in the plain formats.

Hosts have 8 GPUs, read every 30 s with jitter and dropouts, and are billed by the hour. 1,024 GPUs
give about 88 million readings and 104,000 runs in 30 days. A longer fleet starts like a shorter.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

FIRST_DAY = date(2025, 3, 1)
_START_S = (FIRST_DAY - date(1970, 1, 1)).days * 86_400
_DAY_S = 86_400
_GPUS_PER_HOST = 8
# How a host is divided between the runs that follow each other on it.
_LAYOUTS = ((8,), (4, 4), (4, 2, 1, 1), (2, 2, 1, 1, 1, 1), (1,) * 8)
_OUTCOMES = {"completed": 80, "failed": 7, "cancelled": 5, "gpu_oom": 4, "preempted": 4}
_NEVER_S = 2**40


@dataclass(frozen=True)
class Fleet:
    gpus: int = 1024
    days: int = 30
    seed: int = 1
    tick_s: int = 30

    @property
    def name(self) -> str:
        return f"{self.gpus}-gpus-{self.days}-days-seed-{self.seed}-every-{self.tick_s}s"

    @property
    def hosts(self) -> list[str]:
        return [f"node{number:05}" for number in range(self.gpus // _GPUS_PER_HOST)]

    def write(self, folder: Path, from_day: int = 0, first_sampled_day: int = 0) -> None:
        """Writes samples/DAY.parquet, runs/DAY.csv, and costs/MONTH.csv up to the last day."""
        for part in ("samples", "runs", "costs"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        for day in range(from_day, self.days):
            if day >= first_sampled_day:
                self.samples(day).write_parquet(folder / "samples" / f"{_date(day)}.parquet")
            self.runs(day).write_csv(folder / "runs" / f"{_date(day)}.csv")
        for month in {f"{_date(day):%Y-%m}" for day in range(from_day, self.days)}:
            self.costs(month).write_csv(folder / "costs" / f"{month}.csv")

    def runs(self, day: int) -> pl.DataFrame:
        """Those that ended on this day."""
        return self._runs.filter(pl.col("end_s") // _DAY_S == day).select(
            *("run_id", "host", "outcome", "user", "team", "experiment", "name", "gpu_count"),
            gpu_indices=pl.when("has_indices").then(
                pl.format("{}-{}", "first_gpu", pl.col("first_gpu") + pl.col("gpu_count") - 1)
            ),
            started_at=_time(pl.col("start_s") * 1000),
            ended_at=_time(pl.col("end_s") * 1000),
        )

    def costs(self, month: str) -> pl.DataFrame:
        hours = [h for h in range(self.days * 24) if f"{_date(h // 24):%Y-%m}" == month]
        return (
            pl.DataFrame({"resource_id": self.hosts})
            .join(pl.DataFrame({"hour": hours}), how="cross")
            .select(
                "resource_id",
                provider=pl.lit("cloud"),
                started_at=_time(pl.col("hour") * 3_600_000),
                ended_at=_time((pl.col("hour") + 1) * 3_600_000),
                cost=pl.lit("32.7726"),
                currency=pl.lit("USD"),
                gpu_count=pl.lit(_GPUS_PER_HOST),
                gpu_model=pl.lit("A100-SXM4-80GB"),
            )
        )

    def samples(self, day: int) -> pl.DataFrame:
        """In order of host, GPU and time."""
        rng = np.random.default_rng([self.seed, day])
        hosts, ticks = len(self.hosts), _DAY_S // self.tick_s
        tick_ms = (day * _DAY_S + np.arange(ticks) * self.tick_s) * 1000
        host_ms = tick_ms + rng.integers(0, 2000, (hosts, ticks))
        is_heard = rng.random((hosts, ticks)) > 0.001
        for host in np.flatnonzero(rng.random(hosts) < 0.05):
            outage = rng.integers(ticks)
            is_heard[host, outage : outage + rng.integers(5, 120)] = False
        kept = np.repeat(is_heard, _GPUS_PER_HOST, axis=0).ravel()
        ms = np.repeat(host_ms, _GPUS_PER_HOST, axis=0).ravel()[kept]
        gpu = np.repeat(np.arange(self.gpus), ticks)[kept]
        starts, levels, memories = self._phases
        phase = np.searchsorted(starts, gpu * _NEVER_S + ms // 1000, side="right") - 1
        level = levels[phase]
        util = np.where(level > 0, np.clip(level + rng.integers(-8, 9, len(ms)), 1, 100), 0)
        columns = {"ms": ms, "gpu": gpu, "util_pct": util, "mem_used_mib": memories[phase]}
        return pl.DataFrame(columns).select(
            "util_pct",
            "mem_used_mib",
            ts=_time(pl.col("ms")),
            host=pl.lit(pl.Series(self.hosts)).gather(pl.col("gpu") // _GPUS_PER_HOST),
            gpu_index=pl.col("gpu") % _GPUS_PER_HOST,
            mem_total_mib=pl.lit(81_920),
            power_w=60 + 3 * pl.col("util_pct") + pl.Series(rng.integers(0, 16, len(ms))),
        )

    @cached_property
    def _runs(self) -> pl.DataFrame:
        return pl.DataFrame(
            run
            for host in range(len(self.hosts))
            for layout in [_LAYOUTS[host % len(_LAYOUTS)]]
            for place, gpu_count in enumerate(layout)
            for run in self._runs_on(host, sum(layout[:place]), gpu_count)
        )

    def _runs_on(self, host: int, first_gpu: int, gpu_count: int) -> Iterator[dict[str, Any]]:
        rng = random.Random(f"{self.seed}-{host}-{first_gpu}")
        now_s, outcome = 0, "completed"
        while now_s < self.days * _DAY_S:
            if outcome in ("completed", "cancelled"):  # else its user tries again
                user, job = rng.randrange(self.gpus // 4), rng.randrange(1000)
            now_s += 5 + int(rng.expovariate(1 / 1500))
            (outcome,) = rng.choices(list(_OUTCOMES), list(_OUTCOMES.values()))
            length_s = 60 + min(int(rng.lognormvariate(8.6, 1.25)), 6 * _DAY_S)
            yield {
                "run_id": f"run-{host}-{first_gpu}-{now_s}",
                "host": f"node{host:05}",
                "host_number": host,
                "first_gpu": first_gpu,
                "gpu_count": gpu_count,
                "has_indices": host % 8 > 0,
                "start_s": now_s,
                "end_s": now_s + length_s,
                "outcome": outcome,
                "user": f"user{user}",
                "team": f"team{user % 12}",
                "experiment": f"experiment{user}-{job % 4}",
                "name": f"job{job}",
                "level": rng.choices((0, 15, 55, 90), (4, 10, 26, 60))[0],
                "memory_mib": rng.randrange(2_000, 80_000),
                "busy_from_s": now_s + min(rng.randrange(20, 300), length_s // 2),
                "stall_s": now_s + int(length_s * rng.uniform(0.5, 0.7)),
                "stall_length_s": min(rng.choice((0, 60, 120, 2400)), length_s // 4),
            }
            now_s += length_s

    @cached_property
    def _phases(self) -> tuple[Any, Any, Any]:
        """Each change of a GPU's work: GPU and second as one number, utilisation and memory."""
        first = pl.col("host_number") * _GPUS_PER_HOST + pl.col("first_gpu")
        held = self._runs.with_columns(gpu=pl.int_ranges(first, first + pl.col("gpu_count")))
        held = held.explode("gpu")
        busy, none, memory = pl.col("level"), pl.lit(0, pl.Int64), pl.col("memory_mib")
        changes = (
            (pl.col("start_s"), none, memory),
            (pl.col("busy_from_s"), busy, memory),
            (pl.col("stall_s"), none, memory),
            (pl.col("stall_s") + pl.col("stall_length_s"), busy, memory),
            (pl.col("end_s"), none, none),
        )
        phases = pl.concat(
            [
                pl.select(key=pl.int_range(self.gpus) * _NEVER_S, level=none, memory=none),
                *(
                    held.select(key=pl.col("gpu") * _NEVER_S + at_s, level=level, memory=mib)
                    for at_s, level, mib in changes
                ),
            ]
        ).sort("key", maintain_order=True)
        return phases["key"].to_numpy(), phases["level"].to_numpy(), phases["memory"].to_numpy()


def _date(day: int) -> date:
    return FIRST_DAY + timedelta(days=day)


def _time(ms: pl.Expr) -> pl.Expr:
    return ((ms + _START_S * 1000) * 1000).cast(pl.Datetime("us"))
