"""Job logs. Only the kind of failure and its line number are kept, never the text."""

import re
from collections.abc import Iterator
from typing import TextIO

from gpuledger.collectors.node.failure_signatures import find_signature
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.limits import MAX_LINE_BYTES
from gpuledger.collectors.parsing.reader import Reader, Reading, ReadOptions
from gpuledger.collectors.runs.wandb_folders import is_wandb_log
from gpuledger.models.stored.runs import LOG_SIGNATURES

_FILE_NAME = re.compile(r"slurm-(.+?)\.(?:out|err|log)(?:\.gz)?|(.+?)\.(?:log|err|stderr)(?:\.gz)?")


def run_id_of(file: InputFile, options: ReadOptions | None = None) -> str | None:
    match = _FILE_NAME.fullmatch(file.path.name)
    return (match[1] or match[2]) if match and not is_wandb_log(file.path) else None


def is_slurm_output(file: InputFile) -> bool:
    return bool(re.fullmatch(r"slurm-[\d_+]+\.(out|err)(\.gz)?", file.path.name))


def _line_starts(text: TextIO) -> Iterator[str]:
    """Yields lines of bounded length, since a program may print without ever ending one."""
    while rest := text.readline(MAX_LINE_BYTES):
        yield rest
        while rest and not rest.endswith("\n"):
            rest = text.readline(MAX_LINE_BYTES)


def _read(reading: Reading) -> None:
    with reading.snapshot.path.open(encoding="utf-8") as text:
        found = find_signature(_line_starts(text))
    reading.rows[LOG_SIGNATURES] = []
    if found:
        reading.rows[LOG_SIGNATURES] = [
            {"run_id": run_id_of(reading.file), "signature": found[0], "line_number": found[1]}
        ]


READER = Reader(
    "job_log",
    "job log",
    signature=(),
    read=_read,
    subject=run_id_of,
    options=(),
    survives_truncation=True,
)
