"""What the batch commands leave out of their start-up is still there for those who need it."""

import subprocess
import sys

SCRIPT = """
import sys
from gpuledger.pipelines.cli import main

try:
    main()
except SystemExit as end:
    assert not end.code, end.code
assert "pandas" not in sys.modules

import pyarrow

print(pyarrow.table({"a": [7]}).to_pandas()["a"][0])
"""


def test_ingest_does_not_import_pandas_and_leaves_it_usable(tmp_path):
    samples = tmp_path / "samples.csv"
    samples.write_text("host,gpu_index,ts,util_pct\na,0,2026-03-01T00:00:00Z,50\n")
    command = [sys.executable, "-c", SCRIPT, "--home", tmp_path / "home", "ingest", samples]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["7"], done.stderr
