"""A simulated GPU host: a stub NVML library under the real binding, and a root with its files."""

import functools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpuledger.collectors.node.spool import read_ticks
from gpuledger.models.database import connect
from gpuledger.pipelines.storage.store import Store

H100 = "NVIDIA H100 80GB HBM3"
NODE = [sys.executable, "-m", "gpuledger.collectors.node"]
_OUTSIDE_SETTINGS = ("SLURM", "KUBERNETES", "CUDA", "GPULEDGER", "NODE_NAME", "JUPYTER", "JPY")


@functools.cache
def compile_stub(folder):
    folder.mkdir(exist_ok=True)
    library, source = folder / "libnvidia-ml.so.1", Path(__file__).with_suffix(".c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def gpu(util=0, used=0, processes=(), name=H100, total=81559, **answers):
    """`processes` are pairs of PID and MiB."""
    return {
        "name": name,
        "util": util,
        "memory_mib": f"{total} 479 {used}",
        "power_mw": 70_000 + 6000 * util,
        "energy_mj": 5_000_000,
        "processes": " ".join(map(str, [len(processes), *(n for pair in processes for n in pair)])),
        **answers,
    }


def stored(scenario, table, columns="count(*)"):
    with connect() as connection:
        query = f"select {columns} from ({Store(scenario.home).select(table)}) order by all"
        return connection.execute(query).fetchall()


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return value


class GpuHost:
    def __init__(self, folder, library):
        self.folder, self.library = folder, library
        self.root, self.spool, self.script = folder / "root", folder / "spool", folder / "nvml.txt"
        self.root.mkdir(parents=True)
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_OUTSIDE_SETTINGS)
        } | {"LD_LIBRARY_PATH": str(library.parent), "STUB_NVML": str(self.script)}
        self.started = []
        self.show(gpu())

    def show(self, *gpus, **answers):
        """What NVML answers from now on."""
        lines = [f"all.{query} {value}" for query, value in {"count": len(gpus), **answers}.items()]
        for index, each in enumerate(gpus):
            each = {"uuid": f"GPU-{index}{index}aa", **each}
            devices = {100 * (index + 1) + slot: part for slot, part in each.pop("mig", {}).items()}
            for device, facts in {index: each, **devices}.items():
                lines += [f"{device}.{query} {value}" for query, value in facts.items()]
        self.script.with_suffix(".new").write_text("\n".join(lines) + "\n")
        self.script.with_suffix(".new").replace(self.script)

    def file(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def process(self, pid, cgroup="0::/user.slice", uid=1000, start=500, command="", **variables):
        """A made-up process, which exists only under the root."""
        self.file(f"proc/{pid}/stat", f"{pid} (a) b) S 1 {'0 ' * 17}{start} 0 0")
        self.file(f"proc/{pid}/status", f"Name:\ta\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n")
        self.file(f"proc/{pid}/cgroup", cgroup + "\n")
        self.file(f"proc/{pid}/cmdline", command.replace(" ", "\0"))
        self.file(f"proc/{pid}/environ", "".join(f"{k}={v}\0" for k, v in variables.items()))

    def use_real_processes(self):

        if Path("/proc/driver/nvidia").exists():
            pytest.skip("beside a real driver, only a process with a GPU open is believed")
        (self.root / "proc").symlink_to("/proc")

    def install(self, gpu_count):
        for number in range(gpu_count):
            self.file(f"sys/bus/pci/devices/0000:{number:02}:00.0/vendor", "0x10de\n")
            self.file(f"sys/bus/pci/devices/0000:{number:02}:00.0/class", "0x030200\n")

    def command(self, name, *arguments, program=NODE):
        places = ["--spool", self.spool, "--host-root", self.root, "--host", "node"]
        return [*map(str, [*program, name, *places, *arguments])]

    def start(self, name, *arguments, program=NODE, variables=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        self.started.append(
            subprocess.Popen(
                self.command(name, *arguments, program=program),
                env=self.variables | (variables or {}),
                cwd=self.folder,
                **options,
            )
        )
        return self.started[-1]

    def finish(self, *arguments, **options):
        process = self.start(*arguments, **options)
        output = process.communicate(timeout=60)
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def ticks(self):
        paths = sorted(self.spool.glob("*.jsonl"))
        found = [tick for path in paths for _, tick in read_ticks(path) if tick.readings]
        return sorted(found, key=lambda tick: tick.at_ms)

    def wait_for_tick(self, condition=lambda readings: True):
        """The first reading from now on that meets the condition."""
        seen = len(self.ticks())
        return wait_until(
            lambda: next((t.readings for t in self.ticks()[seen:] if condition(t.readings)), None)
        )


@pytest.fixture
def host(tmp_path, tmp_path_factory, need):
    need(shutil.which("gcc") and sys.platform == "linux", "gcc on Linux")
    host = GpuHost(tmp_path / "host", compile_stub(tmp_path_factory.getbasetemp() / "stub-nvml"))
    yield host
    for process in host.started:
        with process:
            process.kill()
