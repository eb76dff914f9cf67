"""AWS and Azure manifests, which say which of a month's files make up its current delivery."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from pathlib import PurePath, PurePosixPath
from typing import Any

from gpuledger.collectors.parsing.documents import parse_json
from gpuledger.collectors.parsing.files import READ_ERRORS, InputFile
from gpuledger.models.errors import GpuledgerError

_LISTS = ("reportKeys", "dataFiles", "blobs")
_PARTITION = re.compile(r"\w+=.*")
_TIME = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)T(\d\d)[:_-]?(\d\d)[:_-]?(\d\d)"
    # Azure's timestamp folder. The run id after it tells it from a 12-digit AWS account id.
    r"|/(20\d{10})/[0-9a-f-]{36}$"
)


@dataclass(frozen=True)
class Manifest:
    file: InputFile
    parts: frozenset[PurePath]
    """The files that count."""
    data_folder: PurePath
    exported_at: datetime | None

    def supersedes(self, bill: InputFile) -> bool:
        """Whether an unlisted bill is left over from this export, rather than from another."""
        export_name = self.file.path.name.rpartition("-")[0]
        return bill.path.is_relative_to(self.data_folder) and bool(
            re.match(rf"{re.escape(export_name)}-\d+\.", bill.path.name)
        )


def is_manifest(file: InputFile) -> bool:
    return file.path.name.lower().endswith("manifest.json")


def read_manifests(files: Sequence[InputFile]) -> list[Manifest]:
    """The current manifests, ignoring the frozen copy inside each delivery's own folder."""
    contents = {file.path: (file, read_content(file)) for file in files if is_manifest(file)}
    listing = [path for path, (file, content) in contents.items() if listed_parts(file, content)]
    return [
        _locate_parts(*contents[path], files)
        for path in listing
        if path.parent.parent / path.name not in listing
    ]


def read_content(file: InputFile) -> dict[str, Any]:
    """Empty for another program's file of the same name."""
    try:
        with file.open() as stream:
            content = parse_json(stream.read())
    except (ValueError, *READ_ERRORS):
        if file.path.name.endswith("-Manifest.json"):
            raise unreadable(file) from None
        return {}
    return content if isinstance(content, dict) else {}


def listed_parts(manifest: InputFile, content: dict[str, Any]) -> list[str] | None:
    """None if it has no list of files. Raises if the list is only partly readable."""
    lists = [content[name] for name in _LISTS if isinstance(content.get(name), list)]
    entries: list[Any] = max(lists, key=bool, default=[])
    keys = (entry.get("blobName") if isinstance(entry, dict) else entry for entry in entries)
    names = [key for key in keys if isinstance(key, str) and key]
    if not lists or (entries and not names):
        return None
    if len(names) < len(entries):
        raise unreadable(manifest)
    return names


def unreadable(manifest: InputFile) -> GpuledgerError:
    return GpuledgerError(f"{manifest} is not a readable manifest. Copy it again.")


def _exported_at(content: dict[str, Any], first_key: str) -> datetime | None:
    """Azure states it, in UTC. Otherwise a delivery's folder may be named for it."""
    run = content.get("runInfo")
    stated = run.get("submittedTime") if isinstance(run, dict) else None
    for text in (str(stated), str(PurePosixPath(first_key).parent)):
        for found in _TIME.finditer(text):
            with suppress(ValueError):
                return datetime.strptime("".join(found.groups("")).ljust(14, "0"), "%Y%m%d%H%M%S")
    return None


def _ends_alike(local: Sequence[str], wanted: Sequence[str], depth: int) -> bool:
    """A copy may have left out the outer partition folders, but may not have other ones."""
    outer = zip(local[-3::-1], wanted[-3 : -depth - 1 : -1], strict=False)
    return local[-2:] == wanted[-2:] and all(
        ours == theirs or not _PARTITION.fullmatch(ours) for ours, theirs in outer
    )


def _locate_parts(
    manifest: InputFile, content: dict[str, Any], files: Sequence[InputFile]
) -> Manifest:
    """Keys start at the bucket's root, which a local copy need not have, so match their ends."""
    keys = listed_parts(manifest, content) or []
    folder = manifest.path.parent
    if "metadata" in folder.parts[-3:]:  # CUR 2.0 keeps data/ beside metadata/
        folder = PurePath(*("data" if part == "metadata" else part for part in folder.parts))
    # A zipped part is found as the member inside it, and a part may have been gunzipped.
    candidates = [
        (path, spelling)
        for path in (file.path for file in files)
        for spelling in (path, path.parent, path.with_name(path.name + ".gz"))
    ]
    parts, missing = set(), []
    for key in keys:
        name, wanted = PurePosixPath(key).name, PurePosixPath(key).parts
        named = [(path, spelling) for path, spelling in candidates if spelling.name == name]
        # Athena's layout repeats `month=3/` every year, so every partition folder must match.
        depth = max(2, 1 + len(list(takewhile(_PARTITION.fullmatch, wanted[-2::-1]))))
        found = [path for path, spelling in named if _ends_alike(spelling.parts, wanted, depth)]
        found.sort(key=lambda path: not path.is_relative_to(folder))
        found += [path for path, spelling in named if spelling.parent == manifest.path.parent]
        if found:
            parts.add(found[0])
        else:
            missing.append(key)
    if missing:
        raise GpuledgerError(
            f"{manifest} lists {len(keys)} files, but only {len(keys) - len(missing)} are present. "
            f"Missing: {missing[0]}. The export may be unfinished. Copy the folder again."
        )
    return Manifest(manifest, frozenset(parts), folder, _exported_at(content, keys[0]))
