"""A mix of workloads on a real control plane, polled by three users with different rights.

Only the kubelet is a stand-in, and the test acts for Kueue.
"""

import shutil
from contextlib import contextmanager
from datetime import datetime, timedelta
from unittest import mock

import psutil
import pytest

from gpuledger.collectors.clients import http
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.clusters import UNREAD_REQUESTS
from gpuledger.models.stored.kubernetes import POD_SIGHTINGS
from gpuledger.models.stored.runs import SCHEDULER_WINDOWS
from support.chart import VARIANTS, documented_rules, helm, rendered
from support.cluster import stored
from support.control_plane import PROGRAMS, ControlPlane, has_programs
from support.kubelet import Kubelet, now, path_of, scheduled_at, stamp
from support.namespace import wait_for
from support.scenario import Scenario

PODS, BATCH = "/api/v1/namespaces/vision/pods", "/apis/batch/v1/namespaces/vision"
DRA, KUEUE = "/apis/resource.k8s.io/v1", "/apis/kueue.x-k8s.io/v1beta1/namespaces/vision/workloads"
NODE_GPUS = {"big": 16, "small": 1, "broken": 2, "cordoned": 2, "claimable": 2}
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
# GPUs for each pod, pods, the seconds that each runs if left alone, and the outcome.
SUBMITTED = {
    "kept": (2, 1, 3, "completed"),
    "brief": (2, 1, 3, "completed"),
    "oom": (1, 1, 2, "gpu_oom"),
    "indexed": (1, 2, 2, "completed"),
    "nightly": (1, 1, 2, "completed"),
    "urgent": (1, 1, 2, "completed"),
    "claiming": (2, 1, 3, "completed"),
    "victim": (1, 1, None, "preempted"),
    "evicted": (1, 1, None, "preempted"),
    "queued": (2, 1, None, "preempted"),
    "late": (1, 1, None, "timeout"),
    "deleted": (1, 1, None, "cancelled"),
    "forced": (1, 1, None, "cancelled"),
    "chat": (1, 1, None, "running"),
}


def template(name, node="big", notes=None, **spec):
    gpus, _, seconds, _ = SUBMITTED[name]
    notes = {**({"seconds": str(seconds)} if seconds else {}), **(notes or {})}
    resources = {"limits": {"nvidia.com/gpu": str(gpus)}}
    if "resourceClaims" in spec:
        resources = {"claims": [{"name": "gpus"}]}
    return {
        "metadata": {"labels": {"workload": name}, "annotations": notes},
        "spec": {
            "containers": [{"name": "main", "image": "none", "resources": resources}],
            "nodeSelector": {"kubernetes.io/hostname": node},
            "restartPolicy": "Never",
            **spec,
        },
    }


class Run:
    """The cluster, and a home for each user who polls it."""

    def __init__(self, cluster, kubelet, folder):
        self.cluster, self.kubelet = cluster, kubelet
        self.homes, self.polled_at, self.ended_at = {}, [], {}
        rules = documented_rules()
        rights = {
            "watching": ("ana", rules),
            "events": ("bo", [{**each, "verbs": ["get", "list"]} for each in rules]),
            "pods": (
                "cy",
                [{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list"]}],
            ),
        }
        for name, (user, granted) in rights.items():
            cluster.grant(user, granted)
            self.homes[name] = Scenario(folder / name)
            self.homes[name].settings(self.settings(user))

    def settings(self, user):
        source = "[sources.lab]", 'type = "kubernetes"'
        login = f'kubeconfig = "{self.cluster.kubeconfig(user)}"'
        return "\n".join(["[[rate_card]]", "per_gpu_hour = 3600", *source, login])

    def poll(self):
        """On a whole second, so that spans compare exactly with Kubernetes' own times."""
        latest = now()
        wait_for(lambda: now() > latest, "the next second")
        self.polled_at.append(now())
        for home in self.homes.values():
            home.collect("lab", self.polled_at[-1])

    def pod(self, name, **options):
        pod = template(name, **options)
        self.cluster.create(PODS, {**pod, "metadata": {**pod["metadata"], "name": name}})

    def job(self, name, pod=None, labels=None, **spec):
        spec = {"template": template(name, **pod or {}), "backoffLimit": 0, **spec}
        metadata = {"name": name, "labels": labels or {}}
        return self.cluster.create(f"{BATCH}/jobs", {"metadata": metadata, "spec": spec})

    def started(self, name):
        pods = list(self.kubelet.pods.values())
        return [pod for pod in pods if pod["metadata"]["labels"]["workload"] == name]

    def wait_until_started(self, *names):
        for name in names:
            wait_for(lambda name=name: len(self.started(name)) == SUBMITTED[name][1], name)

    def wait_until_gone(self, *names):
        self.wait_until_started(*names)
        for name in names:
            path = path_of(self.started(name)[0])
            wait_for(lambda path=path: self.cluster.ask("GET", path).status_code == 404, name)

    def wait_for_event(self, reason, name):
        path = f"/api/v1/events?fieldSelector=reason={reason},involvedObject.name={name}"
        wait_for(lambda: self.cluster.get(path)["items"], f"the event {reason} of {name}")

    def gpu_seconds(self, name):
        gpus, pods, seconds, _ = SUBMITTED[name]
        if seconds is None:
            (pod,) = self.started(name)
            ended_at = self.kubelet.ended_at.get(pod["metadata"]["name"], self.polled_at[-1])
            seconds = (self.ended_at.get(name, ended_at) - scheduled_at(pod)).total_seconds()
        return gpus * pods * seconds


def set_up(cluster, kubelet):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": "vision"}})
    for name, gpus in NODE_GPUS.items():
        kubelet.add_node(name, {} if name == "claimable" else {"nvidia.com/gpu": str(gpus)})
    priority = {"metadata": {"name": "high"}, "value": 1000}
    cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", priority)

    driver = "gpu.nvidia.com"
    model = {"productName": {"string": "NVIDIA L4"}}
    devices = [{"name": f"gpu-{index}", "attributes": model} for index in range(2)]
    pool = {"name": "claimable", "generation": 1, "resourceSliceCount": 1}
    offer = {"driver": driver, "nodeName": "claimable", "pool": pool, "devices": devices}
    cluster.create(f"{DRA}/resourceslices", {"metadata": {"name": "claimable"}, "spec": offer})
    cluster.create(f"{DRA}/deviceclasses", {"metadata": {"name": driver}, "spec": {}})
    request = {"name": "gpus", "exactly": {"deviceClassName": driver, "count": 2}}
    two = {"metadata": {"name": "two"}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    cluster.create(f"{DRA}/namespaces/vision/resourceclaimtemplates", two)

    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": anything}],
    }
    cluster.create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        {"metadata": {"name": "workloads.kueue.x-k8s.io"}, "spec": definition},
    )
    wait_for(lambda: cluster.ask("GET", KUEUE).ok, "Kueue's API")


def start_long_workloads(run):
    run.pod("victim", node="small")
    for name in ("evicted", "deleted", "forced"):
        run.pod(name)
    run.job("late")
    run.job("queued", labels={"kueue.x-k8s.io/queue-name": "research"})
    served = template("chat", restartPolicy="Always")
    spec = {"selector": {"matchLabels": {"workload": "chat"}}, "template": served}
    deployments = "/apis/apps/v1/namespaces/vision/deployments"
    run.cluster.create(deployments, {"metadata": {"name": "chat"}, "spec": spec})
    run.wait_until_started("victim", "evicted", "deleted", "forced", "late", "queued", "chat")


def stop_long_workloads(run):
    cluster = run.cluster
    run.pod("urgent", node="small", priorityClassName="high")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}}
    cluster.create(f"{PODS}/evicted/eviction", eviction)
    cluster.delete(f"{PODS}/deleted")
    forced = cluster.delete(f"{PODS}/forced", gracePeriodSeconds=0)["metadata"]
    run.ended_at["forced"] = datetime.fromisoformat(forced["deletionTimestamp"].removesuffix("Z"))
    cluster.patch(f"{BATCH}/jobs/late", {"spec": {"activeDeadlineSeconds": 1}})

    job = cluster.get(f"{BATCH}/jobs/queued")["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "queued", "uid": job["uid"]}
    evicted = {"type": "Evicted", "status": "True", "reason": "Preempted"}
    workload = {
        "apiVersion": "kueue.x-k8s.io/v1beta1",
        "kind": "Workload",
        "metadata": {"name": "job-queued-1", "ownerReferences": [owner]},
        "status": {"conditions": [{**evicted, "lastTransitionTime": stamp(now())}]},
    }
    cluster.create(KUEUE, workload)
    cluster.patch(f"{BATCH}/jobs/queued", {"spec": {"suspend": True}})


def run_short_workloads(run):
    run.job("kept")
    run.job("brief", ttlSecondsAfterFinished=0)
    run.job("oom", pod={"notes": {"exit": "1", "log": OOM}})
    run.job("indexed", completionMode="Indexed", completions=2, parallelism=2)
    claims = [{"name": "gpus", "resourceClaimTemplateName": "two"}]
    run.job("claiming", pod={"node": "claimable", "resourceClaims": claims})
    # A CronJob that has missed its time starts at once.
    due_at = now() - timedelta(minutes=5)
    spec = {
        "schedule": f"{due_at.minute} {due_at.hour} * * *",
        "timeZone": "Etc/UTC",
        "suspend": True,
        "jobTemplate": {"spec": {"template": template("nightly")}},
    }
    run.cluster.create(f"{BATCH}/cronjobs", {"metadata": {"name": "nightly"}, "spec": spec})
    status = {"lastScheduleTime": stamp(due_at - timedelta(hours=1))}
    run.cluster.patch(f"{BATCH}/cronjobs/nightly/status", {"status": status})
    run.cluster.patch(f"{BATCH}/cronjobs/nightly", {"spec": {"suspend": False}})


@pytest.fixture(scope="module")
def run(need, tmp_path_factory):
    need(has_programs(), f"{', '.join(PROGRAMS)} on the PATH")
    folder = tmp_path_factory.mktemp("kubernetes")
    with ControlPlane(folder) as cluster, Kubelet(cluster) as kubelet:
        set_up(cluster, kubelet)
        run = Run(cluster, kubelet, folder)
        run.poll()
        start_long_workloads(run)
        run.down_at, run.cordoned_at = kubelet.set_ready("broken", "Unknown"), now()
        taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
        cordon = {"unschedulable": True, "taints": [{**taint, "timeAdded": stamp(run.cordoned_at)}]}
        cluster.patch("/api/v1/nodes/cordoned", {"spec": cordon})
        run.poll()
        stop_long_workloads(run)
        run_short_workloads(run)
        run.wait_until_started(*SUBMITTED)
        run.wait_until_gone("victim", "evicted", "deleted", "late", "queued", "brief")
        wait_for(lambda: len(kubelet.pods) - len(kubelet.ended_at) == 2, "all but chat and forced")
        run.wait_for_event("Preempted", "victim")
        run.wait_for_event("Scheduled", run.started("brief")[0]["metadata"]["name"])
        run.ready_at = kubelet.set_ready("broken", "True")
        run.poll()
        for name in ("watching", "events"):
            run.homes[name].build()
        yield run


def outcomes(home):
    return dict(home.rows("select distinct name, outcome from runs"))


def seconds(home, by, where="true"):
    return {key: round(cost) for key, cost in home.totals(by, where).items()}


def seconds_between(start, end):
    return (end - start).total_seconds()


def test_every_pod_has_its_outcome_and_its_gpu_seconds(run):
    home = run.homes["watching"]
    assert outcomes(home) == {name: each[-1] for name, each in SUBMITTED.items()}
    expected = {name: run.gpu_seconds(name) for name in SUBMITTED}
    assert (
        dict(home.rows("select name, round(sum(gpu_hours) * 3600) from runs group by 1"))
        == expected
    )
    assert seconds(home, "team", "run_id is not null") == {"vision": sum(expected.values())}
    assert home.messages.warnings == []


def test_queue_priority_and_kind(run):
    query = "select name, partition, qos, kind from runs where name in ('queued', 'urgent', 'chat')"
    assert sorted(run.homes["watching"].rows(query)) == [
        ("chat", None, None, "inference"),
        ("queued", "research", None, "training"),
        ("urgent", None, "high", "training"),
    ]


@pytest.mark.parametrize("home", ["watching", "events"])
def test_a_node_that_is_not_ready_or_cordoned_is_downtime(run, home):
    assert seconds(run.homes[home], "host, reason", "category = 'downtime'") == {
        ("broken", "node_down"): 2 * seconds_between(run.down_at, run.ready_at),
        ("cordoned", "drained"): 2 * seconds_between(run.cordoned_at, run.polled_at[-1]),
    }


def test_with_a_watch_all_other_time_between_polls_is_unallocated(run):
    home = run.homes["watching"]
    offered = sum(NODE_GPUS.values()) * seconds_between(run.polled_at[0], run.polled_at[-1])
    accounted = "run_id is not null or category = 'downtime' or reason = 'unallocated'"
    assert sum(seconds(home, "host", accounted).values()) == offered


def test_events_give_outcomes_and_keep_a_node_with_lost_pods_from_looking_idle(run):
    home = run.homes["events"]
    without_trace = {"evicted": "unknown", "deleted": "unknown", "forced": "unknown"}
    expected = {name: each[-1] for name, each in SUBMITTED.items() if name != "brief"}
    assert outcomes(home) == expected | without_trace
    assert home.messages.has("Allow `watch` on pods")
    first, second, _ = run.polled_at
    idle = seconds(home, "host", "reason = 'unallocated'")
    assert 0 < idle["big"] < NODE_GPUS["big"] * seconds_between(first, second)
    assert (
        idle["claimable"]
        == seconds(run.homes["watching"], "host", "category = 'idle'")["claimable"]
    )


def test_listings_of_pods_alone_show_no_gpu_as_idle(run):
    home = run.homes["pods"]
    assert stored(home, SCHEDULER_WINDOWS, "select *") == []
    assert stored(home, POD_SIGHTINGS, "select distinct outcome where pod = 'urgent'") == [
        ("completed",)
    ]
    assert home.messages.has("Allow `list` on events")


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_api_server_accepts_the_chart(run, need, variant):
    need(shutil.which("helm"), "helm on the PATH")
    cluster, values = run.cluster, VARIANTS[variant]
    login = "--kubeconfig", cluster.kubeconfig("admin"), "--namespace", variant
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    cluster.create("/api/v1/namespaces", {"metadata": {"name": variant, "labels": labels}})

    assert "STATUS: pending-install" in helm("install", values, "--dry-run=server", *login)

    # Helm's dry run leaves out validation and admission, so each object gets a dry run too.
    for each in rendered(values, *login):
        group = "/api/v1" if each["apiVersion"] == "v1" else f"/apis/{each['apiVersion']}"
        scope = "" if each["kind"].startswith("Cluster") else f"/namespaces/{variant}"
        path = f"{group}{scope}/{each['kind'].lower()}s?dryRun=All&fieldValidation=Strict"
        reply = cluster.ask("POST", path, each)
        assert reply.ok, reply.text
        needs_privileges = "violate PodSecurity" in reply.headers.get("Warning", "")
        assert needs_privileges == (each["kind"] == "DaemonSet")


@contextmanager
def suspended(process):
    """nsenter stops itself when its child stops, and resumes the child when it is resumed."""
    process.suspend()
    wait_for(lambda: process.parent().status() == psutil.STATUS_STOPPED, "nsenter to stop")
    try:
        yield
    finally:
        process.parent().resume()


def test_a_server_that_denies_hangs_or_is_down_changes_nothing_and_loses_nothing(run, tmp_path):
    cluster, home = run.cluster, Scenario(tmp_path)
    home.settings(run.settings("ana"))
    home.collect("lab", began_at := now())
    before = home.stored_state()

    def refused(message):
        with mock.patch.object(http, "sleep"), pytest.raises(GpuledgerError, match=message):
            home.collect("lab")
        assert home.stored_state() == before

    binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/ana"
    subjects = cluster.get(binding)["subjects"]
    cluster.patch(binding, {"subjects": []})
    wait_for(lambda: not cluster.ask("GET", PODS, user="ana").ok, "the role to go")
    refused('403: pods is forbidden: User "ana" cannot list')
    cluster.patch(binding, {"subjects": subjects})

    run.pod("brief")
    wait_for(lambda: "brief" in run.kubelet.ended_at, "the pod to end")
    run.wait_for_event("Scheduled", "brief")
    cluster.delete(f"{PODS}/brief")

    # Changed settings would start the source afresh, so the short timeout is patched in.
    server = cluster.namespace.process("kube-apiserver")
    with (
        suspended(server),
        mock.patch("gpuledger.collectors.runs.kubernetes_client.CONNECT_SECONDS", 0.2),
    ):
        refused("asked to list pods, did not answer in time")
    server.kill()
    wait_for(lambda: not server.is_running(), "the API server to end")
    refused("asked to list pods, gave no whole answer")

    # The new server remembers no changes, so only Events show the pod that came and went.
    cluster.start_api_server()
    wait_for(lambda: cluster.ask("GET", PODS, user="ana").ok, "the role to return")
    home.collect("lab", ended_at := now())
    assert stored(home, SCHEDULER_WINDOWS, "select started_at, ended_at") == [(began_at, ended_at)]
    lost_at = scheduled_at(run.kubelet.pods["brief"])
    assert stored(home, UNREAD_REQUESTS, "select host, run_id, started_at, ended_at") == [
        ("big", "brief", lost_at, ended_at)
    ]
    assert home.messages.warnings == []
