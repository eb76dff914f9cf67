"""sacct's default output, with aligned columns. It is read where no needed cell was cut short."""

import re
from zoneinfo import ZoneInfo

from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.runs import sacct
from gpuledger.collectors.runs.slurm_jobs import HEADERS, SlurmJobs
from gpuledger.collectors.runs.slurm_tables import aligned_layout, table_lines
from gpuledger.models.errors import GpuledgerError

_NEEDED = ("id", "gpus", "node_list", "start", "end", "elapsed", "suspended")
_NAMES = ("cluster", "user", "account", "partition", "qos")
_OPTIONAL = ("raw_id", "sluid", "submit", "limit", "usage_total", "usage_per_task", "admin_comment")
_JOB_ID = re.compile(r"\d[\w+\[\],%.-]*")


def _sniffs(head: Head) -> bool:
    layout = aligned_layout(head)
    return layout is not None and sacct.READER.recognises(layout)


def _read(reading: Reading) -> None:
    layout, options = aligned_layout(reading.head), reading.options
    assert layout
    zone = ZoneInfo(options.timezone) if options.timezone else None
    jobs = SlurmJobs(layout, zone, options.repeated_hour)
    positions = {
        name: position
        for name in (*_NEEDED, *_NAMES, *_OPTIONAL)
        if (position := layout.position(*HEADERS[name])) is not None
    }
    torn = reading.snapshot.unterminated_last_line()
    cut_names = set()
    for number, line, cells in table_lines(reading, layout):
        place = f"{reading.file}, line {number}"
        if torn and line == torn[1] and len(line.encode()) < layout.spans[-1][1]:
            reading.skip_torn_line()
            continue
        if not _JOB_ID.fullmatch(cells[positions["id"]]) and not re.search(r"\d:\d\d:\d", line):
            continue  # a message of sacct's, or a prompt
        if not layout.fits(line):
            raise GpuledgerError(
                f"{place}: its cells are not under their dashes. Export it with --parsable2."
            )
        is_step = "." in cells[positions["id"]]
        has_started = cells[positions["start"]] not in ("Unknown", "None")
        for name, position in positions.items():
            if not layout.is_cut(position, cells[position]):
                continue
            header = layout.columns[position]
            if name in _NAMES:
                cut_names.add(header)
            elif name in _NEEDED and has_started and not is_step:
                raise GpuledgerError(
                    f"{place}: sacct cut {header} short, to {cells[position]!r}. Export it with "
                    f"--parsable2, or widen the column with {header}%200."
                )
            elif name != "id":
                cells[position] = ""
        jobs.add(place, [cell.replace("OUT_OF_ME+", "OUT_OF_MEMORY") for cell in cells])
        reading.rows_read += 1
    if cut_names:
        reading.warnings.append(
            f"sacct cut names short in {', '.join(sorted(cut_names))}, so names that begin alike "
            "count as one. Export it with --parsable2."
        )
    reading.assumed_utc = jobs.has_local_times and not zone
    sacct.keep_jobs(reading, jobs)


READERS = (
    Reader(
        "sacct_aligned",
        "aligned sacct export",
        (),
        _read,
        options=("timezone", "repeated_hour"),
        sniffs=_sniffs,
    ),
)
