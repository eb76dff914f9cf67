"""A simulated fleet's telemetry, as one nvidia-smi log a host."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpuledger.pipelines.demo.world import Fleet, Machine, Phase, without

_HEADER = (
    "timestamp, index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB], "
    "power.draw [W]\n"
)


def write_samples(fleet: Fleet, folder: Path, interval_seconds: int) -> None:
    folder.mkdir(parents=True)
    random = np.random.default_rng(fleet.seed)
    for machine in (machine for machine in fleet.machines if machine.has_logger and machine.up):
        # A new machine with the same name appends to the log, header and all.
        with gzip.open(folder / f"{machine.host}.csv.gz", "ab", compresslevel=1) as log:
            log.write(_HEADER.encode())
            lines = _log_lines(fleet, machine, readings_of(machine, interval_seconds, random))
            log.write(lines.write_csv(include_header=False, quote_style="never").encode())


def readings_of(
    machine: Machine, interval_seconds: int, random: np.random.Generator
) -> pl.DataFrame:
    hardware = machine.hardware
    seconds = np.concatenate(
        [
            np.arange(
                start + random.uniform(0, interval_seconds), end - 0.1, interval_seconds * 1.001
            )
            for up in machine.up
            for start, end in without(up, machine.logger_outages)
        ]
    )
    shape = len(seconds), hardware.gpu_count
    util_pct, load, memory_mib = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for phase in machine.phases:
        first, last = np.searchsorted(seconds, [phase.start, phase.end])
        cells = slice(first, last), list(phase.gpus)
        util_pct[cells] = _utilisation(phase, (last - first, len(phase.gpus)), random)
        load[cells] = 0.04 if phase.behaviour == "hung" else util_pct[cells] / 100
        memory_mib[cells] = phase.memory_share * hardware.memory_mib
    power_w = hardware.idle_power_w + 0.85 * load * (hardware.max_power_w - hardware.idle_power_w)
    gpu_index = np.tile(np.arange(hardware.gpu_count), len(seconds))
    return pl.DataFrame(
        {
            "ms": (np.repeat(seconds, hardware.gpu_count) * 1000).astype(np.int64) + gpu_index,
            "index": gpu_index,
            "util": util_pct.ravel().astype(np.int64),
            "memory": memory_mib.ravel().astype(np.int64),
            "power": (power_w + random.normal(0, 1.2, shape)).ravel().round(1),
        }
    )


def _log_lines(fleet: Fleet, machine: Machine, readings: pl.DataFrame) -> pl.DataFrame:
    hardware = machine.hardware
    time = (pl.lit(fleet.first_moment) + pl.duration(milliseconds="ms")).dt.strftime(
        "%Y/%m/%d %H:%M:%S%.3f"
    )
    row = f"{{}}, {{}}, {hardware.gpu_name}, {{}} %, {{}} MiB, {hardware.memory_mib} MiB, {{}}0 W"
    return readings.select(pl.format(row, time, "index", "util", "memory", "power"))


def _utilisation(
    phase: Phase, shape: tuple[int, int], random: np.random.Generator
) -> NDArray[np.float64]:
    chance = random.random(shape)
    if phase.behaviour == "training":  # with a still moment now and then, as at a checkpoint
        values = np.where(chance < 0.015, 0, random.normal(phase.util_pct, 6, shape))
    elif phase.behaviour == "starved":  # short bursts between waits
        values = np.where(chance < 0.3, random.normal(phase.util_pct / 0.3, 6, shape), 0)
    elif phase.behaviour in ("serving", "evaluating"):
        values = phase.util_pct * random.uniform(0.8, 1.2, shape)
    elif phase.behaviour == "hung":
        values = np.full(shape, 100.0)
    else:
        values = np.where(chance < 0.03, random.uniform(1, 3.4, shape), 0)
    return np.clip(values.round(), 0, 100)
