"""Remembers which files were loaded, and tells how a file relates to its earlier loads."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from gpuledger.collectors.parsing.files import InputFile, before_rotation
from gpuledger.collectors.parsing.reader import LoadMode, Reader, ReadOptions
from gpuledger.collectors.parsing.text import Snapshot
from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.models.stored.sources import LOST_ROWS_WARNING, SOURCES
from gpuledger.pipelines.storage.store import Store

_CHUNK_BYTES = 1 << 20
# These describe one content, and not the logger that writes to its path.
_NOT_FOR_NEW_CONTENT = ("job", "encoding")


@dataclass(frozen=True)
class Admission:
    source: Row
    """The file's row in `sources`, without the counts."""
    is_known: bool = False
    replaces: Sequence[Row] = ()
    """Earlier loads of this content or of its start, with other options."""
    continues: Row | None = None
    """The earlier load whose id it keeps: the file grew, or its stored rows were damaged."""
    rivals: Sequence[Row] = ()
    """Other contents that its path had, oldest first. Their dates tell whether they stay."""

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(**options_of(self.source))


def options_of(source: Row) -> Row:
    return dict(json.loads(source["options"]))


class KnownSources:
    def __init__(self, store: Store, connection: Connection, damaged_ids: Collection[str]) -> None:
        self._copies, self._damaged_ids = store.copies, set(damaged_ids)
        self._by_content: defaultdict[str, list[Row]] = defaultdict(list)
        self._by_path: defaultdict[str, list[Row]] = defaultdict(list)
        self._ids: set[str] = set()
        self._claimed: set[str] = set()
        """The loads that a file of this ingest has turned out to be."""
        for source in fetch_rows(connection, f"{store.select(SOURCES)} order by ingest_number"):
            self._by_content[source["sha256"]].append(source)
            self._by_path[source["path"]].append(source)
            self._ids.add(source["source_id"])
            if LOST_ROWS_WARNING in source["warnings"]:
                self._damaged_ids.add(source["source_id"])

    def has(self, sha256: str) -> bool:
        return bool(self._by_content[sha256])

    def is_damaged(self, source: Row) -> bool:
        return source["source_id"] in self._damaged_ids

    def is_claimed(self, source: Row) -> bool:
        return source["source_id"] in self._claimed

    def last_load(self, path: PurePath) -> Row | None:
        """At this path, or else at the path that it was rotated from."""
        loads = self._by_path[str(path)] or self._by_path[str(before_rotation(path))]
        return loads[-1] if loads else None

    def admit(
        self,
        file: InputFile,
        snapshot: Snapshot,
        reader: Reader,
        options: ReadOptions,
        mode: LoadMode,
        successor_of: Row | None = None,
    ) -> Admission:
        """`successor_of` is a load that the file is known to be a later form of."""
        path = str(file.path)
        given = {name: value for name in reader.all_options if (value := getattr(options, name))}
        paths = {path, str(before_rotation(file.path))}

        def is_about_the_same(known: Row) -> bool:
            kept = options_of(known) if known["path"] in paths else {}
            subject = reader.subject(file, ReadOptions(**{**kept, **given}))
            return bool(subject == known["subject"]) or (known["path"] == path and mode != "add")

        def reads_the_same(known: Row) -> bool:
            kept = options_of(known)
            # A changed column mapping changes the subject.
            is_same = reader.subject(file, ReadOptions(**kept)) == known["subject"]
            return is_same and known["format"] == reader.format and given.items() <= kept.items()

        earlier = list(filter(is_about_the_same, self._by_content[snapshot.sha256]))
        others = [known for known in self._by_path[path] if known not in earlier]
        for known in filter(reads_the_same, earlier):
            if known["source_id"] not in self._damaged_ids or self.is_claimed(known):
                self._claimed.add(known["source_id"])
                self._note_copy(path, known)
                return Admission(known, True, rivals=others if mode == "replace" else ())
        if not earlier:
            loads = [known for each in sorted(paths) for known in self._by_path[each]]
            loads = [each for each in loads if not self.is_claimed(each)]
            starts = starts_of(snapshot, loads)
            earlier = [
                known
                for known in loads
                if (known in starts or known is successor_of) and is_about_the_same(known)
            ]
            earlier.sort(key=lambda known: known["ingest_number"])
        last = earlier[-1] if earlier else self.last_load(file.path)
        kept = {
            name: value
            for name, value in (options_of(last) if last else {}).items()
            if name in reader.all_options and (earlier or name not in _NOT_FOR_NEW_CONTENT)
        }
        source = self._new_source(file, snapshot, reader, {**kept, **given})
        admission = Admission(source, replaces=earlier)
        if last and earlier and reads_the_same(last) and not reader.is_bill:
            growths = (last["growths"] or 0) + (last["sha256"] != snapshot.sha256)
            source.update(source_id=last["source_id"], growths=growths or None)
            admission = Admission(source, replaces=earlier[:-1], continues=last)
        elif source["source_id"] in self._damaged_ids:
            rest = [known for known in earlier if known["source_id"] != source["source_id"]]
            admission = Admission(source, replaces=rest, continues=source)
        elif source["source_id"] in self._ids:  # a file that has since grown began like this one
            source["source_id"] = _id_of(source["source_id"], path, len(self._ids))
        self._register(source, earlier)
        is_rezoned = last and options_of(last).get("timezone") != admission.options.timezone
        if mode == "replace" or (mode == "auto" and is_rezoned):
            return replace(admission, rivals=[known for known in others if known not in earlier])
        return admission

    def _new_source(self, file: InputFile, snapshot: Snapshot, reader: Reader, options: Row) -> Row:
        subject = reader.subject(file, ReadOptions(**options))
        return {
            "source_id": _id_of(snapshot.sha256, subject, options),
            "path": str(file.path),
            "sha256": snapshot.sha256,
            "size_bytes": snapshot.path.stat().st_size,
            "format": reader.format,
            "label": reader.label,
            "subject": subject,
            "options": json.dumps(options, sort_keys=True),
        }

    def _register(self, source: Row, earlier: list[Row]) -> None:
        for known in earlier:
            if known in self._by_content[known["sha256"]]:
                self._by_content[known["sha256"]].remove(known)
        self._by_content[source["sha256"]].append(source)
        self._ids.add(source["source_id"])
        self._claimed.update(known["source_id"] for known in (source, *earlier))
        self._copies.pop(source["path"], None)

    def _note_copy(self, path: str, known: Row) -> None:
        if path == known["path"] or not PurePath(path).is_absolute():
            self._copies.pop(path, None)
        else:
            self._copies[path] = known["source_id"]


def starts_of(snapshot: Snapshot, loads: Sequence[Row]) -> list[Row]:
    """The loads whose content the snapshot begins with."""
    if not loads:
        return []
    # 0.1.0 recorded no sizes, so the end of each line is tried, until the path is loaded anew.
    sizes = None if loads[-1]["size_bytes"] is None else {each["size_bytes"] or 0 for each in loads}
    wanted = {each["sha256"] for each in loads}
    found = wanted.intersection(_digests_of_starts(snapshot.path, sizes))
    return [each for each in loads if each["sha256"] in found]


def _digests_of_starts(path: Path, sizes: Collection[int] | None) -> Iterator[str]:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        if sizes is None:
            while line := stream.readline(_CHUNK_BYTES):
                digest.update(line)
                yield digest.hexdigest()
        for size in sorted(sizes or ()):
            while chunk := stream.read(min(_CHUNK_BYTES, size - stream.tell())):
                digest.update(chunk)
            yield digest.hexdigest()


def _id_of(*identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]
