"""The agent, through the real binding over a stub library."""

import ast
import json
import shutil
import signal
import sys

import pynvml
import pytest
import yaml

from gpuledger.collectors.node import cli, machine
from gpuledger.collectors.node.messages import Warnings
from gpuledger.collectors.node.owners import Owners
from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process
from gpuledger.models.stored.samples import GPU_USES, SAMPLES
from support.manual import ROOT
from support.stub_nvml import H100, GpuHost, gpu, host, stored  # noqa: F401

# ruff: noqa: F811

UID = "0b9f3a1c-5d2e-4f60-8a7b-9c0d1e2f3a4b"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
DMI = "sys/devices/virtual/dmi/id"


@pytest.fixture
def files(tmp_path):
    return GpuHost(tmp_path, tmp_path / "no-library")


def sample(host, seconds="0.25"):
    done = host.finish("agent", "--interval", "0.1", "--duration", seconds)
    assert done.returncode == 0, done.stderr
    return done.stderr


def stop(agent):
    agent.send_signal(signal.SIGTERM)
    warnings = agent.communicate(timeout=60)[1]
    assert agent.returncode == 0
    return warnings


def test_readings_are_stored_with_their_owners_and_no_secret(host, scenario):
    host.file(f"{DMI}/board_asset_tag", "i-0abc\n")
    host.file("etc/passwd", "ada:x:1000:1000::/home/ada:/bin/sh\n")
    job = "0::/system.slice/slurmstepd.scope/job_77/step_0/user/task_0"
    host.process(41, job, command="train --token hunter2", HF_TOKEN="hunter2", SLURM_JOB_GPUS="0")
    # Slurm's GPU 0 is /dev/nvidia0, which is NVML's GPU 1.
    busy = gpu(95, 40_000, [(41, 39_500)], minor=0, activity="90 61")
    host.show(gpu(minor=1), {**busy, "util": "95 30"})  # the second is memory bandwidth
    sample(host)
    scenario.ingest(host.spool)
    columns = "distinct host, gpu_index, gpu_uuid, util_pct, mem_used_mib, power_w"
    assert stored(scenario, GPU_USES, "distinct gpu_index, slurm_job_id") == [(1, "77")]
    assert stored(scenario, SAMPLES, columns) == [
        ("node", 0, "GPU-00aa", 0, 0, 70),
        ("node", 1, "GPU-11aa", 95, 40_000, 640),
    ]
    owner = Process(41, 500, "ada", slurm_job_id="77")
    assert host.ticks()[-1].readings[1] == GpuReading(
        Device(1, "GPU-11aa", H100, 81559), 95, 61, 40_000, 640, 5000, 30, (Hold(owner, 39_500),)
    )
    written = "".join(path.read_text() for path in host.spool.iterdir())
    assert "i-0abc" in written
    assert "hunter2" not in written


def test_the_reserve_is_not_use_on_a_driver_that_adds_them_up(host):
    host.process(41)
    host.show(gpu(), gpu(50, 2000, [(41, 2000)]), gpu(50, 30_000), old_driver=1)
    sample(host, "0")
    assert [each.mem_used_mib for each in host.ticks()[0].readings] == [0, 2000, 30_479]


def test_garbled_and_foreign_pids_keep_the_sample_and_warn_once(host):
    for pid in (41, 42, 43):
        host.process(pid)
    host.file("proc/driver/nvidia/version", "")
    for pid, device in ((41, "/dev/nvidiactl"), (43, "/dev/null")):
        (host.root / f"proc/{pid}/fd").mkdir()
        (host.root / f"proc/{pid}/fd/3").symlink_to(device)
    host.show(gpu(80, 900, [(41, -1), (999, 300), (42, 10**7), (43, 100)]))
    assert sample(host).count("warning") == 1
    (reading,) = host.ticks()[-1].readings
    assert reading.util_pct == 80
    holds = [(hold.process.pid, hold.mem_mib) for hold in reading.holds]
    assert holds == [(41, None), (None, 300), (None, None), (None, 100)]


def test_mig_slices_have_their_own_rows_and_unknown_is_not_zero(host):
    host.process(41)
    big = gpu(0, 9000, [(41, 9000)], f"{H100} MIG 3g.40gb", 40_000, instance=2)
    small = gpu(0, 0, [], f"{H100} MIG 1g.10gb", 10_000, instance=9)
    host.show(
        gpu(mig_slots=7, mig={0: big, 3: small}),
        gpu(mig_slots=7, mig={0: big}, activity="0 0", activity_2="90 70"),
        gpu(mig_slots=7),
    )
    sample(host)
    readings = host.ticks()[-1].readings
    assert [(each.device[0], *each.device[3:], *each[1:5]) for each in readings] == [
        (0, 40_000, "2", "3g.40gb", None, None, 9000, 70),
        (0, 10_000, "9", "1g.10gb", None, None, 0, None),
        (1, 40_000, "2", "3g.40gb", 90, 70, 9000, 70),
        (2, None, None, None, None, None, None, 70),
    ]
    assert [len(each.holds) for each in readings] == [1, 0, 1, 0]


def test_a_lost_gpu_an_unsupported_call_and_a_restart_give_nulls_and_one_warning_each(host):
    def wait_for(*utils):
        for _ in range(2):
            readings = host.wait_for_tick(lambda seen: tuple(r.util_pct for r in seen) == utils)
        return readings

    host.show(gpu(10, energy_mj="!3"), gpu(20, energy_mj="!3"))
    agent = host.start("agent", "--interval", "0.1")
    assert [each.energy_j for each in wait_for(10, 20)] == [None, None]
    host.show(gpu(11), gpu(error="!15"))
    assert wait_for(11, None)[1] == GpuReading(Device(1, "GPU-11aa", H100, 81559))
    host.show(gpu(), gpu(), error="!9")
    wait_for(None, None)
    host.show(gpu(12, uuid="GPU-11aa"), gpu(22, uuid="GPU-00aa"), restarts=1)
    assert wait_for(12, 22)[0].device.gpu_uuid == "GPU-11aa"
    warnings = [line for line in stop(agent).splitlines() if "warning" in line]
    assert len(warnings) == 3
    for line, cause in zip(warnings, ["energy", "GPU is lost", "driver is gone"], strict=True):
        assert cause in line


def test_after_a_driver_upgrade_the_agent_loads_the_new_library(host):
    agent = host.start("agent", "--interval", "0.1")
    host.wait_for_tick()
    host.show(gpu(7), upgraded=1)
    host.wait_for_tick(lambda readings: readings[0].util_pct == 7)
    assert "upgraded" in stop(agent)


@pytest.mark.parametrize("fault", ["no driver", "spool is a file", "no interval"])
def test_a_mistake_gets_a_message_and_no_traceback(host, fault):
    if fault == "no driver":
        host.show(error="!9")
    elif fault == "spool is a file":
        host.spool.touch()
    done = host.finish("agent", *["--interval", "nan"] * (fault == "no interval"))
    remedy = {"no driver": "nvidia-smi", "spool is a file": "--spool", "no interval": "0.1 to 600"}
    assert done.returncode
    assert remedy[fault] in done.stderr
    assert "Traceback" not in done.stderr


def test_a_killed_agent_leaves_whole_ticks_and_the_next_carries_on(host, scenario):
    for util in (10, 20, 30):
        host.show(gpu(util))
        agent = host.start("agent", "--interval", "0.1")
        host.wait_for_tick(lambda readings, util=util: readings[0].util_pct == util)
        agent.kill()
        agent.wait()
    assert scenario.ingest(host.spool).rows_by_label["agent log"] == len(host.ticks())


@pytest.mark.parametrize(
    ("cgroup", "variables", "expected"),
    [
        ("4:memory:/slurm/uid_1000/job_123/step_0", {}, {"slurm_job_id": "123"}),
        ("4:devices:/slurm_node1/uid_1/job_7/step_0", {"SLURM_JOB_ID": 8}, {"slurm_job_id": "7"}),
        ("0::/system.slice/n1_slurmstepd.scope/job_9/step_batch", {}, {"slurm_job_id": "9"}),
        (
            "0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0",
            {},
            {"slurm_job_id": "s5K1KKYAYG5D00"},
        ),
        (
            "0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0",
            {"SLURM_JOB_ID": 5, "SLURM_CLUSTER_NAME": "c", "SLURM_JOB_ACCOUNT": "nlp"},
            {"slurm_job_id": "5", "cluster": "c", "team": "nlp"},
        ),
        (f"9:cpu:/kubepods/pod{UID}/{'a' * 64}", {}, {"pod_uid": UID}),
        (f"0::/kubepods.slice/{SLICE}/cri-containerd-{'a' * 64}.scope", {}, {"pod_uid": UID}),
        (f"0::/../../{SLICE}/crio-{'a' * 64}.scope", {}, {"pod_uid": UID}),
        ("0::/user.slice/job_4.scope", {"WANDB_RUN_ID": "w1", "SECRET": "s"}, {"run_id": "w1"}),
        (
            "0::/",
            {"JPY_SESSION_NAME": "/a/b.ipynb", "JUPYTERHUB_USER": "grace"},
            {"notebook": "/a/b.ipynb", "user": "grace"},
        ),
    ],
)
def test_a_process_is_tied_to_its_owner(files, cgroup, variables, expected):
    files.process(41, cgroup, **variables)
    found = Owners(files.root, Warnings()).identify(41)
    assert found == Process(41, 500, **{"user": "1000", **expected})


def test_pod_names_kernels_reused_pids_and_unknown_layouts(files, capfd):
    owners = Owners(files.root, Warnings())
    files.file(f"var/log/pods/vision_train-0_{UID}/main/0.log", "")
    files.process(41, f"0::/{SLICE}", command=f"python -m ipykernel_launcher -f kernel-{UID}.json")
    first = owners.identify(41)
    assert (first.namespace, first.pod, first.notebook) == ("vision", "train-0", f"kernel-{UID}")
    for start in (600, 700):
        files.process(41, "0::/slurm.slice/new-layout", start=start)
        assert owners.identify(41) == Process(41, start, "1000")
    assert capfd.readouterr().err.count("new-layout") == 1


AZURE = {
    f"{DMI}/chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77",
    f"{DMI}/product_uuid": "1C3A9F0B-2E5D-604F-8A7B-9C0D1E2F3A4B",
}


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ({f"{DMI}/board_asset_tag": "i-0abc", "run/cloud-init/.instance-id": "i-old"}, "i-0abc"),
        ({"run/cloud-init/instance-data.json": json.dumps({"v1": {"instance_id": 42}})}, "42"),
        ({"run/cloud-init/instance-data.json": "{", "run/cloud-init/.instance-id": "i-1"}, "i-1"),
        ({"run/cloud-init/.instance-id": "iid-datasource-none"}, None),
        ({"var/lib/cloud/data/instance-id": "i-of-the-image"}, None),
        ({f"{DMI}/board_asset_tag": "Default string"}, None),
        (AZURE, UID),
        ({**AZURE, f"{DMI}/product_uuid": UID.upper(), "sys/firmware/efi/x": ""}, UID),
    ],
)
def test_the_instance_id_comes_from_local_files(files, found, expected):
    for name, text in found.items():
        files.file(name, text + "\n")
    assert machine.resource_id(files.root) == expected


def test_node_code_needs_only_the_standard_library_and_pynvml():
    imported = set()
    for path in (ROOT / "collectors/node").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module)
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
    others = {name for name in imported if not name.startswith("gpuledger.collectors.node")}
    assert {name.split(".")[0] for name in others} - sys.stdlib_module_names == {"pynvml"}


def test_the_single_file_works_with_nothing_but_the_binding(host):
    zipapp, libraries = host.folder / "gpuledger.pyz", host.folder / "libraries"
    assert cli.main(["agent", "--write-zipapp", str(zipapp)]) == 0
    bare = {"program": [sys.executable, "-S", zipapp], "variables": {"PYTHONPATH": str(libraries)}}
    assert "pip install nvidia-ml-py" in host.finish("agent", **bare).stderr
    libraries.mkdir()
    shutil.copy(pynvml.__file__, libraries)
    assert host.finish("agent", "--duration", "0", **bare).returncode == 0
    assert len(host.ticks()) == 1
    assert host.finish("run", "--", "sh", "-c", "exit 3", **bare).returncode == 3
    assert "No process" in host.finish("janitor", **bare).stdout


def test_the_full_programs_agent_imports_no_heavy_library(host):
    program = [sys.executable, "-X", "importtime", "-m", "gpuledger.pipelines.cli"]
    done = host.finish("agent", "--duration", "0", program=program)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pynvml" in imported
    assert not imported & {"duckdb", "polars", "pydantic", "pyarrow", "numpy"}


def test_the_deployment_files_give_commands_that_parse():
    unit = (ROOT / "deploy/gpuledger-agent.service").read_text()
    (start,) = (line for line in unit.splitlines() if line.startswith("ExecStart="))
    _, *daemon_sets = yaml.safe_load_all((ROOT / "deploy/gpuledger-agent.yaml").read_text())
    pods = [each["spec"]["template"]["spec"] for each in daemon_sets]
    assert [pod["hostPID"] for pod in pods] == [True, True]
    for words in (start.split(), *(pod["containers"][0]["args"] for pod in pods)):
        options = cli.parser().parse_args(words[words.index("agent") :])
        assert options.spool == "/var/lib/gpuledger/spool"


@pytest.mark.parametrize("command", cli.SUMMARIES)
def test_every_flag_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    flags = {word.strip("[],") for word in capsys.readouterr().out.split() if word.startswith("--")}
    page = (ROOT / "docs/agent.md").read_text()
    assert {flag for flag in flags if f"`{flag}" not in page} <= {"--help", "--"}
