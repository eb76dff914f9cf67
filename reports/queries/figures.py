"""The figures that the report and the terminal both show, read from the warehouse's views."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

from gpuledger.models.categories import CATEGORIES
from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.views.advice import TELLING_DAYS
from gpuledger.reports import formats
from gpuledger.reports.formats import Unit
from gpuledger.reports.queries.conversion import convert_rows, converted

_RUNS_SHOWN = 10

UNOWNED = "unowned"
UNKNOWN_MODEL = "not known"
IN_MONTH = "($month is null or month = $month)"
IN_SCOPE = f"{IN_MONTH} and currency is not distinct from $currency"
LEDGER = converted("ledger", "cost")
ON_MACHINES = "(from spend where category not in ('unused_commitment', 'overhead'))"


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
    billed: Decimal | None
    effective: Decimal
    in_ledger: Decimal
    non_gpu: Decimal


@dataclass(frozen=True)
class Part:
    """Everything in one unit. A currency with no rate is never added to another, nor are hours."""

    unit: Unit
    whole: Split
    bill: Bill | None
    by_basis: dict[str, Decimal]
    estimated_by_category: dict[str, Decimal]
    waste_by_kind: dict[str, Split]
    """Under `cash` and `capacity`."""
    reasons: list[Split]
    months: list[Split]
    days: list[Split]
    teams: list[Split]
    gpu_models: list[Split]
    machines: list[Split]
    """Labelled with the resource id or host, a line break, and the type."""
    wasteful_runs: list[Row]
    outcomes: list[Split]
    lost_work: Row
    """`assumed` and `at_most`, for attempts that gave no checkpoint time."""
    waste_range: Row
    """`low` and `high`: the waste on a strict and on a loose reading."""


@dataclass(frozen=True)
class Figures:
    month: str | None
    first_day: date | None
    last_day: date | None
    cut_off: date | None
    """The last day with GPU time. A fee may be dated after it."""
    parts: list[Part]
    coverage_by_day: list[Row]
    sources: set[str]
    """Which of "a bill", "job records", "job logs" and "GPU samples" were loaded."""
    files: list[Row]
    notices: list[Row]
    thresholds: list[Row]
    actions: list[Row]
    """Those of the period's last month that has any, the best first."""
    spot_results: list[Row]
    """What spot machines saved in that month. It is in the bill already."""
    earlier_actions: list[Row]
    """Those of the month before that."""
    rates: list[Row]
    """All of `exchange_rates`."""

    def coverage(self, column: str) -> float:
        return float(sum(day[column] for day in self.coverage_by_day))

    def lacks_source_for(self, category: str) -> bool:
        return CATEGORIES[category].needs not in self.sources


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
        f"select cost is not null as is_money, currency from {LEDGER} where {IN_MONTH} "
        "group by all order by is_money desc, sum(gpu_hours) desc, currency",
        scope,
    )
    (span,) = fetch_rows(
        connection,
        "select coalesce(min(day) filter (category <> 'non_gpu'), min(day)) as first_day, "
        "coalesce(max(day) filter (category <> 'non_gpu'), max(day)) as last_day, "
        "coalesce(max(day) filter (gpu_hours > 0), last_day) as cut_off "
        f"from ledger where {IN_MONTH}",
        scope,
    )
    files = fetch_rows(
        connection,
        "select label, "
        "list_sort(list_distinct(flatten(list(gives)))) as gives, count(*) as files, "
        "sum(rows_read) as rows_read, "
        "sum(rows_skipped) as rows_skipped from loaded_files where is_current "
        "group by all order by label",
    )
    rates = fetch_rows(connection, "from exchange_rates")
    advice = _read_actions(connection, month, rates)
    advised_month = advice[0]["month"] if advice else month
    earlier = (
        _read_actions(connection, formats.month_before(advised_month), rates)
        if advised_month
        else []
    )
    return Figures(
        month=month,
        **span,
        parts=[_read_part(Scope(connection, month, Unit(**unit))) for unit in units],
        coverage_by_day=fetch_rows(
            connection,
            "select day, sum(columns('.*gpu_hours')) from daily_coverage "
            f"where {IN_MONTH} group by day order by day",
            scope,
        ),
        sources={source for row in files for source in row["gives"]},
        files=files,
        notices=fetch_rows(
            connection,
            "select kind, message, list(subject order by subject) as subjects, "
            "bool_or(is_warning) as is_warning from notices "
            "group by kind, message order by kind <> 'file', kind, message",
        ),
        thresholds=fetch_rows(connection, "from thresholds"),
        actions=[row for row in advice if row["realised_saving"] is None],
        spot_results=[row for row in advice if row["realised_saving"] is not None],
        earlier_actions=earlier,
        rates=rates,
    )


def _read_actions(connection: Connection, month: str | None, rates: list[Row]) -> list[Row]:
    rows = fetch_rows(
        connection,
        f"""
        from recommendations
        -- Prefer the previous month to one with only a few days of data.
        where month = coalesce($month, (
            select arg_max(month, (least(observed_days, {TELLING_DAYS}), month))
            from recommendations
        ))
        order by waste_cost desc nulls last, title, team
        """,
        {"month": month},
    )
    actions = convert_rows(rows, rates)
    # Amounts in two currencies cannot be ranked, so the main currency's come first.
    counts = Counter(row["currency"] for row in actions)
    return sorted(
        actions,
        key=lambda row: (
            row["monthly_saving"] is None,
            -counts[row["currency"]],
            row["currency"] or "",
            -(row["monthly_saving"] or 0),
        ),
    )


@dataclass(frozen=True)
class Scope:
    """The rows of one period and one unit."""

    connection: Connection
    month: str | None
    unit: Unit

    def rows(self, query: str) -> list[Row]:
        """The query may use `IN_SCOPE`, and `spend`: the ledger's GPU rows.

        Their `amount` is in the unit.
        """
        amount = "cost" if self.unit.is_money else "gpu_hours::decimal(38, 12)"
        return fetch_rows(
            self.connection,
            f"""
            with spend as not materialized (
                select *, {amount} as amount from {LEDGER}
                where {IN_SCOPE}
                    and (cost is not null) = {self.unit.is_money} and category <> 'non_gpu'
            )
            from ({query})
            """,
            {"month": self.month, "currency": self.unit.currency},
        )

    def splits(self, label: str, source: str = "spend") -> list[Split]:
        """In the order of their labels."""
        return self.splits_by("null", label, source).get(None, [])

    def splits_by(self, key: str, label: str, source: str = "spend") -> dict[Any, list[Split]]:
        found: dict[Any, list[Split]] = {}
        for row in self.rows(
            f"""
            select key, label, list(category) as names, list(amount) as amounts,
                coalesce(sum(gpu_hours), 0) as gpu_hours
            from (
                select {key} as key, {label} as label, category, sum(amount) as amount,
                    sum(gpu_hours) as gpu_hours
                from {source} group by all
            )
            where label is not null group by key, label order by label
            """
        ):
            amounts = dict(zip(row["names"], row["amounts"], strict=True))
            split = Split(str(row["label"]), amounts, row["gpu_hours"])
            found.setdefault(row["key"], []).append(split)
        return found


def largest_first(splits: Iterable[Split]) -> list[Split]:
    return sorted(splits, key=lambda split: -split.total)


def _read_part(scope: Scope) -> Part:
    measure = "cost" if scope.unit.is_money else "gpu_hours"
    months = scope.splits("month")
    confidences = {split.label: split for split in scope.splits("confidence")}
    return Part(
        unit=scope.unit,
        whole=Split.of_all("All", months),
        bill=_read_bill(scope) if scope.unit.is_money else None,
        by_basis={split.label: split.total for split in scope.splits("cost_basis")},
        estimated_by_category=confidences.get("estimated", Split("")).by_category,
        waste_by_kind={
            split.label: split
            for split in scope.splits(
                "if(is_cash, 'cash', 'capacity')", "(from spend where is_waste)"
            )
        },
        reasons=scope.splits("reason"),
        months=months,
        days=scope.splits("day"),
        teams=largest_first(scope.splits("team")),
        gpu_models=largest_first(
            scope.splits(f"coalesce(gpu_model, '{UNKNOWN_MODEL}')", ON_MACHINES)
        ),
        machines=largest_first(
            scope.splits(
                "coalesce(resource_id, host) || chr(10) || coalesce(instance_type, gpu_model, '')",
                ON_MACHINES,
            )
        ),
        wasteful_runs=scope.rows(
            f"""
            select run_id, team, outcome, sum(total) as total, sum(waste) as waste,
                arg_max(reason, (verdict.waste, reason)) filter (verdict.waste > 0) as reason,
                arg_max(category, (verdict.waste, reason)) filter (verdict.waste > 0) as category
            from (
                select attempt_key, run_id, team, outcome, category, reason, sum(amount) as total,
                    sum(amount) filter (is_waste) as waste
                from spend where attempt_key is not null group by all
            ) as verdict
            group by attempt_key, run_id, team, outcome having sum(verdict.waste) > 0
            order by waste desc, attempt_key limit {_RUNS_SHOWN}
            """
        ),
        outcomes=largest_first(scope.splits("outcome")),
        lost_work=scope.rows(
            """
            select sum(amount) filter (category in ('oom_retry', 'interrupted')) as assumed,
                sum(amount) as at_most, count(distinct attempt_key) as attempts
            from spend
            where attempt_key in (select attempt_key from runs where is_lost_work_assumed)
            """
        )[0],
        waste_range=scope.rows(
            f"select sum(low_{measure})::decimal(38, 12) as low, "
            f"sum(high_{measure})::decimal(38, 12) as high "
            f"from {converted('waste_range', 'low_cost', 'high_cost')} where {IN_SCOPE} "
            f"and (waste_cost is not null) = {scope.unit.is_money}"
        )[0],
    )


def _read_bill(scope: Scope) -> Bill | None:
    """Converts each month's sums, so that equal amounts stay equal."""
    sums = """(
        select month, currency, sum(billed_cost) as billed, sum(effective_cost) as effective
        from billing_lines group by all
        union all by name
        select month, currency, sum(cost) as in_ledger,
            coalesce(sum(cost) filter (category = 'non_gpu'), 0) as non_gpu
        from ledger where cost_basis = 'bill' group by all
    )"""
    (row,) = scope.rows(
        "select sum(columns(* exclude (month, currency))) "
        f"from {converted(sums, 'billed', 'effective', 'in_ledger', 'non_gpu')} where {IN_SCOPE}"
    )
    return None if row["effective"] is None else Bill(**row)
