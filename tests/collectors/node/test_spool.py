"""Writing the spool, and getting it into the record exactly once."""

import errno
import gzip
import os
import shutil
from datetime import UTC
from pathlib import Path

import pytest

from gpuledger.collectors.node import spool
from gpuledger.collectors.node.messages import Warnings
from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process, Recorder, Tick
from gpuledger.collectors.node.spool import SpoolWriter, read_ticks, write_spool
from gpuledger.collectors.telemetry import spool as spool_source
from gpuledger.collectors.telemetry.spool_segments import Segment, read_segments
from gpuledger.models.database import connect
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import SpoolSource, with_home_spool
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.samples import GPU_USES, SAMPLES
from support.scenario import moment
from support.stub_nvml import stored

NODE = Recorder("node.example.org", interval_s=60, resource_id="i-1")
ADA = Process(41, 500, "ada", slurm_job_id="7")


def tick(minute, util=90, holder=ADA):
    holds = (Hold(holder, 1000 + minute),) if holder else ()
    return Tick(
        round(moment(minute).replace(tzinfo=UTC).timestamp() * 1000),
        (
            GpuReading(
                Device(0, "GPU-0", "NVIDIA L4", 23034), util, None, 2000, 60.5, 9, holds=holds
            ),
            GpuReading(Device(1, "GPU-1", "NVIDIA L4", 23034), 0, None, 0, 15, 9),
        ),
    )


def ticks_in(folder):
    return [each for path in sorted(folder.glob("*.jsonl")) for _, each in read_ticks(path)]


def test_a_spool_gives_a_ledger_with_its_host_tied_and_its_jobs_pinned(scenario):
    scenario.machine(hours=2, gpus=2, host="i-1")
    scenario.job(7, 0, 120, nodes="node")
    scenario.job(8, 0, 120, nodes="node")
    write_spool(scenario.folder / "spool", NODE, map(tick, range(120)))
    scenario.analyze()
    assert scenario.totals("run_id, reason") == {
        ("7", "no_waste_found"): 120,
        ("8", "held_idle"): 120,
    }
    assert scenario.totals("confidence", "run_id = '7'") == {"measured": 120}


def test_spans_break_where_a_process_or_the_agent_was_absent(scenario):
    minutes = [*range(10), *range(30, 35)]
    write_spool(scenario.folder, NODE, (tick(n, holder=None if n == 5 else ADA) for n in minutes))
    scenario.ingest()
    assert stored(scenario, GPU_USES, "started_at, ended_at, peak_mem_mib, pid, slurm_job_id") == [
        (moment(start), moment(end), 999 + end, 41, "7")
        for start, end in [(0, 5), (6, 10), (30, 35)]
    ]
    columns = "host, origin, resource_id, gpu_count, gpu_model, is_observed, valid_from, valid_to"
    assert stored(scenario, HOST_RECORDS, columns) == [
        (NODE.host, "agent", "i-1", 2, "NVIDIA L4", True, moment(0), moment(35))
    ]


def test_ingesting_a_growing_spool_counts_nothing_twice(scenario):
    writer = SpoolWriter(scenario.folder, NODE, Warnings())
    for end in (70, 130):
        for minute in range(end - 70, end):
            writer.add(tick(minute))
        scenario.ingest()
        assert stored(scenario, SAMPLES) == [(2 * end,)]
    writer.close()
    assert not scenario.ingest().files_by_label
    assert scenario.messages.warnings == []


def test_segments_are_read_however_they_were_saved(scenario, tmp_path):
    write_spool(tmp_path / "spool", NODE, map(tick, range(300)))
    first, second, third, *others = sorted((tmp_path / "spool").iterdir())
    scenario.write("renamed.txt", first.read_text().replace("\n", "\r\n").encode("utf-16"))
    scenario.write(f"{second.name}.gz", gzip.compress(second.read_bytes()))
    for path in others:
        scenario.write(path.name, path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    scenario.ingest(scenario.folder, third)
    assert stored(scenario, SAMPLES) == [(600,)]


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_each_line_is_collected_exactly_once(scenario, tmp_path, request, place, monkeypatch):
    monkeypatch.setattr(spool_source, "_BATCH_BYTES", 8000)
    write_spool(tmp_path / "spool", NODE, map(tick, range(180)))
    first, second, third = sorted((tmp_path / "spool").iterdir())
    if place == "s3":
        s3 = request.getfixturevalue("aws").client("s3")
        s3.create_bucket(Bucket="fleet")

    def ship(path, size=None, folder="a"):
        key, content = f"{folder}/{path.name}", path.read_bytes()[:size]
        if place == "s3":
            s3.put_object(Bucket="fleet", Key=f"spool/{key}", Body=content)
        else:
            scenario.write(key, content)

    location = "s3://fleet/spool" if place == "s3" else scenario.folder
    scenario.settings(f'[sources.agents]\ntype = "spool"\npath = "{location}"')
    ship(third, 2000)  # in the middle of a line, and ahead of the earlier segments
    loaded = [scenario.collect("agents")]
    for path in (first, second, third):
        ship(path)
    ship(first, 3000, folder="stale-copy")
    loaded += [scenario.collect("agents"), scenario.collect("agents")]
    assert sum(each.rows_by_label["agent log"] for each in loaded) == 360
    assert not loaded[-1].files_by_label
    assert stored(scenario, SAMPLES) == [(360,)]
    assert stored(scenario, GPU_USES, "sum(epoch(ended_at - started_at)), min(user)") == [
        (180 * 60, "ada")
    ]
    assert scenario.messages.warnings == []


def test_a_cut_at_any_byte_keeps_the_whole_lines_and_the_rest_follows(tmp_path):
    write_spool(tmp_path, NODE, map(tick, range(3)))
    content = next(tmp_path.iterdir()).read_bytes()
    cuts = range(len(content))
    whole_ticks = sum(max(0, content[:cut].count(b"\n") - 2) for cut in cuts)
    with connect() as connection:
        before = read_segments(connection, [Segment("cut", content[:cut]) for cut in cuts])
        after = read_segments(connection, [Segment("rest", content, cut) for cut in cuts])
    assert before.sample_count == 2 * whole_ticks
    assert before.sample_count + after.sample_count == 6 * len(cuts)
    assert before.torn_lines == len(cuts) - content.count(b"\n")
    assert before.damaged_lines == after.damaged_lines == 0


def test_damage_costs_only_its_own_lines_and_is_reported(scenario):
    write_spool(scenario.folder, NODE, [*map(tick, range(4)), tick(4, util=250), tick(60)])
    first, second = sorted(scenario.folder.iterdir())
    lines = first.read_bytes().splitlines(keepends=True)
    lines[3] = b'{"at_ms":17\xff\n{"at_ms":"soon","gpus":7}\n{"run":[]}\n{"later_kind":1}\n'
    first.write_bytes(b"".join(lines) + b'{"at_ms":')
    second.write_bytes(b"?" + second.read_bytes())
    assert scenario.ingest().rows_skipped == 2
    assert stored(scenario, SAMPLES, "count(*), count(util_pct)") == [(8, 7)]
    assert scenario.messages.has(f"{second.name}, whose first line is damaged")


def test_a_newer_format_is_refused(scenario):
    scenario.write("new.jsonl", '{"gpuledger_spool":2}\n')
    with pytest.raises(GpuledgerError, match=r"new.jsonl is in version 2.*Upgrade"):
        scenario.ingest()


@pytest.mark.parametrize("step", ["open", "write", "torn write", "fsync", "scandir", "fstat"])
def test_a_full_disk_at_any_step_loses_and_repeats_nothing(tmp_path, monkeypatch, capfd, step):
    ticks = [tick(minute) for minute in (58, 59, 60, 61, 62, 63, 120, 180)]
    name = step.split()[-1]

    class FailingOs:
        calls = 0

        def __getattr__(self, wanted):
            return self.fail if wanted == name else getattr(os, wanted)

        def fail(self, *arguments):
            self.calls += 1
            if step == "torn write" and self.calls == first_failure - 1:
                return os.write(arguments[0], arguments[1][:-5])
            if first_failure <= self.calls < first_failure + 2:
                raise OSError(errno.ENOSPC, "No space left on device")
            return getattr(os, name)(*arguments)

    for first_failure in range(1, 7 if name == "write" else 3):
        monkeypatch.setattr(spool, "os", FailingOs())
        write_spool(tmp_path / str(first_failure), NODE, ticks)
        assert ticks_in(tmp_path / str(first_failure)) == ticks
        assert (step == "fsync") != ("No space left" in capfd.readouterr().err)


def test_a_real_full_device_is_survived(tmp_path, need, capfd):
    need(Path("/dev/full").exists(), "/dev/full")
    writer = SpoolWriter(tmp_path, NODE, Warnings())
    writer.add(tick(0))
    with Path("/dev/full").open("wb") as full:
        os.dup2(full.fileno(), writer._file)
    for minute in (1, 2):
        writer.add(tick(minute))
    writer.close()
    assert ticks_in(tmp_path) == list(map(tick, range(3)))
    assert capfd.readouterr().err.count("No space left") == 1


def test_the_spool_keeps_to_its_bound_and_deletes_only_its_own_oldest(tmp_path):
    write_spool(tmp_path, Recorder("neighbour"), [tick(0)])
    write_spool(tmp_path, NODE._replace(origin="run"), [tick(0)])
    (tmp_path / "notes.jsonl").touch()
    others = set(tmp_path.iterdir())
    writer = SpoolWriter(tmp_path, NODE, Warnings(), max_mib=0.02)
    for minute in range(400):
        writer.add(tick(minute))
        assert sum(path.stat().st_size for path in set(tmp_path.iterdir()) - others) < 0.02 * 2**20
    writer.close()
    for path in others:
        path.unlink()
    kept = ticks_in(tmp_path)
    assert len(kept) > 80
    assert kept == list(map(tick, range(400 - len(kept), 400)))


def test_writing_goes_on_after_the_spool_is_emptied(tmp_path):
    writer = SpoolWriter(tmp_path / "spool", NODE, Warnings())
    writer.add(tick(0))
    shutil.rmtree(tmp_path / "spool")
    writer.add(tick(1))
    writer.close()
    assert ticks_in(tmp_path / "spool") == [tick(1)]


def test_the_homes_own_spool_is_a_source_unless_one_names_it(tmp_path):
    assert with_home_spool({}, tmp_path) == {}
    (tmp_path / "spool").mkdir()
    assert with_home_spool({}, tmp_path) == {"spool": SpoolSource(type="spool")}
    mine = {"mine": SpoolSource(type="spool", path=str(tmp_path / "spool"))}
    assert with_home_spool(mine, tmp_path) == mine
