"""Pulls AWS's bill exports, by their manifests, from S3 or a copy of the bucket."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import PurePath

from gpuledger.collectors.billing.manifests import listed_parts, read_content, unreadable
from gpuledger.collectors.clients.buckets import (
    Bucket,
    ObjectChangedError,
    StoredObject,
    open_bucket,
)
from gpuledger.collectors.clients.failures import Failures
from gpuledger.collectors.collector import Batch, Collector, Pull
from gpuledger.collectors.parsing.files import InputFile, find_files
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.sources import AwsBillSource

# The frozen copy in each delivery's own folder lies one level deeper, and does not match.
_MONTHS_MANIFEST = re.compile(
    r"/(?:(?i:billing_period)=(\d{4})-(\d\d)|(\d{4})(\d\d)\d\d-\d{8})/[^/]+-Manifest\.json$"
)
_TRIES = 3
# AWS writes the manifest after the parts, but a copy may be made in another order.
_COPY_SLACK = timedelta(minutes=5)
_LONGEST_DELIVERY = timedelta(hours=1)


def _pull(source: AwsBillSource, pull: Pull) -> Iterator[Batch]:
    """The cursor holds, for each month, its parts and the versions of them and of its manifest."""
    export = _Export(open_bucket(source.path, source, pull), pull)
    cursor = dict(pull.cursor or {})
    failures = Failures()
    # Newest first, since that is the month that people are waiting for.
    for month, key in sorted(export.manifests().items(), reverse=True):
        known = cursor.get(month)
        if month < (source.since or "") or (known and known == export.state(key, known["parts"])):
            continue
        with failures.kept():
            files, state = export.fetch(key, known)
            if known and month < f"{pull.now:%Y-%m}":
                pull.note(f"{pull.name}: AWS has delivered {month} again.")
            # The current manifest wins, even if it lists less usage than before.
            yield Batch(files, cursor={**cursor, month: state}, mode="replace")
            cursor[month] = state
        export.drop_downloads()
    failures.raise_any()


class _Export:
    def __init__(self, bucket: Bucket, pull: Pull) -> None:
        self._bucket, self._now = bucket, pull.now
        self._folder = pull.folder.resolve() / "downloads"
        self._list()

    def _list(self) -> None:
        self._objects = {each.key: each for each in self._bucket.list()}

    def manifests(self) -> dict[str, str]:
        by_month: dict[str, str] = {}
        for key in self._objects:
            if found := _MONTHS_MANIFEST.search(self._bucket.url(key)):
                rival = by_month.setdefault("-".join(filter(None, found.groups())), key)
                if rival != key:
                    raise GpuledgerError(
                        f"{self._bucket.location} holds several exports, which could displace "
                        f"each other: {rival} and {key}. End `path` with the folder of one "
                        "export, and give another payer's export a source of its own."
                    )
        if not by_month:
            raise GpuledgerError(
                f"{self._bucket.location} holds no export: it has no month's -Manifest.json. "
                "Check `path`. A new export takes up to a day to arrive. "
                'For a folder of bills with no manifest, use type = "files".'
            )
        return by_month

    def state(self, key: str, parts: list[str]) -> Row:
        manifest, *etags = (
            self._objects[each].etag if each in self._objects else None for each in [key, *parts]
        )
        digest = hashlib.sha256(json.dumps(etags).encode()).hexdigest()[:20]
        return {"manifest": manifest, "parts": parts, "digest": digest}

    def fetch(self, key: str, known: Row | None) -> tuple[list[InputFile], Row]:
        """Downloads a delivery, and retries if it changed during the download."""
        for _ in range(_TRIES):
            self.drop_downloads()
            try:
                parts = self._download(key, known)
            except ObjectChangedError:
                self._list()
                continue
            before = self.state(key, parts)
            self._list()
            if before == self.state(key, parts):
                return self._downloaded([key, *parts]), before
        raise self._unfinished(key, "kept changing while it was downloaded")

    def drop_downloads(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _download(self, key: str, known: Row | None) -> list[str]:
        if (manifest := self._objects.get(key)) is None:
            raise self._unfinished(key, "is gone")
        path = self._bucket.fetch(manifest, self._folder)
        file = InputFile.at(path, self._bucket.url(key))
        if (listed := listed_parts(file, read_content(file))) is None:
            raise unreadable(file)
        parts = [self._locate(each, key) for each in listed]
        was_loaded = known and known["manifest"] == manifest.etag
        for part in parts:
            is_recent = self._now - part.modified_at < _LONGEST_DELIVERY
            if part.modified_at > manifest.modified_at + _COPY_SLACK and (was_loaded or is_recent):
                raise self._unfinished(key, f"is older than its part {part.key}")
        for part in parts:
            self._bucket.fetch(part, self._folder)
        return [part.key for part in parts]

    def _locate(self, listed: str, manifest_key: str) -> StoredObject:
        """Matches on the end of the key: a manifest's start at the bucket's root, ours below it."""
        steps = listed.split("/")
        for ending in ("/".join(steps[start:]) for start in range(len(steps))):
            part = self._objects.get(ending) or self._objects.get(ending.removesuffix(".gz"))
            if part and part.size:  # a copy that failed can leave a file of no bytes
                return part
        raise self._unfinished(manifest_key, f"lists {listed}, which is missing or empty")

    def _downloaded(self, keys: list[str]) -> list[InputFile]:
        files = find_files([self._folder / key for key in keys], lambda folder: False)
        return [
            replace(
                file, path=PurePath(self._bucket.location) / file.path.relative_to(self._folder)
            )
            for file in files
        ]

    def _unfinished(self, key: str, problem: str) -> TransientError:
        return TransientError(
            f"{self._bucket.url(key)} {problem}, so that month was left as it was. "
            "AWS may still be writing it. Try again later; if `path` is a copy, copy it again."
        )


COLLECTORS = (Collector(AwsBillSource, _pull),)
