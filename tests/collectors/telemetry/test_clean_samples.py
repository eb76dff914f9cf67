"""The quick way through a file of samples gives what the careful way gives, or gives up."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from gpuledger.collectors import registry
from gpuledger.collectors.telemetry import clean_samples, nvidia_smi, plain_samples
from gpuledger.pipelines.ingest import day_files, external_sort, sample_files, samples
from gpuledger.pipelines.storage.store import Store
from support.scenario import Scenario

SMI = "timestamp, index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]\n"
PLAIN = "host,gpu_index,ts,util_pct,power_w\n"
START = datetime(2026, 3, 28, 23, 50)


def smi_log(*last_cells):
    lines = [
        f"{START + timedelta(seconds=200 * tick, milliseconds=gpu):%Y/%m/%d %H:%M:%S.%f}"[:-3]
        + f", {gpu}, NVIDIA A100, {tick * 9} %, {tick << 9} MiB, {60 + tick / 7:.2f} W\n"
        for tick in range(8)
        for gpu in range(2)
    ]
    return SMI + "".join(lines) + "".join(f"{cells}\n" for cells in last_cells)


def plain_file(*times):
    return PLAIN + "".join(f" n{n % 2} ,{n},{time},{n}0.5,\n" for n, time in enumerate(times))


LATER = "2026/03/29 00:40:00.000"
QUICK = {
    "log": smi_log(),
    "restarted": smi_log() + smi_log(),
    "non-values": smi_log(f"{LATER}, 0, , [N/A], N/A, [GPU is lost]", ""),
    "no units": smi_log(f"{LATER}, 1, T4, 7, 12, 33.1"),
    "torn": smi_log() + f"{LATER}, 0, T4, 7 %, 12 MiB, 3",
    "plain": plain_file("2026-03-28 23:00:00", "2026-03-29T00:00:00.5"),
    "zones": plain_file("2026-03-28T23:00:00Z", "2026-03-29T01:00:00+02:00"),
    "parquet": {"ts": [START], "host": [" a"], "gpu_index": [1.0], "util_pct": [33.3]},
    "parquet with a zone": {
        **{"ts": [START.replace(tzinfo=UTC)], "host": ["a"], "gpu_index": [1]},
        **{"util_pct": ["50"], "gpu_model": ["None"]},
    },
    "nan": {
        "ts": [START] * 2,
        "host": ["a", "b"],
        "gpu_index": [0, 0],
        "util_pct": [5, float("nan")],
    },
}
CAREFUL = {
    "short line": smi_log(f"{LATER}, 0, T4, 7 %", f"{LATER}, 1, T4, 7 %, 1 MiB, 3 W, 4, 5"),
    "out of range": smi_log(f"{LATER}, 0, T4, 101 %, 12 MiB, 33 W"),
    "no index": smi_log(f"{LATER}, , T4, 1 %, 12 MiB, 33 W"),
    "quotes": smi_log(f'{LATER}, 0,"T4", 1 %, 12 MiB, 33 W'),
    "thin space": smi_log(f"{LATER}, 0, T4\u2009, 1 %, 12 MiB, 33 W"),
    "61st second": plain_file("2026-03-28 23:00:00", "2026-03-28 23:59:60"),
    "mixed zones": plain_file("2026-03-28T23:00:00Z", "2026-03-29T01:00:00"),
    "hour only": plain_file("2026-03-28 23:00:00", "2026-03-28 22"),
    "1970": plain_file("2026-03-28 23:00:00", "1970-01-01 00:00:00"),
    "ratio": PLAIN + "a,0,2026-03-28 23:00:00,0.5,\n",
}


def stored(scenario, table="samples"):
    store = Store(scenario.home)
    files = sorted((file.partition, store.path(file)) for file in store.live if file.table == table)
    return pl.concat(pl.read_parquet(path) for _, path in files)


def load(folder, content, monkeypatch, is_quick, timezone):
    """What was stored and said, and whether the careful way was taken."""
    scenario, careful_reads = Scenario(folder), []
    path = scenario.write("node1", content if isinstance(content, str) else "")
    if isinstance(content, dict):
        pl.DataFrame(content, strict=False).write_parquet(path)

    def watched(reader):
        return replace(
            reader,
            read=lambda reading: careful_reads.append(reader.read(reading)),
            clean_samples=reader.clean_samples if is_quick else None,
        )

    readers = [watched(module.READER) for module in (nvidia_smi, plain_samples)]
    monkeypatch.setattr(registry, "_TABULAR", readers)
    result = scenario.ingest(timezone=timezone)
    said = [stored(scenario, "sources")["warnings"].to_list()]
    said += [scenario.messages.has(words) for words in ("taken as UTC", "Host names were")]
    return (stored(scenario).rows(), result, said), bool(careful_reads)


@pytest.mark.parametrize(
    ("form", "timezone"),
    [
        *((form, None) for form in QUICK | CAREFUL),
        *((form, "America/New_York") for form in ("log", "zones", "parquet")),
    ],
)
def test_both_ways_store_and_say_the_same(tmp_path, monkeypatch, form, timezone):
    content = (QUICK | CAREFUL)[form]
    quick, gave_up = load(tmp_path / "a", content, monkeypatch, True, timezone)
    assert gave_up == (form in CAREFUL)
    assert quick == load(tmp_path / "b", content, monkeypatch, False, timezone)[0]


def test_small_files_read_together_give_what_each_gives_alone(tmp_path, monkeypatch):
    texts = [text for text in (QUICK | CAREFUL).values() if isinstance(text, str)]
    texts += [SMI, smi_log().rstrip(), *(smi_log(f"{LATER}, 2, T4, {n}, 1, 1") for n in range(9))]
    sizes, read_clean = [], sample_files.read_clean

    def counted(task):
        outcomes = read_clean(task)
        sizes.extend(len(outcome.files) for outcome in outcomes)
        return outcomes

    def load_all(folder, is_quick):
        scenario = Scenario(folder)
        for number, text in enumerate(texts):
            scenario.write(f"node{number:02}.csv", text)
        readers = [nvidia_smi.READER, plain_samples.READER]
        slow = [replace(reader, clean_samples=None) for reader in readers]
        monkeypatch.setattr(registry, "_TABULAR", readers if is_quick else slow)
        result = scenario.ingest()
        sources = stored(scenario, "sources").drop("path").sort("source_id")
        return stored(scenario).rows(), sources.rows(), result

    monkeypatch.setattr(sample_files, "read_clean", counted)
    assert load_all(tmp_path / "a", True) == load_all(tmp_path / "b", False)
    assert max(sizes) > 2


@pytest.mark.parametrize("untidiness", ["none", "repeats", "late host", "shuffled", "two files"])
def test_a_day_written_as_it_is_read_equals_one_that_was_sorted(tmp_path, monkeypatch, untidiness):
    monkeypatch.setattr(samples, "_BYTES_PER_READING", 15_000_000)
    monkeypatch.setattr(clean_samples, "_BATCH_ROWS", 37)
    monkeypatch.setattr(sample_files, "_SMALL_BYTES", 0)
    rng = random.Random(1)
    readings = [
        (datetime(2026, 3, day, hour), f"node{host}", gpu, rng.randrange(101))
        for day in (1, 2)
        for host in range(9)
        for gpu in range(2)
        for hour in range(24)
    ]
    files = {
        "none": [readings],
        "repeats": [[each for row in readings for each in (row, (*row[:3], 50))]],
        "late host": [[*readings[:400], (*readings[0][:3], 100), *readings[400:]]],
        "shuffled": [rng.sample(readings, len(readings))],
        "two files": [readings[:500], readings[300:]],
    }[untidiness]

    def load_all(folder, fewest_rows):
        monkeypatch.setattr(samples, "_FEWEST_ROWS_OF_A_DAY", fewest_rows)
        scenario = Scenario(folder)
        for number, rows in enumerate(files):
            frame = pl.DataFrame(rows, ["ts", "host", "gpu_index", "util_pct"], orient="row")
            frame.write_parquet(scenario.write(f"{number}.parquet", ""))
        scenario.ingest()
        return stored(scenario).rows(), stored(scenario, "sample_series").rows()

    sorted_rows = load_all(tmp_path / "a", 10**6)
    if untidiness in ("none", "repeats"):
        monkeypatch.delattr(samples, "cut_into_chunks")
    assert load_all(tmp_path / "b", 1) == sorted_rows
    assert len(sorted_rows[0]) == len(readings)


def test_a_day_sorted_a_few_hosts_at_a_time_is_whole_and_has_no_repeats(scenario, monkeypatch):
    monkeypatch.setattr(samples, "_BYTES_PER_READING", 15_000_000)
    monkeypatch.setattr(day_files, "_ROW_GROUP_ROWS", 16)
    monkeypatch.setattr(external_sort, "_CHUNK_ROWS", 50)
    rng = random.Random(1)
    readings = [
        (START + timedelta(hours=2 * tick), f"node{host}", gpu, float(rng.randrange(101)))
        for tick in range(20)
        for host in range(11)
        for gpu in range(3)
    ]
    columns = ["ts", "host", "gpu_index", "util_pct"]
    for part in (readings[:400], rng.sample(readings[300:], 360)):
        text = pl.DataFrame(part, columns, orient="row").write_csv()
        scenario.ingest(scenario.write("samples.csv", text))
    assert sorted(stored(scenario).select(columns).rows()) == sorted(readings)
    in_order = pl.col("ts").diff().over("host", "gpu_index") > timedelta(0)
    assert stored(scenario).select(in_order.all()).item()
    assert stored(scenario, "sample_series")["readings"].sum() == len(readings)
