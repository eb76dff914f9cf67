"""Explaining a verdict, and overruling it."""

import re
import textwrap

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.explanation import explain
from support.scenario import DAY, Scenario

ENTRY = '[[overrides]]\nreason = "Waits by design"\nauthor = "platform"\n'


def explained(scenario, name, month=None):
    with open_warehouse(scenario.home) as warehouse:
        return explain(warehouse, name, month)


def flat(text):
    return " ".join(text.split())


def idle_run(scenario, run_id="nap", start=0, host="node"):
    scenario.machine(hours=1, start=start, host=host)
    scenario.run(run_id, start, start + 60, host=host)
    scenario.samples(start, start + 30, 90, host=host)
    scenario.samples(start + 30, start + 60, 0, host=host)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("fleet"))
    scenario.settings("[thresholds]\nidle_minutes = 20")
    idle_run(scenario)
    scenario.machine(hours=3, gpus=4, host="big")
    scenario.run("retry", 0, 20, "gpu_oom", host="big")
    scenario.run("retry", 20, 120, host="big")
    scenario.run("quit", 120, 130, "cancelled", host="big", experiment="e")
    scenario.samples(0, 180, 80, host="big", mem_used_mib=2048)
    scenario.samples(0, 180, 0, gpus=(1, 2, 3), host="big")
    scenario.run("\x1b[2Jdark", 0, 60, host="owned")
    scenario.job("77", 0, 60, nodes="hpc")
    scenario.run("inner", 5, 55, host="hpc")
    return scenario.analyze()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("nap", "▇" * 30 + "▁" * 30 + " mean 45% " + "i" * 30),
        ("nap", "idle (held_idle): 0.50 GPU-hours, $30.00, measured, waste"),
        ("nap", "Under 5% (idle_util_pct) for 20 minutes or more"),
        ("nap", "Evidence: node GPU 0, 2026-03-02 00:30 to 01:00 (30 min), mean 0.0%"),
        ("nap", "Unused GPU: it held one GPU."),
        ("nap", "1 $60.00 $60.00, for 1.00 GPU-hours, is its part of these lines"),
        ("retry", "2 attempts, $480.00 in all"),
        ("retry", "oom_retry (gpu_oom): 1.33 GPU-hours, $80.00, estimated"),
        ("retry", "Evidence: big GPU 1-3, 2026-03-02 00:20 to 02:00"),
        ("retry", "mean 80%, peak 2.0 GiB"),
        ("quit", "Fewer or smaller GPUs"),
        ("quit", "Discarded trial: its experiment did not run again"),
        ("quit", "it ran for 10 min, and the rule needs 30 min"),
        ("\x1b[2Jdark", r"Run \x1b[2Jdark"),
        ("\x1b[2Jdark", "these need samples, and there are none"),
        ("\x1b[2Jdark", "1.00 GPU-hours have no price"),
        ("inner", "It ran inside 77, which bears its cost"),
        ("BIG", "idle (unallocated): 2.50 GPU-hours, $150.00"),
        ("big", "retry unowned completed 5.00 $300.00"),
    ],
)
def test_an_explanation_gives_the_rule_the_evidence_and_the_cost(fleet, name, said):
    assert said in flat(explained(fleet, name))


def test_an_unknown_id_gets_a_suggestion(fleet):
    result = fleet.command("explain", "retyr")
    assert result.returncode == 1
    assert "Did you mean retry?" in result.stderr
    with pytest.raises(GpuledgerError, match="called nap in 2026-04"):
        explained(fleet, "nap", "2026-04")


def test_the_objection_that_explain_offers_works_and_survives_a_rebuild(scenario):
    idle_run(scenario)
    idle_run(scenario, "other", host="second")
    offer = explained(scenario.analyze(), "nap")
    scenario.settings(textwrap.dedent(re.search(r"(?s)  \[\[overrides.*", offer)[0]))
    scenario.build(full=True)
    assert scenario.totals("run_id, category, reason") == {
        ("nap", "productive", "override"): 60,
        ("other", "productive", "no_waste_found"): 30,
        ("other", "idle", "held_idle"): 30,
    }
    assert scenario.rows("select cost, found_waste_cost, author from overrides") == [
        (60, 30, "who says so")
    ]
    assert "the rules had found: idle, productive" in flat(explained(scenario, "nap"))


def test_an_exemption_is_headroom_until_it_expires_and_the_first_entry_wins(scenario):
    idle_run(scenario)
    idle_run(scenario, "later", start=DAY)
    scenario.settings(
        f'{ENTRY}host = "no*"\nonly_categories = ["idle"]\nexpires = 2026-03-03\n'
        f'{ENTRY}run_id = "nap"\ncategory = "exploration"\nexpires = 2027-01-01\n'
        f'{ENTRY}team = "nobody"\nexpires = 2027-01-01\n'
    )
    assert scenario.analyze().totals("run_id, category") == {
        ("nap", "headroom"): 30,
        ("nap", "exploration"): 30,
        ("later", "productive"): 30,
        ("later", "idle"): 30,
    }
    assert scenario.rows("select covers, cost from overrides") == [
        ("host no*; only idle", 30),
        ("run nap", 30),
        ("team nobody", None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ENTRY}expires = 2027-01-01", "say what it covers"),
        (f'{ENTRY}run_id = "a"', r"overrides\[1\].expires"),
        ('[[overrides]]\nrun_id = "a"\nexpires = 2027-01-01\nreason = "r"', "author"),
    ],
)
def test_an_override_needs_a_subject_an_author_and_an_expiry(scenario, text, message):
    scenario.settings(text)
    with pytest.raises(GpuledgerError, match=message):
        load_settings(scenario.home.settings_file)
