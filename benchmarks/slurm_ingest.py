"""Times the ingest of simulated Slurm jobs, each with a Jobstats summary."""

import base64
import gzip
import json
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from gpuledger.collectors.reader import ReadOptions
from gpuledger.pipelines.home import Home
from gpuledger.pipelines.ingest import ingest
from gpuledger.pipelines.progress import Progress

HEADER = "JobID|User|Account|State|Submit|Start|End|ElapsedRaw|AllocTRES|NodeList|AdminComment\n"


def job_line(number: int) -> str:
    host, seconds = f"node{number % 200}", 600 + number % 7200
    start = datetime(2026, 3, 1) + timedelta(seconds=40 * number)
    node = {
        "gpu_utilization": {"0": number % 100, "1": 87.5},
        "gpu_used_memory": {"0": number << 16, "1": 40 << 30},
        "gpu_total_memory": {"0": 80 << 30, "1": 80 << 30},
    }
    summary = base64.b64encode(gzip.compress(json.dumps({"nodes": {host: node}}).encode()))
    times = "|".join(t.isoformat() for t in (start, start, start + timedelta(seconds=seconds)))
    return (
        f"{number}|user{number % 50}|lab|COMPLETED|{times}|{seconds}|cpu=8,gres/gpu=2|{host}|"
        f"JS1:{summary.decode()}\n"
    )


def main(jobs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "sacct.txt")
        export.write_text(HEADER + "".join(map(job_line, range(jobs))))
        before = time.process_time()
        ingest(Home.at(Path(folder, "home")), [export], ReadOptions(), "auto", Progress())
        print(f"{jobs:,} jobs: {time.process_time() - before:.1f} CPU-seconds")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
