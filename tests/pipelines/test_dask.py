"""Builds on a real Dask scheduler and workers, each a process of its own on 127.0.0.1."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from datetime import date
from functools import partial

import dagster as dg
import pytest
from distributed import Client

from gpuledger.collectors.telemetry import clean_samples
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines import executors
from gpuledger.pipelines.definitions import defs
from gpuledger.pipelines.transform import months, slices
from support.random_fleet import History
from support.scenario import DAY, Messages, Scenario
from support.stored_rows import stored

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
FIRST_TO_SLICE_DIES = """
import importlib, os, signal
parts = importlib.import_module("gpuledger.pipelines.transform.slice_task")
def slice_or_die(*arguments, slice_day=parts.slice_day):
    try:
        os.rmdir(token)
    except FileNotFoundError:
        return slice_day(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)
parts.slice_day = slice_or_die
"""


class Cluster:
    def __init__(self, folder):
        self._folder, self.processes = folder, []
        address_file = folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--scheduler-file", str(address_file)
        )
        deadline = time.monotonic() + 120
        while not (address_file.exists() and address_file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
        self.address = json.loads(address_file.read_text())["address"]
        self.client = Client(self.address, timeout=120, set_as_default=False)

    def add_workers(self, count):
        for _ in range(count):
            self._start("worker", self.address, "--no-nanny", "--nthreads", "1")
        self.client.wait_for_workers(count, timeout=120)

    def _start(self, program, *arguments):
        with (self._folder / f"{len(self.processes)}.log").open("w") as log:
            self.processes.append(
                subprocess.Popen(
                    [
                        sys.executable,
                        "-m",
                        f"distributed.cli.dask_{program}",
                        *LOOPBACK,
                        *arguments,
                    ],
                    cwd=self._folder,
                    env={**os.environ, "DASK_TEMPORARY_DIRECTORY": str(self._folder)},
                    stderr=log,
                )
            )
        return self.processes[-1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("dask"))
    try:
        cluster.add_workers(2)
        yield cluster
    finally:
        cluster.client.close(timeout=2)
        for process in cluster.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("fleet"))
    for number, host in enumerate("abc"):
        scenario.machine(hours=72, gpus=2, host=host)
        for midnight in (DAY, 2 * DAY):
            scenario.run(f"{host}{midnight}", midnight - 50.5, midnight + 40 + number, host=host)
            scenario.samples(midnight - 60, midnight - 10, 20 + 30 * number, (0, 1), host)
            scenario.samples(midnight - 10, midnight + 60, 2 * number, (0, 1), host)
    scenario.analyze()
    scenario.local = results(scenario)
    return scenario


def results(scenario):
    return [scenario.rows(f"from {view} order by all") for view in ("ledger", "gpu_timeline")]


def run_on(address, messages=None, task=abs, item=-1):
    with executors.cluster(address, messages or Messages()) as pool:
        return list(pool.map(task, [item]))


def tasks_done(cluster):
    return cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_one_month_spreads_its_days_over_the_workers(cluster, fleet, monkeypatch):
    monkeypatch.setattr(months, "planned", None)  # so that no month can be built here
    fleet.settings(f'[build]\nscheduler = "{cluster.address}"')
    days = fleet.build(full=True).days_sliced
    fleet.settings("")
    assert results(fleet) == fleet.local
    assert sum(tasks_done(cluster).values()) == 1 + days
    assert min(tasks_done(cluster).values()) > 0


def test_months_built_on_workers_as_data_arrives_equal_a_local_full_build(
    cluster, scenario, monkeypatch
):
    scenario.settings(f'[build]\nscheduler = "{cluster.address}"')
    with monkeypatch.context() as patch:
        patch.setattr(months, "planned", None)
        for _ in History(scenario, seed=2).steps():
            assert scenario.build().months_built
    on_dask = results(scenario)
    scenario.settings("")
    scenario.build(full=True)
    assert results(scenario) == on_dask


def ingest_samples(folder, scheduler=None):
    """A large file in order, small logs of which one is garbled, and a bill."""
    scenario = Scenario(folder)
    scenario.settings(f'[build]\nscheduler = "{scheduler}"' if scheduler else "")
    times = [f"2026-03-02T{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}Z" for s in range(70_000)]
    scenario.write(
        "day.csv", "host,gpu_index,ts,util_pct\n" + "".join(f"a,0,{t},7\n" for t in times)
    )
    for number in range(4):
        lines = [f"2026/03/0{2 + n % 2} 10:00:0{n}.000, 0, {n} %\n" for n in range(9)]
        lines += ["Unable to determine the device handle\n"] * (number == 2)
        scenario.write(f"node{number}.csv", "timestamp, index, utilization.gpu\n" + "".join(lines))
    scenario.machine(hours=1)
    result = scenario.ingest()
    rows = [stored(scenario, table, "*") for table in (SAMPLES, SAMPLE_SERIES)]
    sources = stored(scenario, SOURCES, "* exclude (path)")
    return scenario, (result, rows, sources)


def test_workers_read_the_sample_files_with_the_same_result(cluster, tmp_path, monkeypatch):
    _, local = ingest_samples(tmp_path / "a")
    monkeypatch.delattr(clean_samples, "_times")  # so that the fast path cannot run here
    assert ingest_samples(tmp_path / "b", cluster.address)[1] == local
    assert (len(local[1][0]), local[0].rows_skipped) == (70_000 + 4 * 9, 1)


def test_an_ingest_reads_what_the_cluster_cannot(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "CODE_DIGEST", "of another release")
    scenario, stored_rows = ingest_samples(tmp_path / "b", cluster.address)
    assert stored_rows == ingest_samples(tmp_path / "a")[1]
    assert scenario.messages.has("version of gpuledger. The sample files are read on this machine")


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_dagster_follows_the_setting(cluster, fleet, monkeypatch):
    before = sum(tasks_done(cluster).values())
    monkeypatch.setenv("GPULEDGER_HOME", str(fleet.home.folder))
    shutil.rmtree(fleet.home.results)
    fleet.settings(f'[build]\nscheduler = "{cluster.address}"')
    run = dg.materialize(defs.assets, selection="daily_slices", partition_key="2026-03-03")
    fleet.settings("")
    assert run.asset_materializations_for_node("daily_slices")[0].metadata["days_sliced"].value
    assert sum(tasks_done(cluster).values()) > before


def test_workers_with_other_code_are_refused(cluster, monkeypatch):
    monkeypatch.setattr(executors, "CODE_DIGEST", "of another release")
    with pytest.raises(GpuledgerError, match="a worker without this version of gpuledger"):
        run_on(cluster.address)


def test_workers_without_gpuledger_are_refused(cluster):
    # The same module is put back, since the workers' loaded functions are pickled by its name.
    module = f"sys.modules['{executors.__name__}']"
    hide = f"import sys, {executors.__name__}; sys.hidden, {module} = {module}, None"
    cluster.client.run(exec, hide, {})
    try:
        with pytest.raises(
            GpuledgerError, match=r"without this version of gpuledger \(.*executors"
        ):
            run_on(cluster.address)
    finally:
        cluster.client.run(exec, f"import sys; {module} = sys.hidden", {})


def test_workers_that_cannot_see_the_home_are_told_of(cluster, tmp_path):
    day = slices.Day(date(2026, 3, 2), (tmp_path / "unmounted" / "day.parquet",), (), ())
    task = partial(months.build_sent_month, cache_folder=tmp_path, spreads_days=False)
    with pytest.raises(GpuledgerError, match=r"cannot read .*unmounted.*Mount the home"):
        run_on(cluster.address, task=task, item=months.Month("2026-03", "", {}, (day,), {}, None))


def test_the_flag_gives_the_local_ledger_though_a_worker_is_killed(cluster, fleet, tmp_path):
    cluster.client.run(exec, FIRST_TO_SLICE_DIES, {"token": str(tmp_path)})
    result = fleet.command("build", "--full", "--scheduler", cluster.address)
    assert result.returncode == 0, result.stderr
    assert sorted(worker.poll() or 0 for worker in cluster.processes[1:]) == [-9, 0]
    assert results(fleet) == fleet.local


def test_a_cluster_with_no_workers_is_not_waited_on_for_ever(cluster, fleet, monkeypatch):
    for worker in cluster.processes[1:]:
        worker.kill()
    monkeypatch.setattr(executors, "NO_WORKER_SECONDS", 1)
    with pytest.raises(GpuledgerError, match="has no workers"):
        run_on(cluster.address, fleet.messages)
    assert fleet.messages.has("Waiting for a worker")


def test_a_scheduler_that_dies_midway_gives_a_message(cluster, fleet, monkeypatch):
    for worker in cluster.processes[1:]:
        worker.kill()
    cluster.client.close()
    monkeypatch.setattr(executors, "CONNECT_SECONDS", 3)
    monkeypatch.setattr(fleet.messages, "note", lambda waiting: cluster.scheduler.kill())
    with pytest.raises(GpuledgerError, match="stopped answering"):
        run_on(cluster.address, fleet.messages)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("tcp://127.0.0.1:{}", "Cannot reach a Dask scheduler"),
        ("http://127.0.0.1:{}", "Cannot use"),
    ],
)
def test_a_wrong_address_gives_a_message(monkeypatch, address, message):
    monkeypatch.setattr(executors, "CONNECT_SECONDS", 0.5)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(GpuledgerError, match=message):
            run_on(address.format(unanswered.getsockname()[1]))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GpuledgerError, match=r"pip install 'gpuledger\[dask\]'"):
        run_on("tcp://127.0.0.1:1")
