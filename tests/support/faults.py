"""Runs a command in a child process, and makes one of its write steps go wrong."""

import errno
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback
from dataclasses import dataclass

_WRITES = {"os.rename", "os.remove", "os.mkdir", "os.utime", "os.chmod", "open", "os.fsync"}
_SLOW_TO_IMPORT = ("cli", "cli.console", "ingest.load", "close.closing")
_PROCESSES = multiprocessing.get_context("forkserver")
# Each child would import these again. DuckDB loads pandas, and the main module loads pytest.
_PROCESSES.set_forkserver_preload(
    [f"gpuledger.pipelines.{name}" for name in _SLOW_TO_IMPORT] + ["pandas", "pytest"]
)


@dataclass(frozen=True)
class Fault:
    kind: str
    """`error`, `full disk` or `kill` at a step, or `random kill` after some seconds."""
    at: float


@dataclass(frozen=True)
class Ending:
    steps: list[str]
    """Where in our code each write step was."""
    seconds: float
    message: str | None
    """What the command said as it failed."""


def run_command(home, arguments, fault=None):
    """None if the command was killed."""
    receiver, sender = _PROCESSES.Pipe(duplex=False)
    child = _PROCESSES.Process(target=_child, args=(str(home), arguments, fault, sender))
    child.start()
    sender.close()
    receiver.recv()
    if fault and fault.kind == "random kill" and not receiver.poll(fault.at):
        child.kill()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        child.join()


def _child(home, arguments, fault, sender):
    from gpuledger.pipelines.cli import main

    steps = []

    def on_event(event, details):
        if event not in _WRITES or not (event == "os.fsync" or str(details[0]).startswith(home)):
            return
        if event == "open" and not details[2] & (os.O_WRONLY | os.O_RDWR):
            return
        frames = (frame for frame, _ in traceback.walk_stack(None))
        ours = next(frame for frame in frames if "gpuledger" in frame.f_globals["__name__"])
        steps.append(f"{event} in {ours.f_code.co_name}:{ours.f_lineno} {ours.f_back.f_lineno}")
        if fault is None or fault.kind == "random kill" or fault.at != len(steps) - 1:
            return
        if fault.kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault.kind == "error":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        else:  # from here on no file can grow, whichever library writes it
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    fsync = os.fsync
    os.fsync = lambda descriptor: (sys.audit("os.fsync", descriptor), fsync(descriptor))
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115, PTH123
    sys.argv = ["gpuledger", *map(str, arguments), "--home", home]
    sys.addaudithook(on_event)
    sender.send("starting")
    start, message = time.monotonic(), None
    try:
        main()
    except SystemExit as ending:
        message = ending.code or None
    except BaseException:
        message = traceback.format_exc()
    sender.send(Ending(steps, time.monotonic() - start, message))
