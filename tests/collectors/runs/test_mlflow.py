import sys
from datetime import UTC

import pytest

from gpuledger.collectors.runs import mlflow_source
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.stored.progress import TRAININGS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLES
from support import live_replies
from support.loopback import Loopback, Reply
from support.scenario import DAY, moment
from support.stored_rows import stored


def epoch_ms(minute):
    return int(moment(minute).replace(tzinfo=UTC).timestamp() * 1000)


def use(scenario, uri, more=""):
    scenario.settings(f'[sources.ml]\ntype = "mlflow"\ntracking_uri = "{uri}"\n{more}')


def log_run(client, name, start, end, status="FINISHED", nodes=("",), **tags):
    from mlflow.entities import Metric

    experiment = client.get_experiment_by_name("llm").experiment_id
    tags = {"mlflow.user": "ana", **tags}
    run_id = client.create_run(experiment, epoch_ms(start), tags, name).info.run_id
    readings = {
        "gpu_0_utilization_percentage": 0,
        "gpu_1_utilization_percentage": 96,
        "gpu_1_memory_usage_megabytes": 1048.576,
    }
    metrics = [
        Metric(f"system/{node}{key}", value, epoch_ms(minute), minute)
        for node in nodes
        for key, value in readings.items()
        for minute in range(start, end + 1, 2)
    ]
    client.log_batch(run_id, metrics)
    if status != "RUNNING":
        client.set_terminated(run_id, status, epoch_ms(end))
    return run_id


def test_a_runs_steps_come_from_its_loss(scenario, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    use(scenario, "mlruns")
    client = MlflowClient(f"{scenario.home.folder}/mlruns")
    client.create_experiment("llm")
    run_id = log_run(client, "tune", 0, 10, **{"mlflow.source.name": "/src/tune.py"})
    client.log_param(run_id, "save_steps", 30)
    for minute in range(1, 9):
        loss = 2.0 if minute < 5 else float("nan")
        client.log_metric(run_id, "loss", loss, epoch_ms(minute), 10 * minute)
    scenario.collect("ml", moment(DAY))
    columns = "program, last_step, last_at, is_resumed, save_interval_steps, diverged_step"
    assert stored(scenario, TRAININGS, columns) == [("tune.py", 80, moment(8), False, 30, 50)]


@pytest.mark.parametrize("uri", ["mlruns", "sqlite:///mlflow.db"])
def test_a_real_store(scenario, monkeypatch, uri):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setattr(mlflow_source, "_RUNS_PER_PAGE", 3)
    use(scenario, uri)
    monkeypatch.chdir(scenario.folder)
    client = MlflowClient(uri.replace("ml", f"{scenario.home.folder}/ml"))
    client.create_experiment("llm")
    parent = log_run(client, "parent", 0, 20)
    log_run(client, "child", 0, 10, "FAILED", host="node", **{"mlflow.parentRunId": parent})
    client.delete_run(log_run(client, "deleted", 30, 40, "KILLED", team="nlp"))
    log_run(client, "on a cpu", 30, 40, nodes=())
    log_run(client, "two nodes", 50, 60, nodes=("a/", "b/"))
    log_run(client, "lost", 100, 110, "RUNNING")
    going = log_run(client, "going", 100, 120, "RUNNING", SLURM_JOB_ID="7")
    scenario.collect("ml", moment(121))
    client.set_terminated(going, "FINISHED", epoch_ms(130))
    scenario.collect("ml", moment(DAY))
    assert not scenario.collect("ml", moment(2 * DAY)).files_by_label

    columns = 'outcome, gpu_count, round(recorded_gpu_hours * 60), "user", experiment'
    assert scenario.model("core_attempts", columns, "order by end_ms") == [
        ("failed", 1, 10, "ana", "llm"),
        ("cancelled", 1, 10, "ana", "llm"),
        ("completed", 2, 20, "ana", "llm"),
        ("unknown", 1, 10, "ana", "llm"),
        ("completed", 1, 30, "ana", "llm"),
    ]
    columns = (
        "distinct name, sweep, team, inside_id, sample_host = 'mlflow:' || run_id, gpu_indices"
    )
    assert stored(scenario, ATTEMPT_RECORDS, columns) == [
        ("child", parent, None, None, None, [1]),
        ("deleted", None, "nlp", None, True, [1]),
        ("going", None, None, "7", True, [1]),
        ("lost", None, None, None, True, [1]),
        ("two nodes", None, None, None, True, [1, 3]),
    ]
    columns = "distinct util_pct, mem_used_mib, format"
    seen = [(0, None, "mlflow"), (96, 1000, "mlflow")]
    assert stored(scenario, SAMPLES, columns, "where host <> 'node'") == seen
    assert scenario.messages.has("no GPU metrics were left out: 1")

    use(scenario, uri, 'experiments = "lm"')
    with pytest.raises(GpuledgerError, match="'lm', which matches none"):
        scenario.collect("ml")


@pytest.mark.parametrize("uri", ["mlruns", "sqlite:///mlflow.db", "file:///no/such/mlruns"])
def test_a_missing_store_is_not_made(scenario, uri):
    use(scenario, uri)
    with pytest.raises(GpuledgerError, match="no MLflow store"):
        scenario.collect("ml")
    assert not list(scenario.home.folder.glob("ml*"))


@pytest.mark.parametrize(("status", "kind"), [(503, TransientError), (401, GpuledgerError)])
def test_a_failing_server_is_named_without_its_password(scenario, monkeypatch, status, kind):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with Loopback() as server:
        server.route("*", Reply(status=status))
        use(scenario, server.url.replace("//", "//ana:hunter2@"))
        with pytest.raises(GpuledgerError, match=f"could not read {server.url} ") as caught:
            scenario.collect("ml")
    assert caught.type is kind


def test_a_missing_client_is_explained(scenario, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    use(scenario, "mlruns")
    with pytest.raises(GpuledgerError, match=r"gpuledger\[mlflow\]"):
        scenario.collect("ml")


def test_spoilt_replies_are_refused_or_read(scenario):
    live_replies.pull_spoilt(scenario, live_replies.mlflow)


@pytest.mark.parametrize(
    ("reply", "path", "value", "complaint"),
    [
        ("runs", "runs.0.info.start_time", "soon", "could not read an answer"),
        ("runs", "next_page_token", "again", "same page twice"),
        ("metrics", "next_page_token", "again", "same page twice"),
    ],
)
def test_a_reply_of_another_shape_stores_nothing(scenario, reply, path, value, complaint):
    with live_replies.changed(scenario, live_replies.mlflow, reply, path, value):
        live_replies.assert_refused_whole(scenario, complaint)


def test_a_run_from_a_server_keeps_the_address_of_its_page(scenario):
    with Loopback() as server:
        live_replies.mlflow(scenario, server)
        scenario.collect("live", live_replies.NOW)
    page = f"{server.url}/#/experiments/1/runs/abc"
    assert scenario.model("core_attempts", "tracker_url") == [(page,)]
