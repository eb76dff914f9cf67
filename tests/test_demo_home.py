"""Simulated and real data never share a home, and simulated figures always say what they are."""

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.demo import exports
from gpuledger.pipelines.demo.story import tell_story
from gpuledger.pipelines.report import write_report


@pytest.fixture
def demo(scenario, monkeypatch):
    monkeypatch.setattr(exports, "tell_story", lambda seed: tell_story(seed, days=2))
    exports.set_up_demo(scenario.home, 1, scenario.messages)
    scenario.analyze(scenario.home.demo_exports)
    scenario.machine(hours=1)
    return scenario


@pytest.mark.parametrize("mode", ["auto", "add", "replace"])
def test_real_files_replace_the_demo_and_are_then_kept(demo, mode):
    demo.ingest(mode=mode)
    with pytest.raises(GpuledgerError, match="holds your own data"):
        exports.set_up_demo(demo.home, 1, demo.messages)
    demo.run("r", 0, 60)
    assert demo.analyze(demo.folder / "runs.csv").totals("run_id") == {"r": 60}


def test_a_report_says_simulated_for_as_long_as_its_figures_are(demo):
    demo.ingest()
    assert "simulated data" in write_report(demo.home).path.read_text()
    demo.build()
    assert "simulated data" not in write_report(demo.home).path.read_text()
