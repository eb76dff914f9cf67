"""Runs a command transparently: its caller sees the same signals, streams and exit code."""

from __future__ import annotations

import errno
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuledger.collectors.node.machine import text_of
from gpuledger.collectors.node.messages import say
from gpuledger.collectors.node.output import Output

_KEPT_SIGNALS = {signal.SIGKILL, signal.SIGSTOP, signal.SIGTTIN, signal.SIGTTOU}
_TAKEN_SIGNALS = signal.valid_signals() - _KEPT_SIGNALS
# A scheduler signals a job's processes one after another.
_BROADCAST_S = 0.05


class Job:
    """The command shares our process group and terminal. Signals wait until `wait` takes them."""

    def __init__(self) -> None:
        self.pid = 0
        self.signalled_at: dict[int, float] = {}
        self.output = Output()
        _fill_closed_streams()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, exit codes are thrown away
        self._callers_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN_SIGNALS)
        self._witness: subprocess.Popen[bytes] | None = None

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> int | None:
        """If it cannot start, says why and gives the exit code that a shell would."""
        with suppress(Exception):  # the job can do without its output being watched
            self.output.watch()
        try:
            self.pid = self._spawn(command, {**os.environ, **variables})
        except (OSError, ValueError) as error:
            say(f"cannot run {command[0]}: {getattr(error, 'strerror', error)}.")
            return 127 if isinstance(error, (FileNotFoundError, ValueError)) else 126
        finally:
            self.output.hand_over()
        self._post_witness()
        return None

    def wait(self) -> int:
        """The exit code, or minus the signal that ended it."""
        while True:
            number = signal.sigwait(_TAKEN_SIGNALS)
            self.output.tend()
            if number != signal.SIGCHLD:
                self.signalled_at[number] = time.monotonic()
                self._pass_on(number)
                continue
            has_ended, status = os.waitpid(self.pid, os.WNOHANG)
            if has_ended:
                for pending in signal.sigpending():
                    self.signalled_at[pending] = time.monotonic()
                self._dismiss_witness()
                return os.waitstatus_to_exitcode(status)

    def leave_as(self, code: int) -> int:
        """Exits with the job's signal, since a shell treats that differently from an exit code."""
        for pending in signal.sigpending():  # these were meant for the job
            signal.sigwait({pending})
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._callers_mask)
        self.output.drain(None)
        if code >= 0:
            return code
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
        return 128 - code  # a container's first process cannot signal itself

    def _spawn(self, command: Sequence[str], variables: Mapping[str, str]) -> int:
        def spawn(*words: str) -> int:
            return os.posix_spawnp(
                words[0],
                words,
                variables,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, inlet, target)
                    for target, inlet in self.output.redirections.items()
                ],
                setsigmask=self._callers_mask,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
            )

        try:
            return spawn(*command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return spawn("/bin/sh", "-c", '"$@"', "sh", *command)  # a script with no #! line

    def _pass_on(self, number: int) -> None:
        if number == signal.SIGPIPE:  # from a warning of ours that found no reader
            return
        with suppress(OSError):
            # The job may have asked for the window's size before the relay had the new one.
            if number == signal.SIGWINCH or not self._has_job_had(number):
                os.kill(self.pid, number)
        if number == signal.SIGTSTP and signal.SIGCONT not in signal.sigpending():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_BLOCK, {number})

    def _has_job_had(self, number: int) -> bool:
        """Ctrl-C and schedulers signal the whole group, and many jobs take a second as `abort`.

        Nothing tells a group's signal from one for us alone, except that a bystander gets it too.
        """
        if self._witness is None:
            return False
        time.sleep(_BROADCAST_S)
        status = text_of(Path(f"/proc/{self._witness.pid}/status"))
        pending = re.search(r"ShdPnd:\s*(\w+)", status)
        seen = int(pending[1], 16) if pending else 0
        if not any(seen >> (other - 1) & 1 for other in signal.sigpending() - {number}):
            self._post_witness()
        return bool(seen >> (number - 1) & 1) and os.getpgid(self.pid) == os.getpgrp()

    def _post_witness(self) -> None:
        """It inherits our blocked signals, so they stay pending on it. It exits with us."""
        self._dismiss_witness()
        with suppress(OSError):
            self._witness = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )

    def _dismiss_witness(self) -> None:
        if self._witness:
            with self._witness:
                self._witness.kill()
            self._witness = None


def _fill_closed_streams() -> None:
    """Stops our pipes from taking a closed stream's number. The job still sees it as closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
