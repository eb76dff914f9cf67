import dagster as dg

from gpuledger.pipelines.definitions import defs


def test_the_assets_run_the_main_job(scenario, monkeypatch):
    scenario.machine(hours=1)
    scenario.samples(0, 60, 0)
    scenario.write_rows()
    scenario.settings('[sources.exports]\ntype = "files"\npath = "../exports"')
    monkeypatch.setenv("GPULEDGER_HOME", str(scenario.home.folder))
    dg.Definitions.validate_loadable(defs)

    result = defs.resolve_job_def("analyze").execute_in_process()

    (report,) = result.asset_materializations_for_node("report")
    assert (
        report.metadata["summary"].value == "GPUs cost $60.00, and $60.00 of that (100%) was waste"
    )
    assert scenario.totals() == {"idle": 60}
    assert (scenario.home.reports / "report.html").exists()
