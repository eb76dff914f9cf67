"""AWS manifests, which say which of a month's files make up its current delivery."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath, PurePosixPath

from gpuledger.collectors.files import READ_ERRORS, InputFile
from gpuledger.models.errors import GpuledgerError

_FOLDER_TIME = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)T(\d\d)[:_-]?(\d\d)[:_-]?(\d\d)")


@dataclass(frozen=True)
class Manifest:
    file: InputFile
    parts: frozenset[PurePath]
    """The files that count."""
    data_folder: PurePath
    exported_at: datetime | None

    def supersedes(self, bill: InputFile) -> bool:
        """Whether a bill that is not listed is a leftover of this export, and not a stranger."""
        export_name = self.file.path.name.rpartition("-")[0]
        return bill.path.is_relative_to(self.data_folder) and bool(
            re.match(rf"{re.escape(export_name)}-\d+\.", bill.path.name)
        )


def is_manifest(file: InputFile) -> bool:
    return file.path.name.lower().endswith("manifest.json")


def read_manifests(files: Sequence[InputFile]) -> list[Manifest]:
    """The current manifests. The frozen copy inside each delivery's own folder gives way."""
    listed = {file: keys for file in files if is_manifest(file) and (keys := _listed_keys(file))}
    paths = {file.path for file in listed}
    return [
        _locate_parts(file, keys, files)
        for file, keys in listed.items()
        if file.path.parent.parent / file.path.name not in paths
    ]


def _listed_keys(file: InputFile) -> list[str]:
    try:
        with file.open() as stream:
            content = json.load(stream)
    except (ValueError, *READ_ERRORS):
        if file.path.name.endswith("-Manifest.json"):
            raise GpuledgerError(f"{file} is not a readable manifest. Copy it again.") from None
        return []
    keys = isinstance(content, dict) and (content.get("reportKeys") or content.get("dataFiles"))
    return [str(key) for key in keys] if isinstance(keys, list) else []


def _locate_parts(manifest: InputFile, keys: list[str], files: Sequence[InputFile]) -> Manifest:
    """Keys start at the bucket's root, which a local copy need not have, so match their ends."""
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
        wanted = PurePosixPath(key).parts
        named = [(path, spelling) for path, spelling in candidates if spelling.name == wanted[-1]]
        found = [path for path, spelling in named if spelling.parts[-2:] == wanted[-2:]]
        found.sort(key=lambda path: not path.is_relative_to(folder))
        found += [path for path, spelling in named if spelling.parent == manifest.path.parent]
        if found:
            parts.add(found[0])
        else:
            missing.append(key)
    if missing:
        raise GpuledgerError(
            f"{manifest} lists {len(keys)} files, but only {len(keys) - len(missing)} are present. "
            f"Missing: {missing[0]}. AWS may still be writing this export. Copy the folder again."
        )
    time = _FOLDER_TIME.search(str(PurePosixPath(keys[0]).parent))
    exported_at = datetime.strptime("".join(time.groups()), "%Y%m%d%H%M%S") if time else None
    return Manifest(manifest, frozenset(parts), folder, exported_at)
