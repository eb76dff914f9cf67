"""Remembers which files were loaded, so that loading one again changes nothing."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass

from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import LoadMode, Reader, ReadOptions
from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.storage.store import Store


@dataclass(frozen=True)
class Admission:
    source: Row
    """The file's row in `sources`, without the counts."""
    is_known: bool
    replaces: list[Row]
    """Earlier loads of the file that this one takes the place of."""

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(**json.loads(self.source["options"]))


class KnownSources:
    def __init__(self, store: Store, connection: Connection) -> None:
        self._by_content: defaultdict[str, list[Row]] = defaultdict(list)
        self._by_path: defaultdict[str, list[Row]] = defaultdict(list)
        for source in fetch_rows(connection, f"{store.select(SOURCES)} order by ingest_number"):
            self._by_content[source["sha256"]].append(source)
            self._by_path[source["path"]].append(source)

    def has(self, sha256: str) -> bool:
        return bool(self._by_content[sha256])

    def admit(
        self, file: InputFile, sha256: str, reader: Reader, options: ReadOptions, mode: LoadMode
    ) -> Admission:
        given = {name: value for name in reader.all_options if (value := getattr(options, name))}
        subject = reader.subject(file, options)
        earlier = [
            known
            for known in self._by_content[sha256]
            if known["subject"] == subject or (known["path"] == str(file.path) and mode != "add")
        ]
        outdated = [
            known
            for known in self._by_path[str(file.path)]
            # Which bills a --replace displaces is decided month by month, not by file name.
            if mode == "replace" and known["sha256"] != sha256 and not reader.is_bill
        ]
        for known in earlier:
            known_options = json.loads(known["options"])
            # A changed column mapping changes the subject.
            is_same = reader.subject(file, ReadOptions(**known_options)) == known["subject"]
            if given.items() <= known_options.items() and is_same and not outdated:
                return Admission(known, True, [])
        if earlier:  # an option that is left out keeps the value that it was given before
            given = {**json.loads(earlier[-1]["options"]), **given}
            subject = reader.subject(file, ReadOptions(**given))
        identity = json.dumps([sha256, subject, given], sort_keys=True)
        source = {
            "source_id": hashlib.sha256(identity.encode()).hexdigest()[:20],
            "path": str(file.path),
            "sha256": sha256,
            "format": reader.format,
            "label": reader.label,
            "subject": subject,
            "options": json.dumps(given, sort_keys=True),
        }
        self._by_content[sha256].append(source)
        return Admission(source, False, earlier + outdated)
