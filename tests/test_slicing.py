"""The fast per-day slicing must equal the plain oracle, which knows nothing of days."""

from random import Random

import polars as pl
import pytest

from gpuledger.models.settings import Settings
from gpuledger.models.slicing import DAY_MS, HOUR_MS, MINUTE_MS, SLICE_SCHEMA, SliceRules, slice_day
from support.plain_slicing import plain_slices

MIDNIGHT_MS = 20_500 * DAY_MS
RULES = SliceRules.of(Settings().thresholds)
NEAR_IDLE_W = 110.0
MEASURES = SLICE_SCHEMA.names()[2:]


def random_readings(random):
    at = MIDNIGHT_MS - random.randint(0, 4 * HOUR_MS)
    readings = []
    while at < MIDNIGHT_MS + 4 * HOUR_MS:
        interval = random.choice([10_000, 30_000, 60_000, 60_000])
        utils = random.choice([[0], [0, 0, 3], [100], [80, 95, 0], [2, 4, 45], [None], [5, 29, 31]])
        power_w = random.choice([70.0, 300.0])
        until = at + random.randint(2, 50) * MINUTE_MS
        while at < until:
            readings.append((at, random.choice(utils), random.randint(0, 80_000), power_w))
            at += interval + random.choice([0, 0, random.randint(-900, 900)])
        at += random.choice([0, 0, 0, 2 * interval, 5 * MINUTE_MS, 80 * MINUTE_MS])
    return readings


def sliced_by_day(readings_by_gpu, edges):
    samples = pl.DataFrame(
        [
            (*reading, "node", gpu, "samples")
            for gpu, rows in readings_by_gpu.items()
            for reading in rows
        ],
        {
            "ms": pl.Int64,
            **dict.fromkeys(["util_pct", "mem_used_mib", "power_w"], pl.Float32),
            "host": pl.String,
            "gpu_index": pl.Int16,
            "format": pl.String,
        },
        orient="row",
    ).with_columns(ts=pl.col("ms").cast(pl.Datetime("ms")))
    gpus = pl.DataFrame({"gpu_index": pl.Series(list(readings_by_gpu), dtype=pl.Int32)})
    gpus = gpus.with_columns(name=pl.lit("node"), host=pl.lit("node"), near_idle_w=NEAR_IDLE_W)
    edges = pl.DataFrame(edges, {"gpu_index": pl.Int32, "at_ms": pl.Int64}, orient="row")
    edges = edges.with_columns(host=pl.lit("node"))
    days = []
    for start in (MIDNIGHT_MS - DAY_MS, MIDNIGHT_MS):
        window = start - RULES.margin_ms, start + DAY_MS + RULES.margin_ms
        day = samples.filter(pl.col("ms").is_between(*window))
        days.append(
            slice_day(day, gpus, edges.filter(pl.col("at_ms").is_between(*window)), start, RULES)
        )
    return pl.concat(days).sort("gpu_index", "start_ms")


@pytest.mark.parametrize("seed", range(40))
def test_fast_slices_equal_the_plain_ones(seed):
    random = Random(seed)
    readings = {gpu: random_readings(random) for gpu in range(3)}
    edges = []
    for _ in range(random.randint(0, 12)):
        on_a_reading = random.choice(readings[0])[0]
        at = random.choice(
            [on_a_reading, on_a_reading + random.randint(-90_000, 90_000), MIDNIGHT_MS]
        )
        gpu = random.choice([None, 0, 1])
        edges += [(gpu, at), (gpu, at + random.choice([5_000, 40_000, HOUR_MS]))]

    fast = sliced_by_day(readings, edges)

    for gpu, rows in readings.items():
        own_edges = {at for on_gpu, at in edges if on_gpu in (None, gpu)}
        plain = plain_slices(rows, own_edges, RULES, NEAR_IDLE_W)
        assert len(plain) > 5
        assert fast.filter(gpu_index=gpu).select(MEASURES).to_dicts() == [
            {name: row[name] for name in MEASURES} for row in plain
        ]


def test_a_slower_logger_is_not_taken_for_one_that_drops_out():
    fast = [(MIDNIGHT_MS + second * 1000, 90, 0, 300.0) for second in range(0, 3600, 10)]
    slow = [(MIDNIGHT_MS + second * 1000, 90, 0, 300.0) for second in range(3600, 7200, 60)]
    slices = sliced_by_day({0: fast + slow}, []).filter(is_tail=False)
    assert (slices["end_ms"] - slices["start_ms"]).sum() == 2 * HOUR_MS
