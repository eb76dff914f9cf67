"""Stands in for the kubelets of a real control plane. Pods run nothing, and act as annotated.

`seconds` is how long after it is scheduled the pod exits; without it, it runs until it is deleted.
`exit` is its exit code, and `log` its log.
"""

import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def now():
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


def stamp(moment):
    return f"{moment.isoformat()}Z"


def scheduled_at(pod):
    (text,) = (
        each["lastTransitionTime"]
        for each in pod["status"]["conditions"]
        if each["type"] == "PodScheduled"
    )
    return datetime.fromisoformat(text.removesuffix("Z"))


def path_of(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


class Kubelet:
    def __init__(self, cluster):
        self._cluster = cluster
        self._stopping, self._faults = threading.Event(), []
        self.pods = {}
        """Every pod that it has started, by name."""
        self.ended_at = {}

    def __enter__(self):
        pods = self.pods

        class Logs(BaseHTTPRequestHandler):
            def do_GET(self):
                pod = pods[self.path.split("/")[3]]  # /containerLogs/NAMESPACE/POD/CONTAINER
                lines = pod["metadata"].get("annotations", {}).get("log", "").splitlines()
                prefix = f"{stamp(scheduled_at(pod))} " * ("timestamps=true" in self.path)
                self.send_response(200)
                self.end_headers()
                self.wfile.write("".join(f"{prefix}{line}\n" for line in lines).encode())

            def log_message(self, *_):
                pass

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate = self._cluster.certificate
        tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Logs)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._loop = threading.Thread(target=self._run, daemon=True)
        self._loop.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._loop.join()
        self._server.shutdown()
        self._server.server_close()
        assert not self._faults

    def add_node(self, name, capacity):
        capacity = {"cpu": "64", "memory": "256Gi", "pods": "100", **capacity}
        status = {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        self._cluster.create("/api/v1/nodes", {"metadata": metadata, "status": status})
        self.set_ready(name, "True")

    def set_ready(self, node, value):
        """Returns the time of the change."""
        at = now()
        ready = {"type": "Ready", "status": value, "lastTransitionTime": stamp(at)}
        self._cluster.patch(f"/api/v1/nodes/{node}/status", {"status": {"conditions": [ready]}})
        return at

    def _run(self):
        while not self._stopping.wait(0.2):
            try:
                reply = self._cluster.ask("GET", "/api/v1/pods?fieldSelector=spec.nodeName!=")
                for pod in reply.json()["items"] if reply.ok else ():
                    self._advance(pod)
            except OSError:  # a test has stopped the API server
                continue
            except Exception as fault:
                self._faults.append(fault)

    def _advance(self, pod):
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        notes, started_at = metadata.get("annotations", {}), scheduled_at(pod)
        due_at = started_at + timedelta(seconds=int(notes.get("seconds", 86_400)))
        if phase == "Pending":
            if self._report(pod, "Running", {"running": {"startedAt": stamp(started_at)}}):
                self.pods[metadata["name"]] = pod
        elif phase != "Running":
            if metadata.get("deletionGracePeriodSeconds"):
                self._cluster.ask("DELETE", path_of(pod), {"gracePeriodSeconds": 0})
        elif metadata.get("deletionTimestamp"):
            self._terminate(pod, now(), 143)
        elif now() >= due_at:
            self._terminate(pod, due_at, int(notes.get("exit", 0)))

    def _terminate(self, pod, at, code):
        times = {"startedAt": stamp(scheduled_at(pod)), "finishedAt": stamp(at)}
        state = {
            "terminated": {"exitCode": code, "reason": "Error" if code else "Completed", **times}
        }
        if self._report(pod, "Failed" if code else "Succeeded", state):
            self.ended_at[pod["metadata"]["name"]] = at

    def _report(self, pod, phase, state):
        common = {"image": "none", "imageID": "", "ready": phase == "Running", "restartCount": 0}
        statuses = [
            {**common, "name": each["name"], "state": state} for each in pod["spec"]["containers"]
        ]
        status = {
            "phase": phase,
            "startTime": stamp(scheduled_at(pod)),
            "containerStatuses": statuses,
        }
        return self._cluster.ask("PATCH", f"{path_of(pod)}/status", {"status": status}).ok
