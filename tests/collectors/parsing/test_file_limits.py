"""A file past a limit is refused in words, by a process with little memory and time."""

import gzip
import io
import json
import subprocess
import sys
import zipfile
from datetime import datetime

import pytest

from gpuledger.collectors.parsing import text
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.models.stored.sources import SOURCES
from support.stored_rows import stored
from support.valid_inputs import spool_segment
from support.workbook import as_workbook

HOSTS = b"host,resource_id\n"
SACCT = (
    "JobID|Start|End|AllocTRES|NodeList\n1|2026-03-01T00:00:00|{}-03-02T00:00:00|gres/gpu=1|{}\n"
)
DEEP = "[" * 500_000 + "]" * 500_000
INGEST_EACH = """
import json, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
resource.setrlimit(resource.RLIMIT_FSIZE, (200 << 20, 200 << 20))
from gpuledger.collectors.parsing.reader import ReadOptions
from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.ingest.load import ingest
from gpuledger.pipelines.progress import Progress
said = {}
for path in Path("files").iterdir():
    try:
        ingest(Home.at(Path("home")), [path], ReadOptions(), "auto", Progress())
    except GpuledgerError as error:
        said[path.name] = str(error)
print(json.dumps(said))
"""


def zipped(name, content, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        archive.writestr(name, content)
    return out.getvalue()


def gzip_of_gigabytes():
    return gzip.compress(HOSTS) + gzip.compress(b"\n" * (4 << 20)) * 1000


CASES = {
    "large.gz": (gzip_of_gigabytes, "unpacks to over 500 times its size"),
    "large-gz.zip": (lambda: zipped("a.gz", gzip_of_gigabytes()), "unpacks to over 500 times"),
    "large.zip": (lambda: zipped("a.csv", HOSTS + bytes(65 << 20)), "unpacks to over 500 times"),
    "bzip2.zip": (lambda: zipped("a.csv", HOSTS, zipfile.ZIP_BZIP2), "Unpack it first"),
    "nested.zip": (lambda: zipped("a.zip", zipped("a.csv", HOSTS)), "an archive inside another"),
    "nested.gz": (lambda: gzip.compress(gzip.compress(HOSTS)), "an archive inside another"),
    "upwards.zip": (lambda: zipped("a/../../a.csv", HOSTS), "a member that leads out of it"),
    "backslashes.zip": (lambda: zipped("..\\a.csv", HOSTS), "a member that leads out of it"),
    "wide.xlsx": (lambda: as_workbook(["A", "XFD"], Hosts=[[1, 2]] * 400), "spans over 5,000,000"),
    "long-line.csv": (lambda: HOSTS + b"a," + b"b" * (8 << 20) + b"\n", "a line of over 8 MiB"),
    "deep.json": (
        lambda: (
            f'{{"jobs": [{{"allocation_nodes": 1, "association": 1, "tres": 1, "job_id": 1, '
            f'"time": {{}}, "nodes": {DEEP}}}]}}'
        ),
        "nested too deeply",
    ),
    "nodes.txt": (lambda: SACCT.format(2026, "n[0-99999999999]"), "more than 100,000 nodes"),
    "gpus.txt": (lambda: SACCT.format(2026, "n1").replace("=1|", "=999999|"), "100,000 GPUs"),
    "ages.txt": (lambda: SACCT.format(2190, "n1"), "lasts over 10 years"),
    "ages.csv": (
        lambda: (
            "provider,resource_id,started_at,ended_at,cost,currency,gpu_count\n"
            "a,b,1991-01-01,2190-01-01,1,USD,8\n"
        ),
        "(resource_id b, started_at 1991-01-01 00:00:00, ended_at 2190-01-01 00:00:00) lasts over",
    ),
}


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    (folder / "files").mkdir()
    for name, (make, _) in CASES.items():
        content = make()
        content = content.encode() if isinstance(content, str) else content
        (folder / "files" / name).write_bytes(content)
    done = subprocess.run(
        [sys.executable, "-c", INGEST_EACH], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert not (folder / "home" / "data").exists()
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_the_message_names_the_file_and_the_limit(said, name):
    assert name in said[name]
    assert CASES[name][1] in said[name]


def test_a_format_that_is_read_whole_has_a_size_limit(scenario, monkeypatch):
    monkeypatch.setattr(text, "MAX_DOCUMENT_BYTES", 20)
    with pytest.raises(GpuledgerError, match="Export it in parts"):
        scenario.ingest(scenario.write("jobs.json", '{"meta": {"slurm": {}}, "jobs": []}'))


def test_a_source_goes_on_past_a_record_that_lasts_for_ever(scenario):
    records = [
        {"run_id": str(year), "started_at": datetime(2026, 3, 1), "ended_at": datetime(year, 4, 1)}
        for year in (2026, 9999)
    ]
    scenario.store("wandb", attempt_records=records)
    assert stored(scenario, ATTEMPT_RECORDS, "run_id") == [("2026",)]
    assert scenario.messages.has("Such records were left out")


def test_a_source_goes_on_past_rows_that_lack_their_name(scenario):
    names, ts = (None, "", "a"), datetime(2026, 3, 1)
    samples = [{"host": name, "ts": ts} for name in names] + [{"host": "b"}]
    scenario.store("wandb", attempt_records=[{"run_id": name} for name in names], samples=samples)
    assert stored(scenario, ATTEMPT_RECORDS, "run_id") == [("a",)]
    assert stored(scenario, SAMPLES, "host") == [("a",)]
    assert stored(scenario, SOURCES, "rows_skipped") == [(5,)]
    assert scenario.messages.has("has no run_id")
    assert scenario.messages.has("has no host")


def test_a_file_of_readings_with_no_host_is_refused(scenario):
    ((name, segment),) = spool_segment(1).items()
    segment.tree[0]["sample_host"] = ""
    with pytest.raises(GpuledgerError, match=f"{name}: a reading has no host"):
        scenario.ingest(scenario.write(name, segment.as_bytes()))


@pytest.mark.parametrize("counts", [[1, "two"], [2**31], [2**70]])
def test_a_pulled_value_of_the_wrong_type_refuses_its_batch(scenario, counts):
    records = [{"run_id": "a", "gpu_count": count} for count in counts]
    with pytest.raises(GpuledgerError, match="wrong type or size for attempt_records"):
        scenario.store("wandb", attempt_records=records)
