"""What the sensors watch: the sources' files, and each month's bill."""

import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from gpuledger.collectors.clients.buckets import open_bucket
from gpuledger.collectors.collector import Pull
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.base import Source
from gpuledger.models.settings.sources import AwsBillSource, FileSource
from gpuledger.pipelines.ingest.collect import sources_of
from gpuledger.pipelines.ingest.load import files_under
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse


def file_digests(home: Home, progress: Progress) -> Iterator[tuple[str, str]]:
    """A digest of each file source's listing. Live sources change all the time, so have none."""
    for name, source in sources_of(home).items():
        try:
            listing = _listing(home, name, source, progress)
        except (GpuledgerError, OSError) as error:
            progress.warn(f"{name}: {error}")
            continue
        if listing:
            yield name, hashlib.sha256(repr(listing).encode()).hexdigest()[:16]


def _listing(home: Home, name: str, source: Source, progress: Progress) -> list[object]:
    now = datetime.now(UTC).replace(tzinfo=None)
    pull = Pull(name, None, home.cache, home.folder, now, progress.note, progress.warn)
    if isinstance(source, AwsBillSource):
        return list(open_bucket(source.path, source, pull).list())
    if not isinstance(source, FileSource):
        return []
    listing: list[object] = []
    for file in files_under(home, [pull.path(source.path)]):
        # A file inside an archive has no path on disk, so use the archive's.
        on_disk = next(
            Path(each) for each in (file.path, *file.path.parents) if Path(each).exists()
        )
        listing.append((str(file.path), on_disk.stat().st_size, on_disk.stat().st_mtime_ns))
    return listing


def bill_digests(home: Home) -> dict[str, str]:
    with open_warehouse(home) as warehouse:
        query = """
            select month, concat_ws(' ', count(*), sum(billed_cost), sum(effective_cost))
            from billing_lines group by month
        """
        return dict(warehouse.execute(query).fetchall())


def latest_revisions(home: Home) -> dict[str, int]:
    with open_warehouse(home) as warehouse:
        query = "select month, revision from closed_months where is_latest"
        return dict(warehouse.execute(query).fetchall())
