"""Stores the bill files that count, and keeps the versions that they replace for `forget`."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from gpuledger.collectors.billing.manifests import Manifest
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import LoadMode
from gpuledger.models.database import Connection, literal, read_parquet
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.pipelines.ingest.bill_choice import BillChoice, with_total
from gpuledger.pipelines.ingest.bill_overlap import (
    BillFile,
)
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import (
    Store,
    StoredFile,
    is_whole,
    replacers_of,
    write_parquet,
)


class BillVersions:
    def __init__(self, store: Store, connection: Connection, scratch: Path) -> None:
        self._store, self._connection, self._scratch = store, connection, scratch
        self._new_files: defaultdict[str, list[StoredFile]] = defaultdict(list)
        self._unseen_sources: set[str] = set()
        self.spared_ids: set[str] = set()
        """Loads of other days that passed through the path of a file given with --replace."""

    def add(
        self,
        whole: Path,
        source_id: str,
        file: InputFile,
        manifest: Manifest | None,
        is_known: bool,
    ) -> None:
        if not is_known:
            self._unseen_sources.add(source_id)
        lines = read_parquet([whole])
        scopes = self._connection.execute(
            f"select distinct provider, billing_account, month from {lines} order by all"
        ).fetchall()
        for provider, billing_account, month in scopes:
            path = whole
            if len(scopes) > 1:
                account = "null" if billing_account is None else literal(billing_account)
                path = write_parquet(
                    self._connection,
                    f"from {lines} where provider = {literal(provider)} and month = "
                    f"{literal(month)} and billing_account is not distinct from {account}",
                    self._scratch,
                )
            exported_at = manifest.exported_at if manifest else None
            self._new_files[month].append(
                self._store.stage(
                    BILL_LINES,
                    month,
                    path,
                    source_id=source_id,
                    path=str(file.path),
                    manifest=str(manifest.file.path) if manifest else None,
                    exported_at=exported_at.isoformat() if exported_at else None,
                )
            )

    def new_lines(self) -> str:
        files = [file for files in self._new_files.values() for file in files]
        return self._store.select(BILL_LINES, files)

    def settle(self, mode: LoadMode, withdrawn_ids: Collection[str], progress: Progress) -> None:
        """Stores the files that count, and sets aside those that they replace."""
        withdrawn = set(withdrawn_ids)
        for file in self._store.files(BILL_LINES):
            if file.details["source_id"] in withdrawn:
                self._store.remove(file)
        for month, files in sorted(self._new_files.items()):
            self._settle_month(month, files, mode, progress)
        if withdrawn:
            self._bring_back(withdrawn, progress)
        if withdrawn or self._new_files:
            aside = self._store.set_aside
            aside[:] = [file for file in aside if self._store.path(file).exists()]

    def _settle_month(
        self, month: str, files: list[StoredFile], mode: LoadMode, progress: Progress
    ) -> None:
        stored = [self._describe(file, False) for file in self._store.files(BILL_LINES, month)]
        new = [self._describe(file, True) for file in files]
        kept = BillChoice(self._connection, mode, progress).files_that_count(
            stored, new, self._unseen_sources, self.spared_ids
        )
        for bill in stored:
            if bill not in kept:
                self._store.remove(bill.file)
        for bill in kept:
            if bill.is_new:
                self._store.add(bill.file)
        unseen = [bill for bill in new if bill.source_id in self._unseen_sources]
        self._set_aside(month, [bill for bill in stored + unseen if bill not in kept], kept)

    def _set_aside(self, month: str, losers: list[BillFile], kept: list[BillFile]) -> None:
        counting = {bill.source_id for bill in kept}
        decided = {bill.source_id for bill in losers + kept if bill.is_new}
        aside = self._store.set_aside
        aside[:] = [f for f in aside if f.partition != month or _id_of(f) not in decided]
        for bill in losers:
            if bill.source_id not in counting:
                rivals = [each for each in kept if each.is_new or bill.is_new] or kept
                winners = [each for each in rivals if each.shares_accounts(bill)] or rivals
                aside.append(_replaced_by(bill.file, {each.source_id for each in winners}))

    def _bring_back(self, withdrawn: set[str], progress: Progress) -> None:
        """Lets the versions that a withdrawn file had replaced compete again."""
        aside = self._store.set_aside
        gone = [file for file in aside if _id_of(file) in withdrawn]
        aside[:] = [file for file in aside if file not in gone]
        returning: defaultdict[str, list[StoredFile]] = defaultdict(list)
        for position, file in enumerate(aside):
            month, replacers = file.partition, replacers_of(file)
            if not replacers & withdrawn:
                continue
            # What replaced a withdrawn version now stands in its place.
            heirs = {_id_of(each) for each in self._new_files.get(month, ())}
            for each in gone:
                if each.partition == month and _id_of(each) in replacers:
                    heirs |= replacers_of(each) - withdrawn
            aside[position] = file = _replaced_by(file, (replacers - withdrawn) | heirs)
            if not replacers_of(file):
                returning[month].append(file)
        for month, files in sorted(returning.items()):
            self._offer(month, files, progress)

    def _offer(self, month: str, files: list[StoredFile], progress: Progress) -> None:
        stored = [file for file in files if is_whole(self._store.path(file))]
        self._unseen_sources.update(map(_id_of, stored))
        try:
            self._settle_month(month, stored, "auto", progress)
        except GpuledgerError as error:
            progress.warn(f"No earlier version of the bill comes back. {error}")
        for file in files:
            if file in self._store.live:
                bill = [self._describe(file, False)]
                progress.note(f"{with_total(bill)} counts again for {month}.")
            elif file not in stored:
                progress.warn(
                    f"{file.details['path']} is an earlier version of {month} that is no longer "
                    "stored. To make it count, load it again with --replace."
                )

    def _describe(self, file: StoredFile, is_new: bool) -> BillFile:
        return BillFile.of(self._connection, file, self._store.path(file), is_new)


def _id_of(file: StoredFile) -> str:
    return file.details["source_id"] or ""


def _replaced_by(file: StoredFile, source_ids: Collection[str]) -> StoredFile:
    return replace(file, details={**file.details, "replaced_by": " ".join(sorted(source_ids))})
