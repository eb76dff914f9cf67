"""A private network, host name, user list and process table for real schedulers' daemons.

Slurm's daemons listen on every address, so they run where only loopback exists. When the
namespace's first process ends, the kernel ends the others, even if the tests were killed.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

_UNSHARE = ("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc")
# With only 127.0.0.1, getaddrinfo(AI_ADDRCONFIG) finds no address and slurmdbd exits.
_SET_UP = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname ctl
for file in passwd group hosts; do mount --bind "$file" "/etc/$file"; done
echo ready
read -r
"""
_FIRST_UID = 52001


def can_make_namespace():
    if os.geteuid() or not all(map(shutil.which, ("unshare", "nsenter", "setpriv", "ip"))):
        return False
    return subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


def wait_for(condition, what, timeout_seconds=180):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_seconds} s for {what}")
        time.sleep(0.3)
    return value


class Namespace:
    """Its host name is `ctl`. Each daemon's output goes to NAME.out in `folder`."""

    def __init__(self, folder, hosts=(), users=(), environment=None):
        self.folder = Path(folder)
        self.environment = {**os.environ, **(environment or {})}
        self._daemons = {}
        passwd, group = Path("/etc/passwd").read_text(), Path("/etc/group").read_text()
        for uid, user in enumerate(users, _FIRST_UID):
            passwd += f"{user}:x:{uid}:{uid}::{folder}:/bin/bash\n"
            group += f"{user}:x:{uid}:\n"
        (self.folder / "passwd").write_text(passwd)
        (self.folder / "group").write_text(group)
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost ctl {' '.join(hosts)}\n")
        self._holder = subprocess.Popen(
            [*_UNSHARE, "bash", "-c", _SET_UP],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n", "the namespace did not come up"
        (self._first,) = psutil.Process(self._holder.pid).children()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in self._daemons.values():
            daemon.send_signal(signal.SIGCONT)  # a stopped nsenter would never reap its daemon
        self._holder.communicate()
        for daemon in self._daemons.values():
            daemon.wait()

    @contextmanager
    def network(self):
        """Moves the calling thread into its network, and so all that the thread starts."""
        setns = ctypes.CDLL(None).setns  # os.setns needs Python 3.12
        inside = Path(f"/proc/{self._first.pid}/ns/net")
        with Path("/proc/thread-self/ns/net").open() as outer, inside.open() as inner:
            assert setns(inner.fileno(), 0) == 0
            try:
                yield
            finally:
                assert setns(outer.fileno(), 0) == 0

    def command(self, *arguments, user=None, cwd=None):
        """The command line that runs a program inside."""
        enter = ["nsenter", f"--target={self._first.pid}", "--net", "--mount", "--uts", "--pid"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
        return [*enter, "env", f"--chdir={cwd or self.folder}", *become, *map(str, arguments)]

    def run(self, *arguments, user=None, cwd=None, check=True, **options):
        done = subprocess.run(
            self.command(*arguments, user=user, cwd=cwd),
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        assert not (check and done.returncode), f"{arguments}: {done.stdout}{done.stderr}"
        return done

    def start(self, name, *arguments):
        with (self.folder / f"{name}.out").open("a") as output:
            self._daemons[name] = subprocess.Popen(
                self.command(*arguments),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def process(self, name):
        """The daemon itself, which nsenter forked."""
        return wait_for(psutil.Process(self._daemons[name].pid).children, f"{name} to start")[0]

    @contextmanager
    def paused(self, name):
        """nsenter stops when its daemon does, and wakes it again when it is itself woken."""
        nsenter = psutil.Process(self._daemons[name].pid)
        self.process(name).suspend()
        wait_for(lambda: nsenter.status() == psutil.STATUS_STOPPED, f"{name} to stop")
        try:
            yield
        finally:
            nsenter.resume()

    def stop(self, name):
        self.process(name).terminate()
        self._daemons.pop(name).wait()
