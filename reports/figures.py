"""The figures that the report and the terminal both show, read from the warehouse's views."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.models.errors import GpuledgerError
from gpuledger.reports.categories import CATEGORIES
from gpuledger.reports.formats import Unit

NO_MACHINE = "no instance named"

_RUNS_SHOWN = 15
_IN_MONTH = "($month is null or month = $month)"


@dataclass
class Split:
    """An amount by category: that of a team, a day, a machine or the whole."""

    label: str
    by_category: dict[str, Decimal] = field(default_factory=dict)
    gpu_hours: float = 0

    @property
    def total(self) -> Decimal:
        return sum(self.by_category.values(), Decimal(0))

    @property
    def waste(self) -> Decimal | None:
        """None where nothing could be judged, which is not the same as no waste."""
        if not set(self.by_category) - {"unobserved", "overhead"}:
            return None
        wasted = (amount for name, amount in self.by_category.items() if CATEGORIES[name].is_waste)
        return sum(wasted, Decimal(0))

    @property
    def unobserved(self) -> Decimal:
        return self.by_category.get("unobserved", Decimal(0))

    @classmethod
    def of_all(cls, label: str, splits: Iterable["Split"]) -> "Split":
        whole = cls(label)
        for split in splits:
            whole.gpu_hours += split.gpu_hours
            for name, amount in split.by_category.items():
                whole.by_category[name] = whole.by_category.get(name, Decimal(0)) + amount
        return whole


@dataclass(frozen=True)
class Bill:
    billed: Decimal
    effective: Decimal
    in_ledger: Decimal
    non_gpu: Decimal


@dataclass(frozen=True)
class Part:
    """Everything in one unit. Currencies are never added, nor hours with no price to money."""

    unit: Unit
    whole: Split
    bill: Bill | None
    by_basis: dict[str, Decimal]
    estimated_by_category: dict[str, Decimal]
    reasons: list[Split]
    months: list[Split]
    days: list[Split]
    teams: list[Split]
    machines: list[Split]
    outcomes: list[Split]
    wasteful_runs: list[Row]
    lost_work: Row
    """`assumed` and `at_most`, for attempts that gave no checkpoint time."""


@dataclass(frozen=True)
class Figures:
    month: str | None
    first_day: date | None
    last_day: date | None
    parts: list[Part]
    coverage_by_day: list[Row]
    sources: set[str]
    """Which of "a bill", "job records", "job logs" and "GPU samples" were loaded."""
    files: list[Row]
    notices: list[Row]
    thresholds: list[Row]

    def coverage(self, column: str) -> float:
        return float(sum(day[column] for day in self.coverage_by_day))

    def lacks_source_for(self, category: str) -> bool:
        return not self.sources.intersection(CATEGORIES[category].needs)


def read_figures(connection: Connection, month: str | None = None) -> Figures:
    """For one invoice month, or for all that was loaded."""
    months = [row[0] for row in connection.execute("select distinct month from ledger").fetchall()]
    if month and month not in months:
        raise GpuledgerError(
            f"The ledger has nothing for {month}. Its months are: "
            f"{', '.join(sorted(months)) or 'none'}."
        )
    scope = {"month": month}
    units = fetch_rows(
        connection,
        f"select cost is not null as is_money, currency from ledger where {_IN_MONTH} "
        "group by all order by is_money desc, sum(gpu_hours) desc, currency",
        scope,
    )
    (span,) = fetch_rows(
        connection,
        "select coalesce(min(day) filter (category <> 'non_gpu'), min(day)) as first_day, "
        "coalesce(max(day) filter (category <> 'non_gpu'), max(day)) as last_day "
        f"from ledger where {_IN_MONTH}",
        scope,
    )
    files = fetch_rows(
        connection,
        "select upper(label[1]) || label[2:] || 's' as label, "
        "list_sort(list_distinct(flatten(list(gives)))) as gives, count(*) as files, "
        "sum(rows_read) as rows_read, "
        "sum(rows_skipped) as rows_skipped from loaded_files where is_current "
        "group by all order by label",
    )
    return Figures(
        month=month,
        **span,
        parts=[_read_part(connection, month, Unit(**unit)) for unit in units],
        coverage_by_day=fetch_rows(
            connection,
            "select day, sum(columns('.*gpu_hours')) from daily_coverage "
            f"where {_IN_MONTH} group by day order by day",
            scope,
        ),
        sources={source for row in files for source in row["gives"]},
        files=files,
        notices=fetch_rows(
            connection,
            "select kind, message, list(subject order by subject) as subjects from notices "
            "group by kind, message order by kind <> 'file', kind, message",
        ),
        thresholds=fetch_rows(connection, "from thresholds"),
    )


def _read_part(connection: Connection, month: str | None, unit: Unit) -> Part:
    scope = {"month": month, "currency": unit.currency}
    in_scope = f"{_IN_MONTH} and currency is not distinct from $currency"
    rows = f"""(
        select *, {"cost" if unit.is_money else "gpu_hours::decimal(38, 12)"} as amount from ledger
        where {in_scope} and (cost is not null) = {unit.is_money} and category <> 'non_gpu'
    )"""

    def splits(label: str, source: str = rows) -> list[Split]:
        found = connection.execute(
            f"""
            select label, list(category), list(amount), coalesce(sum(gpu_hours), 0)
            from (
                select {label} as label, category, sum(amount) as amount,
                    sum(gpu_hours) as gpu_hours
                from {source} group by all
            )
            where label is not null group by label order by label
            """,
            scope,
        ).fetchall()
        return [
            Split(str(label), dict(zip(names, amounts, strict=True)), gpu_hours)
            for label, names, amounts, gpu_hours in found
        ]

    def largest_first(found: list[Split]) -> list[Split]:
        return sorted(found, key=lambda split: -split.total)

    named_rows = f"""(
        select * from {rows} left join (
            select resource_id, max(name) as name, max(instance_type) as instance_type
            from monthly_by_instance group by resource_id
        ) using (resource_id)
        where category <> 'unused_commitment'
    )"""
    months = splits("month")
    confidences = {split.label: split for split in splits("confidence")}
    return Part(
        unit=unit,
        whole=Split.of_all("All", months),
        bill=_read_bill(connection, in_scope, scope) if unit.is_money else None,
        by_basis={split.label: split.total for split in splits("cost_basis")},
        estimated_by_category=confidences.get("estimated", Split("")).by_category,
        reasons=largest_first(splits("reason")),
        months=months,
        days=splits("day"),
        teams=largest_first(splits("team")),
        machines=largest_first(
            splits(
                "coalesce(coalesce(name, host, resource_id) "
                f"|| coalesce(' · ' || instance_type, ''), '{NO_MACHINE}')",
                named_rows,
            )
        ),
        outcomes=largest_first(splits("outcome")),
        wasteful_runs=fetch_rows(
            connection,
            f"""
            select run_id, name, experiment, team, outcome, started_at, gpu_count, spend.*
            from (
                select attempt_key, sum(amount) as total, sum(amount) filter (is_waste) as waste,
                    arg_max(reason, (amount, reason)) filter (is_waste) as reason,
                    arg_max(category, (amount, reason)) filter (is_waste) as category,
                    bool_or(is_waste and is_estimated) as is_estimated
                from (
                    select attempt_key, category, reason, is_waste, sum(amount) as amount,
                        bool_or(confidence = 'estimated') as is_estimated
                    from {rows} group by all
                )
                group by attempt_key
            ) as spend
            join runs using (attempt_key)
            where waste > 0
            order by waste desc, attempt_key
            limit {_RUNS_SHOWN}
            """,
            scope,
        ),
        lost_work=fetch_rows(
            connection,
            f"""
            select sum(amount) filter (category in ('oom_retry', 'interrupted')) as assumed,
                sum(amount) as at_most, count(distinct attempt_key) as attempts
            from {rows}
            where attempt_key in (select attempt_key from runs where is_lost_work_assumed)
            """,
            scope,
        )[0],
    )


def _read_bill(connection: Connection, in_scope: str, scope: Row) -> Bill | None:
    (row,) = fetch_rows(
        connection,
        f"""
        from (
            select sum(billed_cost) as billed, sum(effective_cost) as effective
            from billing_lines where {in_scope}
        ), (
            select sum(cost) as in_ledger,
                coalesce(sum(cost) filter (category = 'non_gpu'), 0) as non_gpu
            from ledger where {in_scope} and cost_basis = 'bill'
        )
        """,
        scope,
    )
    return None if row["billed"] is None else Bill(**row)
