"""Describes stored bill files, and measures how far they cover the same resource-hours."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto
from itertools import product
from pathlib import Path, PurePath

from gpuledger.models.database import Connection, Row, fetch_rows, fetch_value, read_parquet
from gpuledger.pipelines.storage.store import StoredFile

_IS_USAGE = "charge_type like '%Usage'"


class Overlap(Enum):
    PARTIAL = auto()
    SAME_HOURS = auto()


@dataclass(frozen=True)
class BillFile:
    """One file's lines for one provider, billing account and invoice month."""

    file: StoredFile
    path: Path
    is_new: bool
    provider: str
    billing_account: str | None
    format: str
    cost_type: str | None
    accounts: frozenset[str | None]
    exported_at: datetime | None
    has_invoice: bool
    has_resources: bool
    first_usage: datetime
    last_usage: datetime
    billed: Decimal
    """Effective cost stands in where the export has no billed cost."""
    lines: int

    @classmethod
    def of(cls, connection: Connection, file: StoredFile, path: Path, is_new: bool) -> "BillFile":
        (facts,) = fetch_rows(
            connection,
            f"""
            select
                any_value(provider) as provider,
                -- Azure's FOCUS export gives the id as a path.
                lower(split_part(any_value(billing_account), '/', -1)) as billing_account,
                any_value(format) as format,
                any_value(cost_type) as cost_type,
                list(distinct lower(split_part(account, '/', -1))) as accounts,
                coalesce(?::timestamp, max(exported_at)) as exported_at,
                count(invoice_id) > 0 as has_invoice,
                count(resource_id) > 0 as has_resources,
                coalesce(min(started_at) filter ({_IS_USAGE}), min(started_at)) as first_usage,
                coalesce(max(ended_at) filter ({_IS_USAGE}), max(started_at)) as last_usage,
                sum(coalesce(billed_cost, effective_cost)) as billed,
                count(*) as lines
            from {read_parquet([path])}
            """,
            [file.details["exported_at"]],
        )
        return cls(file, path, is_new, **{**facts, "accounts": frozenset(facts["accounts"])})

    @property
    def origin(self) -> PurePath:
        return PurePath(self.file.details["path"] or "")

    def is_same_kind(self, other: "BillFile") -> bool:
        """Azure's actual and amortised exports complement each other, and are never versions."""
        cost_types = {self.cost_type, other.cost_type} - {None}
        return self.provider == other.provider and len(cost_types) < 2

    def may_share_lines(self, other: "BillFile") -> bool:
        payers = {self.billing_account, other.billing_account}
        return self.is_same_kind(other) and (len(payers) == 1 or None in payers)

    def shares_accounts(self, other: "BillFile") -> bool:
        accounts = self.accounts | other.accounts
        return self.may_share_lines(other) and (
            None in accounts or bool(self.accounts & other.accounts)
        )


Group = Sequence[BillFile]


def are_equal(connection: Connection, these: Group, those: Group) -> bool:
    sizes = {
        (sum(bill.billed for bill in bills), sum(bill.lines for bill in bills))
        for bills in (these, those)
    }
    if len(sizes) > 1:
        return False
    a, b = (f"(select * exclude (source_id) from {_lines(bills)})" for bills in (these, those))
    return not fetch_value(connection, f"select count(*) from ({a} except all {b})")


def overlaps(
    connection: Connection, these: Sequence[Group], those: Sequence[Group]
) -> dict[tuple[int, int], Overlap]:
    """The overlap of each pair of groups that has one, keyed by their positions.

    A month may have hundreds of files, so all groups with the same layout are compared in one
    query.
    """
    found = {}
    for ours, theirs in product(_by_layout(these), _by_layout(those)):
        for row in _compare(connection, ours, theirs):
            if overlap := _judge(row):
                found[row["ours"], row["theirs"]] = overlap
    return found


def _by_layout(groups: Sequence[Group]) -> list[dict[int, Group]]:
    layouts = defaultdict[object, dict[int, Group]](dict)
    for position, group in enumerate(groups):
        formats = frozenset(bill.format for bill in group)
        layouts[formats, is_standard_export(group)][position] = group
    return list(layouts.values())


def is_standard_export(group: Group) -> bool:
    """Google's standard export has the money of its detailed one, with no resource ids."""
    return all(bill.format == "gcp" and not bill.has_resources for bill in group)


def _compare(connection: Connection, ours: dict[int, Group], theirs: dict[int, Group]) -> list[Row]:
    groups = [*ours.values(), *theirs.values()]
    formats = {bill.format for group in groups for bill in group}
    is_appended = formats == {"gcp"}
    place = "coalesce(lower(resource_id), account)"
    if any(map(is_standard_export, groups)):
        place = "account"
    # Two formats name one meter differently, and a restatement may change a line's type.
    meter = "coalesce(usage_type, sku, description), operation" if len(formats) == 1 else "1"
    if is_appended:
        meter += (
            ", tags, region, if(is_correction, [exported_at::varchar, billed_cost::varchar], [])"
        )
    same_time = "a.started_at = b.started_at"
    if "costs" in formats:  # hand-kept rows have periods of any length
        same_time += " or a.started_at < b.ended_at and b.started_at < a.ended_at"
    a, b = (
        f"""
        select
            position, charge, started_at, max(ended_at) as ended_at,
            count(resource_id) > 0 as has_resource,
            list(distinct charge_type) filter ({_IS_USAGE}) as usage_types,
            list(distinct hash(exported_at, resource_id, quantity, billed_cost))
                filter ({is_appended}) as rows,
            max(max(exported_at)) over (partition by position) as exported_at,
            count(*) over (partition by position) as charges
        from (
            select *, hash({place}, {meter},
                if({_IS_USAGE}, null, [charge_type, service, description])) as charge
            from ({_numbered_lines(side)})
        )
        group by position, charge, started_at
        """
        for side in (ours, theirs)
    )
    is_alike = len(set(map(is_standard_export, groups))) == 1
    return fetch_rows(
        connection,
        f"""
        with a as ({a}), b as ({b})
        select
            a.position as ours,
            b.position as theirs,
            count(distinct (a.charge, a.started_at)) / a.charges as our_share,
            count(distinct (b.charge, b.started_at)) / b.charges as their_share,
            bool_or(a.has_resource and list_has_any(a.usage_types, b.usage_types)) as is_repeat,
            {is_appended and is_alike} and not bool_or(list_has_any(a.rows, b.rows)) as is_appended,
            case
                when a.exported_at < b.exported_at then our_share
                when a.exported_at > b.exported_at then their_share
                else least(our_share, their_share)
            end as earlier_share
        from a join b on a.charge = b.charge and ({same_time})
        group by a.position, b.position, a.charges, b.charges, a.exported_at, b.exported_at
        """,
    )


def _judge(found: Row) -> Overlap | None:
    # Google only appends rows, and a late row may be for an hour that is already billed.
    if found["is_appended"]:
        return Overlap.SAME_HOURS if found["earlier_share"] >= 0.5 else None
    share = max(found["our_share"], found["their_share"])
    if share >= 0.5:
        return Overlap.SAME_HOURS
    # Lines with no resource id can coincide by chance in two files of one delivery.
    return Overlap.PARTIAL if found["is_repeat"] or share > 0.1 else None


def _numbered_lines(groups: dict[int, Group]) -> str:
    return " union all ".join(
        f"select *, {position} as position from {_lines(group)}"
        for position, group in groups.items()
    )


def _lines(bills: Group) -> str:
    return read_parquet(bill.path for bill in bills)
