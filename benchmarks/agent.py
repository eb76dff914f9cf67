"""Measures the agent on a simulated 8-GPU host, and how fast its spool is read. Needs gcc.

Usage: python benchmarks/agent.py [SECONDS] [HOST_DAYS]
"""

import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process, Recorder, Tick
from gpuledger.collectors.node.single_file import write_zipapp
from gpuledger.collectors.node.spool import write_spool

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.scenario import Scenario
from support.stub_nvml import H100, GpuHost, compile_stub, gpu

MAX_CORE_PCT, MAX_MEMORY_MB = 0.5, 40


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)  # Linux's CPU clock of another process


def measure_agent(folder: Path, seconds: float) -> bool:
    write_zipapp(folder / "gpuledger.pyz")
    programs = {
        "single file": [sys.executable, folder / "gpuledger.pyz"],
        "full install": [sys.executable, "-m", "gpuledger.pipelines.cli"],
    }
    agents = {}
    for name, program in programs.items():
        host = GpuHost(folder / name, compile_stub(folder / "stub"))
        for pid in range(100, 108):
            host.process(pid, "0::/system.slice/slurmstepd.scope/job_7/step_0")
        host.show(*(gpu(90, 9000, [(pid, 9000)], activity="90 60") for pid in range(100, 108)))
        agents[name] = host.start("agent", program=program)
        host.wait_for_tick()
    start_up = {name: cpu_seconds(agent.pid) for name, agent in agents.items()}
    time.sleep(seconds)
    is_within_limits = True
    for name, agent in agents.items():
        core_pct = 100 * (cpu_seconds(agent.pid) - start_up[name]) / seconds
        status = Path(f"/proc/{agent.pid}/status").read_text()
        memory_mb = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 10**6
        agent.terminate()
        agent.communicate()
        print(
            f"{name}: {core_pct:.3f}% of a core after {start_up[name]:.2f} CPU-s of start-up, "
            f"{memory_mb:.1f} MB at most"
        )
        is_within_limits &= core_pct < MAX_CORE_PCT and memory_mb < MAX_MEMORY_MB
    return is_within_limits


def measure_reading(folder: Path, host_days: int) -> None:
    chance = random.Random(1)
    holds = [(Hold(Process(100 + n, 5, "ada", slurm_job_id="7"), 39_500),) for n in range(8)]
    rounds = [
        tuple(
            GpuReading(
                Device(n, f"GPU-{n:036}", H100, 81_559),
                chance.randrange(101),
                chance.randrange(1000) / 10,
                40_000,
                chance.randrange(700, 7000) / 10,
                10**9 + chance.randrange(10**6),
                chance.randrange(101),
                holds[n],
            )
            for n in range(8)
        )
        for _ in range(100)
    ]
    spool = folder / "spool"
    for number in range(host_days):
        start_ms = (20_500 + number // 10) * 86_400_000
        ticks = (Tick(start_ms + 10_000 * n, chance.choice(rounds)) for n in range(8640))
        write_spool(spool, Recorder(f"node-{number % 10}"), ticks)
    sizes = [path.stat().st_size for path in spool.iterdir()]
    print(f"{len(sizes):,} segments, {sum(sizes) / host_days / 10**6:.1f} MB a host and day")
    for way in ("ingest", "collect"):
        scenario = Scenario(folder / way)
        scenario.settings(f'[sources.agents]\ntype = "spool"\npath = "{spool}"')
        for turn in ("first", "again"):
            wall, cpu = time.perf_counter(), time.process_time()
            loaded = scenario.ingest(spool) if way == "ingest" else scenario.collect("agents")
            print(
                f"{way}, {turn}: {sum(loaded.rows_by_label.values()):,} samples in "
                f"{time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} CPU-s"
            )


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        is_light = measure_agent(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 60)
        measure_reading(Path(scratch), int(sys.argv[2]) if sys.argv[2:] else 50)
    sys.exit(None if is_light else f"over {MAX_CORE_PCT}% of a core, or {MAX_MEMORY_MB} MB")
