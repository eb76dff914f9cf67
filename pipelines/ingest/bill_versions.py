"""Decides whether a month's bill files add up, or are versions of which only one counts."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path, PurePath

from gpuledger.collectors.billing.manifests import Manifest
from gpuledger.collectors.parsing.conversions import ROUNDED_ID
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import LoadMode
from gpuledger.models.database import Connection, literal, read_parquet
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.pipelines.ingest.bill_overlap import (
    BillFile,
    Overlap,
    are_equal,
    names_resources,
    overlaps,
    shared_corrections,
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
        kept = list(stored)
        if mode == "replace":
            is_whole_bill = not all(map(_is_loose_correction, new))
            old = [
                bill
                for bill in stored
                if any(map(bill.shares_accounts, new))
                and (is_whole_bill or bill.is_only_corrections)
                and _id_of(bill.file) not in self.spared_ids
            ]
            kept = [bill for bill in stored if bill not in old]
            if old:
                progress.note(f"{_names(old)} no longer counts for {month}: it was replaced.")
        corrections = [bill for bill in kept + new if _is_loose_correction(bill)]
        kept = [bill for bill in kept if bill not in corrections]
        for delivery in self._deliveries([bill for bill in new if bill not in corrections]):
            if mode != "auto" or {_id_of(bill.file) for bill in delivery} & self._unseen_sources:
                kept = self._admit(delivery, kept, mode, progress)
        for bill in corrections:
            kept = self._admit_corrections(bill, kept, mode, progress)
        for bill in stored:
            if bill not in kept:
                self._store.remove(bill.file)
        for bill in kept:
            if bill.is_new:
                self._store.add(bill.file)
        unseen = [bill for bill in new if _id_of(bill.file) in self._unseen_sources]
        self._set_aside(month, [bill for bill in stored + unseen if bill not in kept], kept)

    def _set_aside(self, month: str, losers: list[BillFile], kept: list[BillFile]) -> None:
        counting = {_id_of(bill.file) for bill in kept}
        decided = {_id_of(bill.file) for bill in losers + kept if bill.is_new}
        aside = self._store.set_aside
        aside[:] = [f for f in aside if f.partition != month or _id_of(f) not in decided]
        for bill in losers:
            if _id_of(bill.file) not in counting:
                rivals = [each for each in kept if each.is_new or bill.is_new] or kept
                winners = [each for each in rivals if each.shares_accounts(bill)] or rivals
                aside.append(_replaced_by(bill.file, {_id_of(each.file) for each in winners}))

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
                progress.note(f"{_names(bill)} ({_billed(bill)} billed) counts again for {month}.")
            elif file not in stored:
                progress.warn(
                    f"{file.details['path']} is an earlier version of {month} that is no longer "
                    "stored. To make it count, load it again with --replace."
                )

    def _deliveries(self, bills: list[BillFile]) -> Iterator[list[BillFile]]:
        """A delivery is the files that one manifest lists, or one folder's if none overlap."""
        groups = defaultdict(list)
        for bill in bills:
            place = bill.file.details["manifest"] or bill.origin.parent
            groups[bill.provider, bill.billing_account, bill.cost_type, bill.format, place].append(
                bill
            )
        deliveries = []
        for group in groups.values():
            if group[0].file.details["manifest"] or not self._has_clash(group):
                deliveries.append(group)
            else:
                deliveries += [[bill] for bill in group]
        # Newest first, so that two older versions never have to be ranked against each other.
        yield from sorted(deliveries, key=_age, reverse=True)

    def _admit(
        self, delivery: list[BillFile], kept: list[BillFile], mode: LoadMode, progress: Progress
    ) -> list[BillFile]:
        month = delivery[0].file.partition
        neighbours = [bill for bill in kept if bill.may_share_lines(delivery[0])]
        same = [
            (a, b) for a in delivery for b in neighbours if are_equal(self._connection, [a], [b])
        ]
        if same and (mode == "add" or not delivery[0].file.details["manifest"]):
            delivery = [bill for bill in delivery if all(bill is not a for a, _ in same)]
        if mode == "add" or not delivery:
            return kept + delivery

        # A manifest lists a whole month, so any other file for its accounts is a rival version.
        covered = [
            bill
            for bill in neighbours
            if _is_listed([bill, *delivery]) and any(map(bill.shares_accounts, delivery))
        ]
        unsure = [bill for bill in neighbours if bill not in covered]
        overlapping = self._overlap_of_each(unsure, delivery)
        rivals = [bill for bill in neighbours if bill in covered or bill in overlapping]
        rivals += self._versions_under_other_accounts(delivery, kept, progress)
        if not rivals:
            if neighbours:
                progress.note(
                    f"{_names(delivery)} covers other resource-hours of {month} than "
                    f"{_names(neighbours)}, so they were added up."
                )
            return kept + delivery
        is_listed = _is_listed(delivery) or _is_listed(rivals)
        contested = (
            delivery if is_listed else list(self._overlap_of_each(delivery, rivals)) or delivery
        )
        others = [bill for bill in delivery if bill not in contested]
        if are_equal(self._connection, contested, rivals):
            return kept + others
        if not is_listed and (
            Overlap.PARTIAL in overlaps(self._connection, [contested], [rivals]).values()
            or _is_shifted(contested, rivals)
        ):
            raise _cannot_tell(contested, rivals, "share some resource-hours but not others")
        is_newer, reason = _rank(contested, rivals)
        winner, loser = (contested, rivals) if is_newer else (rivals, contested)
        progress.note(
            f"{_names(winner)} ({_billed(winner)} billed) was taken as the newer version of "
            f"{month}, since it {reason}. {_names(loser)} ({_billed(loser)}) does not count."
        )
        if names_resources(loser) and not names_resources(winner):
            progress.warn(
                f"{_names(winner)} names no resources, so no run can be matched to it. To go back "
                f"to {_names(loser)}, load it again with --replace."
            )
        elif _total(winner) < _total(loser) and 2 * _lines(winner) < _lines(loser):
            progress.warn(
                f"{_names(winner)} has under half the lines of the version that it replaces. If "
                f"it is only an extract, load {_names(loser)} again with --replace."
            )
        return [bill for bill in kept + delivery if bill not in loser]

    def _admit_corrections(
        self, bill: BillFile, kept: list[BillFile], mode: LoadMode, progress: Progress
    ) -> list[BillFile]:
        """A file of refunds adds to the bill, unless its lines are in the bill already."""
        others = [other for other in kept if other.may_share_lines(bill)]
        if not bill.is_new:
            # A newer version of the bill may have restated the amounts.
            versions = [other for other in others if other.is_new and mode != "add"]
            repeats = shared_corrections(self._connection, bill, versions, by_amount=False)
        elif mode == "add":
            is_copy = any(are_equal(self._connection, [bill], [other]) for other in others)
            return kept if is_copy else [*kept, bill]
        else:
            repeats = shared_corrections(self._connection, bill, others, by_amount=True)
        if repeats == bill.lines:
            progress.note(f"{_names([bill])} does not count: the bill has its corrections already.")
            return kept
        if bill.is_new:
            for earlier in filter(_is_loose_correction, others):
                if shared_corrections(self._connection, earlier, [bill], True) == earlier.lines:
                    rest = [other for other in kept if other is not earlier]
                    return self._admit_corrections(bill, rest, mode, progress)
                if earlier.origin == bill.origin:
                    raise _cannot_tell([bill], [earlier], "are corrections under one file name")
        if repeats:
            raise _cannot_tell([bill], others, "share some corrections but not others")
        if bill.is_new and others:
            progress.note(f"{_names([bill])} has only corrections, so it was added to the bill.")
        return [*kept, bill]

    def _versions_under_other_accounts(
        self, delivery: list[BillFile], kept: list[BillFile], progress: Progress
    ) -> list[BillFile]:
        """A resource-hour is billed once, so a repeat under another account means an altered id."""
        other_accounts = [
            bill
            for bill in kept
            if bill.is_same_kind(delivery[0]) and not bill.may_share_lines(delivery[0])
        ]
        found = self._overlap_of_each(other_accounts, delivery)
        repeats = [bill for bill, overlap in found.items() if overlap is Overlap.SAME_HOURS]
        if not repeats:
            return []
        if any(re.fullmatch(ROUNDED_ID, p.billing_account or "", re.I) for p in repeats + delivery):
            return repeats
        is_restatement = _age(repeats)[1] != _age(delivery)[1]
        progress.warn(
            f"{_names(delivery)} and {_names(repeats)} bill the same resource-hours to different "
            + (
                "accounts. Only one is invoiced, so they were taken as versions; --add keeps both."
                if is_restatement
                else "accounts, and were added up. Check that neither account id was altered."
            )
        )
        return repeats if is_restatement else []

    def _describe(self, file: StoredFile, is_new: bool) -> BillFile:
        return BillFile.of(self._connection, file, self._store.path(file), is_new)

    def _overlap_of_each(
        self, bills: list[BillFile], others: list[BillFile]
    ) -> dict[BillFile, Overlap]:
        """The files that overlap `others`, taken as one group."""
        found = overlaps(self._connection, [[bill] for bill in bills], [others])
        return {bills[position]: overlap for (position, _), overlap in sorted(found.items())}

    def _has_clash(self, bills: list[BillFile]) -> bool:
        each = [[bill] for bill in bills]
        return len(bills) > 1 and any(a != b for a, b in overlaps(self._connection, each, each))


def _id_of(file: StoredFile) -> str:
    return file.details["source_id"] or ""


def _replaced_by(file: StoredFile, source_ids: Collection[str]) -> StoredFile:
    return replace(file, details={**file.details, "replaced_by": " ".join(sorted(source_ids))})


def _is_listed(bills: list[BillFile]) -> bool:
    return any(bill.file.details["manifest"] for bill in bills)


def _is_loose_correction(bill: BillFile) -> bool:
    return bill.is_only_corrections and not _is_listed([bill])


def _period(bills: list[BillFile]) -> timedelta:
    return max(bills, key=lambda bill: bill.lines).period


def _age(bills: list[BillFile]) -> tuple[datetime, bool, datetime]:
    return (
        max(bill.exported_at or datetime.min for bill in bills),
        any(bill.has_invoice for bill in bills),
        max(bill.last_usage for bill in bills),
    )


def _is_shifted(these: list[BillFile], those: list[BillFile]) -> bool:
    """One starts earlier and the other ends later, so neither can replace the other."""
    (first_a, last_a), (first_b, last_b) = sorted(
        (min(bill.first_usage for bill in bills), max(bill.last_usage for bill in bills))
        for bills in (these, those)
    )
    if _period(these) != _period(those):
        # A daily or monthly line starts before the first hour that it bills.
        longest = max(_period(these), _period(those))
        day = 1 if longest >= timedelta(days=28) else first_b.day
        if longest >= timedelta(days=1):
            first_b = datetime(first_b.year, first_b.month, day)
    return first_a < first_b and last_a < last_b


def _rank(incoming: list[BillFile], rivals: list[BillFile]) -> tuple[bool, str]:
    """Whether the incoming version is the newer one, and the reason for the message."""
    ours, theirs = _age(incoming), _age(rivals)
    is_same_money = abs(_total(incoming) - _total(rivals)) < Decimal("0.01")
    if names_resources(incoming) != names_resources(rivals):
        fine, coarse = (ours, theirs) if names_resources(incoming) else (theirs, ours)
        # Google writes its standard and detailed exports side by side, so neither is newer.
        is_google = {bill.format for bill in incoming + rivals} == {"gcp"}
        if is_same_money or (is_google and fine[2] >= coarse[2]):
            return fine is ours, "names the resources"
    elif is_same_money and ours[1] == theirs[1] and _is_other_grain(incoming, rivals):
        return _period(incoming) < _period(rivals), "has the same total in shorter periods"
    if datetime.min not in (ours[0], theirs[0]) and ours[0] != theirs[0]:
        return ours[0] > theirs[0], "was exported later"
    if ours[1] != theirs[1]:
        return ours[1], "has an invoice id"
    if ours[2] != theirs[2]:
        return ours[2] > theirs[2], "has later usage"
    if not any(bill.is_new for bill in rivals):
        return True, "was loaded later"
    if is_same_money and incoming[0].format != rivals[0].format:
        return _lines(incoming) > _lines(rivals), "has the same total in another format"
    raise _cannot_tell(incoming, rivals, "are versions of one bill, and neither looks newer")


def _is_other_grain(these: list[BillFile], those: list[BillFile]) -> bool:
    """A hand-kept file has no grain: a changed period there is an edit."""
    is_hand_kept = all(bill.format == "costs" for bill in these + those)
    return _period(these) != _period(those) and not is_hand_kept


def _cannot_tell(these: list[BillFile], those: list[BillFile], problem: str) -> GpuledgerError:
    return GpuledgerError(
        f"For {these[0].provider} {these[0].file.partition}, {_names(these)} ({_billed(these)} "
        f"billed) and {_names(those)} ({_billed(those)}) {problem}. Ingest the one that counts "
        "by itself with --replace, or use --add if they add up to one bill."
    )


def _names(bills: list[BillFile]) -> str:
    more = f" and {len(bills) - 1} more" if len(bills) > 1 else ""
    return f"{PurePath(*bills[0].origin.parts[-2:])}{more}"


def _lines(bills: list[BillFile]) -> int:
    return sum(bill.lines for bill in bills)


def _total(bills: list[BillFile]) -> Decimal:
    return sum((bill.billed for bill in bills), Decimal(0))


def _billed(bills: list[BillFile]) -> str:
    return f"{_total(bills):,.2f}"
