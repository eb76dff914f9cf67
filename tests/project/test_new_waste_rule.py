"""The worked example in docs/contributing.md is applied to a copy of the source, and used."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuledger.models.categories import REASONS
from gpuledger.models.settings.thresholds import Thresholds

ROOT = Path(__file__).parents[2]
DAY_MINUTES = 24 * 60
OVERRIDE = """
[[overrides]]
only_categories = ["underuse"]
run_id = ["day-34"]
reason = "A latency test"
author = "platform"
expires = 2030-01-01
"""


def source_with_the_example(folder):
    package = folder / "gpuledger"
    for name in ("models", "collectors", "pipelines", "reports"):
        shutil.copytree(ROOT / name, package / name)
    (package / "__init__.py").touch()
    guide = (ROOT / "docs/contributing.md").read_text()
    edits = re.findall(r"```diff\n--- (\S+)\n(.*?)```", guide, re.DOTALL)
    assert len({name for name, _ in edits}) == 3
    for name, hunks in edits:
        text = (package / name).read_text()
        for anchor, added in re.findall(r"^ (.*\n)((?:\+.*\n)+)", hunks, re.MULTILINE):
            assert text.count(anchor) == 1, f"docs/contributing.md no longer fits {name}"
            text = text.replace(anchor, anchor + re.sub(r"(?m)^\+", "", added))
        (package / name).write_text(text)
    return folder


def test_a_rule_added_in_three_files_reaches_every_output(scenario, tmp_path):
    source = source_with_the_example(tmp_path / "source")
    scenario.machine(hours=35 * 24)
    for day in range(35):
        start, end = day * DAY_MINUTES, (day + 1) * DAY_MINUTES
        scenario.run(f"day-{day}", start, end)
        scenario.samples(start, end, 90 if day < 28 else 55, every=30)
    scenario.write_rows()
    scenario.settings("[thresholds]\nlight_load_pct = 60\n" + OVERRIDE)

    def gpuledger(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "gpuledger.pipelines.cli", *map(str, arguments)],
            env=os.environ
            | {"PYTHONPATH": str(source), "GPULEDGER_HOME": str(scenario.home.folder)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return " ".join(done.stdout.split())

    assert "Underuse" in gpuledger("analyze", scenario.folder)
    assert scenario.rows(
        "select category, reason, found_category, is_waste, sum(gpu_hours) from ledger "
        "where category <> 'productive' group by all order by all"
    ) == [
        ("headroom", "override", "underuse", False, 24),
        ("underuse", "light_load", None, True, 6 * 24),
    ]
    pages = "".join(page.read_text() for page in scenario.home.folder.glob("reports/**/*.html"))
    assert "Working, but well under capacity" in pages
    assert "Rule: It worked at under 60% (light_load_pct)." in gpuledger("explain", "day-30")
    last_day = scenario.value("select max(day) from ledger")
    alerts = gpuledger("alerts", "--dry-run", "--as-of", last_day)
    assert "Underuse rose from 0%" in alerts
    assert "Raise the batch size, or share the GPU." in alerts


@pytest.mark.parametrize(
    "reason", [each for each in REASONS.values() if each.rule_number], ids=lambda each: each.name
)
def test_each_rule_is_in_the_method_under_its_number_and_names_real_thresholds(reason):
    rows = re.findall(r"(?m)^\| (\d+) \|(.*)", (ROOT / "docs/method.md").read_text())
    numbers = [int(number) for number, row in rows if f"`{reason.name}`" in row]
    assert numbers == [reason.rule_number]
    assert reason.rule_text.format(**Thresholds().model_dump())
