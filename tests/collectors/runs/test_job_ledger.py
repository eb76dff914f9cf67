"""Slurm's summaries and W&B's folders, from files to the ledger."""

import pytest
from test_slurm import jobstats, usage
from test_wandb import OOM, events, metadata

from support.scenario import Scenario


def add_folder(scenario, run_id, minutes, log="", utils=(0, 96), **facts):
    folder = f"wandb/run-20260302_000000-{run_id}/files"
    scenario.write(f"{folder}/wandb-metadata.json", metadata(minutes[0], len(utils), **facts))
    scenario.write(f"{folder}/wandb-events.jsonl", "\n".join(events(minutes, utils=utils)))
    scenario.write(f"{folder}/output.log", log)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("fleet"))
    for host in ("a", "b", "c", "d"):
        scenario.machine(1, gpus=4, host=host)
    scenario.job(1, 0, 60, gpus=2, nodes="a")
    scenario.job("1.batch", 0, 60, gpus=2, nodes="a", **usage(40))
    scenario.job(2, 0, 60, gpus=2, nodes="a", AdminComment=jobstats(a={"2": 0, "3": 90}))
    scenario.job(3, 0, 60, nodes="b")
    add_folder(scenario, "inside", range(61), utils=(99, 2, 99, 99), host="b", slurm={"job_id": 3})
    scenario.job(4, 0, 60, "FAILED", nodes="c")
    add_folder(scenario, "oom", range(61), OOM, host="c.example.com", slurm={"job_id": "4"})
    # Jobstats calls this job's GPU 0, which is NVML's 3.
    scenario.job(5, 0, 60, nodes="d", AdminComment=jobstats(d={"0": 95}))
    scenario.samples(0, 60, 0, gpus=(0, 1, 2), host="d")
    scenario.samples(0, 60, 95, gpus=(3,), host="d")
    return scenario.analyze()


@pytest.mark.parametrize(
    ("run_id", "minutes"),
    [
        ("1", {"low_job_mean": 96, "no_waste_found": 24}),
        ("2", {"unused_gpu": 60, "no_waste_found": 60}),
        ("3", {"held_idle": 60}),
        ("4", {"gpu_oom": 60}),
        ("5", {"no_waste_found": 60}),
    ],
)
def test_a_job_is_judged_by_its_summary_or_its_tracker(fleet, run_id, minutes):
    assert fleet.minutes(where=f"run_id = '{run_id}'") == minutes


def test_a_tracked_run_in_a_job_costs_nothing_itself(fleet):
    assert fleet.totals("run_id", "run_id is not null") == {
        "1": 120,
        "2": 120,
        "3": 60,
        "4": 60,
        "5": 60,
    }
    assert fleet.totals("host") == dict.fromkeys("abcd", 240)
