"""Lists and fetches the objects under `s3://bucket/prefix`, or in a local copy of it."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from gpuledger.collectors.clients.aws import AwsAccount, as_stored_time, aws_errors, error_code
from gpuledger.collectors.collector import Pull
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.sources import AwsAccess

_S3 = "s3://"
_FETCH_TRIES = 3


class ObjectChangedError(TransientError):
    """It was replaced or deleted after it was listed."""


class _BrokenOffError(TransientError):
    """boto3 retries a request, but not the reading of its reply."""


@dataclass(frozen=True)
class StoredObject:
    key: str
    """Below the bucket's prefix, with `/` between folders."""
    size: int
    etag: str
    """Changes whenever the content does."""
    modified_at: datetime


class Bucket(ABC):
    def __init__(self, location: str) -> None:
        self.location = location.removesuffix("/")

    def url(self, key: str) -> str:
        return f"{self.location}/{key}"

    def list(self, prefix: str = "") -> list[StoredObject]:
        """The objects with this prefix, in order, skipping keys that would escape a folder."""
        found = (each for each in self._list(prefix) if _stays_inside(each.key))
        return sorted(found, key=lambda each: each.key)

    def fetch(self, listed: StoredObject, folder: Path) -> Path:
        """Copies exactly the version that was listed to `folder/key`, atomically."""
        if not _stays_inside(listed.key):
            raise GpuledgerError(f"The key {listed.key!r} would leave its folder. Rename it.")
        target = folder / listed.key
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.partial")
        try:
            with partial.open("wb") as stream:
                self._copy(listed, stream)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        return target

    def _changed(self, listed: StoredObject) -> ObjectChangedError:
        return ObjectChangedError(f"{self.url(listed.key)} changed while it was read. Try again.")

    @abstractmethod
    def _list(self, prefix: str) -> Iterator[StoredObject]: ...

    @abstractmethod
    def _copy(self, listed: StoredObject, stream: IO[bytes]) -> None: ...


def open_bucket(location: str, access: AwsAccess, pull: Pull) -> Bucket:
    if location.startswith(_S3):
        return _S3Bucket(location, access)
    if "://" in location:
        raise GpuledgerError(
            f"Cannot read {location.partition('://')[0]}:// addresses. "
            "Give s3://bucket/prefix or a folder."
        )
    return _Folder(str(pull.path(Path(location)).resolve()))


def _stays_inside(key: str) -> bool:
    return not {"", ".", ".."} & set(key.replace("\\", "/").split("/")) and "\0" not in key


class _S3Bucket(Bucket):
    def __init__(self, location: str, access: AwsAccess) -> None:
        super().__init__(location)
        self._name, _, self._prefix = f"{self.location}/"[len(_S3) :].partition("/")
        self._client = AwsAccount(access).client("s3")

    def _list(self, prefix: str) -> Iterator[StoredObject]:
        pages = self._client.get_paginator("list_objects_v2")
        with aws_errors("s3:ListBucket", self.location):
            for page in pages.paginate(Bucket=self._name, Prefix=self._prefix + prefix):
                for entry in page.get("Contents", []):
                    yield StoredObject(
                        entry["Key"].removeprefix(self._prefix),
                        entry["Size"],
                        entry["ETag"],
                        as_stored_time(entry["LastModified"]),
                    )

    def _copy(self, listed: StoredObject, stream: IO[bytes]) -> None:
        for tries_left in reversed(range(_FETCH_TRIES)):
            stream.seek(0)
            stream.truncate()
            try:
                with self._open(listed) as body:
                    shutil.copyfileobj(body, stream)
                if stream.tell() != listed.size:
                    raise _BrokenOffError(
                        f"{self.url(listed.key)} came as {stream.tell():,} bytes, but is listed "
                        f"with {listed.size:,}. Try again later."
                    )
                return
            except _BrokenOffError:
                if not tries_left:
                    raise

    @contextmanager
    def _open(self, listed: StoredObject) -> Iterator[IO[bytes]]:
        reply = None
        try:
            with aws_errors("s3:GetObject", self.url(listed.key)):
                reply = self._client.get_object(
                    Bucket=self._name, Key=self._prefix + listed.key, IfMatch=listed.etag
                )
                with closing(reply["Body"]) as body:
                    yield body
        except GpuledgerError as error:
            if error_code(error.__cause__) in {"PreconditionFailed", "NoSuchKey"}:
                raise self._changed(listed) from None
            if reply is not None:
                raise _BrokenOffError(str(error)) from None
            raise


class _Folder(Bucket):
    def _list(self, prefix: str) -> Iterator[StoredObject]:
        root = Path(self.location)
        if not root.is_dir():
            raise GpuledgerError(f"{root} is not a folder. Check the path.")
        for folder, _, names in os.walk(
            root / prefix.rpartition("/")[0], onerror=_raise_unless_gone
        ):
            for path in (Path(folder, name) for name in names):
                key = path.relative_to(root).as_posix()
                if key.startswith(prefix) and (found := self._describe(key)):
                    yield found

    def _describe(self, key: str) -> StoredObject | None:
        path = Path(self.location, key)
        try:
            status = path.stat()
        except FileNotFoundError:
            return None
        modified_at = as_stored_time(datetime.fromtimestamp(status.st_mtime, UTC))
        etag = f"{status.st_size}-{status.st_mtime_ns}"
        return StoredObject(key, status.st_size, etag, modified_at) if path.is_file() else None

    def _copy(self, listed: StoredObject, stream: IO[bytes]) -> None:
        try:
            with Path(self.location, listed.key).open("rb") as original:
                shutil.copyfileobj(original, stream)
        except FileNotFoundError:
            raise self._changed(listed) from None
        if self._describe(listed.key) != listed:
            raise self._changed(listed)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
