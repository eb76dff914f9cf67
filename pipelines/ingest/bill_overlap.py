"""Describes stored bill files, and measures how far they cover the same resource-hours."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from itertools import product
from pathlib import Path, PurePath

from gpuledger.models.database import Connection, Row, fetch_rows, fetch_value, read_parquet
from gpuledger.pipelines.storage.store import StoredFile

_IS_USAGE = "charge_type like '%Usage'"
_IS_CORRECTION = """(
    is_correction or charge_type in ('Refund', 'Credit', 'Adjustment')
    or charge_type in ('Usage', 'Purchase', 'Fee', 'Tax')
        and coalesce(billed_cost, effective_cost) < 0
)"""
_PLACES = ("resource_id", "account")
_METERS = ("usage_type", "sku", "description")
# Two formats may give one id whole, or as the end of a path or an ARN.
_SHORT = "lower(split_part({}, '/', -1))"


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
    columns: frozenset[str]
    """The columns that it fills, of those that say what a line is for."""
    is_only_corrections: bool
    has_usage: bool
    """False for a part with only tax or fees, which are dated over the whole month."""
    period: timedelta
    """The usual length of its usage lines."""
    first_usage: datetime
    last_usage: datetime
    billed: Decimal
    """Effective cost stands in where the export has no billed cost."""
    lines: int

    @classmethod
    def of(cls, connection: Connection, file: StoredFile, path: Path, is_new: bool) -> "BillFile":
        filled = ", ".join(
            f"if(count({name}) > 0, '{name}', null)" for name in (*_PLACES, *_METERS, "operation")
        )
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
                list_distinct([{filled}]) as columns,
                bool_and({_IS_CORRECTION}) as is_only_corrections,
                coalesce(bool_or({_IS_USAGE}), false) as has_usage,
                coalesce(to_seconds(quantile_disc(date_diff('second', started_at, ended_at), 0.5)
                    filter ({_IS_USAGE})), interval 0 hour) as period,
                coalesce(min(started_at) filter ({_IS_USAGE}), min(started_at)) as first_usage,
                coalesce(max(ended_at) filter ({_IS_USAGE}), max(started_at)) as last_usage,
                sum(coalesce(billed_cost, effective_cost)) as billed,
                count(*) as lines
            from {read_parquet([path])}
            """,
            [file.details["exported_at"]],
        )
        sets = {name: frozenset(facts[name]) for name in ("accounts", "columns")}
        return cls(file, path, is_new, **{**facts, **sets})

    @property
    def source_id(self) -> str:
        return self.file.details["source_id"] or ""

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


def shared_corrections(
    connection: Connection, bill: BillFile, others: Group, by_amount: bool
) -> int:
    """How many of a file's corrections the other files have too."""
    if not others:
        return 0
    amount = "coalesce(billed_cost, effective_cost)" if by_amount else "1"
    a, b = (
        f"select {_SHORT.format('resource_id')}, started_at::date, {amount} "
        f"from {_lines(bills)} where {_IS_CORRECTION}"
        for bills in ([bill], others)
    )
    return int(fetch_value(connection, f"select count(*) from ({a} intersect all {b})"))


def _by_layout(groups: Sequence[Group]) -> list[dict[int, Group]]:
    layouts = defaultdict[object, dict[int, Group]](dict)
    for position, group in enumerate(groups):
        formats = frozenset(bill.format for bill in group)
        layouts[formats, _columns(group)][position] = group
    return list(layouts.values())


def _columns(group: Group) -> frozenset[str]:
    return frozenset(name for bill in group for name in bill.columns)


def names_resources(group: Group) -> bool:
    return "resource_id" in _columns(group)


def _compare(connection: Connection, ours: dict[int, Group], theirs: dict[int, Group]) -> list[Row]:
    """Matches lines on the columns that both sides fill, so a coarse export meets a fine one."""
    groups = [*ours.values(), *theirs.values()]
    formats = {bill.format for group in groups for bill in group}
    shared = frozenset.intersection(*map(_columns, groups))
    places = [
        f"lower({name})" if len(formats) == 1 else _SHORT.format(name)
        for name in _PLACES
        if name in shared
    ]
    # Two formats name one meter differently, and a restatement may change a line's type.
    # Cost Explorer's downloads group the same money in different ways.
    has_meters = len(formats) == 1 and formats != {"cost_explorer"}
    meters = [name for name in _METERS if name in shared and has_meters]
    key = [f"coalesce({', '.join(names)})" for names in (places, meters) if names]
    key += ["operation"] if meters and "operation" in shared else []
    is_appended = formats == {"gcp"}
    if is_appended:
        key += ["tags, region, if(is_correction, [exported_at::varchar, billed_cost::varchar], [])"]
    if formats == {"costs"}:
        key += ["gpu_count = 0"]  # a machine's storage is other usage than its GPUs
    fee = "[charge_type, service, description]" if len(formats) == 1 else "charge_type = 'Tax'"
    key += [_IS_CORRECTION, f"if({_IS_USAGE}, null, {fee})"]
    a, b = (
        f"""
        select
            position, charge, started_at,
            greatest(started_at + interval 1 second, max(ended_at) filter ({_IS_USAGE}))
                as ended_at,
            count(resource_id) > 0 as has_resource,
            list(distinct charge_type) filter ({_IS_USAGE}) as usage_types,
            list(distinct hash(exported_at, resource_id, quantity, billed_cost))
                filter ({is_appended}) as rows,
            max(max(exported_at)) over (partition by position) as exported_at,
            sum(coalesce(billed_cost, effective_cost)) as cost,
            count(*) over (partition by position) as charges
        from (select *, hash({", ".join(key)}) as charge from ({_numbered_lines(side)}))
        group by position, charge, started_at
        """
        for side in (ours, theirs)
    )
    # Joining by hour or day keeps the number of candidates for each line small.
    is_hourly = all(bill.period <= timedelta(hours=1) for group in groups for bill in group)
    slot_ms = 3_600_000 if is_hourly else 86_400_000
    slots = (
        f"unnest(range(epoch_ms(started_at) // {slot_ms}, "
        f"(epoch_ms(ended_at) - 1) // {slot_ms} + 1)) as slot"
    )
    is_alike = len(set(map(names_resources, groups))) == 1
    is_loose = "resource_id" not in shared and not is_appended and not (is_alike and meters)
    our_cost, their_cost = (
        f"list_sum([line[3] for line in list(distinct ({side}.charge, {side}.started_at, "
        f"{side}.cost))])"
        if is_loose
        else "null"
        for side in "ab"
    )
    return fetch_rows(
        connection,
        f"""
        with a as (select *, {slots} from ({a})), b as (select *, {slots} from ({b}))
        select
            a.position as ours,
            b.position as theirs,
            count(distinct (a.charge, a.started_at)) / a.charges as our_share,
            count(distinct (b.charge, b.started_at)) / b.charges as their_share,
            bool_or(a.has_resource and b.has_resource
                and list_has_any(a.usage_types, b.usage_types)) as is_repeat,
            {is_appended and is_alike} and not bool_or(list_has_any(a.rows, b.rows)) as is_appended,
            {our_cost} as our_cost,
            {their_cost} as their_cost,
            case
                when a.exported_at < b.exported_at then our_share
                when a.exported_at > b.exported_at then their_share
                else least(our_share, their_share)
            end as earlier_share
        from a join b on a.charge = b.charge and a.slot = b.slot
            and a.started_at < b.ended_at and b.started_at < a.ended_at
        group by a.position, b.position, a.charges, b.charges, a.exported_at, b.exported_at
        """,
    )


def _judge(found: Row) -> Overlap | None:
    # Google only appends rows, and a late row may be for an hour that is already billed.
    if found["is_appended"]:
        return Overlap.SAME_HOURS if found["earlier_share"] >= 0.5 else None
    share = max(found["our_share"], found["their_share"])
    if share >= 0.5:
        # With no resources to match on, very different money may be another account's or service's.
        low, high = sorted(abs(found[cost] or 0) for cost in ("our_cost", "their_cost"))
        return Overlap.SAME_HOURS if high <= 2 * low else Overlap.PARTIAL
    # Lines with no resource id can coincide by chance in two files of one delivery.
    return Overlap.PARTIAL if found["is_repeat"] or share > 0.1 else None


def _numbered_lines(groups: dict[int, Group]) -> str:
    return " union all ".join(
        f"select *, {position} as position from {_lines(group)}"
        for position, group in groups.items()
    )


def _lines(bills: Group) -> str:
    return read_parquet(bill.path for bill in bills)
