"""One whole, valid exchange with each live source, for a test to spoil.

Each function sets up the source `live`, and gives the replies by name. No reply holds a full
address, so no spoilt one leads off the stand-in. FUZZ_SEED and FUZZ_SCALE apply, as to files.
"""

import json
import os
from contextlib import contextmanager, suppress
from random import Random
from unittest import mock

import pytest

from gpuledger.collectors.collector import Pull
from gpuledger.collectors.registry import COLLECTORS
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from support.cluster import answer, epoch, gpu_slice, node, pod, series, terminated
from support.loopback import Loopback
from support.mutation import Document
from support.scenario import iso, moment

NOW = moment(60)
_MAX_REQUESTS = 30
_PULLS = 15


@contextmanager
def _stand_in():
    with Loopback() as server, mock.patch.dict(os.environ, WANDB_API_KEY="s3cret"):
        yield server


def first_batch(scenario):
    """Pulls to the end but stores nothing, which is quicker."""
    source = load_settings(scenario.home.settings_file).sources["live"]
    (collector,) = (each for each in COLLECTORS if each.settings_type is type(source))
    pull = Pull("live", None, scenario.folder, scenario.home.folder, NOW, print, print)
    first, *_ = [*collector.pull(source, pull), None]
    return first


def assert_refused_whole(scenario, complaint):
    with pytest.raises(GpuledgerError, match=complaint):
        scenario.collect("live", NOW)
    assert scenario.stored_state() == {}


def pull_spoilt(scenario, set_up):
    """Anything but a result or a GpuledgerError is raised."""
    random = Random(os.environ.get("FUZZ_SEED", "1"))
    with _stand_in() as server:
        replies = set_up(scenario, server)
        assert all(map(len, first_batch(scenario).rows.tables.values()))
        for _ in range(_PULLS * int(os.environ.get("FUZZ_SCALE", "1"))):
            server.requests.clear()
            name, whole = random.choice(list(replies.items()))
            replies[name] = whole.mutated(random)
            with suppress(GpuledgerError):
                first_batch(scenario)
            replies[name] = whole


@contextmanager
def changed(scenario, set_up, name, path, value):
    """`path` is the keys and positions that lead to one value of a reply, with dots between."""
    with _stand_in() as server:
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
        tree = set_up(scenario, server)[name].tree
        for key in parents:
            tree = tree[key]
        tree[last] = value
        yield


def _serve(server, trees, name_of):
    replies = {name: Document(tree, json.dumps) for name, tree in trees.items()}

    def reply(request):
        assert len(server.requests) < _MAX_REQUESTS, "it would ask for ever"
        found = replies.get(name_of(request), b"")
        return found if isinstance(found, bytes) else found.as_bytes()

    server.route("*", reply)
    return replies


def _configure(scenario, **settings):
    lines = (f"{name} = {json.dumps(value)}" for name, value in settings.items())
    scenario.settings("\n".join(["[sources.live]", *lines]))


def prometheus(scenario, server):
    _configure(scenario, type="prometheus", url=server.url, history_days=0.01)
    host = "dcgm-exporter-a"
    util = series("DEV_GPU_UTIL", 70, 50, 52, host, exported_pod="train", exported_namespace="ml")
    pods = [{"metric": {"pod": host, "node": "node"}, "value": [epoch(55), "1"]}]
    trees = {"samples": {**answer(), "warnings": []}, "pods": answer()}
    trees["samples"]["data"]["result"] = [util, series("DEV_FB_USED", 4096, 50, 51, host)]
    trees["pods"]["data"]["result"] = pods
    return _serve(server, trees, lambda got: "pods" if "pod" in got.query["query"] else "samples")


def kubernetes(scenario, server):
    _configure(scenario, type="kubernetes", kubeconfig="kubeconfig")
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server.url}}],
    }
    (scenario.home.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    failed = pod(
        "failed",
        state=terminated(10, 20, 1, message="no"),
        last=terminated(0, 5, 137, "OOMKilled"),
        restarts=1,
        disruption=("PreemptionByScheduler", 25),
        labels={"team": "nlp"},
        ownerReferences=[{"kind": "Job", "name": "train"}],
    )
    machine = node(labels={"gpu.product": "A100", "gpu.count": 1}, provider_id="aws:///a/i-1")
    trees = {
        "pods": {"metadata": {"continue": ""}, "items": [failed, pod("running")]},
        "nodes": {"metadata": {"continue": ""}, "items": [machine]},
    }
    done = {"type": "Complete", "status": "True", "lastTransitionTime": iso(30)}
    job = {"metadata": {"name": "train", "namespace": "research"}, "status": {"conditions": [done]}}
    trees["namespaces"] = {"items": [{"metadata": {"name": "research", "labels": {"env": "dev"}}}]}
    trees["jobs"] = {"items": [job]}
    trees["resourceslices"] = {"items": [gpu_slice("node", {"name": "gpu-0"})]}
    return _serve(server, trees, lambda got: got.path.rpartition("/")[2])


def wandb(scenario, server):
    _configure(scenario, type="wandb", entity="lab", url=server.url)

    def page(*nodes):
        info = {"endCursor": "next", "hasNextPage": False}
        return {"edges": [{"node": each} for each in nodes], "pageInfo": info}

    listed = {
        **{"name": "abc", "displayName": "train", "sweepName": "s1", "state": "failed"},
        **{"group": "lr", "tags": ["team:nlp"], "user": {"username": "ana"}},
        **{"createdAt": iso(0), "heartbeatAt": iso(10)},
    }
    readings = {"system.gpu.0.gpu": 90, "system.gpu.0.memoryAllocated": 50}
    files = (
        {"name": name, "directUrl": name, "sizeBytes": 100}
        for name in ("wandb-metadata.json", "output.log")
    )
    details = {
        "summaryMetrics": json.dumps({"_wandb": {"runtime": 600}}),
        "events": [json.dumps({"_timestamp": epoch(minute), **readings}) for minute in (0, 1)],
        "config": json.dumps({"save_steps": {"value": 500}}),
        "history": [json.dumps({"_timestamp": epoch(1), "global_step": 10, "loss": 2})],
        "files": {"edges": page(*files)["edges"]},
    }
    trees = {
        "Projects": {"data": {"models": page({"name": "llm"})}},
        "Runs": {"data": {"project": {"runs": page(listed)}}},
        "Details": {"data": {"project": {"run": details}}},
        "/wandb-metadata.json": {
            **{"startedAt": iso(0), "host": "node", "program": "train.py"},
            "slurm": {"job_id": "7", "gpus_on_node": "1"},
            "gpu_nvidia": [{"name": "A100", "uuid": "GPU-1", "memoryTotal": str(80 << 30)}],
        },
    }

    def name_of(got):
        return got.json["query"].split()[1].partition("(")[0] if got.body else got.path

    return _serve(server, trees, name_of)


def mlflow(scenario, server):
    _configure(scenario, type="mlflow", tracking_uri=server.url)

    def metric(minute):
        key = "system/gpu_0_utilization_percentage"
        return {"key": key, "value": 90, "timestamp": epoch(minute) * 1000, "step": minute}

    info = {
        **{"run_id": "abc", "run_name": "train", "experiment_id": "1", "user_id": "ana"},
        **{"status": "FINISHED", "start_time": epoch(0) * 1000, "end_time": epoch(10) * 1000},
        "lifecycle_stage": "active",
    }
    data = {
        "metrics": [metric(1), {**metric(1), "key": "loss"}],
        "params": [{"key": "save_steps", "value": "500"}],
        "tags": [{"key": "host", "value": "node"}],
    }
    experiment = {"experiment_id": "1", "name": "llm", "lifecycle_stage": "active"}
    trees = {
        "experiments": {"experiments": [experiment], "next_page_token": ""},
        "runs": {"runs": [{"info": info, "data": data}], "next_page_token": ""},
        "metrics": {"metrics": [metric(0), metric(1)], "next_page_token": ""},
    }
    return _serve(server, trees, lambda got: got.path.split("/")[-2])


class _Printed(dict):
    """Replies that a program prints from a file."""

    def __init__(self, path, document):
        self._path = path
        self["jobs"] = document

    def __setitem__(self, name, reply):
        super().__setitem__(name, reply)
        self._path.write_bytes(reply if isinstance(reply, bytes) else reply.as_bytes())


def slurm(scenario, server):
    path = scenario.home.folder / "printed"
    _configure(scenario, type="slurm", command=["sh", "-c", 'cat "$0"', str(path)], history_days=1)
    job = {
        **{"JobID": "1", "JobIDRaw": "1", "Cluster": "c", "User": "ana", "Account": "nlp"},
        **{"Partition": "gpu", "QOS": "", "State": "FAILED", "ExitCode": "1:0", "Submit": epoch(0)},
        **{"Start": epoch(0), "End": epoch(10), "ElapsedRaw": 600, "Suspended": "00:00:00"},
        **{"TimelimitRaw": 60, "AllocTRES": "gres/gpu=2", "NodeList": "n[1-2]"},
        **{"TRESUsageInTot": "", "WCKey": "", "AdminComment": "JS1:Short", "JobName": "train"},
        "Comment": "project=atlas",
    }
    step = {**job, "JobID": "1.0", "User": "", "TRESUsageInTot": "gres/gpuutil=90"}
    running = {**job, "JobID": "2", "JobIDRaw": "2", "User": "bo", "State": "RUNNING", "End": ""}
    running["Account"] = "vision"

    def printed(rows):
        lines = (
            map(str, row) if isinstance(row, list) else [str(row)] for row in [job_keys, *rows]
        )
        return "".join("\x1f".join(line) + "\n" for line in lines)

    job_keys = list(job)
    return _Printed(path, Document([[*row.values()] for row in (job, step, running)], printed))
