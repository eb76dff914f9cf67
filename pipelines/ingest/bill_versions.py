"""Decides whether files of a bill are parts, which add up, or versions, of which one counts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path, PurePath

from gpuledger.collectors.billing.manifests import Manifest
from gpuledger.collectors.parsing.conversions import ROUNDED_ID
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import LoadMode
from gpuledger.models.database import Connection, literal, read_parquet
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.pipelines.ingest.bill_overlap import (
    Overlap,
    Part,
    are_equal,
    is_standard_export,
    overlaps,
)
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import Store, StoredFile, write_parquet


class BillVersions:
    def __init__(self, store: Store, connection: Connection, scratch: Path) -> None:
        self._store, self._connection, self._scratch = store, connection, scratch
        self._new_files: defaultdict[str, list[StoredFile]] = defaultdict(list)
        self._unseen_sources: set[str] = set()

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

    def settle(self, mode: LoadMode, progress: Progress) -> None:
        """Puts the parts that count into the store, and takes out those that they replace."""
        for month, files in sorted(self._new_files.items()):
            stored = [self._describe(file, False) for file in self._store.files(BILL_LINES, month)]
            new = [self._describe(file, True) for file in files]
            kept = list(stored)
            if mode == "replace":
                old = [part for part in stored if any(map(part.shares_accounts, new))]
                kept = [part for part in stored if part not in old]
                if old:
                    progress.note(f"{_names(old)} no longer counts for {month}: it was replaced.")
            for delivery in self._deliveries(new):
                sources = {part.file.details["source_id"] for part in delivery}
                if mode != "auto" or sources & self._unseen_sources:
                    kept = self._admit(delivery, kept, mode, progress)
            for part in stored:
                if part not in kept:
                    self._store.remove(part.file)
            for part in kept:
                if part.is_new:
                    self._store.add(part.file)

    def _deliveries(self, parts: list[Part]) -> Iterator[list[Part]]:
        """Files belong together if a manifest lists them, or one folder has them with no clash."""
        groups = defaultdict(list)
        for part in parts:
            place = part.file.details["manifest"] or part.origin.parent
            groups[part.provider, part.billing_account, part.cost_type, place].append(part)
        deliveries = []
        for group in groups.values():
            if group[0].file.details["manifest"] or not self._has_clash(group):
                deliveries.append(group)
            else:
                deliveries += [[part] for part in group]
        # Newest first, so that two older versions which cannot be ranked never need to be.
        yield from sorted(deliveries, key=_age, reverse=True)

    def _admit(
        self, delivery: list[Part], kept: list[Part], mode: LoadMode, progress: Progress
    ) -> list[Part]:
        month = delivery[0].file.partition
        neighbours = [part for part in kept if part.may_share_lines(delivery[0])]
        same = [
            (a, b) for a in delivery for b in neighbours if are_equal(self._connection, [a], [b])
        ]
        if same and (mode == "add" or not delivery[0].file.details["manifest"]):
            delivery = [part for part in delivery if all(part is not a for a, _ in same)]
        if mode == "add" or not delivery:
            return kept + delivery

        # A manifest vouches for a whole month, so whatever else covers its accounts is a rival.
        covered = [
            part
            for part in neighbours
            if _is_listed([part, *delivery]) and any(map(part.shares_accounts, delivery))
        ]
        unsure = [part for part in neighbours if part not in covered]
        overlapping = self._overlap_of_each(unsure, delivery)
        rivals = [part for part in neighbours if part in covered or part in overlapping]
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
        others = [part for part in delivery if part not in contested]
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
        if 2 * sum(part.lines for part in winner) < sum(part.lines for part in loser):
            progress.warn(
                f"{_names(winner)} has under half the lines of the version that it replaces. If "
                f"it is only an extract, load {_names(loser)} again with --replace."
            )
        return [part for part in kept + delivery if part not in loser]

    def _versions_under_other_accounts(
        self, delivery: list[Part], kept: list[Part], progress: Progress
    ) -> list[Part]:
        """One resource-hour is billed once, so equal ones mean that an account id was altered."""
        strangers = [
            part
            for part in kept
            if part.is_same_kind(delivery[0]) and not part.may_share_lines(delivery[0])
        ]
        found = self._overlap_of_each(strangers, delivery)
        twins = [part for part, overlap in found.items() if overlap is Overlap.SAME_HOURS]
        if not twins:
            return []
        if any(re.fullmatch(ROUNDED_ID, p.billing_account or "", re.I) for p in twins + delivery):
            return twins
        is_restatement = _age(twins)[1] != _age(delivery)[1]
        progress.warn(
            f"{_names(delivery)} and {_names(twins)} bill the same resource-hours to different "
            + (
                "accounts. Only one is invoiced, so they were taken as versions; --add keeps both."
                if is_restatement
                else "accounts, and were added up. Check that neither account id was altered."
            )
        )
        return twins if is_restatement else []

    def _describe(self, file: StoredFile, is_new: bool) -> Part:
        return Part.of(self._connection, file, self._store.path(file), is_new)

    def _overlap_of_each(self, parts: list[Part], others: list[Part]) -> dict[Part, Overlap]:
        """The parts that overlap the others, taken together."""
        found = overlaps(self._connection, [[part] for part in parts], [others])
        return {parts[position]: overlap for (position, _), overlap in sorted(found.items())}

    def _has_clash(self, parts: list[Part]) -> bool:
        each = [[part] for part in parts]
        return len(parts) > 1 and any(a != b for a, b in overlaps(self._connection, each, each))


def _is_listed(parts: list[Part]) -> bool:
    return any(part.file.details["manifest"] for part in parts)


def _age(parts: list[Part]) -> tuple[datetime, bool, datetime]:
    return (
        max(part.exported_at or datetime.min for part in parts),
        any(part.has_invoice for part in parts),
        max(part.last_usage for part in parts),
    )


def _is_shifted(these: list[Part], those: list[Part]) -> bool:
    """Each has usage that the other lacks at one end, so neither can replace the other."""
    (first_a, last_a), (first_b, last_b) = sorted(
        (min(part.first_usage for part in parts), max(part.last_usage for part in parts))
        for parts in (these, those)
    )
    return first_a < first_b and last_a < last_b


def _rank(incoming: list[Part], rivals: list[Part]) -> tuple[bool, str]:
    """Whether the incoming version is the newer one, and how the newer one was told."""
    ours, theirs = _age(incoming), _age(rivals)
    if is_standard_export(incoming) != is_standard_export(rivals):
        detailed, standard = (theirs, ours) if is_standard_export(incoming) else (ours, theirs)
        if detailed[2] >= standard[2]:
            return detailed is ours, "names the resources"
    if datetime.min not in (ours[0], theirs[0]) and ours[0] != theirs[0]:
        return ours[0] > theirs[0], "was exported later"
    if ours[1] != theirs[1]:
        return ours[1], "has an invoice id"
    if ours[2] != theirs[2]:
        return ours[2] > theirs[2], "has later usage"
    if not any(part.is_new for part in rivals):
        return True, "was loaded later"
    raise _cannot_tell(incoming, rivals, "are versions of one bill, and neither looks newer")


def _cannot_tell(these: list[Part], those: list[Part], problem: str) -> GpuledgerError:
    return GpuledgerError(
        f"For {these[0].provider} {these[0].file.partition}, {_names(these)} ({_billed(these)} "
        f"billed) and {_names(those)} ({_billed(those)}) {problem}. Ingest the one that counts "
        "by itself with --replace, or use --add if they are parts that add up."
    )


def _names(parts: list[Part]) -> str:
    more = f" and {len(parts) - 1} more" if len(parts) > 1 else ""
    return f"{PurePath(*parts[0].origin.parts[-2:])}{more}"


def _billed(parts: list[Part]) -> str:
    return f"{sum(part.billed for part in parts):,.2f}"
