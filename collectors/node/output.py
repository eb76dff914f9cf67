"""Passes a job's output on unchanged, and follows it to tell how the job is getting on."""

from __future__ import annotations

import fcntl
import mmap
import os
import select
import socket
import stat
import termios
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gpuledger.collectors.node.helpers import fork_helper
from gpuledger.collectors.node.log_ending import OUT_OF_MEMORY, SCHEDULER_STOPS
from gpuledger.collectors.node.log_scan import LogScan
from gpuledger.collectors.node.sampling import now_ms

_TAIL_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 16
_COUNTER_BYTES = 8


class Output:
    """The job's stdout and stderr. Where they go to one place they share a relay, and an order."""

    def __init__(self) -> None:
        self.redirections: dict[int, int] = {}
        self._relays: list[_Relay] = []
        self._file_positions: dict[int, int] = {}

    @cached_property
    def scan(self) -> LogScan:
        """Made at first use, so that it does not delay the job's start."""
        return LogScan()

    def watch(self, is_merged: bool = False) -> None:
        """`is_merged` is for a job whose stdout will go wherever its stderr does."""
        is_shared = is_merged or os.path.sameopenfile(1, 2)
        for descriptor in (2,) if is_shared else (1, 2):
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):  # needs no relay, since it can be read back
                self._file_positions[descriptor] = status.st_size
            else:
                self._relays.append(_Relay(descriptor))
                for target in (1, 2) if is_shared else (descriptor,):
                    self.redirections[target] = self._relays[-1].inlet

    def hand_over(self) -> None:
        """Closes our copies of the job's write ends, so that the relays see EOF when it exits."""
        for relay in self._relays:
            os.close(relay.inlet)

    def tend(self) -> None:
        for relay in self._relays:
            with suppress(OSError):
                relay.tend()

    def drain(self, timeout_s: float | None) -> None:
        """Waits until what the job wrote has been passed on."""
        for relay in self._relays:
            with suppress(OSError):
                relay.drain(timeout_s)

    def catch_up(self, at_ms: int) -> None:
        """Scans what the job has written since the last call. Of a flood, it scans the end."""
        chunks = [relay.tail.read_new() for relay in self._relays]
        for descriptor, position in self._file_positions.items():
            chunks.append(b"")
            with suppress(OSError), Path(f"/proc/self/fd/{descriptor}").open("rb") as file:
                file.seek(max(position, os.fstat(descriptor).st_size - _TAIL_BYTES))
                chunks[-1] = file.read(_TAIL_BYTES)
                self._file_positions[descriptor] = file.tell()
        for stream, chunk in enumerate(chunks):
            if chunk:
                self.scan.feed(chunk, at_ms, stream)

    def signature(self) -> str | None:
        """The cause of a failure that the output names, once the job has ended."""
        self.catch_up(now_ms())
        self.scan.end_lines()
        ending = self.scan.ending()
        is_named = ending and ending.kind in (*OUT_OF_MEMORY, *SCHEDULER_STOPS)
        return ending.kind if ending and is_named else None


class _Tail:
    """A ring in memory that is shared with the relay's process."""

    def __init__(self) -> None:
        self._ring, self._counter = mmap.mmap(-1, _TAIL_BYTES), mmap.mmap(-1, _COUNTER_BYTES)
        self._read_count = 0

    @property
    def _count(self) -> int:
        return int.from_bytes(self._counter[:], "little")

    def add(self, chunk: bytes) -> None:
        start = self._count % _TAIL_BYTES
        first, rest = chunk[: _TAIL_BYTES - start], chunk[_TAIL_BYTES - start :]
        self._ring[start : start + len(first)] = first
        self._ring[: len(rest)] = rest
        self._counter[:] = (self._count + len(chunk)).to_bytes(_COUNTER_BYTES, "little")

    def read_new(self) -> bytes:
        count = self._count
        new_bytes, self._read_count = min(count - self._read_count, _TAIL_BYTES), count
        start = (count - new_bytes) % _TAIL_BYTES
        first = self._ring[start : start + new_bytes]
        return first + self._ring[: new_bytes - len(first)]


class _Relay:
    """A process that copies until the last writer closes, even if that outlives the job or us."""

    def __init__(self, destination: int) -> None:
        self._destination, self.tail = destination, _Tail()
        self._pid = 0
        self._is_terminal = os.isatty(destination)
        self._outlet, self.inlet = os.openpty() if self._is_terminal else os.pipe()
        if self._is_terminal:
            modes = termios.tcgetattr(destination)
            modes[1] &= ~termios.OPOST  # the real terminal turns line ends, and must do so once
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
        self._start()
        self.tend()

    def tend(self) -> None:
        """Tracks changes of window size, and the exit of the relay's process."""
        if not self._pid:
            return
        has_ended, status = os.waitpid(self._pid, os.WNOHANG)
        if has_ended and os.WIFSIGNALED(status):
            self._start()
        elif has_ended:  # if our reader has gone, the job must now find that out for itself
            self._pid = 0
            os.close(self._outlet)
        elif self._is_terminal:
            size = fcntl.ioctl(self._destination, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._outlet, termios.TIOCSWINSZ, size)

    def drain(self, timeout_s: float | None) -> None:
        self._control.shutdown(socket.SHUT_WR)
        select.select([self._control], [], [], timeout_s)

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            kept = (self._outlet, self._destination, theirs.fileno())
            self._pid = fork_helper(lambda: self._copy_all(theirs), kept)

    def _copy_all(self, control: socket.socket) -> None:
        while control.fileno() not in select.select([self._outlet, control.fileno()], [], [])[0]:
            self._copy_chunk()
        # The job has ended. Read a bounded amount, since a child that it left may write for ever.
        left_bytes = _TAIL_BYTES
        while left_bytes > 0 and select.select([self._outlet], [], [], 0)[0]:
            left_bytes -= self._copy_chunk()
        control.close()
        while True:
            self._copy_chunk()

    def _copy_chunk(self) -> int:
        chunk = unsent = os.read(self._outlet, _CHUNK_BYTES)
        if not chunk:
            raise EOFError
        self.tail.add(chunk)
        while unsent:
            try:
                unsent = unsent[os.write(self._destination, unsent) :]
            except BlockingIOError:
                select.select([], [self._destination], [])
        return len(chunk)
