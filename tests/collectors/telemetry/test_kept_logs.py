"""Screens, dmon, tables with headers of their own, and `mlruns` folders."""

from pathlib import Path

import pytest

from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import ReadOptions
from gpuledger.collectors.telemetry.nvidia_smi import host_of
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLES
from support import valid_inputs
from support.cluster import stored
from support.fuzzing import write_input
from support.scenario import moment

READINGS = "select host, gpu_index, util_pct, mem_used_mib, power_w order by all"
SCREENS = {
    "old": (
        "|   0  Tesla K20m          Off  | 0000:04:00.0     Off |                    0 |",
        "| N/A   30C    P0    50W / 225W |   4%  200MB / 4799MB |     12%      Default |",
    ),
    "cut": (
        "|   1  Tesla V100-SXM2...  On   | 00000000:00:1E.0 Off |                    0 |",
        "| N/A   41C    P0   251W / 300W |  15000MiB / 16160MiB |    100%   E. Process |",
    ),
    "windows": (
        "|   0  NVIDIA GeForce RTX 3060 ...  WDDM  |   00000000:01:00.0  On |          N/A |",
        "| 30%   45C    P8             N/A /  N/A  |     512MiB /   6144MiB |   3%  Default |",
    ),
    "mig": (
        "|   0  NVIDIA A100-SXM4-40GB          On  | 00000000:07:00.0 Off |           On |",
        "| N/A   29C    P0              43W / 400W |     87MiB / 40960MiB |  N/A Default |",
    ),
}


def screen(lines):
    banner = "| NVIDIA-SMI 535.54.03    Driver Version: 535.54.03 |"
    process = "|    0   N/A  N/A      4242      C   python                          900MiB |"
    return "\n".join(["Mon Mar  2 00:00:00 2026   ", "+----+", banner, *lines, "", process, ""])


def test_screens_of_any_driver_are_read_and_a_job_that_printed_one_is_a_job_log(scenario):
    for name, lines in SCREENS.items():
        scenario.write(f"{name}.log", screen(lines))
    scenario.write("torn.log", screen(SCREENS["cut"]) + screen(SCREENS["cut"])[:205])
    ending = "Traceback (most recent call last):\ntorch.OutOfMemoryError: CUDA out of memory.\n"
    scenario.write("job.log", screen(SCREENS["cut"]) + ending)
    assert scenario.ingest().files_by_label == {"nvidia-smi screen log": 5, "job log": 1}
    assert stored(scenario, SAMPLES, READINGS) == [
        ("cut", 1, 100, 15000, 251),
        ("mig", 0, None, 87, 43),
        ("old", 0, 12, 200, 50),
        ("torn", 1, 100, 15000, 251),
        ("windows", 0, 3, 512, None),
    ]
    assert stored(scenario, SAMPLES, "select distinct ts") == [(moment(0),)]


def test_a_loop_may_print_more_than_screens_and_a_job_may_print_only_one(scenario):
    screens = (screen(SCREENS["cut"]).replace("00:00:00 2", f"00:0{n}:00 2") for n in range(6))
    scenario.write("n1.log", "".join(text + "/dev/sda1 40% /\n" * 9 for text in screens))
    scenario.write("train-4105.out", screen(SCREENS["cut"]))
    scenario.write("train.log", screen(SCREENS["cut"]) + "Epoch 1 loss 0.3\n")
    assert scenario.ingest().files_by_label == {"nvidia-smi screen log": 1, "job log": 1}
    assert stored(scenario, SAMPLES, READINGS) == [("n1", 1, 100, 15000, 251)] * 6


def test_the_output_of_watch_is_named(scenario):
    redrawn = "\x1b[HEvery 2.0s: nvidia-smi\x1b[3;1H" + screen(SCREENS["cut"]) + "\x1b[9;62H97"
    with pytest.raises(GpuledgerError, match="output of watch"):
        scenario.ingest(scenario.write("n1.txt", redrawn))


def test_dmon_is_read_by_the_names_of_its_columns(scenario):
    scenario.write(
        "n1.log",
        "#Date Time gpu pwr sm mem\n#YYYYMMDD HH:MM:SS Idx W % %\n 20260302 00:00:00 0 - 96 30\n"
        "# Time Date gpu sm fb\n 00:01:00 20260302 1 5 700\n 00:02:00 20260302 1 5 7",
    )
    assert scenario.ingest().rows_skipped == 1
    assert stored(scenario, SAMPLES, READINGS) == [
        ("n1", 0, 96, None, None),
        ("n1", 1, 5, 700, None),
    ]
    with pytest.raises(GpuledgerError, match="-o DT"):
        scenario.ingest(scenario.write("n2.log", "# gpu pwr sm\n# Idx W %\n 0 60 0\n"))


@pytest.mark.parametrize(
    "columns", ["ts=Time,gpu_index=GPU_ID,util_pct=Utilization", "ts,gpu_index,util_pct"]
)
def test_a_table_with_its_own_headers_names_the_option_that_loads_it(scenario, columns):
    scenario.write("n1.csv", "Time,GPU_ID,Utilization\n1773100800.25,1,70\n")
    with pytest.raises(GpuledgerError, match="--columns 'ts=Time,gpu_index=GPU_ID,util_pct=Util"):
        scenario.ingest()
    assert scenario.ingest(columns=columns).rows_skipped == 0
    scenario.write("n1.csv", "Time,GPU_ID,Utilization\n1773100800.25,1,70\n1773100860,1,5\n")
    scenario.ingest()
    assert stored(scenario, SAMPLES, "select host, gpu_index, util_pct order by ts") == [
        ("n1", 1, 70),
        ("n1", 1, 5),
    ]


def test_a_mapping_converts_units(scenario):
    scenario.settings(
        '[mappings.own]\ntype = "samples"\n'
        'columns = { ts = "at", host = "box", util_pct = "busy", mem_used_mib = "used" }\n'
        'units = { utilization = "ratio", memory = "bytes" }'
    )
    scenario.write("x.jsonl", '{"at": 1773100800, "box": "n1", "busy": 0.5, "used": 2147483648}\n')
    scenario.ingest()
    assert stored(scenario, SAMPLES, READINGS) == [("n1", 0, 50, 2048, None)]


def test_an_mlruns_folder_gives_its_runs_and_follows_them(scenario):
    write_input(scenario, "project", valid_inputs.mlruns_folder(1))
    assert scenario.ingest().files_skipped == 0
    (metric,) = scenario.folder.rglob("gpu_0_utilization_percentage")
    metric.write_text(metric.read_text() + "1772409900000 10 5\n")
    scenario.ingest()
    record = "select name, experiment, team, outcome, gpu_count, ended_at"
    assert stored(scenario, ATTEMPT_RECORDS, record) == [
        ("base", "ranking", "nlp", "completed", 1, moment(9))
    ]
    assert stored(scenario, SAMPLES, "select list(util_pct order by ts)") == [([90, 90, 90, 10],)]


@pytest.mark.parametrize(
    "name",
    [
        *("n1/gpu.csv-20260302", "n1/gpu.csv.2.gz", "n1/gpu (1).csv", "n1.csv.2026-03-02_13"),
        *("n1 - Copy.csv", "n1 copy 2.csv", "n1.csv.bak", "n1.log-1772409600.gz", "n1/dmon.log"),
    ],
)
def test_rotation_and_copy_suffixes_are_no_part_of_a_host(name):
    assert host_of(InputFile.at(Path("/logs", name)), ReadOptions()) == "n1"
