"""Runs helm on the chart."""

import json
import re
import subprocess

import yaml

from support.manual import ROOT

CHART = ROOT / "deploy/chart"
VARIANTS = {
    "dagster": {
        "agent": {"spool": "s3://bucket/spool", "existingSecret": "shipper"},
        "secrets": {"MAIL_PASSWORD": 'a "b": {{ c }}\n'},
        "volume": {"storageClass": "fast"},
    },
    "cron": {
        "scheduler": "cron",
        "settings": '[[report.deliveries]]\nurl = "s3://bucket/reports"',
        "existingSecret": "ours",
        "cron": {"pollSources": ["cluster", "ec2"]},
        "imagePullSecrets": [{"name": "registry"}],
    },
}


def helm(command, values, *options):
    release = [] if command == "lint" else ["gpuledger"]
    done = subprocess.run(
        ["helm", command, *release, CHART, "--values", "-", *options],
        input=json.dumps(values),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rendered(values, *options):
    return [each for each in yaml.safe_load_all(helm("template", values, *options)) if each]


def documented_rules():
    page = (ROOT / "docs/sources/cluster.md").read_text()
    return yaml.safe_load(re.search(r"```yaml\n(apiVersion: rbac.*?)```", page, re.S)[1])["rules"]
