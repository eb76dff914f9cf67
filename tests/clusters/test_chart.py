"""What the chart renders. test_real_kubernetes.py gives it to an API server."""

import base64
import os
import shutil
import subprocess

import pytest

from gpuledger.models.settings import load_settings
from support.chart import VARIANTS, documented_rules, helm, rendered
from support.manual import ROOT, run_gpuledger


@pytest.fixture(scope="module")
def objects(need):
    need(shutil.which("helm"), "helm on the PATH")
    return {
        variant: {(each["kind"], each["metadata"]["name"]): each for each in rendered(values)}
        for variant, values in VARIANTS.items()
    }


def test_the_chart_passes_lint_and_refuses_bad_values(objects):
    assert "0 chart(s) failed" in helm("lint", VARIANTS["dagster"], "--strict")
    for values in ({"scheduler": "airflow"}, {"secrets": {"PIN": 12345678}}):
        with pytest.raises(AssertionError, match=next(iter(values))):
            helm("template", values)


def test_the_role_is_the_documented_one(objects):
    assert objects["dagster"]["ClusterRole", "default-gpuledger"]["rules"] == documented_rules()


def test_the_settings_load_and_the_secrets_arrive_unchanged(objects, tmp_path):
    path = tmp_path / "gpuledger.toml"
    path.write_text(objects["dagster"]["ConfigMap", "gpuledger"]["data"][path.name])
    sources = load_settings(path).sources
    assert sources["cluster"].type == "kubernetes"
    assert sources["node_agents"].path == "s3://bucket/spool"
    password = objects["dagster"]["Secret", "gpuledger"]["data"]["MAIL_PASSWORD"]
    assert base64.b64decode(password).decode() == VARIANTS["dagster"]["secrets"]["MAIL_PASSWORD"]


def test_each_cron_job_goes_on_past_a_failed_step_and_then_fails(objects, tmp_path):
    stand_in = tmp_path / "gpuledger"
    stand_in.write_text('#!/bin/sh\necho "$@"\ntest "$1" != collect')
    stand_in.chmod(0o755)
    outcomes = {}
    for job in ("daily", "monthly", "poll"):
        cron_job = objects["cron"]["CronJob", f"gpuledger-{job}"]
        (container,) = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
        path = {"PATH": f"{tmp_path}:{os.defpath}"}
        done = subprocess.run(container["command"], env=path, capture_output=True, text=True)
        outcomes[job] = done.returncode, done.stdout.splitlines()

    assert outcomes == {
        "daily": (1, ["collect", "check --build", "report", "alerts"]),
        "monthly": (0, ["check --build", "report --deliver"]),
        "poll": (1, ["collect cluster", "collect ec2"]),
    }
    pod = objects["dagster"]["Deployment", "gpuledger"]["spec"]["template"]["spec"]
    (server,) = pod["containers"]
    for words in [server["args"], *(s.split() for _, steps in outcomes.values() for s in steps)]:
        assert run_gpuledger(*words, "--help") == 0


@pytest.mark.parametrize(
    ("labels", "agents"),
    [
        ({}, []),
        ({"cloud.google.com/gke-accelerator": "nvidia-l4"}, ["gpuledger-agent-gke"]),
        ({"nvidia.com/gpu.present": "true"}, ["gpuledger-agent"]),
        (
            {"nvidia.com/gpu.present": "true", "cloud.google.com/gke-accelerator": "nvidia-l4"},
            ["gpuledger-agent"],
        ),
        (
            {
                "nvidia.com/gpu.present": "true",
                "nvidia.com/gpu.deploy.operator-validator": "paused-for-driver-upgrade",
            },
            [],
        ),
    ],
)
def test_a_node_gets_at_most_one_agent(objects, labels, agents):
    def holds(key, operator, values=()):
        is_listed = labels.get(key) in values
        return {"Exists": key in labels, "In": is_listed, "NotIn": not is_listed}[operator]

    def selects(daemon_set):
        (rule,) = daemon_set["spec"]["template"]["spec"]["affinity"]["nodeAffinity"].values()
        (term,) = rule["nodeSelectorTerms"]
        return all(holds(**each) for each in term["matchExpressions"])

    assert agents == [
        name
        for (kind, name), each in objects["dagster"].items()
        if kind == "DaemonSet" and selects(each)
    ]


def test_the_agents_manifest_is_current(objects, tmp_path):
    subprocess.run(["make", "-s", "manifest", f"MANIFEST={tmp_path}/fresh"], cwd=ROOT, check=True)
    committed = (ROOT / "deploy/gpuledger-agent.yaml").read_text()
    assert committed == (tmp_path / "fresh").read_text(), "run `make manifest`"
