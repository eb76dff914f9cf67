"""Made-up Kubernetes objects and DCGM series. Times are minutes, as in `scenario`."""

import json
from datetime import UTC

from gpuledger.models.database import connect
from gpuledger.pipelines.storage.store import Store
from support.scenario import iso, moment


def running(start):
    return {"running": {"startedAt": iso(start)}}


def terminated(start, end, code=0, reason=None, **fields):
    reason = reason or ("Error" if code else "Completed")
    times = {"startedAt": iso(start), "finishedAt": iso(end)}
    return {"terminated": {"exitCode": code, "reason": reason, **times, **fields}}


BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}


def container(name="main", limits=None, **fields):
    secret = [{"name": "TOKEN", "value": "s3cret-value"}]
    return {"name": name, "env": secret, "resources": {"limits": limits or {}}, **fields}


def pod(
    name,
    start=0,
    state=None,
    last=None,
    restarts=0,
    node="node",
    limits=None,
    namespace="research",
    disruption=None,
    status=None,
    **metadata,
):
    state = state or running(start)
    exit_code = state.get("terminated", {}).get("exitCode")
    conditions = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": iso(start)}]
    if disruption:
        reason, minute = disruption
        conditions.append(
            {
                "type": "DisruptionTarget",
                "status": "True",
                "reason": reason,
                "lastTransitionTime": iso(minute),
            }
        )
    limits = limits or {"nvidia.com/gpu": "1"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": f"uid-{namespace}-{name}",
            "creationTimestamp": iso(start - 5),
            **metadata,
        },
        "spec": {"nodeName": node, "containers": [container(limits=limits)]},
        "status": {
            "phase": {None: "Running", 0: "Succeeded"}.get(exit_code, "Failed"),
            "conditions": conditions,
            "containerStatuses": [
                {"name": "main", "state": state, "lastState": last or {}, "restartCount": restarts}
            ],
            **(status or {}),
        },
    }


def node(name="node", capacity=None, labels=None, provider_id=None):
    labels = {
        key if "/" in key else f"nvidia.com/{key}": str(value)
        for key, value in (labels or {}).items()
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "creationTimestamp": iso(0), "labels": labels},
        "spec": {"providerID": provider_id} if provider_id else {},
        "status": {"capacity": {"cpu": "8", **(capacity or {"nvidia.com/gpu": "1"})}},
    }


def gpu_slice(host, *devices):
    spec = {"driver": "gpu.nvidia.com", "nodeName": host, "pool": {"name": host}}
    return {
        "kind": "ResourceSlice",
        "metadata": {"name": host},
        "spec": {**spec, "devices": devices},
    }


def event(reason, minute, name, message="", kind="Pod"):
    about = {"kind": kind, "namespace": "research", "name": name, "uid": f"uid-research-{name}"}
    return {
        "kind": "Event",
        "metadata": {"name": f"{name}.1", "namespace": "research"},
        "involvedObject": about,
        "reason": reason,
        "message": message,
        "lastTimestamp": iso(minute),
    }


def with_condition(kind, name, condition, reason, minute, **metadata):
    """A Job or one of Kueue's Workloads."""
    state = {"type": condition, "status": "True", "reason": reason}
    return {
        "kind": kind,
        "metadata": {"name": name, "namespace": "research", **metadata},
        "status": {"conditions": [{**state, "lastTransitionTime": iso(minute)}]},
    }


def owned_by(name, kind="Job"):
    return {"ownerReferences": [{"kind": kind, "name": name}]}


def save_listing(scenario, minute, *items):
    listing = {"apiVersion": "v1", "items": items, "kind": "List"}
    return scenario.write(f"pods-{moment(minute):%Y%m%dT%H%M}Z.json", json.dumps(listing, indent=4))


def epoch(minute):
    return int(moment(minute).replace(tzinfo=UTC).timestamp())


def series(metric, value, start=0, end=60, host="node", gpu=0, **labels):
    """One point a minute."""
    labels = {"Hostname": host, "gpu": str(gpu), "UUID": f"GPU-{host}-{gpu}", **labels}
    return {
        "metric": {"__name__": f"DCGM_FI_{metric}", **labels},
        "values": [[epoch(minute), str(value)] for minute in range(start, end)],
    }


def answer(*results):
    return {"status": "success", "data": {"resultType": "matrix", "result": results}}


def save_answer(scenario, name, *results):
    return scenario.write(name, json.dumps(answer(*results)))


def stored(scenario, table, select):
    """Queries a stored table, which saves a build."""
    with connect() as connection:
        return connection.execute(
            f"from ({Store(scenario.home).select(table)}) {select}"
        ).fetchall()


def attempts(scenario, run_id):
    """The start, end and outcome of each."""
    columns = "epoch_ms(start_ms), epoch_ms(end_ms), outcome"
    rows = scenario.model("core_attempts", columns, f"where run_id = '{run_id}' order by 1")
    return [
        (*((time - moment(0)).total_seconds() / 60 for time in times), outcome)
        for *times, outcome in rows
    ]
