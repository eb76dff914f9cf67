"""Takes out what files gave. Either all of it goes, or nothing changes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

from gpuledger.collectors.parsing.files import shown
from gpuledger.models.database import Row, fetch_rows
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.ingest.corrections import describe
from gpuledger.pipelines.ingest.load import changing
from gpuledger.pipelines.ingest.skipped_files import is_on_disk
from gpuledger.pipelines.ingest.transaction import Changes
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.reports.formats import listed


def forget(home: Home, paths: Sequence[Path], is_confirmed: bool, progress: Progress) -> list[str]:
    """Returns a line for each file. The files themselves are left alone, and need not exist."""
    if not home.index_file.exists():
        raise GpuledgerError(f"Nothing has been loaded into {home.folder}.")
    with changing(home, progress) as changes:
        sources = fetch_rows(changes.connection, changes.store.select(SOURCES))
        sources = list(({row["source_id"]: row for row in sources} | changes.damage.loads).values())
        skipped = changes.skipped.stored()
        known = {*(row["path"] for row in (*sources, *skipped)), *changes.store.copies}
        chosen = _chosen(paths, known)
        going, lines = _withdraw(changes, sources, chosen)
        given = changes.given([row["source_id"] for rows in going.values() for row in rows])
        lines += [f"{shown(path)}: {describe(rows, given)}" for path, rows in going.items()]
        lines += [
            f"{shown(row['path'])}: the note that it was skipped"
            for row in skipped
            if row["path"] in chosen
        ]
        changes.skipped.is_outdated = lambda row: row["path"] in chosen
        changes.settle("auto", progress)
        if is_confirmed:
            changes.commit({})
    return sorted(lines)


def _chosen(paths: Sequence[Path], known: set[str]) -> set[str]:
    """A folder or an archive stands for all that was loaded from within it."""
    chosen = set()
    for path in paths:
        # A link was loaded under its own name, and a download under its address.
        roots = {path, path.resolve(), path.parent.resolve() / path.name}
        found = {
            each
            for each in known
            if any(root.parts and PurePath(each).is_relative_to(root) for root in roots)
        }
        if not found:
            alike = sorted(shown(each) for each in known if PurePath(each).name == path.name)
            raise GpuledgerError(
                f"Nothing was loaded from {path}. "
                + (f"Did you mean {listed(alike)}? " if alike else "")
                + '`gpuledger sql "select path from loaded_files"` lists what was.'
            )
        chosen |= found
    return chosen


def _withdraw(
    changes: Changes, sources: list[Row], chosen: set[str]
) -> tuple[dict[str, list[Row]], list[str]]:
    """The loads that go, by path, and a line for each that stays because a copy of it does."""
    copies: defaultdict[str, list[str]] = defaultdict(list)
    for path, source_id in sorted(changes.store.copies.items()):
        copies[source_id].append(path)
        if path in chosen:
            del changes.store.copies[path]
    latest = {row["path"]: row for row in sorted(sources, key=lambda row: row["ingest_number"])}
    going, lines = defaultdict(list), []
    for source in sources:
        paths = [source["path"], *copies[source["source_id"]]]
        named = [path for path in paths if path in chosen]
        if not named:
            continue
        # A file that was moved or rotated is no longer at the path that it was loaded from.
        holders = paths if latest[source["path"]] is source else paths[1:]
        if kept := [path for path in holders if path not in chosen and is_on_disk(path)]:
            lines.append(f"{shown(named[0])}: nothing, since {shown(kept[0])} has the same content")
            changes.store.copies.pop(kept[0], None)
            changes.relist({**source, "path": kept[0]})
        else:
            going[named[0]].append(source)
            changes.withdrawn_ids.append(source["source_id"])
    return going, lines
