import json
import os
import re
import struct
import subprocess
import sys
import zlib
from datetime import UTC

import pytest

from gpuledger.collectors.runs.tracker_gpus import held_gpus
from gpuledger.collectors.runs.tracker_runs import TrackerRun, attempts_and_samples
from gpuledger.collectors.runs.wandb_values import take_names
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.stored.progress import TRAININGS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLES
from support import live_replies
from support.loopback import Loopback, Reply, page_of, throttled
from support.scenario import DAY, iso, moment
from support.stored_rows import stored

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n"
SECRET = "hunter2-secret"


def epoch(minute):
    return moment(minute).replace(tzinfo=UTC).timestamp()


def metrics(utils=(0, 96), own=1):
    values = {f"gpu.{gpu}.gpu": util for gpu, util in enumerate(utils)}
    values |= {f"gpu.{gpu}.memoryAllocatedBytes": util << 28 for gpu, util in enumerate(utils)}
    return {**values, f"gpu.process.{own}.gpu": utils[own]}


def events(minutes, **how):
    values = {f"system.{key}": value for key, value in metrics(**how).items()}
    return [json.dumps({"_timestamp": epoch(minute), **values}) for minute in minutes]


def metadata(start=0, gpus=2, **more):
    facts = {"startedAt": iso(start), "host": "node", "gpu": "A100", "gpu_count": gpus}
    return json.dumps({**facts, "args": [SECRET], "program": "/src/train.py", **more})


def tracked(*series, touched=()):
    run = TrackerRun("wandb", "r", started_at=moment(0))
    for gpu, (util, memory_gib) in enumerate(series):
        run.gpus["", gpu].is_touched = gpu in touched
        for minute, gib in enumerate(memory_gib):
            run.add_reading(("", gpu), moment(minute), "util_pct", util)
            run.add_reading(("", gpu), moment(minute), "mem_used_mib", gib * 1024)
    return run


EMPTY, FULL = (0, [0] * 8), (99, [70] * 8)
OWN, SIBLING = (90, [1, 30, 40, 40, 40, 40, 40, 2]), (0, [1, 20, 21, 21, 21, 21, 21, 1])
LATECOMER, VISITOR = (99, [0, 0, 0, 0, 60, 60, 60, 60]), (50, [0, 60, 60, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("series", "touched", "at_most", "held"),
    [
        ([FULL, OWN, SIBLING, LATECOMER, VISITOR, EMPTY], [1], None, [1, 2]),
        ([FULL, OWN, SIBLING, LATECOMER, EMPTY], [], None, [1, 2]),
        ([SIBLING, OWN], [], 1, [1]),
        ([FULL, FULL], [1], None, [1]),
        ([EMPTY, FULL, FULL, (99, [20] * 8)], [], None, [1, 2]),
        ([(0, [9] * 8), EMPTY, EMPTY], [], None, [1]),
    ],
)
def test_a_run_holds_the_gpus_that_move_with_it(series, touched, at_most, held):
    assert [gpu for _, gpu in held_gpus(tracked(*series, touched=touched).gpus, at_most)] == held


@pytest.mark.parametrize(
    ("facts", "inside_id", "stored_as"),
    [
        ({"host": "node"}, None, {("node", 0), ("node", 1)}),
        ({}, None, {("wandb:r", 0), ("wandb:r", 1)}),
        ({"host": "node", "inside_id": "7"}, "7", {("wandb:r", 0), ("wandb:r", 1)}),
        ({"host": "3f2a9c1b7d4e"}, None, {("wandb:r", 0), ("wandb:r", 1)}),
        ({"host": "train-x7k2p"}, "train-x7k2p", {("wandb:r", 0), ("wandb:r", 1)}),
    ],
)
def test_samples_go_under_the_host_only_with_its_own_numbers(facts, inside_id, stored_as):
    run = tracked(FULL, OWN)
    vars(run).update(facts)
    (record,), samples = attempts_and_samples(run)
    assert {(row["host"], row["gpu_index"]) for row in samples.to_pylist()} == stored_as
    assert record["sample_host"] == ("wandb:r" if ("wandb:r", 1) in stored_as else None)
    assert (record["inside_id"], record["gpu_indices"]) == (inside_id, [1])


@pytest.mark.parametrize(
    ("folder", "ooms", "others"),
    [
        ("alpaca", "6oa531p0 hoy0jmcq prei5aj4", 4),
        ("phf", "f4z0bm6u gkmcq7i0 u3gdqzuo znhviade", 0),
        ("biot", "1w6qhpms eoqzwhit", 0),
    ],
)
def test_every_real_oom_is_found_and_no_other(scenario, samples, folder, ooms, others):
    scenario.ingest(samples / "telemetry" / f"wandb-{folder}")
    found = scenario.model("core_attempts", "run_id, outcome")
    assert [run_id for run_id, outcome in found if outcome == "gpu_oom"] == ooms.split()
    assert len(found) == len(ooms.split()) + others
    assert stored(scenario, TRAININGS, "distinct origin") == [("wandb",)]
    if folder == "alpaca":  # four ranks, on a host whose other GPUs were busy with other work
        held = stored(scenario, ATTEMPT_RECORDS, "gpu_indices", "where run_id <> 'oylwv6aw'")
        assert held == [([4, 5, 6, 7],)] * 6


def test_a_run_is_not_credited_with_its_neighbours_gpus(scenario):
    folder = "wandb/run-20260302_000000-abc/files"
    scenario.write(f"{folder}/wandb-metadata.json", metadata(gpus=8))
    lines = events(range(61), utils=[0, 0, 0, 96, 0, 0, 0, 0], own=3)
    scenario.write(f"{folder}/wandb-events.jsonl", "\n".join(lines) + '\n{"_timest')
    scenario.analyze()
    assert scenario.rows("select run_id, gpu_count, gpu_hours from runs") == [("abc", 1, 1)]
    assert scenario.minutes("category", "run_id = 'abc'") == {"productive": 60}


@pytest.mark.parametrize("facts", [{"os": "macOS-15.3-arm64"}, {"apple": {"gpuCores": 10}}])
def test_a_macs_graphics_are_no_gpu_hours(scenario, facts):
    for name, more in [("mac", facts), ("linux", {"os": "Linux-6.8", "apple": {}})]:
        folder = f"wandb/run-20260302_000000-{name}/files"
        scenario.write(f"{folder}/wandb-metadata.json", metadata(gpus=0, host=name, **more))
        scenario.write(f"{folder}/wandb-events.jsonl", "\n".join(events(range(9))) + "\n")
    scenario.ingest()
    assert stored(scenario, ATTEMPT_RECORDS, "run_id") == [("linux",)]
    assert stored(scenario, SAMPLES, "distinct host") == [("linux",)]


def test_a_folder_that_the_real_client_wrote(scenario):
    script = f"""
import wandb
wandb.init(project="llm", group="lr", id="abc", tags=["team:nlp"], config={{"key": "{SECRET}"}})
print("x" * 70_000, "{SECRET}")
raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
"""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(scenario.folder.parent),
        "WANDB_MODE": "offline",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
        "WANDB_ERROR_REPORTING": "false",
        "SLURM_JOB_ID": "77",
    }
    command = [sys.executable, "-c", script]
    subprocess.run(command, cwd=scenario.folder, env=environment, capture_output=True, timeout=120)
    for log in scenario.folder.glob("wandb/offline-run-*/files/output.log"):
        log.unlink()
    assert scenario.ingest().files_by_label == {"W&B run": 1}
    columns = "run_id, outcome, exit_code, inside_id, experiment, team"
    assert stored(scenario, ATTEMPT_RECORDS, columns) == [
        ("abc", "gpu_oom", "1", "77", "llm/lr", "nlp")
    ]
    assert stored(scenario, ATTEMPT_RECORDS, "*", "as t where t::text like '%hunter2%'") == []


def run_file(*records):
    data = b":W&B\xe1\xbe\x00"
    for record in records:
        rest, is_first = record.SerializeToString(), True
        while rest:
            if -len(data) % 32768 < 7:
                data += bytes(-len(data) % 32768)
            room = 32768 - len(data) % 32768 - 7
            chunk, rest = rest[:room], rest[room:]
            kind = (2 if rest else 1) if is_first else (3 if rest else 4)
            checksum = zlib.crc32(bytes([kind]) + chunk)
            data, is_first = data + struct.pack("<IHB", checksum, len(chunk), kind) + chunk, False
    return data


def recorded_run(log, exit_code):
    from wandb.proto.wandb_internal_pb2 import Record

    items = [{"key": key, "value_json": str(value)} for key, value in metrics().items()]
    devices = [{"name": "A100", "memory_total": 80 << 30, "uuid": f"GPU-{n}"} for n in (0, 1)]
    return run_file(
        Record(run={"run_id": "abc", "sweep_id": "s1", "start_time": {"seconds": int(epoch(0))}}),
        Record(environment={"host": "node", "username": "ana", "gpu_nvidia": devices}),
        *(
            Record(stats={"timestamp": {"seconds": int(epoch(minute))}, "item": items})
            for minute in range(300)
        ),
        *(Record(output_raw={"line": piece}) for piece in (log[:30], log[30:])),
        Record(exit={"exit_code": exit_code, "runtime": 300 * 60}),
    )


@pytest.mark.parametrize(
    ("log", "exit_code", "bytes_lost", "outcome", "end"),
    [
        (OOM, 1, 0, "gpu_oom", 300),
        (OOM, 0, 0, "completed", 300),
        ("Killed\n", -9, 0, "failed", 300),
        ("KeyboardInterrupt\n", 1, 0, "cancelled", 300),
        ("Detected KeyboardInterrupt, attempting graceful shutdown\n", 0, 0, "cancelled", 300),
        (OOM, 1, 3, "gpu_oom", 299),
        ("step 9\n", 0, 3, "unknown", 299),
    ],
)
def test_the_run_file_alone_tells_the_end(scenario, log, exit_code, bytes_lost, outcome, end):
    scenario.write("run-abc.wandb", recorded_run(log, exit_code)[: -bytes_lost or None])
    assert scenario.ingest().rows_skipped == bool(bytes_lost)
    columns = 'outcome, ended_at, "user", sweep, gpu_indices, gpu_model'
    assert stored(scenario, ATTEMPT_RECORDS, columns) == [
        (outcome, moment(end), "ana", "s1", [1], "A100")
    ]
    columns = "gpu_uuid, count(*), avg(util_pct), max(mem_used_mib), max(mem_total_mib)"
    assert stored(scenario, SAMPLES, columns, "where gpu_index = 1 group by 1") == [
        ("GPU-1", 300, 96, 24576, 81920)
    ]


def test_reading_goes_on_after_damage_and_with_an_empty_run_file(scenario):
    whole = recorded_run(OOM, 1)
    scenario.write("run-abc.wandb", whole[:32000] + b"damage" + whole[32006:])
    scenario.write("renamed/run-empty.wandb", b"")
    scenario.write("renamed/files/wandb-metadata.json", metadata())
    scenario.write("renamed/files/output.log", OOM)
    scenario.ingest()
    assert stored(scenario, ATTEMPT_RECORDS, "run_id, outcome") == [
        ("abc", "gpu_oom"),
        ("empty", "gpu_oom"),
    ]
    assert stored(scenario, TRAININGS, "distinct origin") == [("wandb",)]


class StandIn:
    """W&B's GraphQL server, with two runs to a page, and its file store on another port."""

    def __init__(self, server, store):
        self.server, self.store, self.runs = server, store, {}
        server.route("/graphql", self.answer)

    def add(self, name, state, minutes, heartbeat=None, log="", runtime=None, **facts):
        files = {"wandb-metadata.json": metadata(minutes[0], **facts), "output.log": log}
        for file_name, text in files.items():
            self.store.route(f"/{name}/{file_name}", text)
        listed = [
            {"name": file, "directUrl": f"{self.store.url}/{name}/{file}", "sizeBytes": len(text)}
            for file, text in files.items()
        ]
        self.runs[name] = {
            "name": name,
            "state": state,
            "sweepName": "s1" if name == "trial" else None,
            "user": {"username": "ana"},
            "createdAt": moment(minutes[0]).isoformat(),
            "heartbeatAt": moment(heartbeat or minutes[-1]).isoformat(),
            "summaryMetrics": json.dumps({"_wandb": {"runtime": runtime}}),
            "events": events(minutes),
            "files": {"edges": [{"node": node} for node in listed]},
        }

    def answer(self, request):
        query, variables = request.json["query"], request.json["variables"]
        if "models(" in query:
            return {"data": {"models": self.page([{"name": "llm"}], variables)}}
        if "runs(" in query:
            runs = sorted(self.runs.values(), key=lambda run: run["heartbeatAt"], reverse=True)
            return {"data": {"project": {"runs": self.page(runs, variables)}}}
        return {"data": {"project": {"run": self.runs[variables["name"]]}}}

    def page(self, nodes, variables):
        nodes, cursor = page_of(nodes, variables["cursor"], 2)
        info = {"endCursor": cursor, "hasNextPage": bool(cursor)}
        return {"edges": [{"node": node} for node in nodes], "pageInfo": info}


@pytest.fixture
def api(scenario, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    with Loopback() as server, Loopback() as store:
        scenario.settings(f'[sources.wb]\ntype = "wandb"\nentity = "lab"\nurl = "{server.url}"')
        yield StandIn(server, store)


def test_the_api_gives_each_attempt_of_a_resumed_run_its_progress(scenario, api):
    minutes = [*range(30), *range(100, 130)]
    api.add("abc", "failed", minutes, log="Saving model checkpoint to out/checkpoint-40\n" + OOM)
    steps = zip(minutes, (*range(1, 31), *range(21, 51)), strict=True)
    api.runs["abc"] |= {
        "config": json.dumps({"args": {"value": {"save_steps": 20, "token": SECRET}}}),
        "history": [json.dumps({"_timestamp": epoch(at), "global_step": n}) for at, n in steps],
    }
    scenario.collect("wb", moment(DAY))
    columns = "run_at, first_step, last_step, last_save_step, save_interval_steps, ending"
    assert stored(scenario, TRAININGS, columns) == [
        (moment(0), 1, 30, None, 20, None),
        (moment(99), 21, 50, 40, 20, "gpu_oom"),
    ]
    ((page,),) = set(scenario.model("core_attempts", "tracker_url"))
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]+/[\w-]+/runs/abc", page)


def test_a_rate_limited_pull_waits_for_its_quota(scenario, api):
    api.add("trial", "killed", range(20, 31))
    limited = Reply("rate limit exceeded", 429, {"RateLimit-Reset": "45"})
    api.server.next_replies("/graphql", None, *[limited] * 10)
    scenario.collect("wb", moment(DAY))
    assert api.store.waits == [45] * 10
    assert stored(scenario, ATTEMPT_RECORDS, "run_id") == [("trial",)]


def test_the_api_is_paged_retried_and_pulled_incrementally(scenario, api):
    api.add("oom", "crashed", range(11), log=OOM)
    api.add("trial", "killed", range(20, 31))
    api.add("synced", "finished", range(40, 50), heartbeat=500, runtime=600)
    api.add("resumed", "finished", [*range(100, 111), *range(301, 311)], runtime=1200)
    api.add("going", "running", range(600, 661))
    api.server.next_replies("/graphql", None, throttled(), None, Reply({}, is_cut_short=True))
    scenario.collect("wb", moment(661))
    api.add("going", "failed", range(600, 721), log="ValueError: no\n")
    api.server.requests.clear()
    scenario.collect("wb", moment(DAY))
    assert {request.json["variables"].get("name") for request in api.server.requests} == {
        None,
        "going",
    }
    columns = "run_id, outcome, round(recorded_gpu_hours * 60)"
    assert scenario.model("stg_attempts", columns, "order by start_ms") == [
        ("oom", "gpu_oom", 10),
        ("trial", "cancelled", 10),
        ("synced", "completed", 10),
        ("resumed", "unknown", 10),
        ("resumed", "completed", 10),
        ("going", "failed", 120),
    ]
    assert stored(
        scenario, ATTEMPT_RECORDS, 'experiment, sweep, "user"', "where run_id = 'trial'"
    ) == [("llm", "s1", "ana")]
    assert not any("Authorization" in request.headers for request in api.store.requests)


@pytest.mark.parametrize(
    ("replies", "kind", "complaint"),
    [
        ([None, None, *[Reply(status=503)] * 4], TransientError, "503"),
        ([Reply(status=401)], GpuledgerError, "credentials"),
        ([None, {"data": {"project": None}}], GpuledgerError, "Check `entity`"),
        ([{"errors": [{"message": f"bad key {SECRET}"}]}], GpuledgerError, r"bad key \.\.\."),
    ],
)
def test_a_failed_pull_is_explained_and_loses_nothing(scenario, api, replies, kind, complaint):
    api.add("abc", "finished", range(5))
    api.server.next_replies("/graphql", *replies)
    with pytest.raises(kind, match=complaint):
        scenario.collect("wb", moment(DAY))
    scenario.collect("wb", moment(2 * DAY))
    assert stored(scenario, ATTEMPT_RECORDS, "run_id") == [("abc",)]


@pytest.mark.parametrize(("group", "experiment"), [("", None), ("lr", "lr")])
def test_the_default_project_is_no_experiment(group, experiment):
    run = TrackerRun("wandb", "r")
    take_names(run, "uncategorized", group, "", [])
    assert run.labels.get("experiment") == experiment


def test_spoilt_replies_are_refused_or_read(scenario):
    live_replies.pull_spoilt(scenario, live_replies.wandb)


@pytest.mark.parametrize(
    ("reply", "path", "value", "complaint"),
    [
        ("Runs", "data.project.runs.edges", None, "`edges` is missing"),
        ("Runs", "data.project.runs.pageInfo.hasNextPage", True, "same page twice"),
        ("Runs", "data.project.runs.edges.0.node.name", None, "`name` is missing"),
        ("Details", "data.project.run.events", 7, "`events` is missing or of the wrong type"),
    ],
)
def test_a_reply_of_another_shape_stores_nothing(scenario, reply, path, value, complaint):
    with live_replies.changed(scenario, live_replies.wandb, reply, path, value):
        live_replies.assert_refused_whole(scenario, complaint)


@pytest.mark.parametrize(
    ("reply", "path", "value"),
    [
        ("Runs", "data.project.runs.edges.0.node.tags.0", None),
        ("Details", "data.project.run.files.edges.0.node", None),
        ("Details", "data.project.run.events.0", '{"_timestamp": 7, "system.gpu.0.gpu": 1}'),
    ],
)
def test_a_null_or_a_reading_from_1970_does_not_cost_the_run(scenario, reply, path, value):
    with live_replies.changed(scenario, live_replies.wandb, reply, path, value):
        rows = live_replies.first_batch(scenario).rows
    (record,) = rows.tables[ATTEMPT_RECORDS]
    assert (record["started_at"], record["ended_at"]) == (moment(0), moment(10))
