"""Decides whether a month's bill files add up, or are versions of which only one counts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import PurePath

from gpuledger.collectors.parsing.conversions import ROUNDED_ID
from gpuledger.collectors.parsing.reader import LoadMode
from gpuledger.models.database import Connection
from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.ingest.bill_overlap import (
    BillFile,
    Overlap,
    are_equal,
    names_resources,
    overlaps,
    shared_corrections,
)
from gpuledger.pipelines.progress import Progress


class BillChoice:
    def __init__(self, connection: Connection, mode: LoadMode, progress: Progress) -> None:
        self._connection, self._mode, self._progress = connection, mode, progress

    def files_that_count(
        self,
        stored: list[BillFile],
        new: list[BillFile],
        unseen_ids: set[str],
        spared_ids: set[str],
    ) -> list[BillFile]:
        """Of one month. `unseen_ids` were never loaded, and --replace keeps `spared_ids`."""
        month = new[0].file.partition
        kept = list(stored)
        if self._mode == "replace":
            is_whole_bill = not all(map(_is_loose_correction, new))
            old = [
                bill
                for bill in stored
                if any(map(bill.shares_accounts, new))
                and (is_whole_bill or bill.is_only_corrections)
                and bill.source_id not in spared_ids
            ]
            kept = [bill for bill in stored if bill not in old]
            if old:
                self._progress.note(f"{_names(old)} no longer counts for {month}: it was replaced.")
        corrections = [bill for bill in kept + new if _is_loose_correction(bill)]
        kept = [bill for bill in kept if bill not in corrections]
        for delivery in self._deliveries([bill for bill in new if bill not in corrections]):
            if self._mode != "auto" or {bill.source_id for bill in delivery} & unseen_ids:
                kept = self._admit(delivery, kept)
        for bill in corrections:
            kept = self._admit_corrections(bill, kept)
        return kept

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
        yield from sorted(deliveries, key=_recency, reverse=True)

    def _admit(self, delivery: list[BillFile], kept: list[BillFile]) -> list[BillFile]:
        month = delivery[0].file.partition
        neighbours = [bill for bill in kept if bill.may_share_lines(delivery[0])]
        same = [
            (a, b) for a in delivery for b in neighbours if are_equal(self._connection, [a], [b])
        ]
        if same and (self._mode == "add" or not delivery[0].file.details["manifest"]):
            delivery = [bill for bill in delivery if all(bill is not a for a, _ in same)]
        if self._mode == "add" or not delivery:
            return kept + delivery

        # A manifest lists a whole month, so any other file for its accounts is a rival version.
        covered = [
            bill
            for bill in neighbours
            if _has_manifest([bill, *delivery]) and any(map(bill.shares_accounts, delivery))
        ]
        unsure = [bill for bill in neighbours if bill not in covered]
        overlapping = self._overlap_of_each(unsure, delivery)
        rivals = [bill for bill in neighbours if bill in covered or bill in overlapping]
        rivals += self._versions_under_other_accounts(delivery, kept)
        if not rivals:
            if neighbours:
                self._progress.note(
                    f"{_names(delivery)} covers other resource-hours of {month} than "
                    f"{_names(neighbours)}, so they were added up."
                )
            return kept + delivery
        has_manifest = _has_manifest(delivery) or _has_manifest(rivals)
        contested = (
            delivery if has_manifest else list(self._overlap_of_each(delivery, rivals)) or delivery
        )
        others = [bill for bill in delivery if bill not in contested]
        if are_equal(self._connection, contested, rivals):
            return kept + others
        if not has_manifest and (
            Overlap.PARTIAL in overlaps(self._connection, [contested], [rivals]).values()
            or _is_shifted(contested, rivals)
        ):
            raise _cannot_tell(contested, rivals, "share some resource-hours but not others")
        is_newer, reason = _rank(contested, rivals)
        winner, loser = (contested, rivals) if is_newer else (rivals, contested)
        self._progress.note(
            f"{with_total(winner)} was taken as the newer version of "
            f"{month}, since it {reason}. {_names(loser)} ({_billed(loser)}) does not count."
        )
        if names_resources(loser) and not names_resources(winner):
            self._progress.warn(
                f"{_names(winner)} names no resources, so no run can be matched to it. To go back "
                f"to {_names(loser)}, load it again with --replace."
            )
        elif _total(winner) < _total(loser) and 2 * _lines(winner) < _lines(loser):
            self._progress.warn(
                f"{_names(winner)} has under half the lines of the version that it replaces. If "
                f"it is only an extract, load {_names(loser)} again with --replace."
            )
        return [bill for bill in kept + delivery if bill not in loser]

    def _admit_corrections(self, bill: BillFile, kept: list[BillFile]) -> list[BillFile]:
        """A file of refunds adds to the bill, unless its lines are in the bill already."""
        others = [other for other in kept if other.may_share_lines(bill)]
        if not bill.is_new:
            # A newer version of the bill may have restated the amounts.
            versions = [other for other in others if other.is_new and self._mode != "add"]
            repeats = shared_corrections(self._connection, bill, versions, by_amount=False)
        elif self._mode == "add":
            is_copy = any(are_equal(self._connection, [bill], [other]) for other in others)
            return kept if is_copy else [*kept, bill]
        else:
            repeats = shared_corrections(self._connection, bill, others, by_amount=True)
        if repeats == bill.lines:
            self._progress.note(
                f"{_names([bill])} does not count: the bill has its corrections already."
            )
            return kept
        if bill.is_new:
            for earlier in filter(_is_loose_correction, others):
                if shared_corrections(self._connection, earlier, [bill], True) == earlier.lines:
                    rest = [other for other in kept if other is not earlier]
                    return self._admit_corrections(bill, rest)
                if earlier.origin == bill.origin:
                    raise _cannot_tell([bill], [earlier], "are corrections under one file name")
        if repeats:
            raise _cannot_tell([bill], others, "share some corrections but not others")
        if bill.is_new and others:
            self._progress.note(
                f"{_names([bill])} has only corrections, so it was added to the bill."
            )
        return [*kept, bill]

    def _versions_under_other_accounts(
        self, delivery: list[BillFile], kept: list[BillFile]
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
        is_restatement = _recency(repeats)[1] != _recency(delivery)[1]
        self._progress.warn(
            f"{_names(delivery)} and {_names(repeats)} bill the same resource-hours to different "
            + (
                "accounts. Only one is invoiced, so they were taken as versions; --add keeps both."
                if is_restatement
                else "accounts, and were added up. Check that neither account id was altered."
            )
        )
        return repeats if is_restatement else []

    def _overlap_of_each(
        self, bills: list[BillFile], others: list[BillFile]
    ) -> dict[BillFile, Overlap]:
        """The files that overlap `others`, taken as one group."""
        found = overlaps(self._connection, [[bill] for bill in bills], [others])
        return {bills[position]: overlap for (position, _), overlap in sorted(found.items())}

    def _has_clash(self, bills: list[BillFile]) -> bool:
        each = [[bill] for bill in bills]
        return len(bills) > 1 and any(a != b for a, b in overlaps(self._connection, each, each))


def _has_manifest(bills: list[BillFile]) -> bool:
    return any(bill.file.details["manifest"] for bill in bills)


def _is_loose_correction(bill: BillFile) -> bool:
    return bill.is_only_corrections and not _has_manifest([bill])


def _has_usage(bills: list[BillFile]) -> bool:
    return any(bill.has_usage for bill in bills)


def _usage_span(bills: list[BillFile]) -> tuple[datetime, datetime]:
    dated = [bill for bill in bills if bill.has_usage] or bills
    return min(bill.first_usage for bill in dated), max(bill.last_usage for bill in dated)


def _period(bills: list[BillFile]) -> timedelta:
    return max(bills, key=lambda bill: (bill.has_usage, bill.lines)).period


def _recency(bills: list[BillFile]) -> tuple[datetime, bool, datetime]:
    return (
        max(bill.exported_at or datetime.min for bill in bills),
        any(bill.has_invoice for bill in bills),
        _usage_span(bills)[1],
    )


def _is_shifted(these: list[BillFile], those: list[BillFile]) -> bool:
    """One starts earlier and the other ends later, so neither can replace the other."""
    if not (_has_usage(these) and _has_usage(those)):
        return False
    (first_a, last_a), (first_b, last_b) = sorted(map(_usage_span, (these, those)))
    if _period(these) != _period(those):
        # A daily or monthly line starts before the first hour that it bills.
        longest = max(_period(these), _period(those))
        day = 1 if longest >= timedelta(days=28) else first_b.day
        if longest >= timedelta(days=1):
            first_b = datetime(first_b.year, first_b.month, day)
    return first_a < first_b and last_a < last_b


def _rank(incoming: list[BillFile], rivals: list[BillFile]) -> tuple[bool, str]:
    """Whether the incoming version is the newer one, and the reason for the message."""
    ours, theirs = _recency(incoming), _recency(rivals)
    is_same_money = abs(_total(incoming) - _total(rivals)) < Decimal("0.01")
    if _has_usage(incoming) != _has_usage(rivals) and not _has_manifest(incoming + rivals):
        return _has_usage(incoming), "has the usage too"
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


def with_total(bills: list[BillFile]) -> str:
    return f"{_names(bills)} ({_billed(bills)} billed)"
