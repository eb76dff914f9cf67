"""Follows the README and each path of docs/getting-started.md, with stand-ins for the services."""

import json
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support import cluster
from support.bigquery import BigQuery
from support.cloud_bills import gcp_line
from support.cluster import epoch
from support.loopback import Loopback
from support.manual import PAGES, ROOT, commands_in, kubeconfig, run_gpuledger
from support.scenario import Scenario, as_csv, cur_line, moment

# Slurm and Prometheus are asked only for the recent past.
START = 60 * ((datetime.now(UTC).replace(tzinfo=None) - moment(0)) // timedelta(hours=1) - 3)


@pytest.fixture
def user(tmp_path, monkeypatch):
    scenario = Scenario(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPULEDGER_HOME", str(scenario.home.folder))
    return scenario


@pytest.fixture
def no_pdfs(monkeypatch):
    """They are slow, and the README's test writes them."""
    monkeypatch.setattr("gpuledger.reports.render.pdf.PdfWriter.render", lambda self, document: b"")


def follow(user, heading, changes):
    """Runs the section's commands and adds its settings, in order. `changes` edits the settings."""
    sections = PAGES[ROOT / "docs/getting-started.md"].split("\n## ")
    (section,) = (each for each in sections if each.startswith(heading))
    for position, text in enumerate(re.split(r"```toml\n(.*?)```", section, flags=re.S)):
        if position % 2:
            for old, new in changes.items():
                assert old in text
                text = text.replace(old, new)
            user.settings(user.home.settings_file.read_text() + text)
        else:
            for arguments in commands_in(text):
                assert run_gpuledger(*arguments) == 0, arguments


def test_the_readmes_commands_run(user, capsys):
    user.machine(hours=2, team="vision")
    user.run("RUN_ID", 0, 120)
    user.samples(0, 120, 0)
    user.write_rows()
    user.folder.rename("FOLDER")
    commands = list(
        commands_in("".join(re.findall("```sh.*?```", PAGES[ROOT / "README.md"], re.S)))
    )
    assert [run_gpuledger(*arguments) for arguments in commands] == [0] * len(commands)
    assert "GPUs cost $120" in capsys.readouterr().out
    assert {"report.html", "report.pdf", "chargeback.csv"} <= {
        path.name for path in user.home.reports.iterdir()
    }


def test_with_only_an_aws_bill(user, no_pdfs, aws):
    lines = [cur_line(start, cost="30", tags={"user_team": "vision"}) for start in (0, 60)]
    user.write("bill.csv", lines[:1])
    s3, export = aws.client("s3"), "my-prefix/my-export"
    s3.create_bucket(Bucket="my-bucket")
    part = f"{export}/data/BILLING_PERIOD=2026-03/my-export-00001.csv"
    s3.put_object(Bucket="my-bucket", Key=part, Body=as_csv(lines))
    s3.put_object(
        Bucket="my-bucket",
        Key=f"{export}/metadata/BILLING_PERIOD=2026-03/my-export-Manifest.json",
        Body=json.dumps({"dataFiles": [f"s3://my-bucket/{part}"]}),
    )
    follow(user, "With an AWS bill", {})
    assert user.totals("team, category") == {("vision", "unobserved"): 60}


def test_with_only_a_slurm_cluster(user, no_pdfs):
    user.job(1, START, START + 60, "FAILED", nodes="gpu1")
    user.write("slurm-1.out", "torch.OutOfMemoryError: CUDA out of memory.\n")
    user.write_rows()
    job = {"JobID": "2", "JobIDRaw": "2", "User": "ana", "State": "COMPLETED", "NodeList": "gpu1"}
    job |= {"Start": epoch(START + 60), "End": epoch(START + 120), "AllocTRES": "gres/gpu=8"}
    database = {"jobs": [{**job, "Submit": None}], "has_sluid": False, "down_after": 2**40}
    Path("jobs").write_text(json.dumps(database))
    sacct = [sys.executable, str(ROOT / "tests/support/stand_in_sacct.py"), "jobs"]
    follow(user, "With a Slurm", {'"slurm"': f'"slurm"\ncommand = {sacct}\nhistory_days = 1'})
    assert user.totals("run_id, category", "run_id is not null") == {
        ("1", "oom_retry"): 1.8,
        ("2", "unobserved"): 14.4,
    }


def test_with_kubernetes_prometheus_and_google_cloud(user, no_pdfs, monkeypatch, capsys):
    from google.auth.credentials import AnonymousCredentials

    monkeypatch.setattr("google.auth.default", lambda scopes: (AnonymousCredentials(), None))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("KUBECONFIG", str(user.folder / "kubeconfig"))
    with Loopback() as server:
        user.write("kubeconfig", kubeconfig(server.url))
        node = cluster.node(capacity={"nvidia.com/gpu": "2"}, provider_id="gce://ml/zone/node")
        pod = cluster.pod("train", START, cluster.terminated(START, START + 60))
        server.route("/api/v1/nodes", {"items": [node]})
        server.route("/api/v1/pods", {"items": [pod]})
        busy = cluster.series(
            "DEV_GPU_UTIL", 90, START, START + 60, pod="train", namespace="research"
        )
        free = cluster.series("DEV_GPU_UTIL", 0, START, START + 60, gpu=1)
        server.route("/api/v1/query", cluster.answer(busy, free))
        line = gcp_line(START, month=f"{moment(START):%Y%m}", export_time=moment(START + 90))
        line["sku"]["id"] = "1"
        del line["system_labels"], line["location"]
        BigQuery(server).insert(**line)
        changes = {
            '"http://localhost:9090"': f'"{server.url}"\nhistory_days = 0.2',
            '"gcp_bills"': f'"gcp_bills"\nendpoint_url = "{server.url}"',
        }
        follow(user, "With Kubernetes", changes)
    assert user.totals("team, run_id, category", "cost_basis = 'bill'") == {
        ("research", "train", "productive"): 3,
        ("platform", None, "idle"): 3,
    }
    pulls = re.findall(r"  (\w+ \(\w+\)) +\d{4}-\d\d-\d\d \d\d:\d\d\n", capsys.readouterr().out)
    assert pulls == ["metrics (prometheus)", "pods (kubernetes)", "bill (gcp_bills)"]


def test_status_asks_for_the_first_pull(user, capsys):
    user.settings('[sources.exports]\ntype = "files"\npath = "../exports"')
    assert run_gpuledger("status") == 0
    shown = capsys.readouterr().out
    assert "exports (files)  none yet" in shown
    assert shown.endswith("Next: gpuledger collect\n")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (
            '[sources.m]\ntype = "prometheus"\nurl = "localhost:9090"',
            "write it as http://host:port",
        ),
        ('[sources."my pods"]\ntype = "kubernetes"', "`sources.my pods`: write it as letters"),
        ('[sources.bill]\ntype = "gcp_bills"', "`sources.bill.table` is needed"),
        ('[[rate_card]]\nper_gpu_hour = "$1.80"', "a plain number"),
        ('[[rate_card]]\nper_gpu_hour = 2\ncurrency = "$"', 'a code such as "USD"'),
        ('[thresholds]\nassumed_currency = "usd"', "belongs at the top of the file"),
        ('reporting_currency = "USD"', "belongs under [finance]"),
    ],
)
def test_a_first_slip_in_the_settings_is_explained(user, text, advice):
    user.settings(text)
    assert advice in run_gpuledger("status")
