"""Times a pull of simulated DCGM metrics from a stand-in server on loopback.

python benchmarks/prometheus_pull.py [--gpus 1000] [--days 1]
"""

import argparse
import json
import multiprocessing
import re
import resource
import tempfile
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from gpuledger.models.settings.sources import PrometheusSource
from gpuledger.pipelines.ingest.collect import collect
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home

INTERVAL_SECONDS = 30
DEFAULT_METRICS = {
    "DEV_GPU_UTIL": 87,
    "PROF_GR_ENGINE_ACTIVE": 0.812345,
    "DEV_FB_USED": 61234,
    "DEV_FB_FREE": 19846,
    "DEV_FB_RESERVED": 479,
    "DEV_POWER_USAGE": 512.345,
    "DEV_TOTAL_ENERGY_CONSUMPTION": 15152422938,
}


def answer(gpus: int, start: int, end: int) -> bytes:
    times = range(start - start % INTERVAL_SECONDS + INTERVAL_SECONDS, end + 1, INTERVAL_SECONDS)
    results = []
    for name, value in DEFAULT_METRICS.items():
        points = json.dumps([[at, str(value)] for at in times], separators=(",", ":"))
        for gpu in range(gpus):
            labels = {
                "__name__": f"DCGM_FI_{name}",
                "Hostname": f"node-{gpu // 8}",
                "gpu": str(gpu % 8),
                "UUID": f"GPU-{gpu:036}",
                "modelName": "NVIDIA H100 80GB HBM3",
                "exported_namespace": f"team-{gpu % 10}",
                "exported_pod": f"train-{gpu}-{start // 21600}",
            }
            results.append(f'{{"metric":{json.dumps(labels)},"values":{points}}}')
    return f'{{"status":"success","data":{{"result":[{",".join(results)}]}}}}'.encode()


def stand_in(gpus: int) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            asked = parse_qs(urlsplit(self.path).query)
            end = int(asked["time"][0])
            (seconds,) = re.findall(r"\[(\d+)s\]", asked["query"][0])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer(gpus, end - int(seconds), end))

        def log_message(self, *arguments: object) -> None:
            pass

    return HTTPServer(("127.0.0.1", 0), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=1000)
    parser.add_argument("--days", type=float, default=1)
    arguments = parser.parse_args()
    server = stand_in(arguments.gpus)
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
    process.start()
    url = f"http://127.0.0.1:{server.server_port}"
    source = PrometheusSource(type="prometheus", url=url, history_days=arguments.days)
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        outcome = collect(Home.at(Path(folder)), "dcgm", source, Progress(), datetime(2026, 4, 1))
    process.terminate()
    if outcome.error:
        raise outcome.error
    print(f"{outcome.loaded.rows_by_label.total():,} samples")
    print(f"{time.process_time() - started:.0f} CPU-seconds")
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MiB at the peak")


if __name__ == "__main__":
    main()
