"""The token counters of a simulated fleet's services, as Prometheus would answer with them."""

import json
from datetime import UTC
from pathlib import Path

from gpuledger.pipelines.demo.world import HOUR, Fleet, Run

_OUTPUT_TOKENS_PER_BUSY_GPU_SECOND = 900
_INPUT_TOKENS_PER_OUTPUT_TOKEN = 4.3


def write_token_counters(fleet: Fleet, folder: Path) -> None:
    """Each restart of a service resets its counters."""
    series: dict[tuple[str, str], list[tuple[float, str]]] = {}
    for run in sorted(fleet.runs, key=lambda run: run.start):
        for second, tokens in _output_tokens(fleet, run) if run.kind == "inference" else ():
            at = fleet.moment(second).replace(tzinfo=UTC).timestamp()
            for name, scale in (("generation", 1), ("prompt", _INPUT_TOKENS_PER_OUTPUT_TOKEN)):
                series.setdefault((name, run.hosts[0]), []).append((at, str(int(tokens * scale))))
    result = [
        {
            "metric": {"__name__": f"vllm:{name}_tokens_total", "instance": f"{host}:8000"},
            "values": values,
        }
        for (name, host), values in series.items()
    ]
    answer = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    folder.mkdir(parents=True)
    (folder / "tokens.json").write_text(json.dumps(answer), encoding="utf-8")


def _output_tokens(fleet: Fleet, run: Run) -> list[tuple[int, float]]:
    phases = [
        phase
        for machine in fleet.machines
        for phase in machine.phases
        if phase.run_id == run.run_id
    ]

    def busy_gpu_seconds(until: int) -> float:
        return sum(
            len(each.gpus) * each.util_pct / 100 * max(0, min(each.end, until) - each.start)
            for each in phases
        )

    return [
        (second, _OUTPUT_TOKENS_PER_BUSY_GPU_SECOND * busy_gpu_seconds(second))
        for second in (*range(run.start + 1, run.end - 1, HOUR), run.end - 1)
    ]
