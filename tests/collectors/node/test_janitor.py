"""The janitor. Only processes that a test started are ever in a history that it may act on."""

import json
import os
import signal
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from gpuledger.collectors.node import cli, janitor, machine
from gpuledger.collectors.node.owners import status_of
from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process, Recorder, Tick
from gpuledger.collectors.node.sampling import now_ms
from gpuledger.collectors.node.spool import write_spool
from gpuledger.collectors.node.stopping import stop_all
from gpuledger.pipelines.cli.host_prices import gpu_hour_price
from support.stub_nvml import H100, gpu, host, wait_until  # noqa: F401

# ruff: noqa: F811

ROOT = Path("/")
AT_ONCE = ("--terminate", "--warn-minutes", "0", "--kill-after-seconds", "0.3")


class Desk:
    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.children, self.now_ms = folder, capsys, {}, now_ms()

    def start(self, user, script="", stderr=subprocess.DEVNULL, variables=None, **labels):
        child = subprocess.Popen(
            ["sh", "-c", f"{script}\necho; exec sleep 600"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={"PATH": os.environ["PATH"], **(variables or {})},
        )
        self.children[user] = child
        wait_until(lambda: machine.text_of(Path(f"/proc/{child.pid}/comm")) == "sleep")
        return Process(child.pid, status_of(ROOT, child.pid).start_ticks, user, **labels)

    def history(self, gpus, minutes_ago=range(300, -1, -1), boot_id=None):
        """`gpus` has, for each GPU, its holders and its utilisation so many minutes ago."""
        ticks = [
            Tick(
                self.now_ms - minutes * 60_000,
                tuple(
                    GpuReading(
                        Device(index, gpu_model=H100),
                        util(minutes),
                        holds=tuple(Hold(process, 900) for process in processes),
                    )
                    for index, (processes, util) in enumerate(gpus)
                ),
            )
            for minutes in minutes_ago
        ]
        recorder = Recorder("node", interval_s=60, boot_id=boot_id or machine.boot_id(ROOT))
        write_spool(self.folder / "spool", recorder, ticks)

    def janitor(self, *options):
        places = ["--spool", str(self.folder / "spool"), "--host", "node"]
        self.code = cli.main(["janitor", *places, *options])
        return self.capsys.readouterr()

    def found(self, *options):
        rows = json.loads(self.janitor("--format", "json", *options).out)
        return {row["user"]: row for row in rows}

    def alive(self):
        return {user for user, child in self.children.items() if child.poll() is None}

    def logged(self):
        entries = map(json.loads, (self.folder / "janitor.log").read_text().splitlines())
        actions = {}
        for entry in entries:
            actions.setdefault(entry["user"], []).append(entry["action"])
        return actions


@pytest.fixture
def desk(tmp_path, capsys, need):
    need(Path("/proc/self/stat").exists(), "Linux")
    desk = Desk(tmp_path, capsys)
    yield desk
    for child in desk.children.values():
        with child:
            child.kill()


def idle(minutes):
    return 0


def busy(minutes):
    return 90


def test_it_lists_owner_hours_and_money_and_signals_nobody(desk):
    ada = desk.start("ada", notebook="a\x1b[2J.ipynb")
    pair = [desk.start("bo"), desk.start("cy")]
    half_busy = desk.start("half-busy")
    desk.history(
        [
            ([ada], idle),
            ([ada], lambda minutes: 80 * (minutes > 270)),
            (pair, lambda minutes: 4),
            ([desk.start("recent")], lambda minutes: 5 * (minutes == 200)),
            ([desk.start("blank")], lambda minutes: None if minutes == 100 else 0),
            ([half_busy], idle),
            ([half_busy], busy),
            ([Process(), desk.start("reused")._replace(start_ticks=1)], idle),
        ]
    )
    found = desk.found("--per-gpu-hour", "2.50")
    assert {user: (row["gpus"], row["idle_hours"], row["cost"]) for user, row in found.items()} == {
        "ada": ([0, 1], 4.5, "22.50"),
        "bo": ([2], 5, "6.25"),
        "cy": ([2], 5, "6.25"),
    }
    assert set(desk.found("--idle-hours", "3")) == {"ada", "bo", "cy", "recent"}
    table = desk.janitor().out
    assert "sleep (a?[2J.ipynb)" in table
    assert "unknown" in table
    assert desk.alive() == set(desk.children)


def test_missing_samples_never_count_as_idle(desk):
    gpus = [([desk.start("ada")], idle)]
    assert "no history" in desk.janitor(*AT_ONCE).err
    desk.history(gpus, boot_id="an earlier boot")
    assert "no history" in desk.janitor(*AT_ONCE).err
    desk.history(gpus, range(600, 70, -1))
    assert "nothing can be called idle" in desk.janitor(*AT_ONCE).err
    assert desk.code == 1
    desk.history(gpus, range(60, -1, -1))
    assert desk.found(*AT_ONCE) == {}
    assert desk.found("--idle-hours", "0.5")["ada"]["idle_hours"] == 1
    assert desk.alive() == {"ada"}


def test_terminate_warns_then_ends_and_spares_the_exempt(desk):
    ours, theirs = os.openpty()
    rank = {"variables": {"LOCAL_RANK": "1"}}
    holders = [
        desk.start("polite", stderr=theirs),
        desk.start("stubborn", "trap '' TERM"),
        desk.start("svc-web"),
        desk.start("kept", variables={"GPULEDGER_KEEP": "1"}),
        desk.start("waiting", slurm_job_id="7"),
        desk.start("rank-1", **rank),
        desk.start("reused")._replace(start_ticks=1),
    ]
    workers = [desk.start("working", slurm_job_id="7"), desk.start("rank-0", **rank)]
    desk.history([(holders, idle), (workers, busy)])
    tell = f'kill -0 "$GPULEDGER_PID" && echo "$GPULEDGER_USER" >> {desk.folder}/told'
    desk.janitor(*AT_ONCE, "--exempt", "svc-*", "--warn-command", tell)
    assert desk.code == 0
    assert set(desk.children) - desk.alive() == {"polite", "stubborn"}
    assert desk.children["polite"].returncode == -signal.SIGTERM
    assert desk.logged() == {
        "polite": ["warned", "SIGTERM", "ended"],
        "stubborn": ["warned", "SIGTERM", "SIGKILL", "ended"],
    }
    assert (desk.folder / "told").read_text().split() == ["polite", "stubborn"]
    assert b"idle for 5.0 hours" in os.read(ours, 1000)
    for descriptor in (ours, theirs):
        os.close(descriptor)


def test_work_after_the_warning_saves_a_process(desk, monkeypatch):
    holders = [desk.start("ada")]
    desk.history([(holders, idle)], range(300, 0, -1))
    monkeypatch.setattr(janitor.time, "sleep", lambda _: desk.history([(holders, busy)], [0]))
    desk.janitor("--terminate")
    assert desk.logged() == {"ada": ["warned", "spared: no longer idle"]}
    assert desk.alive() == {"ada"}


def test_nothing_is_ended_unwarned_unlogged_or_under_a_reused_pid(desk):
    ada = desk.start("ada")
    desk.history([([ada], idle)])
    assert "Nothing was ended" in desk.janitor(*AT_ONCE, "--log", str(desk.folder)).err
    desk.janitor(*AT_ONCE, "--warn-command", "false")
    assert (desk.code, desk.logged()) == (1, {"ada": ["spared: --warn-command failed"]})
    assert stop_all([ada._replace(start_ticks=1)], 0, pytest.fail) == []
    assert desk.alive() == {"ada"}


def test_the_janitor_acts_on_what_a_real_agent_saw(host, desk):
    host.use_real_processes()
    host.show(gpu(0, 900, [(desk.start("idler").pid, 900)]))
    host.start("agent", "--interval", "0.2")
    wait_until(lambda: len(host.ticks()) > 4)
    done = host.finish("janitor", "--idle-hours", "0.0001", *AT_ONCE)
    assert done.returncode == 0, done.stderr
    assert desk.alive() == set()


def test_the_price_comes_from_the_ledger_else_from_the_catalogue(scenario):
    listed = gpu_hour_price(scenario.home, "node", H100)
    assert "list price" in listed.basis
    assert 1 < listed.per_gpu_hour < 15
    assert gpu_hour_price(scenario.home, "node", "Unheard-of GPU") is None
    scenario.machine(hours=1, gpus=2)
    scenario.samples(0, 60, 0)
    scenario.analyze()
    assert gpu_hour_price(scenario.home, "Node.lab", H100)[:2] == (Decimal(60), "USD")
