"""Brings an export up to date with the warehouse."""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpuledger.models.database import fetch_value, literal
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.base import check_month
from gpuledger.pipelines.export.parts import focus_parts, parquet_parts
from gpuledger.pipelines.export.places import Place
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse

_PARTS = {"parquet": parquet_parts, "focus": focus_parts}
# Only files with such a name are ever removed, whatever the manifest says.
_OWN_NAME = re.compile(r"\w+/(month=[\w-]+/)?(data\.parquet|focus\.csv)")


@dataclass(frozen=True)
class Exported:
    written: int
    unchanged: int
    removed: int

    def __str__(self) -> str:
        return f"{self.written:,} written, {self.unchanged:,} unchanged, {self.removed:,} removed"


def export(
    home: Home, place: Place, file_format: str, month: str | None, progress: Progress
) -> Exported:
    """A manifest beside the files holds the digest of each, so that only changed ones are sent."""
    check_month(month)
    manifest_name = f".gpuledger-{file_format}.json"
    with (
        open_warehouse(home) as warehouse,
        tempfile.TemporaryDirectory(prefix="gpuledger-") as scratch,
    ):
        warehouse.execute(f"set temp_directory = {literal(Path(scratch, 'spill'))}")
        digests = _read_manifest(place, manifest_name)
        of_month = [name for name in digests if month is None or f"/month={month}/" in name]
        has_month = "select count(*) from ledger where month = ?"
        if month and not of_month and not fetch_value(warehouse, has_month, [month]):
            raise GpuledgerError(f"The ledger has nothing for {month}. Nothing was exported.")
        parts = {part.name: part for part in _PARTS[file_format](warehouse, month, progress)}
        changed = [
            part
            for part in parts.values()
            if digests.get(part.name) != part.digest or not place.has(part.name)
        ]
        stale = [name for name in of_month if name not in parts]
        draft = Path(scratch, "file")

        def save_manifest() -> None:
            draft.write_text(json.dumps(digests, indent=1, sort_keys=True))
            place.put(manifest_name, draft)

        if changed or stale:
            # If the export is cut off, the next one must not trust these files.
            digests |= dict.fromkeys((part.name for part in changed), "")
            save_manifest()
            for part in changed:
                warehouse.execute(f"copy ({part.query}) to {literal(draft)} ({part.copy_options})")
                place.put(part.name, draft)
                digests[part.name] = part.digest
            for name in stale:
                place.remove(name)
                del digests[name]
            save_manifest()
    return Exported(len(changed), len(parts) - len(changed), len(stale))


def _read_manifest(place: Place, name: str) -> dict[str, str]:
    """Without one that can be read, every file is written again."""
    try:
        listed = json.loads(place.read(name)) if place.has(name) else {}
        return {file: digest for file, digest in listed.items() if _OWN_NAME.fullmatch(file)}
    except (ValueError, AttributeError):
        return {}
