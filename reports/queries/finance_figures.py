"""The month-end figures, read from the finance views."""

from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.reports.formats import Unit, cents_adding_up, month_before
from gpuledger.reports.queries.chargeback import chargeback_rows
from gpuledger.reports.queries.conversion import convert_rows, converted
from gpuledger.reports.queries.figures import IN_MONTH, LEDGER, Figures
from gpuledger.reports.queries.movers import Movers, read_movers
from gpuledger.reports.queries.planning import Outlook, read_on_demand_use, read_outlook

_TREND_MONTHS = 13
_EFFECTS = ("days_effect", "volume_effect", "mix_effect", "price_effect", "other_effect")
_CHARGEBACK = converted("chargeback", "direct", "unallocated", "overhead", "non_gpu", "total")


@dataclass(frozen=True)
class Books:
    """Each list holds the rows of all currencies, converted wherever there is a rate."""

    invoices: list[Row]
    trend: list[Row]
    """Up to the period's last month, with each month's change and waste."""
    charges: list[Row]
    """The rows of chargeback.csv, added up by team, each with its `shared` cost."""
    budgets: list[Row]
    """Of the period's last month."""
    unowned: list[Row]
    movers: Movers | None
    prices: list[Row]
    """GPU spend by provider, GPU model and purchase option, the largest first."""
    accounts: list[Row]
    outlook: Outlook | None
    on_demand: list[Row]
    rates: list[Row]
    closings: list[Row]
    restatements: list[Row]
    adjustments: list[Row]
    """The changes to closed months' chargebacks."""
    commitments: list[Row]
    """Those for GPUs, summed over the period."""
    overrides: list[Row]
    """Summed over the period."""


def in_unit(rows: list[Row], unit: Unit) -> list[Row]:
    return [row for row in rows if unit.is_money and row["currency"] == unit.currency]


def total_of(rows: list[Row], column: str) -> Decimal:
    return sum((row[column] or Decimal(0) for row in rows), Decimal(0))


def read_books(connection: Connection, figures: Figures) -> Books:
    months = [split.label for part in figures.parts for split in part.months]
    last_month = figures.month or max(months, default=None)
    as_of = figures.month or (f"{figures.cut_off:%Y-%m}" if figures.cut_off else None)

    def in_period(query: str) -> list[Row]:
        return fetch_rows(connection, query, {"month": figures.month})

    def up_to_its_end(query: str) -> list[Row]:
        return fetch_rows(connection, query, {"last": last_month})

    changes = up_to_its_end(
        f"""
        select change.*, waste_cost from spend_changes as change
        left join (
            select month, currency, sum(waste_cost) as waste_cost
            from monthly_by_team group by all
        ) as teams on teams.month = change.month
            and teams.currency is not distinct from change.currency
        where change.month <= $last
        qualify dense_rank() over (order by change.month desc) <= {_TREND_MONTHS}
        order by change.month
        """
    )
    trend = _as_one_trend(convert_rows(changes, figures.rates))
    invoices = in_period(f"from reconciliation where {IN_MONTH} order by month, provider")
    return Books(
        invoices=convert_rows(invoices, figures.rates),
        trend=trend,
        charges=_read_charges(connection, figures.month),
        budgets=up_to_its_end("from budgets where month = $last order by cost desc, team"),
        unowned=in_period(
            f"""
            select currency, condition, pattern, may_name_a_person, cost is not null as is_money,
                sum(coalesce(cost, gpu_hours::decimal(38, 12), 0)) as amount
            from {converted("unowned_spend", "cost")}
            where {IN_MONTH} and condition is not null
            group by all order by amount desc, condition, pattern
            """
        ),
        movers=read_movers(connection, trend),
        prices=in_period(
            f"""
            select currency, provider,
                category not in ('unused_commitment', 'overhead') as is_gpu_time,
                gpu_model, purchase_option, sum(gpu_hours) as gpu_hours, sum(cost) as cost,
                count(gpu_hours) = count(*) as has_known_hours
            from {LEDGER} where {IN_MONTH} and category <> 'non_gpu' and cost is not null
            group by all order by cost desc, provider, gpu_model, purchase_option
            """
        ),
        accounts=in_period(
            "select currency, account, sum(cost) as cost "
            f"from {converted('spend_by_account', 'cost')} where {IN_MONTH} "
            "group by all order by cost desc, account"
        ),
        outlook=read_outlook(connection, as_of),
        on_demand=_read_on_demand(connection, as_of, figures.rates),
        rates=in_period(
            f"from exchange_rates where {IN_MONTH} and currency <> reporting_currency order by all"
        ),
        commitments=in_period(
            f"""
            select provider, commitment_id, kind, instance_type, currency,
                max(expires_at) as expires_at, sum(columns('^(bought|used|unused)_cost$')),
                bool_or(gpu_share < 0.999) as is_mixed
            from {converted("commitments", "bought_cost", "used_cost", "unused_cost")}
            where {IN_MONTH} and gpu_share > 0
            group by all order by unused_cost desc, bought_cost desc, commitment_id
            """
        ),
        overrides=in_period(
            f"""
            select override_number, currency, covers, category, reason, author, expires,
                sum(gpu_hours) as gpu_hours, sum(columns('cost$'))
            from overrides where {IN_MONTH} or month is null
            group by all order by override_number, currency
            """
        ),
        closings=up_to_its_end("from closed_months where month <= $last order by month, revision"),
        adjustments=fetch_rows(
            connection,
            "from chargeback_adjustments where coalesce(month <= $month, true)",
            {"month": figures.month},
        ),
        restatements=fetch_rows(
            connection,
            "from restatements where coalesce(month <= $month, true) order by month, cause, team",
            {"month": figures.month},
        ),
    )


def _read_on_demand(connection: Connection, month: str | None, rates: list[Row]) -> list[Row]:
    uses = convert_rows(
        (use | {"month": month} for use in read_on_demand_use(connection, month)), rates
    )
    for use in uses:
        use["levels"] = [(gpus, hours, cost * use["rate"]) for gpus, hours, cost in use["levels"]]
    return uses


def _as_one_trend(rows: list[Row]) -> list[Row]:
    """Adds up converted rows by month. Each change is from the month before as it is printed."""
    groups: dict[tuple[str, str | None], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["month"], row["currency"]), []).append(row)
    trend: dict[tuple[str, str | None], Row] = {}
    for (month, currency), group in groups.items():
        row = dict(max(group, key=lambda each: each["previous_cost"] is not None))
        for name in ("cost", "daily_cost", "waste_cost", "previous_cost", *_EFFECTS):
            if any(each[name] is not None for each in group):
                row[name] = total_of(group, name)
        row["gpu_hours"] = sum(each["gpu_hours"] or 0 for each in group)
        row["rate_effect"] = Decimal(0)
        if row["previous_cost"] is not None:
            new = [each for each in group if each["previous_cost"] is None]
            row["volume_effect"] = (row["volume_effect"] or 0) + total_of(new, "cost")
            if before := trend.get((month_before(month), currency)):
                row["rate_effect"] = row["previous_cost"] - before["cost"]
                row["previous_cost"] = before["cost"]
        trend[month, currency] = row
    return list(trend.values())


def _as_one_charge(rows: list[Row]) -> Row:
    charge = dict(rows[0])
    for name in ("cost_centre", "ledger_code"):
        charge[name] = ", ".join(dict.fromkeys(row[name] for row in rows if row[name])) or None
    for name in {name for row in rows for name in row if isinstance(row[name], Decimal)}:
        charge[name] = total_of(rows, name)
    return charge


def _read_charges(connection: Connection, month: str | None) -> list[Row]:
    unbilled = {
        (row["team"], row["currency"]): [row["direct"], row["shared"]]
        for row in fetch_rows(
            connection,
            "select team, currency, sum(direct) as direct, sum(unallocated + overhead) as shared "
            f"from {_CHARGEBACK} where {IN_MONTH} and total is not null "
            "group by team, currency "
            "qualify not bool_or(bool_or(cost_basis = 'bill')) over (partition by currency)",
            {"month": month},
        )
    }
    charges = chargeback_rows(connection, month, _CHARGEBACK)
    priced = (row for row in charges if row["estimated"] is not None)
    by_team = groupby(priced, key=lambda row: (row["currency"], row["team"]))
    rows = [_as_one_charge(list(centres)) for _, centres in by_team]
    for row in rows:
        row["shared"] = row["unallocated"] + row["overhead"]
        # In a currency with no bill, split the estimated cost.
        if parts := unbilled.get((row["team"], row["currency"])):
            row["direct"], row["shared"] = cents_adding_up(parts, row["estimated"])
    return sorted(rows, key=lambda row: -row["total"] - row["estimated"])
