"""Decides whether files of a bill are parts, which add up, or versions, of which one counts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto
from itertools import combinations
from pathlib import Path, PurePath

from gpuledger.collectors.billing.manifests import Manifest
from gpuledger.collectors.files import InputFile
from gpuledger.collectors.reader import LoadMode
from gpuledger.models.database import Connection, fetch_rows, fetch_value, literal, read_parquet
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.store import Store, StoredFile, write_parquet


class _Overlap(Enum):
    NONE = auto()
    PARTIAL = auto()
    SAME_HOURS = auto()


@dataclass(frozen=True)
class _Part:
    """One file's lines for one provider, billing account and invoice month."""

    file: StoredFile
    path: Path
    is_new: bool
    provider: str
    billing_account: str | None
    format: str
    accounts: frozenset[str | None]
    exported_at: datetime | None
    has_invoice: bool
    first_usage: datetime
    last_usage: datetime
    billed: Decimal
    lines: int

    @property
    def origin(self) -> PurePath:
        return PurePath(self.file.details["path"] or "")

    def may_share_lines(self, other: "_Part") -> bool:
        payers = {self.billing_account, other.billing_account}
        return self.provider == other.provider and (len(payers) == 1 or None in payers)

    def shares_accounts(self, other: "_Part") -> bool:
        accounts = self.accounts | other.accounts
        return self.may_share_lines(other) and (
            None in accounts or bool(self.accounts & other.accounts)
        )


class BillVersions:
    def __init__(self, store: Store, connection: Connection, scratch: Path) -> None:
        self._store, self._connection, self._scratch = store, connection, scratch
        self._new_files: defaultdict[str, list[StoredFile]] = defaultdict(list)
        self._unseen_sources: set[str] = set()

    def add(
        self, query: str, source_id: str, file: InputFile, manifest: Manifest | None, is_known: bool
    ) -> None:
        if not is_known:
            self._unseen_sources.add(source_id)
        whole = write_parquet(self._connection, query, self._scratch)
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
                    progress.note(f"{_names(old)} no longer counts for {month} (--replace).")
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

    def _deliveries(self, parts: list[_Part]) -> Iterator[list[_Part]]:
        """Files belong together if a manifest lists them, or one folder has them with no clash."""
        groups = defaultdict(list)
        for part in parts:
            place = part.file.details["manifest"] or part.origin.parent
            groups[part.provider, part.billing_account, place].append(part)
        deliveries = []
        for group in groups.values():
            if group[0].file.details["manifest"] or all(
                self._overlap([a], [b]) is _Overlap.NONE for a, b in combinations(group, 2)
            ):
                deliveries.append(group)
            else:
                deliveries += [[part] for part in group]
        # Newest first, so that two older versions which cannot be ranked never need to be.
        yield from sorted(deliveries, key=_age, reverse=True)

    def _admit(
        self, delivery: list[_Part], kept: list[_Part], mode: LoadMode, progress: Progress
    ) -> list[_Part]:
        month = delivery[0].file.partition
        neighbours = [part for part in kept if part.may_share_lines(delivery[0])]
        same = [(a, b) for a in delivery for b in neighbours if self._are_equal([a], [b])]
        if same and (mode == "add" or not delivery[0].file.details["manifest"]):
            delivery = [part for part in delivery if all(part is not a for a, _ in same)]
        if mode == "add" or not delivery:
            return kept + delivery

        # A manifest vouches for a whole month, so whatever else covers its accounts is a rival.
        rivals = [
            part
            for part in neighbours
            if (
                (_is_listed([part]) or _is_listed(delivery))
                and any(map(part.shares_accounts, delivery))
            )
            or self._overlap([part], delivery) is not _Overlap.NONE
        ]
        rivals += self._versions_under_other_accounts(delivery, kept, progress)
        if not rivals:
            if neighbours:
                progress.note(
                    f"{_names(delivery)} covers other resource-hours of {month} than "
                    f"{_names(neighbours)}, so they were added up."
                )
            return kept + delivery
        is_listed = _is_listed(delivery) or _is_listed(rivals)
        contested = [
            part
            for part in delivery
            if is_listed or self._overlap([part], rivals) is not _Overlap.NONE
        ]
        others = [part for part in delivery if part not in contested]
        if self._are_equal(contested, rivals):
            return kept + others
        if not is_listed and (
            self._overlap(contested, rivals) is _Overlap.PARTIAL or _is_shifted(contested, rivals)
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
        self, delivery: list[_Part], kept: list[_Part], progress: Progress
    ) -> list[_Part]:
        """One resource-hour is billed once, so equal ones mean that an account id was altered."""
        twins = [
            part
            for part in kept
            if part.provider == delivery[0].provider
            and not part.may_share_lines(delivery[0])
            and self._overlap([part], delivery) is _Overlap.SAME_HOURS
        ]
        if not twins:
            return []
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

    def _describe(self, file: StoredFile, is_new: bool) -> _Part:
        path = self._store.path(file)
        (facts,) = fetch_rows(
            self._connection,
            f"""
            select
                any_value(provider) as provider,
                any_value(billing_account) as billing_account,
                any_value(format) as format,
                list(distinct account) as accounts,
                coalesce(?::timestamp, max(exported_at)) as exported_at,
                count(invoice_id) > 0 as has_invoice,
                coalesce(min(started_at) filter ({_IS_USAGE}), min(started_at)) as first_usage,
                coalesce(max(ended_at) filter ({_IS_USAGE}), max(started_at)) as last_usage,
                sum(billed_cost) as billed,
                count(*) as lines
            from {read_parquet([path])}
            """,
            [file.details["exported_at"]],
        )
        return _Part(file, path, is_new, **{**facts, "accounts": frozenset(facts["accounts"])})

    def _are_equal(self, these: list[_Part], those: list[_Part]) -> bool:
        if sum(part.billed for part in these) != sum(part.billed for part in those):
            return False
        a, b = (f"(select * exclude (source_id) from {_lines(parts)})" for parts in (these, those))
        query = f"select count(*) from (({a} except all {b}) union all ({b} except all {a}))"
        return not fetch_value(self._connection, query)

    def _overlap(self, these: list[_Part], those: list[_Part]) -> _Overlap:
        formats = {part.format for part in these + those}
        # Two formats name one meter differently, and a restatement may change a line's type.
        meter = "coalesce(usage_type, sku, description), operation" if len(formats) == 1 else "1"
        same_time = "a.started_at = b.started_at"
        if "costs" in formats:  # hand-kept rows have periods of any length
            same_time += " or a.started_at < b.ended_at and b.started_at < a.ended_at"
        a, b = (
            f"""
            select
                hash(coalesce(lower(resource_id), account), {meter},
                    if({_IS_USAGE}, null, [charge_type, service, description])) as thing,
                started_at, max(ended_at) as ended_at, count(resource_id) > 0 as has_resource,
                list(distinct charge_type) filter ({_IS_USAGE}) as usage_types
            from {_lines(parts)} group by thing, started_at
            """
            for parts in (these, those)
        )
        (found,) = fetch_rows(
            self._connection,
            f"""
            with a as ({a}), b as ({b})
            select
                greatest(
                    count(distinct (a.thing, a.started_at)) / (select count(*) from a),
                    count(distinct (b.thing, b.started_at)) / (select count(*) from b)
                ) as share,
                bool_or(a.has_resource and list_has_any(a.usage_types, b.usage_types)) as is_repeat
            from a join b on a.thing = b.thing and ({same_time})
            """,
        )
        if found["share"] >= 0.5:
            return _Overlap.SAME_HOURS
        # Lines with no resource id can meet by chance in two parts of one delivery.
        return _Overlap.PARTIAL if found["is_repeat"] or found["share"] > 0.1 else _Overlap.NONE


_IS_USAGE = "charge_type like '%Usage'"


def _lines(parts: list[_Part]) -> str:
    return read_parquet(part.path for part in parts)


def _is_listed(parts: list[_Part]) -> bool:
    return any(part.file.details["manifest"] for part in parts)


def _age(parts: list[_Part]) -> tuple[datetime, bool, datetime]:
    return (
        max(part.exported_at or datetime.min for part in parts),
        any(part.has_invoice for part in parts),
        max(part.last_usage for part in parts),
    )


def _is_shifted(these: list[_Part], those: list[_Part]) -> bool:
    """Each has usage that the other lacks at one end, so neither can replace the other."""
    (first_a, last_a), (first_b, last_b) = sorted(
        (min(part.first_usage for part in parts), max(part.last_usage for part in parts))
        for parts in (these, those)
    )
    return first_a < first_b and last_a < last_b


def _rank(incoming: list[_Part], rivals: list[_Part]) -> tuple[bool, str]:
    """Whether the incoming version is the newer one, and how the newer one was told."""
    ours, theirs = _age(incoming), _age(rivals)
    if datetime.min not in (ours[0], theirs[0]) and ours[0] != theirs[0]:
        return ours[0] > theirs[0], "was exported later"
    if ours[1] != theirs[1]:
        return ours[1], "has an invoice id"
    if ours[2] != theirs[2]:
        return ours[2] > theirs[2], "has later usage"
    if not any(part.is_new for part in rivals):
        return True, "was loaded later"
    raise _cannot_tell(incoming, rivals, "are versions of one bill, and neither looks newer")


def _cannot_tell(these: list[_Part], those: list[_Part], problem: str) -> GpuledgerError:
    return GpuledgerError(
        f"For {these[0].provider} {these[0].file.partition}, {_names(these)} ({_billed(these)} "
        f"billed) and {_names(those)} ({_billed(those)}) {problem}. Ingest the one that counts "
        "by itself with --replace, or use --add if they are parts that add up."
    )


def _names(parts: list[_Part]) -> str:
    more = f" and {len(parts) - 1} more" if len(parts) > 1 else ""
    return f"{PurePath(*parts[0].origin.parts[-2:])}{more}"


def _billed(parts: list[_Part]) -> str:
    return f"{sum(part.billed for part in parts):,.2f}"
