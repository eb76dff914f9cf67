"""The commands that read files try no connection, from Python or from a native library."""

import os
import shutil
import subprocess
import sys

import pytest

from support import fuzzing
from support.loopback import Loopback
from support.manual import ROOT
from support.valid_inputs import FILE_FORMATS

COMMANDS = """
from gpuledger.pipelines.cli import app
from gpuledger.pipelines.demo import exports, story

exports.tell_story = lambda seed, **how: story.tell_story(seed, days=1)
for line in ["demo", "check", "analyze exports"]:
    app(line.split(), standalone_mode=False)
"""
CONNECTING = """
import contextlib, sys, urllib.request
import polars

with contextlib.suppress(OSError):
    urllib.request.urlopen(sys.argv[1])
with contextlib.suppress(OSError):
    polars.scan_parquet(f"{sys.argv[1]}/a.parquet", storage_options={"max_retries": 0}).collect()
"""


@pytest.fixture
def run_offline(tmp_path, need):
    """Runs a script with none of the tests' own opt-outs set, and returns its attempts."""
    need(shutil.which("gcc") and sys.platform == "linux", "gcc on Linux")
    library, attempts = tmp_path / "refuse_network.so", tmp_path / "attempts"
    source = ROOT / "tests" / "support" / "refuse_network.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    attempts.touch()
    environment = {
        **{name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ},
        **{"HOME": tmp_path, "LD_PRELOAD": library, "NETWORK_ATTEMPTS": attempts},
    }

    def run(script, *arguments):
        command = [sys.executable, "-c", script, *arguments]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=600)
        return attempts.read_text().splitlines()

    return run


def test_demo_check_and_analyze_try_no_connection(run_offline, scenario):
    for number, documents_of in enumerate(FILE_FORMATS):
        fuzzing.write_input(scenario, documents_of.__name__, documents_of(number))
    assert run_offline(COMMANDS) == []


def test_an_attempt_would_be_noticed_and_refused(run_offline):
    with Loopback() as server:
        attempts = run_offline(CONNECTING, server.url)
    assert {attempt.split()[0] for attempt in attempts} == {"getaddrinfo", "connect"}
    assert server.requests == []
