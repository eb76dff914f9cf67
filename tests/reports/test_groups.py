"""A project and an experiment in `explain`, `status`, budgets and the report."""

import re

import pytest

from gpuledger.pipelines.alerts.delivery import preview
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.pages import dimensions
from gpuledger.reports.queries.figures import read_figures
from support.scenario import DAY, Scenario, moment

APRIL = 30 * DAY
SETTINGS = """
[dimensions.project]
[[finance.budgets]]
dimension = "project"
value = "Atlas"
monthly = 100
[[finance.budgets]]
dimension = "project"
value = "misspelt"
monthly = 100
[[finance.budgets]]
monthly = 5000
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = Scenario(tmp_path_factory.mktemp("groups"))
    home.settings(SETTINGS)
    home.machine(1)
    home.machine(3, start=APRIL)
    atlas = {"project": "atlas", "experiment": "t5", "name": "train.py", "customer": "acme"}
    home.run("trial", 0, 20, sweep="lr", **atlas)
    home.run("oom", 20, 30, "gpu_oom", **atlas)
    home.run("final", APRIL, APRIL + 60, "preempted", checkpoint=APRIL + 60, **atlas)
    home.run("final", APRIL + 70, APRIL + 120, **atlas)
    home.run("other", APRIL + 120, APRIL + 180, experiment="bert")
    home.samples(0, 60, 90, power_w=300)
    home.samples(APRIL, APRIL + 180, 90, power_w=300)
    home.add(
        "units.csv", {"month": "2026-04", "experiment": "bert", "unit": "pages", "quantity": 30}
    )
    return home.analyze()


def squeezed(result):
    return re.sub(r"\s+", " ", result.stdout + result.stderr)


@pytest.mark.parametrize("name", ["t5", "train.py", "project=atlas"])
def test_explain_gives_the_final_run_the_trials_and_the_waste(home, name):
    text = squeezed(home.command("explain", name))
    assert "in 4 attempts, 2026-03-02 to 2026-04-01: $140.00, $10.00 of it waste" in text
    assert "final run 2 1.83 $110.00" in text
    assert "trials 1 0.33 $20.00" in text
    assert re.search(r"Waste by kind .* 1 0.17 \$10.00 By month", text)


def test_explain_names_what_it_does_not_know(home):
    assert "Declare [dimensions.customer]" in squeezed(home.command("explain", "customer=acme"))
    assert "Its values are: atlas" in squeezed(home.command("explain", "project=nothing"))


def test_status_lists_label_keys(home):
    assert "customer on runs 58% 1 value" in squeezed(home.command("status"))


def test_a_value_has_a_budget_of_its_own(home):
    query = (
        "select value, budget, cost from dimension_budgets where is_latest and month = '2026-04'"
    )
    assert home.rows(query) == [("Atlas", 100, 110), ("misspelt", 100, 0)]
    overall = "select budget, cost from budgets where team is null and month = '2026-04'"
    assert home.rows(overall) == [(5000, 180)]
    assert (
        home.value("select subject from notices where kind = 'unknown_value'") == "project=misspelt"
    )
    titles = [each.title for each in preview(home.home, moment(APRIL + 5 * DAY).date())]
    assert any(title.startswith("project=Atlas: April 2026 has passed") for title in titles)


def test_a_budget_needs_a_declared_dimension(scenario):
    scenario.settings(SETTINGS.replace("[dimensions.project]", ""))
    assert "Declare [dimensions.project]" in scenario.command("status").stderr


def test_the_report_has_a_section_for_each(home):
    with open_warehouse(home.home) as warehouse:
        sections = list(dimensions.sections(warehouse, read_figures(warehouse), str))
    assert [section.finding for section in sections] == [
        "The largest project is atlas, at $140.00; 42% of GPU spend is unlabelled",
        "bert cost $2.00 each (pages)",
        "The GPUs used 1.2 kWh, 4.2% of it in wasted time",
    ]
