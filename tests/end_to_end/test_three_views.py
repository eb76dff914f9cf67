"""One simulated fleet, read through nvidia-smi, DCGM and the agent, each with its own noise."""

import shutil
from datetime import UTC

import numpy as np
import pytest

from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process, Recorder, Tick
from gpuledger.collectors.node.spool import write_spool
from gpuledger.pipelines.demo.exports import write_exports
from gpuledger.pipelines.demo.sample_export import readings_of
from gpuledger.pipelines.demo.story import tell_story
from gpuledger.pipelines.demo.truth import score_ledger
from gpuledger.pipelines.storage.warehouse import open_warehouse
from support.cluster import save_answer
from support.scenario import Scenario

FLEET = tell_story(11, days=2)
START_MS = round(FLEET.first_moment.replace(tzinfo=UTC).timestamp() * 1000)
WATCHED = [machine for machine in FLEET.machines if machine.has_logger and machine.up]
IN_SLURM = {run.run_id for run in FLEET.runs if run.is_in_slurm}


def through_dcgm(scenario):
    random = np.random.default_rng(1)
    metrics = {"util": "GPU_UTIL", "memory": "FB_USED", "power": "POWER_USAGE"}
    for machine in WATCHED:
        results = [
            {
                "metric": {
                    "__name__": f"DCGM_FI_DEV_{metric}",
                    "Hostname": machine.host,
                    "gpu": str(gpu),
                    "modelName": machine.hardware.gpu_name,
                },
                "values": [
                    [(START_MS + ms) / 1000, str(value)]
                    for ms, value in rows.select("ms", column).rows()
                ],
            }
            for (gpu,), rows in readings_of(machine, 60, random).group_by("index")
            for column, metric in metrics.items()
        ]
        save_answer(scenario, f"{machine.resource_id}.json", *results)


def through_the_agent(scenario):
    random = np.random.default_rng(2)
    for machine in WATCHED:
        recorder = Recorder(machine.host, interval_s=45, resource_id=machine.resource_id)
        rows = readings_of(machine, 45, random).iter_slices(machine.hardware.gpu_count)
        write_spool(scenario.folder / "spool", recorder, (tick(machine, each) for each in rows))


def tick(machine, rows):
    at_ms = rows["ms"][0]
    holds = {
        gpu: (Hold(Process(pid=int(phase.run_id), slurm_job_id=phase.run_id), 1000),)
        for phase in machine.phases
        if phase.start <= at_ms / 1000 < phase.end
        and phase.run_id in IN_SLURM
        and phase.memory_share
        for gpu in phase.gpus
    }
    hardware = machine.hardware
    return Tick(
        START_MS + at_ms,
        tuple(
            GpuReading(
                Device(
                    gpu, f"GPU-{machine.resource_id}-{gpu}", hardware.gpu_name, hardware.memory_mib
                ),
                util_pct=util,
                mem_used_mib=memory,
                power_w=power,
                holds=holds.get(gpu, ()),
            )
            for _, gpu, util, memory, power in rows.rows()
        ),
    )


@pytest.fixture(scope="module")
def through_nvidia_smi(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("smi"))
    write_exports(FLEET, scenario.folder, 30)
    return scenario.analyze()


@pytest.mark.parametrize("see", [through_dcgm, through_the_agent])
def test_the_ledger_is_the_same_within_one_percent(scenario, through_nvidia_smi, see):
    ignore = shutil.ignore_patterns("gpu")
    shutil.copytree(through_nvidia_smi.folder, scenario.folder, ignore=ignore, dirs_exist_ok=True)
    see(scenario)
    rows = through_nvidia_smi.rows(
        "select resource_id, run_id, category, sum(cost) from ledger "
        "where category not in ('non_gpu', 'overhead', 'unused_commitment') group by all"
    )
    with open_warehouse(scenario.analyze().home) as warehouse:
        score = score_ledger(warehouse, {row[:3]: row[3] for row in rows})
    print(f"{see.__name__}: {score.misbooked_share:.3%} of spend is booked otherwise")
    assert score.misbooked_share <= 0.01
    assert scenario.totals("cost_basis") == through_nvidia_smi.totals("cost_basis")
