"""A real Kubernetes control plane: etcd, the API server, the scheduler and the controllers.

with ControlPlane(folder) as cluster:
    cluster.create("/api/v1/namespaces", {"metadata": {"name": "vision"}})

Inside the block, the calling thread and whatever it starts are in the cluster's network namespace.
"""

import json
import os
import shutil
from contextlib import ExitStack, suppress

import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.namespace import Namespace, wait_for

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
USERS = ("admin", "ana", "bo", "cy")
"""Each one's token is its name. Only `admin` may do anything until it is given a role."""

_URL, _ETCD = "https://127.0.0.1:6443", "http://127.0.0.1:2379"
# With no node-lifecycle controller, nodes need no heartbeat.
_CONTROLLERS = (
    *("job", "cronjob", "deployment", "replicaset", "statefulset", "daemonset", "serviceaccount"),
    *("garbagecollector", "ttl-after-finished", "podgc", "resourceclaim-controller"),
)


def has_programs():
    return all(map(shutil.which, PROGRAMS))


class ControlPlane:
    def __init__(self, folder):
        self.folder = folder
        self.certificate = folder / "certs" / "apiserver.crt"

    def __enter__(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        tokens = [f"{user},{user},{user}" + ",system:masters" * (user == "admin") for user in USERS]
        (self.folder / "tokens.csv").write_text("\n".join(tokens))
        with ExitStack() as stack:
            self.namespace = stack.enter_context(Namespace(self.folder))
            stack.enter_context(self.namespace.network())
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kubeconfig(self, user):
        cluster = {"server": _URL, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": user}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
        }
        path = self.folder / f"{user}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def ask(self, method, path, body=None, user="admin"):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {user}", "Content-Type": content_type}
        with requests.Session() as session:
            session.trust_env = False
            return session.request(
                method,
                _URL + path,
                json=body,
                headers=headers,
                verify=os.fspath(self.certificate),
                timeout=120,
            )

    def get(self, path):
        return self._checked("GET", path)

    def create(self, path, body):
        return self._checked("POST", path, body)

    def patch(self, path, body):
        return self._checked("PATCH", path, body)

    def delete(self, path, **options):
        return self._checked("DELETE", path, options)

    def grant(self, user, rules):
        rbac, named = "/apis/rbac.authorization.k8s.io/v1", {"metadata": {"name": user}}
        self.create(f"{rbac}/clusterroles", {**named, "rules": rules})
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": user}
        binding = {**named, "roleRef": role, "subjects": [{"kind": "User", "name": user}]}
        self.create(f"{rbac}/clusterrolebindings", binding)
        wait_for(lambda: self.ask("GET", "/api/v1/pods", user=user).ok, f"the role of {user}")

    def start_api_server(self):
        self.namespace.start(
            "kube-apiserver",
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.1.0.0/24",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged",  # as on GKE and with kubeadm
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-account-issuer={_URL}",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--kubelet-preferred-address-types=InternalIP",
        )
        wait_for(self._is_ready, f"the API server; see {self.folder}/kube-apiserver.out")

    def _start(self):
        urls = f"--listen-client-urls={_ETCD}", f"--advertise-client-urls={_ETCD}"
        peers = "--listen-peer-urls=http://127.0.0.1:2380"
        self.namespace.start("etcd", "etcd", "--data-dir=etcd", *urls, peers)
        self.start_api_server()
        common = (
            f"--kubeconfig={self.kubeconfig('admin')}",
            "--secure-port=0",
            "--leader-elect=false",
        )
        self.namespace.start("kube-scheduler", "kube-scheduler", *common)
        controllers = f"--controllers={','.join(_CONTROLLERS)}"
        self.namespace.start("controllers", "kube-controller-manager", *common, controllers)

    def _is_ready(self):
        with suppress(OSError):  # which includes a certificate that is not written yet
            return self.ask("GET", "/readyz").ok

    def _checked(self, method, path, body=None):
        reply = self.ask(method, path, body)
        assert reply.ok, f"{method} {path}: {reply.text}"
        return reply.json()
