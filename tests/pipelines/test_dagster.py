"""The asset graph and its jobs in process, and one scheduled tick under a real daemon."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg
import pytest
import requests
from dagster._core import remote_origin
from dagster._core.scheduler import instigation

from gpuledger.models.engine.graph import all_models
from gpuledger.models.errors import TransientError
from gpuledger.pipelines.definitions import definitions_for, defs
from gpuledger.pipelines.ingest.collect import Outcome, collect
from gpuledger.pipelines.orchestration import common, source_assets
from support.loopback import Loopback
from support.manual import ROOT

MODULE = "gpuledger.pipelines.definitions"
INSTANCE_SETTINGS = ROOT / "pipelines/orchestration/dagster.yaml"
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
EXPORTS = '[sources.exports]\ntype = "files"\npath = "../exports"\n'


@pytest.fixture
def idle_hour(scenario, monkeypatch):
    scenario.machine(hours=1)
    scenario.samples(0, 60, 0)
    scenario.write_rows()
    scenario.settings(EXPORTS)
    monkeypatch.setenv("GPULEDGER_HOME", str(scenario.home.folder))
    return scenario


def run(definitions, job, **options):
    job = definitions.resolve_job_def(job)
    result = job.execute_in_process(run_config=QUIET, raise_on_error=False, **options)
    made = {
        event.asset_key.to_user_string(): {
            name: each.value for name, each in event.materialization.metadata.items()
        }
        for event in result.get_asset_materialization_events()
    }
    failed = [each for each in result.get_asset_check_evaluations() if not each.passed]
    return result.success, made, {(each.asset_key.path[-1], each.check_name) for each in failed}


def test_only_sources_that_keep_no_history_are_polled(idle_hour):
    assert "poll" not in [
        job.name for job in definitions_for(idle_hour.home).resolve_all_job_defs()
    ]
    idle_hour.settings(f'{EXPORTS}[sources.pods]\ntype = "kubernetes"')
    definitions = definitions_for(idle_hour.home)
    assert definitions.resolve_schedule_def("every_few_minutes").cron_schedule == "*/5 * * * *"
    polled = definitions.resolve_job_def("poll").asset_layer.executable_asset_keys
    assert set(polled) == {source_assets.source_key("pods")}


def test_the_graph_shows_what_each_model_reads():
    graph = defs.resolve_asset_graph()
    known = {key.path[-1] for key in graph.get_all_asset_keys()} | {"slices"}
    for model in all_models().values():
        parents = graph.get(dg.AssetKey(model.name)).parent_keys
        drawn = {key.path[-1].replace("daily_slices", "slices") for key in parents}
        drawn -= {"built_months"}
        assert drawn == model.reads & known, model.name
    assert all(graph.get(key).description for key in graph.get_all_asset_keys())


def test_an_old_key_runs_the_build_and_a_current_warehouse_is_not_materialised_again(
    idle_hour, monkeypatch
):
    idle_hour.ingest()
    definitions = definitions_for(idle_hour.home)
    monkeypatch.setenv("GPULEDGER_HOME", str(idle_hour.folder / "elsewhere"))

    result = dg.materialize(definitions.assets, QUIET, selection="core_claims")

    (event,) = result.get_asset_materialization_events()
    assert event.asset_key == dg.AssetKey("core_claims")
    assert idle_hour.home.warehouse.exists()
    success, made, failed = run(definitions, "daily")
    assert success
    assert {"report", "alerts"} <= made.keys()
    assert (idle_hour.home.reports / "2026-03" / "journal.csv").exists()
    assert not made.keys() & {"warehouse", "core_claims", *all_models()}
    assert ("ledger", "freshness") in failed


def test_analyze_goes_on_past_a_failed_source_and_retries_a_busy_one(idle_hour, monkeypatch):
    idle_hour.settings(EXPORTS + '[sources.a-lost_one]\ntype = "files"\npath = "nowhere"')
    tries = []

    def busy_at_first(home, name, source, progress):
        tries.append(name)
        if tries.count("exports") == 1 and name == "exports":
            return Outcome(name, error=TransientError("busy"))
        return collect(home, name, source, progress)

    monkeypatch.setattr(source_assets, "collect", busy_at_first)
    monkeypatch.setattr(common, "FIRST_WAIT_SECONDS", 0)

    success, made, failed = run(definitions_for(idle_hour.home), "analyze")

    assert success
    assert sorted(tries) == ["a-lost_one", "exports", "exports"]
    assert {asset for asset, check in failed if check == "collected"} == {"a-lost_one"}
    assert "GPUs cost $60.00" in made["report"]["summary"]
    assert (made["warehouse"]["gpu_waste USD"], made["warehouse"]["sampled_pct"]) == (60, 100)
    assert made["record/samples"]["dagster/row_count"] == 60
    assert made["ledger"]["dagster/row_count"] == 1


def test_a_failed_blocking_check_keeps_the_warehouse_writes_no_report_and_is_told(idle_hour):
    before = idle_hour.analyze().home.warehouse.read_bytes()
    idle_hour.settings('[quality]\nblocking = ["unowned_spend"]')
    instance = dg.DagsterInstance.ephemeral()
    job = defs.resolve_job_def("daily")

    result = job.execute_in_process(QUIET, instance, "2026-03-02", raise_on_error=False)

    assert result.get_failed_step_keys() == {"build"}
    assert idle_hour.home.warehouse.read_bytes() == before
    assert not idle_hour.home.reports.exists()
    context = dg.build_run_status_sensor_context(
        "failed_runs", result.get_run_failure_event(), instance, result.dagster_run
    )
    (request,) = defs.resolve_sensor_def("failed_runs")(context.for_run_failure())
    _, made, _ = run(defs, "alert", tags=request.tags)
    assert "The scheduled run failed" in made["alerts"]["titles"]


def test_days_and_months_can_be_backfilled(idle_hour):
    idle_hour.ingest()
    days = {
        "dagster/asset_partition_range_start": "2026-03-02",
        "dagster/asset_partition_range_end": "2026-03-05",
    }

    def materialize(name, **options):
        result = dg.materialize(defs.assets, QUIET, selection=name, **options)
        return result.asset_materializations_for_node(name)[0].metadata

    assert materialize("daily_slices", tags=days)["days_sliced"].value == 2
    march = materialize("built_months", partition_key="2026-03")
    assert (march["months_built"].value, march["days_sliced"].value) == (["2026-03"], 1)
    assert idle_hour.build().months_built == ()
    assert "no data" in materialize("monthly_report", partition_key="2026-02")["summary"].value
    materialize("monthly_report", partition_key="2026-03")
    assert [path.parent.name for path in idle_hour.home.reports.glob("*/report.html")] == [
        "2026-03"
    ]


def test_sensors_wait_for_files_to_settle_and_rewrite_a_restated_month(idle_hour):
    repository = defs.get_repository_def()
    cursors = {}

    def tick(name):
        context = dg.build_sensor_context(
            dg.DagsterInstance.ephemeral(), cursors.get(name), repository_def=repository
        )
        result = repository.get_sensor_def(name).evaluate_tick(context)
        cursors[name] = result.cursor
        return [request.partition_key for request in result.run_requests]

    assert [tick("new_files") for _ in range(3)] == [[], [None], []]
    idle_hour.analyze()
    (idle_hour.home.reports / "2026-03").mkdir(parents=True)
    assert tick("restated_bills") == []
    idle_hour.machine(hours=1, start=60)
    idle_hour.analyze(mode="replace")
    assert [tick("new_files") for _ in range(3)] == [[], [None], []]
    assert [tick("restated_bills") for _ in range(2)] == [["2026-03"], []]

    noon = datetime(2026, 4, 5, 12, tzinfo=UTC)
    context = dg.build_schedule_context(scheduled_execution_time=noon, repository_def=repository)
    for name, partition in (("every_day", "2026-04-04"), ("every_month", "2026-03")):
        (request,) = repository.get_schedule_def(name).evaluate_tick(context).run_requests
        assert request.partition_key == partition


def test_the_command_installs_the_instance_settings_and_keeps_edited_ones(scenario, monkeypatch):
    started = []
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    monkeypatch.setattr(os, "execve", lambda *arguments: started.append(arguments))
    settings = scenario.home.folder / "dagster/dagster.yaml"

    assert scenario.command("dagster", "--no-ui").returncode == 0
    assert settings.read_text() == INSTANCE_SETTINGS.read_text()
    _, command, environment = started[0]
    assert environment["DAGSTER_HOME"] == str(settings.parent)
    assert "Run any daemons" in subprocess.check_output([*command, "--help"], text=True)

    settings.write_text("telemetry: {enabled: false}")
    assert "differs" in scenario.command("dagster").stderr
    assert settings.read_text() == "telemetry: {enabled: false}"


@pytest.fixture
def dagster_home():
    """In memory, if there is such a folder: on disk, SQLite's syncs take half of a run."""
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        shutil.copy(INSTANCE_SETTINGS, folder)
        yield folder


def miss_a_tick(dagster_home, schedule, cron):
    """As if the schedule had been on for a day, so that the test need not wait for a tick."""
    location = remote_origin.RegisteredCodeLocationOrigin(MODULE)
    repository = remote_origin.RemoteRepositoryOrigin(location, defs.get_repository_def().name)
    yesterday = datetime.now(UTC) - timedelta(days=1)
    state = instigation.InstigatorState(
        remote_origin.RemoteInstigatorOrigin(repository, schedule),
        instigation.InstigatorType.SCHEDULE,
        instigation.InstigatorStatus.DECLARED_IN_CODE,  # off, unless the definition says otherwise
        instigation.ScheduleInstigatorData(cron, yesterday.timestamp()),
    )
    with dg.DagsterInstance.from_config(dagster_home) as instance:
        instance.add_instigator_state(state)


def test_a_daemon_runs_a_scheduled_tick_through_to_a_report_and_a_webhook(
    idle_hour, dagster_home, tmp_path
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    earlier = datetime.now(UTC) - timedelta(hours=1)
    cron = f"{earlier.minute} {earlier.hour} * * *"
    miss_a_tick(dagster_home, "every_day", cron)
    command = [Path(sys.executable).with_name("gpuledger"), "dagster", "--port", str(port)]
    query = "{ runsOrError { ... on Runs { results { jobName status tags { key value } } } } }"

    def scheduled_statuses():
        with suppress(requests.ConnectionError):
            reply = requests.post(f"http://127.0.0.1:{port}/graphql", json={"query": query})
            runs = reply.json()["data"]["runsOrError"]["results"]
            tag = {"key": "dagster/schedule_name", "value": "every_day"}
            return {each["status"] for each in runs if tag in each["tags"]}
        return set()

    with Loopback() as hook, (tmp_path / "log").open("w") as log:
        hook.route("*", {})
        idle_hour.settings(
            f'{EXPORTS}[schedule]\ndaily_cron = "{cron}"\nwatch_seconds = 3600\n'
            '[[alerts.routes]]\nurl = "${HOOK}"'
        )
        environment = {"DAGSTER_HOME": dagster_home, "HOOK": hook.url.replace("http", "json")}
        server = subprocess.Popen(
            command,
            cwd=tmp_path,
            env=os.environ | environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + 540
            while not (ended := scheduled_statuses() & {"SUCCESS", "FAILURE"}):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(2)
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()

    assert ended == {"SUCCESS"}, (tmp_path / "log").read_text()[-3000:]
    assert (idle_hour.home.reports / "report.html").exists()
    (message,) = hook.requests
    assert "Nothing new in" in message.json["title"]
