"""Runs Slurm's programs the way that a source's `command` runs sacct."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.sources import SlurmSource

_ENVIRONMENT = {"TZ": "UTC", "SLURM_TIME_FORMAT": "%s"}
_SEPARATOR = "\x1f"  # no name holds it, and the shell behind ssh leaves it alone
_IDS_PER_QUERY = 500
_QUOTED_CHARACTERS = 300
_IS_BUSY = re.compile(
    r"connection (refused|timed out|reset)|unable to (connect|contact)|socket timed out", re.I
)
# Slurm's programs can exit with 0 after a failed query, which would pass for an empty answer.
_HAS_FAILED = re.compile(
    r"error: (slurmdbd|Problem talking|Sending Pers)|Access/permission denied|Problem with query"
    r"|Too wide of a date range|Query result exceeds size limit"
)
_NAMES_CLUSTERS = re.compile(r"-M.*|-L|--clusters?(=.*)?|--allclusters|--federation")


def is_plain_word(text: str) -> bool:
    """Whether it may go into a command line, which ssh hands to a shell."""
    return bool(re.fullmatch(r"\w[\w.@-]*", text, re.ASCII))


def job_selections(raw_ids: Iterable[str]) -> Iterator[list[str]]:
    """sacct's options for these jobs, one query at a time."""
    ids = sorted(filter(is_plain_word, raw_ids))
    for first in range(0, len(ids), _IDS_PER_QUERY):
        yield [f"--jobs={','.join(ids[first : first + _IDS_PER_QUERY])}"]


class SlurmCommands:
    def __init__(self, source: SlurmSource) -> None:
        self._source = source
        names = [PurePath(word).name for word in source.command]
        self._sacct_position = max((n for n, x in enumerate(names) if x == "sacct"), default=None)

    @property
    def names_sacct(self) -> bool:
        """If not, `command` is a wrapper, and the way to Slurm's other programs is unknown."""
        return self._sacct_position is not None

    def sacct(self, *arguments: str) -> str:
        return self._run(self._source.command[0], [*self._source.command, *arguments])

    def sacct_lines(self, fields: Sequence[str], *options: str) -> Iterator[tuple[int, list[str]]]:
        """Each line's number and cells. A line break in free text makes a line with few cells."""
        layout = ("--parsable2", f"--delimiter={_SEPARATOR}", f"--format={','.join(fields)}")
        lines = self.sacct("--allusers", *layout, *options).split("\n")
        header = _SEPARATOR.join(fields).lower()
        header_line = next((n for n, x in enumerate(lines, 1) if x.strip().lower() == header), 0)
        if not header_line:
            raise GpuledgerError(
                f"{self._source.command[0]} did not print sacct's header. Check `command`: it must "
                "pass on the arguments that follow it."
            )
        if lines[-1].strip():
            raise TransientError("sacct's answer was cut short. The next pull asks for it again.")
        for number, line in enumerate(lines[header_line:], start=header_line + 1):
            yield number, line.split(_SEPARATOR, len(fields) - 1)

    def sacctmgr(self, *arguments: str, columns: Sequence[str]) -> list[dict[str, str]]:
        """Only the last column may be free text."""
        options = ("--parsable2", "--noheader", "show")
        text = self.beside_sacct("sacctmgr", *options, *arguments, f"format={','.join(columns)}")
        rows = (line.split("|", len(columns) - 1) for line in text.splitlines())
        return [dict(zip(columns, row, strict=True)) for row in rows if len(row) == len(columns)]

    def scontrol(self, cluster: str, *arguments: str) -> str:
        is_remote = any(
            map(_NAMES_CLUSTERS.fullmatch, self._source.command[self._sacct_position :])
        )
        options = [f"--clusters={cluster}"] if is_remote else []
        return self.beside_sacct("scontrol", *options, "--all", "--oneliner", "show", *arguments)

    def beside_sacct(self, program: str, *arguments: str) -> str:
        *launcher, sacct = self._source.command[: (self._sacct_position or 0) + 1]
        path = PurePath(sacct if launcher else shutil.which(sacct) or sacct).with_name(program)
        return self._run(program, [*launcher, str(path), *arguments])

    def sees_all_jobs(self) -> bool:
        """With PrivateData=jobs, a user sees their own jobs and a coordinator their accounts'."""
        settings = self.beside_sacct("sacctmgr", "show", "config")
        private = re.findall(r"^PrivateData\s*=(.*)", settings, re.MULTILINE)
        if not private:
            raise GpuledgerError("sacctmgr did not print PrivateData.")
        if "jobs" not in private[-1]:  # slurmdbd's own setting comes after slurm.conf's
            return True
        launcher = self._source.command[: self._sacct_position]
        try:
            user = self._run("id", [*launcher, "id", "-un"]).strip()
        except GpuledgerError:
            return False
        if user in ("root", *re.findall(r"^SlurmUser\w*\s*= ([^(\s]+)", settings, re.MULTILINE)):
            return True
        levels = self.sacctmgr("user", user, columns=["AdminLevel"]) if is_plain_word(user) else []
        return any(row["AdminLevel"] in ("Operator", "Administrator") for row in levels)

    def _run(self, program: str, command: Sequence[str]) -> str:
        timeout_seconds = self._source.timeout_seconds
        try:
            done = subprocess.run(
                command,
                env={**os.environ, **_ENVIRONMENT},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_seconds,
                check=False,
            )
        except OSError as error:
            raise GpuledgerError(
                f"cannot run {command[0]}: {error.strerror}. Set `command` to the program and its "
                "arguments, one to an item."
            ) from None
        except subprocess.TimeoutExpired:
            raise TransientError(
                f"{program} did not finish in {timeout_seconds:g} seconds. Try again, lower "
                "`chunk_days`, or raise `timeout_seconds`."
            ) from None
        complaint = " ".join(done.stderr.decode(errors="replace").split())
        if done.returncode or _HAS_FAILED.search(complaint):
            kind = TransientError if _IS_BUSY.search(complaint) else GpuledgerError
            raise kind(
                f"{program} failed with exit code {done.returncode}: "
                f"{complaint[-_QUOTED_CHARACTERS:]!r}. The next pull asks for it again."
            )
        return done.stdout.decode(errors="replace")
