"""`gpuledger calibrate`, on the stub library and on made-up trials."""

import json
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from gpuledger.collectors.node.owners import status_of
from gpuledger.collectors.node.readings import Device, GpuReading, Tick
from gpuledger.collectors.node.trial import Trial, settle
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings
from gpuledger.models.sizing.machines import find_gpu
from gpuledger.pipelines.cli.calibrate import summarise
from gpuledger.reports.text.calibration import calibration_text
from support.stub_nvml import gpu, host  # noqa: F401

# ruff: noqa: F811

A100 = "NVIDIA A100-SXM4-80GB"


def start(host, script, *options):
    command = [sys.executable, "-m", "gpuledger.pipelines.cli", "calibrate", *options]
    host.started.append(
        subprocess.Popen(
            [*command, "--", "sh", "-c", script],
            env=host.variables,
            cwd=host.folder,
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
    )
    assert "measuring" in host.started[-1].stderr.readline()
    return host.started[-1]


def ticks(utils, memories=None, model=A100, **cells):
    memories = memories or [14_000] * len(utils)
    return [
        Tick(
            1000 * n,
            (GpuReading(Device(0, "GPU-0", model, 81920), util, None, mib)._replace(**cells),),
        )
        for n, (util, mib) in enumerate(zip(utils, memories, strict=True))
    ]


def summary(steps, hours=None, provider="aws", **facts):
    before = ticks([0], power_w=60)[0]
    trial = Trial(before, steps, steps, True, 0, False, None, None)._replace(**facts)
    return summarise(trial, Settings(), hours, provider)


def test_a_job_is_measured_apart_from_its_neighbour_and_stopped_with_its_workers(host):
    host.use_real_processes()
    neighbour = gpu(100, 70_000, [(1, 70_000)], A100)
    host.show(neighbour, gpu(name=A100))
    script = "trap 'echo tidied; exit' TERM; setsid sleep 600 & echo $!; wait"
    process = start(host, script, "--seconds", "0.6", "--hours", "10", "--format", "json")
    worker = int(process.stderr.readline())
    host.show(neighbour, gpu(40, 14_336, [(worker, 14_336)], A100))
    out, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "tidied\n")
    assert status_of(Path("/"), worker) is None
    result = json.loads(out)
    assert [each["gpu_index"] for each in result["gpus"]] == [1]
    assert (result["peak_memory_gib"], result["mean_util_pct"]) == (14, 40)
    assert (result["is_settled"], result["was_stopped"], result["bottleneck"]) == (
        True,
        True,
        "host",
    )
    assert result["smallest_machine"]["gpus_per_machine"] == 1


def test_interrupting_it_stops_the_job(host):
    process = start(host, "echo $$; exec sleep 600")
    job = int(process.stderr.readline())
    process.send_signal(signal.SIGTERM)
    assert process.wait(60)
    assert status_of(Path("/"), job) is None


@pytest.mark.parametrize(
    ("script", "answers", "message"),
    [
        ("echo CUDA out of memory; exit 1", {}, "preflight"),
        ("touch started", {"error": "!9"}, "nvidia-smi"),
    ],
)
def test_no_advice_is_given_without_a_measurement(host, script, answers, message):
    host.show(gpu(), **answers)
    out, errors = start(host, script).communicate(timeout=60)
    assert (out, host.started[-1].returncode) == ("", 1)
    assert message in errors
    assert not (host.folder / "started").exists()


def test_a_job_that_failed_or_never_used_a_gpu_is_an_error():
    with pytest.raises(GpuledgerError, match="exit code 2"):
        summary(ticks([90] * 3), exit_code=2)
    with pytest.raises(GpuledgerError, match="--max-seconds"):
        summary([])


@pytest.mark.parametrize(
    ("utils", "memories", "is_settled"),
    [
        ([0] * 30 + [90] * 11, None, True),
        ([0] * 30 + [90] * 10, None, False),  # start-up is not part of the window
        ([60] + [0] * 40, None, False),  # loaded its weights, and waits
        ([30] * 6 + [90] * 6, None, False),
        ([90] * 12, list(range(10_000, 22_000, 1000)), False),
        ([None] * 12, None, True),
    ],
)
def test_readings_settle_when_work_has_been_steady_for_a_window(utils, memories, is_settled):
    assert settle(ticks(utils, memories), 10, 5)[1] == is_settled


@pytest.mark.parametrize(
    ("utils", "cells", "kind"),
    [
        ([95, 99], {"power_w": 350}, "gpu"),
        ([0, 100], {}, "input"),
        ([35, 45], {}, "host"),
        ([100, 100], {"power_w": 70}, "communication"),
        ([95, 99], {"sm_active_pct": 12}, "small_kernels"),
        ([0, 0], {}, "no_work"),
        ([None, None], {}, "unknown"),
    ],
)
def test_the_bottleneck(utils, cells, kind):
    result = summary(ticks(utils, **cells))
    assert result["bottleneck"] == kind
    assert result["explanation"] in calibration_text(result)
    assert bool(result["machines"]) == (kind != "no_work")


def test_machines_hold_the_peak_and_are_costed_at_their_own_speed():
    catalogue = Settings().catalogue
    small = summary(ticks([40] * 3), hours=10, unused_gpus=7)
    machine = small["smallest_machine"]
    card = find_gpu(machine["gpu_model"], catalogue)
    assert (machine["provider"], machine["gpus_per_machine"], card.memory_gib) == ("aws", 1, 24)
    ratio = 0.6 + 0.4 * card.slowdown_from(find_gpu(A100, catalogue))
    assert ratio > 1.5
    assert float(machine["cost"]) == pytest.approx(
        float(machine["per_hour"]) * 10 * ratio, abs=0.01
    )
    same = small["same_card_machine"]
    assert Decimal(same["cost"]) == round(10 * Decimal(same["per_hour"]), 2)
    costs = [Decimal(each["cost"]) for each in small["machines"]]
    assert costs == sorted(costs)
    assert "left 7 GPUs unused" in calibration_text(small)
    spiky = summary(ticks([40] * 3, [14_000, 30_000, 14_000]))
    assert min(find_gpu(m["gpu_model"], catalogue).usable_gib for m in spiky["machines"]) > 35


def test_an_unknown_card_or_provider_gets_no_guessed_cost():
    result = summary(ticks([40] * 3, model="Unheard-of GPU"), hours=10)
    assert {machine["cost"] for machine in result["machines"]} == {None}
    assert "speed unknown" in calibration_text(result)
    assert "Check --provider" in calibration_text(summary(ticks([40] * 3), provider="nobody"))
