"""Saved output of sacctmgr, scontrol and sreport."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from gpuledger.collectors.parsing.cell_times import iso_spellings
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.parsing.text import take_snapshot
from gpuledger.collectors.runs import slurm_cluster, slurm_values
from gpuledger.collectors.runs.slurm_cluster import AccountTree, ParseTime, Record
from gpuledger.collectors.runs.slurm_tables import AlignedLayout, layout_with, table_lines
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.clusters import ACCOUNT_RECORDS, NODE_STATES, SCHEDULER_TOTALS
from gpuledger.models.stored.hosts import HOST_RECORDS

_OTHER_SPELLINGS = {
    "ParentName": ("Par Name",),
    "NodeNames": ("NodeName",),
    "Associations": ("Assocs",),
    "Used": ("Allocated", "Allocate"),
}
_MAY_BE_CUT = ("Reason", "State", "Name", "Flags", "TRES", "User", "Login")
_TIMES = ("TimeStart", "TimeEnd")
_AS_SLURM_WRITES = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\S+|\d+|\D*")
_MAX_NEIGHBOURS = 200


@dataclass(frozen=True)
class _Form:
    required: tuple[str, ...]
    optional: tuple[str, ...]

    @property
    def signature(self) -> tuple[tuple[str, ...], ...]:
        return tuple(map(_spellings, self.required))

    def sniffs(self, head: Head) -> bool:
        return layout_with(head, self.signature) is not None


_EVENTS = _Form(("State", "NodeName", *_TIMES), ("Cluster", "Reason"))
_RESERVATIONS = _Form(("Name", *_TIMES), ("Cluster", "NodeNames", "Associations", "Flags", "TRES"))
_ASSOCIATIONS = _Form(("Account", "ParentName"), ("Cluster", "ID", "User"))
_USAGE = _Form(("Cluster", "TRESName", "Used"), ("Account", "Login"))


def _spellings(column: str) -> tuple[str, ...]:
    return column, *_OTHER_SPELLINGS.get(column, ())


def _records(reading: Reading, form: _Form) -> Iterator[tuple[int, Record]]:
    layout = layout_with(reading.head, form.signature)
    assert layout
    positions = {name: layout.position(*_spellings(name)) for name in form.required + form.optional}
    reason, torn = positions.get("Reason"), reading.snapshot.unterminated_last_line()
    for number, line, cells in table_lines(reading, layout):
        if (extra := len(cells) - len(layout.columns)) > 0 and reason is not None:
            cells[reason : reason + extra + 1] = [" ".join(cells[reason : reason + extra + 1])]
        if extra < 0:
            if torn and line == torn[1]:
                reading.skip_torn_line()
            elif len(cells) > 1:
                raise GpuledgerError(
                    f"{reading.file}, line {number}: it has too few cells. Export it again."
                )
            continue
        for name, position in positions.items():
            if not isinstance(layout, AlignedLayout) or position is None or name in _MAY_BE_CUT:
                continue
            if layout.is_cut(position, cells[position]):
                raise GpuledgerError(
                    f"{reading.file}, line {number}: {name} was cut short, to "
                    f"{cells[position]!r}. Export it with --parsable2."
                )
        yield number, {name: "" if at is None else cells[at] for name, at in positions.items()}


def _rows(
    reading: Reading, form: _Form, rows_of: Callable[[list[Record], ParseTime], Iterable[Row]]
) -> list[Row]:
    records = list(_records(reading, form))
    times = {record.get(name, "") for _, record in records for name in _TIMES}
    odd_times = {time for time in times if not _AS_SLURM_WRITES.fullmatch(time)}
    spellings = iso_spellings(reading, odd_times) if odd_times else {}
    zone = ZoneInfo(reading.options.timezone) if reading.options.timezone else None

    def parse_time(text: str) -> datetime | None:
        moments = slurm_values.parse_time(zone, spellings.get(text, text))
        reading.assumed_utc |= bool(moments) and not zone and not text.isdigit()
        return moments[0] if moments else None

    rows: list[Row] = []
    for number, record in records:
        try:
            rows += rows_of([record], parse_time)
        except ValueError as error:
            raise GpuledgerError(
                f"{reading.file}, line {number}: a cell {error}. Export it again."
            ) from None
    reading.rows_read = len(records)
    return rows


def _read_events(reading: Reading) -> None:
    reading.rows[NODE_STATES] = _rows(reading, _EVENTS, slurm_cluster.event_rows)


def _read_reservations(reading: Reading) -> None:
    accounts = AccountTree(_associations_beside(reading))
    rows = reading.rows[NODE_STATES] = _rows(
        reading,
        _RESERVATIONS,
        lambda records, parse: slurm_cluster.reservation_rows(records, parse, accounts, {}),
    )
    if reading.rows_read and not rows:
        reading.warnings.append(
            "its reservations name no nodes, so they were left out. Export them with "
            "format=Cluster,NodeNames,Associations,Flags,TRES,Start,End,Name."
        )
    elif any(row["state"] == "reserved" and not row["team"] for row in rows):
        reading.warnings.append(
            "some reservations are for no one account, so no team pays for them. Accounts are "
            "looked up in a saved `sacctmgr show associations`, with ID, in the same folder."
        )


def _associations_beside(reading: Reading) -> Iterator[Record]:
    """A reservation gives its accounts only as the ids of associations."""
    folder = reading.file.path.parent
    files = [file for path, file in reading.neighbours.items() if path.parent == folder]
    for file in sorted(files, key=lambda file: "assoc" not in file.path.name)[:_MAX_NEIGHBOURS]:
        if _ASSOCIATIONS.sniffs(head := Head.of(file)):
            snapshot = take_snapshot(file, reading.snapshot.path.with_name("beside"), "document")
            other = replace(reading, head=head, snapshot=snapshot, warnings=[])
            yield from (record for _, record in _records(other, _ASSOCIATIONS))


def _read_associations(reading: Reading) -> None:
    records = [record for _, record in _records(reading, _ASSOCIATIONS)]
    reading.rows[ACCOUNT_RECORDS], reading.rows_read = AccountTree(records).rows(), len(records)


def _read_usage(reading: Reading) -> None:
    title = "\n".join(reading.head.lines[:12])
    reading.rows[SCHEDULER_TOTALS] = _rows(
        reading, _USAGE, lambda records, parse: slurm_cluster.total_rows(title, records, parse)
    )
    if not reading.rows[SCHEDULER_TOTALS]:
        reading.warnings.append(
            "it has no total of GPU time. Run sreport with -T gres/gpu, for all accounts."
        )


def _lists_nodes(head: Head) -> bool:
    start = "\n".join(head.lines[:40])
    return bool(re.search(r"^\s*NodeName=\S", start, re.MULTILINE)) and " CPUTot=" in start


def _read_nodes(reading: Reading) -> None:
    try:
        nodes = list(slurm_cluster.parse_nodes(reading.snapshot.path.read_text(encoding="utf-8")))
    except ValueError:
        raise GpuledgerError(f"{reading.file} has a damaged node. Export it again.") from None
    reading.rows_read = len(nodes)
    reading.rows[HOST_RECORDS] = [
        {**node.host_record(None, None, None), "resource_id": None}
        for node in nodes
        if node.gpu_count
    ]


_OPTIONS = ("timezone", "date_order")
READERS = (
    *(
        Reader(name, label, (), read, options=_OPTIONS, sniffs=form.sniffs)
        for name, label, read, form in (
            ("slurm_events", "Slurm event list", _read_events, _EVENTS),
            ("slurm_reservations", "Slurm reservation list", _read_reservations, _RESERVATIONS),
            ("slurm_accounts", "Slurm account tree", _read_associations, _ASSOCIATIONS),
            ("sreport", "sreport total", _read_usage, _USAGE),
        )
    ),
    Reader("slurm_nodes", "Slurm node list", (), _read_nodes, options=(), sniffs=_lists_nodes),
)
