"""Series that share no times, repeat points or come out of order still give the right samples."""

import random

import polars as pl
import pytest

from gpuledger.collectors.telemetry.dcgm import POINT_SCHEMA, Series, readings_of
from gpuledger.collectors.telemetry.dcgm_labels import Hosts

LIMITS = {"DCGM_FI_DEV_GPU_UTIL": 100, "DCGM_FI_DEV_POWER_USAGE": 10_000}
VALUES = [None, float("nan"), float("inf"), -1, 0, 7.5, 100, 640, 9e18]


@pytest.mark.parametrize("seed", range(10))
def test_a_sample_has_each_measures_highest_valid_point(seed):
    rng = random.Random(seed)
    series = [
        {
            "__name__": rng.choice([*LIMITS, "up"]),
            "Hostname": rng.choice("ab"),
            "gpu": rng.choice(["0", "1", ""]),
            "exported_pod": rng.choice(["", "p", "q"]),
        }
        for _ in range(30)
    ]
    points = [
        (rng.randrange(30), 10**12 + rng.choice([0, 7, 30_000, 60_000]), rng.choice(VALUES))
        for _ in range(150)
    ]
    expected = {}
    for number, ms, value in points:
        labels, name = series[number], series[number]["__name__"]
        if name in LIMITS and labels["gpu"]:
            key = labels["Hostname"], int(labels["gpu"]), ms
            highest = expected.setdefault(key, dict.fromkeys(LIMITS))
            if value is not None and 0 <= value <= LIMITS[name]:
                highest[name] = max(highest[name] or 0, value)

    readings = readings_of(
        Series(series, pl.DataFrame(points, POINT_SCHEMA, orient="row")), Hosts()
    )

    found = readings.samples.select(
        "host", "gpu_index", pl.col("ts").cast(int), "util_pct", "power_w"
    )
    assert found.rows() == [(*key, *expected[key].values()) for key in sorted(expected)]
    assert readings.unplaced_series == sum(s["__name__"] != "up" and not s["gpu"] for s in series)
