"""The fast per-day slicing must equal the plain oracle, which knows nothing of days or files."""

from collections import defaultdict
from random import Random

import polars as pl
import pytest

from gpuledger.models.algorithms import slicing
from gpuledger.models.algorithms.readings import DAY_MS, HOUR_MS, MINUTE_MS
from gpuledger.models.algorithms.slicing import SLICE_SCHEMA, SliceRules
from gpuledger.models.settings import Settings
from gpuledger.pipelines.transform import slices as day_slices
from gpuledger.pipelines.transform.slice_task import DayPart, slice_part
from support.plain_slicing import FORMATS, Reading, plain_slices
from support.scenario import DAY

MIDNIGHT_MS = 20_500 * DAY_MS
RULES = SliceRules.of(Settings().thresholds)
NEAR_IDLE_W = 110.0
MEASURES = SLICE_SCHEMA.names()[2:]
HOST_OF = {"node": "node", "10.0.0.1": "node", "øther": "øther"}
COLUMNS = {
    "host": pl.String,
    "gpu_index": pl.Int16,
    "mig_slice": pl.String,
    "ms": pl.Int64,
    **dict.fromkeys(["util_pct", "mem_used_mib", "power_w"], pl.Float32),
    "format": pl.String,
    "mem_bandwidth_pct": pl.Float32,
}


def random_readings(random, sample_format="samples", hours=4):
    at = MIDNIGHT_MS - random.randint(0, hours * 60) * MINUTE_MS
    readings = []
    while at < MIDNIGHT_MS + hours * HOUR_MS:
        interval = random.choice([10_000, 30_000, 60_000, 60_000, 200_000])
        utils = random.choice(
            [
                [0],
                [0, 3],
                [100],
                [100],
                [80, 95, 0],
                [2, 4, 45],
                [None],
                [5, 29, 31],
                [None, 60, 60],
            ]
        )
        powers_w = random.choice([[70.0], [70.0, 150.0], [150.0], [300.0], [None], [None, 300.0]])
        bandwidth_pct = random.choice([None, None, 0, 40])
        until = at + random.randint(2, 50) * MINUTE_MS
        jitter = random.choice([0, 900])
        while at < until:
            memory_mib = random.randint(0, 80_000)
            measures = random.choice(utils), memory_mib, random.choice(powers_w)
            readings.append(Reading(at, *measures, sample_format, bandwidth_pct))
            at += interval + random.choice([0, 0, random.randint(-jitter, jitter)])
        at += random.choice([0, 0, 0, 2 * interval, 5 * MINUTE_MS, 80 * MINUTE_MS])
    return readings


def random_edges(random, readings):
    edges = []
    for _ in range(random.randint(0, 12)):
        on_a_reading = random.choice(readings).at
        at = random.choice(
            [on_a_reading, on_a_reading + random.randint(-90_000, 90_000), MIDNIGHT_MS]
        )
        place = random.choice(["node", "node", "øther"]), random.choice([None, 0, 1])
        edges += [(*place, at), (*place, at + random.choice([5_000, 40_000, HOUR_MS]))]
    return edges


def lanes(gpu, mig_slice):
    return [gpu] if mig_slice in (None, "odd") else [gpu, gpu + 1024 * (1 + int(mig_slice))]


def sliced_by_day(logs, edges, folder, order=("host", "ts"), **layout):
    """`logs` are (host as loaded, GPU, MIG slice, readings)."""
    rows = [(*place, *reading) for *place, readings in logs for reading in readings]
    samples = pl.DataFrame(rows, COLUMNS, orient="row")
    samples = samples.with_columns(ts=(pl.col("ms") * 1000).cast(pl.Datetime("us"))).sort(order)
    files = []
    for (day,), rows in samples.group_by(pl.col("ms") // DAY_MS):
        files.append(folder / f"{day}.parquet")
        rows.write_parquet(files[-1], **layout)
    series = {(HOST_OF[name], lane, name) for name, *gpu, _ in logs for lane in lanes(*gpu)}
    gpus = pl.DataFrame(
        sorted(series), {"host": pl.String, "gpu_index": pl.Int32, "name": pl.String}, orient="row"
    ).with_columns(near_idle_w=pl.when(pl.col("gpu_index") < 1024).then(NEAR_IDLE_W))
    edges = pl.DataFrame(
        edges, {"host": pl.String, "gpu_index": pl.Int32, "at_ms": pl.Int64}, orient="row"
    )
    days = []
    for start in (MIDNIGHT_MS - DAY_MS, MIDNIGHT_MS):
        near = edges.filter(pl.col("at_ms").is_between(*RULES.window_ms(start)))
        for own in gpus.partition_by("host"):
            days.append(slice_part(DayPart(start, tuple(files), (), own, near, RULES))[0])
    return pl.concat(days)


def assert_equal_to_the_oracle(fast, logs, edges):
    readings = defaultdict(list)
    for name, *gpu, rows in logs:
        for lane in lanes(*gpu):
            readings[HOST_OF[name], lane] += rows
    assert set(fast.select("host", "gpu_index").rows()) == set(readings)
    for (host, lane), rows in readings.items():
        own_edges = {at for *place, at in edges if place in ([host, None], [host, lane])}
        plain = plain_slices(rows, own_edges, RULES, NEAR_IDLE_W if lane < 1024 else None)
        assert fast.filter(host=host, gpu_index=lane).select(MEASURES).to_dicts() == [
            {name: row[name] for name in MEASURES} for row in plain
        ]


@pytest.mark.parametrize("seed", range(10))
def test_fast_slices_equal_the_plain_ones(seed, tmp_path, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr(slicing, "_READINGS_PER_BATCH", random.choice([1, 1500, 10**6]))
    logs = [("node", gpu, None, random_readings(random)) for gpu in range(3)]
    edges = random_edges(random, logs[0][-1])
    fast = sliced_by_day(logs, edges, tmp_path, ("gpu_index", "ts"), row_group_size=300)
    assert_equal_to_the_oracle(fast, logs, edges)


@pytest.mark.parametrize("seed", range(10))
def test_they_do_so_with_several_sources_names_and_mig_slices(seed, tmp_path):
    random = Random(seed)
    places = [("node", 0, None), ("10.0.0.1", 0, None), ("node", 0, None), ("øther", 0, None)]
    places += [("node", 1, mig_slice) for mig_slice in random.sample([None, "1", "13", "odd"], 3)]
    logs = [(*place, random_readings(random, random.choice(FORMATS), 2)) for place in places]
    edges = random_edges(random, logs[0][-1])
    fast = sliced_by_day(
        logs,
        edges,
        tmp_path,
        random.choice([("ts",), ("host", "gpu_index", "mig_slice", "ts"), ("format", "ms")]),
        row_group_size=random.choice([100, 10**6]),
        statistics=seed % 5 > 0,
    )
    assert_equal_to_the_oracle(fast, logs, edges)


def test_a_slower_logger_is_not_taken_for_one_that_drops_out(tmp_path):
    seconds = [*range(0, 3600, 10), *range(3600, 7200, 60)]
    readings = [Reading(MIDNIGHT_MS + second * 1000, 90, 0, 300.0, "agent") for second in seconds]
    slices = sliced_by_day([("node", 0, None, readings)], [], tmp_path).filter(is_tail=False)
    assert (slices["end_ms"] - slices["start_ms"]).sum() == 2 * HOUR_MS


def test_a_reading_from_before_an_edge_marks_only_its_own_time(tmp_path):
    seconds = [*range(0, 601, 60), *range(660, 1200, 10)]
    readings = [Reading(MIDNIGHT_MS + second * 1000, 90, 0, 300.0, "agent") for second in seconds]
    edges = [("node", 0, MIDNIGHT_MS + 610_000)]
    slices = sliced_by_day([("node", 0, None, readings)], edges, tmp_path).drop_nulls("read_at_ms")
    assert (slices["end_ms"] - slices["start_ms"]).to_list() == [50_000]


def test_a_day_too_large_for_the_memory_limit_is_split_by_host(scenario, monkeypatch):
    def slices():
        return [
            pl.read_parquet(path) for path in sorted(scenario.home.results.glob("????-??-??-*"))
        ]

    def watched(part):
        hosts_by_day[part.start_ms].append(sorted(set(part.gpus["name"])))
        return slice_part(part)

    for number, host in enumerate(["a", "b", "c", "a.example.com"]):
        scenario.samples(DAY - 100, DAY + 100, 30 * number, gpus=(0, 1), host=host)
        scenario.run(f"run{number}", DAY - 7 * number, DAY + 50, host=host)
    scenario.analyze()
    whole, hosts_by_day = slices(), defaultdict(list)
    monkeypatch.setattr(day_slices, "READINGS_PER_MB", 0.18)
    monkeypatch.setattr(day_slices, "slice_part", watched)
    scenario.build(full=True)

    assert sorted(hosts_by_day[max(hosts_by_day) - DAY_MS]) == [
        ["a", "a.example.com"],
        ["b"],
        ["c"],
    ]
    assert [day.rows() for day in slices()] == [day.rows() for day in whole]
