"""A pull of simulated DCGM metrics from a stand-in server on loopback."""

import json
import re
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from harness import Bench, Comparison, gpuledger, measure

_DECODE = """
import json, sys, urllib.request
for hour in range(1, int(sys.argv[2]) + 1):
    json.load(urllib.request.urlopen(f"{sys.argv[1]}/?query=[3600s]&time={hour * 3600}"))
"""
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


def prometheus_pull(bench: Bench) -> Iterator[Comparison]:
    gpus, days, home = bench.fleet(1000).gpus, 3, bench.new_folder()
    with stand_in(gpus) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        (home / "gpuledger.toml").write_text(
            f'[sources.dcgm]\ntype = "prometheus"\nurl = "{url}"\nhistory_days = {days}\n'
        )
        pull = gpuledger("collect", "--home", home)
        decoding = measure(sys.executable, "-c", _DECODE, url, days * 24)
        server.shutdown()
    yield Comparison(f"collect of {gpus * days:,} GPU-days", pull, "json.load alone", decoding)


CASES = (prometheus_pull,)
