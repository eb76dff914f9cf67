"""Simulated and real data never share a home, and simulated figures always say what they are."""

import shutil
from functools import partial

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.demo import exports
from gpuledger.pipelines.demo.story import tell_story
from gpuledger.pipelines.report import write_report
from support.scenario import Scenario


@pytest.fixture(scope="module")
def demo_home(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("demo"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exports, "tell_story", partial(tell_story, days=2))
        exports.set_up_demo(scenario.home, 1, scenario.messages)
    return scenario.analyze(scenario.home.demo_exports).home


@pytest.fixture
def demo(scenario, demo_home):
    shutil.copytree(demo_home.folder, scenario.home.folder)
    scenario.machine(hours=1)
    return scenario


@pytest.mark.parametrize("mode", ["auto", "add", "replace"])
def test_real_files_replace_the_demo_and_are_then_kept(demo, mode):
    demo.ingest(mode=mode)
    with pytest.raises(GpuledgerError, match="holds your own data"):
        exports.set_up_demo(demo.home, 1, demo.messages)
    demo.run("r", 0, 60)
    demo.ingest(demo.folder / "runs.csv")
    assert demo.model("ledger", "run_id, cost") == [("r", 60)]


def test_a_report_says_simulated_for_as_long_as_its_figures_are(demo):
    demo.ingest()
    assert "simulated data" in write_report(demo.home).path.read_text()
    demo.build()
    assert "simulated data" not in write_report(demo.home).path.read_text()
    assert demo.totals() == {"unobserved": 60}


def test_the_plan_is_unused_only_while_none_of_its_family_runs_on_demand(demo):
    hours = demo.rows(
        """
        select
            coalesce(sum(effective_cost) filter (line_kind = 'commitment_fee'), 0) > 0.01,
            count(*) filter (instance_type = 'p4de.24xlarge' and purchase_option = 'on_demand'
                and effective_cost > 0) > 0
        from billing_lines where provider = 'aws' group by started_at
        """
    )
    assert set(hours) == {(True, False), (False, True)}


def test_the_first_page_warns_of_the_plans_end_and_has_one_currency(demo):
    summary = write_report(demo.home).path.read_text().partition("</section>")[0]
    assert "ends on 18 Oct 2026. Decide by then whether to renew: a lapse would cost $" in summary
    assert "0% at Scaleway" in summary
    assert "€" not in summary
