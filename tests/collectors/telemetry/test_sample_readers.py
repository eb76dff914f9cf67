import gzip
from datetime import datetime
from pathlib import PurePath

import pytest

from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import ReadOptions
from gpuledger.collectors.telemetry.nvidia_smi import host_of
from gpuledger.models.errors import GpuledgerError
from support.stored_rows import query_stored

HEADER = (
    "timestamp, index, name, utilization.gpu [%], memory.used [MiB], "
    "memory.total [MiB], power.draw [W]\n"
)
READINGS = "select minute(ts), gpu_index, util_pct, mem_used_mib, power_w from samples order by all"
EXPECTED = [
    (minute, gpu, 10 * minute + gpu, 500 + minute, 250.5) for minute in range(3) for gpu in range(2)
]


def log(units=True, minutes=range(3)):
    text = "".join(
        f"2026/03/02 00:{minute:02}:00.00{gpu}, {gpu}, NVIDIA A10G, {10 * minute + gpu} %, "
        f"{500 + minute} MiB, 23028 MiB, 250.50 W\n"
        for minute in minutes
        for gpu in range(2)
    )
    return text if units else text.replace(" %", "").replace(" MiB", "").replace(" W", "")


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (HEADER + log(), None),
        (HEADER + log(units=False), None),
        (log(), None),
        (
            log(units=False),
            "timestamp,index,name,utilization.gpu,memory.used,memory.total,power.draw",
        ),
        (log(units=False), "ts,gpu_index,gpu_model,util_pct,mem_used_mib,mem_total_mib,power_w"),
        (HEADER + log(minutes=[0]) + HEADER + log(minutes=[1, 2]), None),
        (HEADER + log().rstrip(), None),
        (
            (HEADER + log())
            .replace(" index,", "")
            .replace(" 0, NV", " NV")
            .replace(" 1, NV", " NV"),
            None,
        ),
    ],
    ids=[
        "full",
        "no units",
        "no header",
        "neither",
        "view names",
        "header again",
        "no last line end",
        "no index",
    ],
)
def test_every_form_of_a_log_gives_the_same_readings(scenario, text, columns):
    result = scenario.ingest(scenario.write("node.log", text), columns=columns)
    assert query_stored(scenario, READINGS) == EXPECTED
    assert result.rows_skipped == 0


def test_columns_with_no_header_or_units_are_never_guessed(scenario):
    with pytest.raises(GpuledgerError, match="--columns"):
        scenario.ingest(scenario.write("node.csv", log(units=False)))


def test_bad_rows_are_skipped_counted_and_reported(scenario):
    bad = [
        "2026/03/02 00:05:00.000, 0, NVIDIA A10G, 450 %, 1 MiB, 2 MiB, 3 W",
        "2026/03/02 00:65:00.000, 0, NVIDIA A10G, 4 %, 1 MiB, 2 MiB, 3 W",
        "Unable to determine the device handle for GPU 0000:3B:00.0: Unknown Error",
        "2026/03/02 00:06:00.000, 0, NVIDIA A10G, 4 %, 1 MiB, 2 MiB, 25",
    ]
    result = scenario.ingest(scenario.write("node.csv", HEADER + log() + "\n".join(bad)))
    assert query_stored(scenario, READINGS) == EXPECTED
    assert result.rows_skipped == 4
    assert scenario.model("loaded_files", "rows_skipped") == [(4,)]
    assert scenario.messages.has("skipped 3 bad rows, the first at line 10")
    assert scenario.messages.has("torn last line")


@pytest.mark.parametrize("units", [True, False])
def test_a_log_cut_at_any_byte_of_its_last_line_gives_no_wrong_reading(scenario, units):
    text = HEADER + log(units)
    last_line_length = len(text.splitlines()[-1])
    for cut in range(2, last_line_length + 1):
        scenario.write(f"host-{cut}.csv", text[:-cut])
    scenario.ingest()
    assert query_stored(scenario, READINGS.replace("select", "select distinct")) == EXPECTED[:-1]
    assert query_stored(scenario, "select count(*) from samples") == [(5 * (last_line_length - 1),)]


def test_a_gzip_that_ends_early_is_read_as_far_as_it_goes(scenario):
    scenario.write("node.csv.gz", gzip.compress((HEADER + log()).encode(), compresslevel=0)[:-20])
    scenario.ingest()
    assert query_stored(scenario, READINGS) == EXPECTED[:-1]
    assert scenario.messages.has("ends early")


def test_a_non_value_is_null_and_never_zero(scenario):
    scenario.write(
        "node.csv",
        HEADER + "2026/03/02 00:00:00.000, 0, X, [N/A], [GPU is lost], N/A, [Not Supported]\n",
    )
    scenario.ingest()
    assert query_stored(scenario, READINGS) == [(0, 0, None, None, None)]


def test_a_log_that_has_grown_adds_only_its_new_readings(scenario):
    scenario.ingest(scenario.write("node.csv", HEADER + log(minutes=[0, 1])))
    scenario.write("node.csv", HEADER + log())
    scenario.ingest()
    assert query_stored(scenario, READINGS) == EXPECTED


def test_equal_logs_of_two_hosts_both_count(scenario):
    for host in ("a", "b"):
        scenario.write(f"{host}/gpu_log.csv", HEADER + log())
    scenario.ingest()
    assert query_stored(scenario, "select host, count(*) from samples group by 1 order by 1") == [
        ("a", 6),
        ("b", 6),
    ]


def test_loading_a_log_again_with_the_right_zone_and_host_corrects_it(scenario):
    path = scenario.write("node.csv", HEADER + log())
    scenario.ingest(path)
    assert scenario.messages.has("taken as UTC")
    scenario.ingest(path, timezone="Asia/Tokyo")
    scenario.ingest(path, host="right")
    scenario.ingest()
    assert query_stored(scenario, "select host, min(ts), count(*) from samples group by 1") == [
        ("right", datetime(2026, 3, 1, 15), 6)
    ]


def test_a_host_column_beats_the_file_name(scenario):
    scenario.write(
        "all.csv", "hostname, " + HEADER + "".join(f"n7, {line}\n" for line in log().splitlines())
    )
    scenario.ingest()
    assert query_stored(scenario, "select distinct host from samples") == [("n7",)]


@pytest.mark.parametrize(
    ("path", "host"),
    [
        ("gpu/gpu-000.csv.gz", "gpu-000"),
        ("logs/node7.example.com.csv", "node7.example.com"),
        ("logs/nvidia-smi-dgx01-2026-03-30.log", "dgx01"),
        ("logs/dgx01_20260330_120000.csv", "dgx01"),
        ("logs/dgx01_gpu.csv.1", "dgx01"),
        ("dgx01/2026-03-30.csv", "dgx01"),
        ("dgx01/logs/nvidia-smi.csv", "dgx01"),
        ("dgx01/gpu.csv", "dgx01"),
        ("x/10.0.0.7.csv", "10.0.0.7"),
        ("x/ip-10-0-20-12.csv", "ip-10-0-20-12"),
        ("x/data-01.csv", "data-01"),
        ("x/load-1.csv", "load-1"),
        ("x/data-1/gpu_log.csv", "data-1"),
    ],
)
def test_the_host_comes_from_the_file_or_folder_name(path, host):
    assert host_of(InputFile(PurePath("/", path), open), ReadOptions()) == host
