"""Where an export goes. A file is replaced in one step, so no reader sees half of it."""

import mimetypes
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol

from gpuledger.collectors.clients.aws import AwsAccount, aws_errors
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import AwsAccess
from gpuledger.pipelines.storage.home import move_into_place

_S3 = "s3://"


class Place(Protocol):
    def has(self, name: str) -> bool: ...
    def read(self, name: str) -> bytes: ...
    def put(self, name: str, file: Path) -> None: ...
    def remove(self, name: str) -> None: ...


def place_at(address: str, access: AwsAccess, relative_to: Path) -> Place:
    if address.startswith(_S3):
        return S3Place(address, access)
    if "://" in address or not address.strip():
        raise GpuledgerError(f"Cannot export to {address!r}. Give a folder or s3://bucket/prefix.")
    return _Folder(relative_to / Path(address).expanduser())


class _Folder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, name: str) -> bool:
        with self._errors():
            return (self._folder / name).is_file()

    def read(self, name: str) -> bytes:
        with self._errors():
            return (self._folder / name).read_bytes()

    def put(self, name: str, file: Path) -> None:
        # Query engines pass over names that start with a dot.
        draft = self._folder / f".{uuid.uuid4().hex}.part"
        with self._errors():
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(file, draft)
                move_into_place(draft, self._folder / name)
            finally:
                draft.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        with self._errors():
            (self._folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # the user may keep other files there
            (self._folder / name).parent.rmdir()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GpuledgerError(
                f"Cannot export to {self._folder}: {error.strerror}. Each file there is whole. "
                "Run the export again once that is mended."
            ) from None


class S3Place:
    def __init__(self, address: str, access: AwsAccess) -> None:
        self._address = address.rstrip("/")
        self._bucket, _, self._prefix = f"{self._address}/"[len(_S3) :].partition("/")
        self._client = AwsAccount(access).client("s3")

    @cached_property
    def _keys(self) -> set[str]:
        with aws_errors("s3:ListBucket", self._address):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix
            )
            return {entry["Key"] for page in pages for entry in page.get("Contents", [])}

    def has(self, name: str) -> bool:
        return self._prefix + name in self._keys

    def read(self, name: str) -> bytes:
        with aws_errors("s3:GetObject", self._address):
            answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            return bytes(answer["Body"].read())

    def put(self, name: str, file: Path, **metadata: str) -> None:
        with aws_errors("s3:PutObject", self._address), file.open("rb") as body:
            self._client.put_object(
                Bucket=self._bucket,
                Key=self._prefix + name,
                Body=body,
                # Without it, a browser downloads a page and does not show it.
                ContentType=mimetypes.guess_type(name)[0] or "application/octet-stream",
                Metadata=metadata,
            )

    def remove(self, name: str) -> None:
        with aws_errors("s3:DeleteObject", self._address):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)
