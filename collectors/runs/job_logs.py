"""Job logs. Only facts about progress and failure are kept, never the text."""

import re
from datetime import UTC
from functools import partial
from pathlib import PurePath
from zoneinfo import ZoneInfo

from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import Reader, Reading, ReadOptions
from gpuledger.collectors.parsing.training_rows import training_rows
from gpuledger.collectors.runs.progress_rows import patterns_from, scanned
from gpuledger.collectors.runs.wandb_folders import is_wandb_log
from gpuledger.models.database import Row
from gpuledger.models.schema import Table
from gpuledger.models.stored.progress import TRAINING_EVENTS, TRAININGS

_CHUNK_BYTES = 1 << 20
_FOLDERS_WITH_IDS = 3
_FILE_NAME = re.compile(
    r"(?:slurm-)?(.+?)(?:\.(?:out|err|log|stdout|stderr))+(?:\.txt)?(?:\.gz)?"
    r"|(.+\.[oe]\d{3,}|stdout|stderr)(?:\.gz)?"
    r"|(?:slurm-)?((?:std)?(?:out|err)(?:put|or)?(?:[-_.].*)?|(?:.*[-_.])?log(?:[-_.].*)?"
    r"|(?:.*[-_])?\d{3,}(?:_\d+)?)\.txt(?:\.gz)?"
)
# A job id, and what may be an array task's index or a heterogeneous job's component after it.
_JOB_ID = re.compile(r"(?<![\d])(?<![a-df-np-z])(\d{1,10})(?![\da-z])(?=(?:([-_.+])(\d{1,7})\b)?)")
_DATE_OR_TIME = re.compile(
    r"(?<!\d)20\d\d([-_]?)[01]\d\1[0-3]\d(?:[-_t ][012]\d([-_:]?)[0-5]\d\2[0-5]\d)?(?!\d)"
)


def _stem(path: PurePath) -> str | None:
    match = _FILE_NAME.fullmatch(path.name)
    return match[match.lastindex or 0] if match and not is_wandb_log(path) else None


def ids_in(name: str) -> list[str]:
    """The job ids that a name may hold, the likeliest first: a longer one, then a later one."""
    found = []
    undated = _DATE_OR_TIME.sub(" ", name.lower()).replace("job", " ").replace("_", "-")
    for match in _JOB_ID.finditer(undated):
        job, mark, part = match.groups()
        task = [f"{job}{'+' if mark == '+' else '_'}{int(part)}"] if part else []
        found.append((len(job), match.start(), [*task, job]))
    return [each for *_, ids in sorted(found, reverse=True) for each in ids]


def ids_in_folders(path: PurePath) -> list[str]:
    folders = reversed(path.parent.parts[-_FOLDERS_WITH_IDS:])
    return [each for folder in folders for each in ids_in(folder)]


def run_id_of(file: InputFile, options: ReadOptions | None = None) -> str | None:
    """None for a file that is not named like a log. With no id in its name, its folder's counts."""
    if options and options.job:
        return options.job
    stem = _stem(file.path)
    folder_ids = ids_in_folders(file.path)[:1] if stem and not re.search(r"\d{3}", stem) else []
    return stem and "/".join((*folder_ids, stem))


def is_slurm_output(file: InputFile) -> bool:
    return bool(re.fullmatch(r"slurm-[\d_+]+\.(out|err)(\.gz)?", file.path.name))


def run_named_by(path: PurePath, job: str | None = None) -> Row:
    if job:
        cluster, _, run_id = job.rpartition("/")
        return {"origin": "slurm", "cluster": cluster or None, "run_ids": [run_id]}
    stem = _stem(path) or path.name
    # The whole name comes first, since a plain runs file may have any text as an id.
    ids = [stem, *ids_in(stem), path.parent.name, *ids_in_folders(path)]
    return {"run_ids": list(dict.fromkeys(ids))}


def _to_utc(tables: dict[Table, list[Row]], zone: ZoneInfo) -> None:
    """The clock stays `local`, since a container often keeps UTC whatever its cluster does."""
    local = {row["training_number"] for row in tables[TRAININGS] if row["clock"] == "local"}
    for row in (*tables[TRAININGS], *tables[TRAINING_EVENTS]):
        for name in ("first_at", "last_at", "logged_at"):
            if row["training_number"] in local and row.get(name):
                row[name] = row[name].replace(tzinfo=zone).astimezone(UTC).replace(tzinfo=None)


def _read(reading: Reading) -> None:
    path, options = reading.file.path, reading.options
    with reading.snapshot.path.open("rb") as stream:
        chunks = iter(partial(stream.read, _CHUNK_BYTES), b"")
        scan = scanned(chunks, patterns_from(options.log_patterns))
    tables = training_rows(scan.trainings(), str(path), run_named_by(path, options.job))
    if options.timezone:
        _to_utc(tables, ZoneInfo(options.timezone))
    reading.rows.update(tables)
    reading.shows_nothing = not (scan.ending() or tables[TRAINING_EVENTS] or tables[TRAININGS][1:])


READER = Reader(
    "job_log",
    "job log",
    signature=(),
    read=_read,
    subject=run_id_of,
    options=("timezone", "job", "log_patterns"),
    survives_truncation=True,
)
