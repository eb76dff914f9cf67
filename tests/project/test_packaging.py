"""The wheel works on its own."""

import os
import shutil
import subprocess
import sys

from support.manual import ROOT

PACKAGES = ("models", "collectors", "reports", "pipelines")


def test_a_wheel_holds_all_that_the_main_job_needs(scenario, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", site, source], check=True
    )
    assert {path.name for path in site.iterdir() if "." not in path.name} == {"bin", "gpuledger"}
    for package in PACKAGES:
        wanted = {
            path.relative_to(ROOT)
            for path in (ROOT / package).rglob("*.*")
            if path.suffix != ".pyc"
        }
        assert [path for path in wanted if not (site / "gpuledger" / path).exists()] == []
    scenario.machine(hours=1)
    scenario.samples(0, 60, 0)
    scenario.write_rows()
    # -S keeps the editable install's import hook out, so only the wheel's files can be found.
    libraries = os.pathsep.join(
        [str(site), *(path for path in sys.path if "site-packages" in path)]
    )
    output = subprocess.check_output(
        [sys.executable, "-S", site / "bin" / "gpuledger", "analyze", scenario.folder],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": libraries},
        text=True,
    )
    assert "GPUs cost $60.00" in output
