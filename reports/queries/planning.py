"""The forecast, how well commitments are used, and what more or fewer of them would cost."""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from gpuledger.models.database import Connection, Row, fetch_rows, fetch_value
from gpuledger.models.errors import GpuledgerError
from gpuledger.reports.formats import listed

_HOURS_A_MONTH = 730
_NEAR = timedelta(days=90)


@dataclass(frozen=True)
class Outlook:
    """Money is in the reporting currency wherever there is a rate."""

    month: str
    forecast: list[Row]
    """Rows of the view of that name."""
    cover: list[Row]
    """By provider: `coverage_pct` of the hours that were not spot or owned, `utilisation_pct`."""
    lapses: list[Row]
    """Commitments yet to end: `monthly_cost`, `monthly_lapse_cost` (None if unknown), `is_near`."""


def read_outlook(connection: Connection, month: str | None = None) -> Outlook | None:
    """As of the end of this month, or of the data. None if nothing has a price."""
    latest = "coalesce((select max(month) from forecast), (select max(month) from spend_changes))"
    month = fetch_value(connection, f"select coalesce(?, {latest})", [month])
    if month is None:
        return None
    scope = {"month": month}
    forecast = "from forecast where month = $month order by currency, months_ahead"
    cover = """
        with hours as (
            select provider,
                100 * coalesce(sum(gpu_hours) filter (purchase_option = 'committed'), 0)
                    / sum(gpu_hours) as coverage_pct
            from monthly_by_provider
            where month = $month and provider is not null
                and coalesce(purchase_option not in ('spot', 'owned'), true)
            group by provider having sum(gpu_hours) > 0
        ),
        used as (
            select provider, 100 * sum(used_cost * weight) / sum(bought_cost * weight)
                as utilisation_pct
            from (
                select *, gpu_share * coalesce(rate, 1) as weight
                from commitments left join exchange_rates using (month, currency)
            )
            where month = $month and gpu_share > 0 and utilisation_pct is not null
            group by provider
        )
        from hours full join used using (provider) order by provider
    """
    return Outlook(
        month,
        fetch_rows(connection, forecast, scope),
        fetch_rows(connection, cover, scope),
        _read_lapses(connection, month),
    )


def _read_lapses(connection: Connection, month: str) -> list[Row]:
    as_of: date | None = fetch_value(
        connection, "select max(day) from daily_forecasts where month <= ?", [month]
    )
    rows = fetch_rows(
        connection,
        f"""
        select
            provider, commitment_id, kind, expires_at::date as ends_on,
            coalesce(reporting_currency, currency) as currency,
            {_HOURS_A_MONTH} / 24 / (last_day - first_day + 1) * coalesce(rate, 1) as to_a_month,
            (bought_cost * gpu_share * to_a_month)::decimal(38, 2) as monthly_cost,
            (lapse_cost * to_a_month)::decimal(38, 2) as monthly_lapse_cost
        from commitments left join exchange_rates using (month, currency)
        where month <= $month and gpu_share > 0 and expires_at::date > $as_of
            and first_day is not null and kind not in ('capacity_block', 'capacity_reservation')
        -- The latest whole month, if there is one: in a part month, the days to come look unused.
        qualify row_number() over (
            partition by provider, commitment_id
            order by last_day((month || '-01')::date) <= $as_of desc, month desc
        ) = 1
        order by ends_on, provider, commitment_id
        """,
        {"month": month, "as_of": as_of},
    )
    return [row | {"is_near": row["ends_on"] - as_of <= _NEAR} for row in rows]


@dataclass(frozen=True)
class Offer:
    gpus: int
    per_gpu_hour: Decimal
    """In the currency of the provider's bill."""
    term_months: int
    gpu_model: str | None = None
    provider: str | None = None


@dataclass(frozen=True)
class Replay:
    """What an offer would have done to the bills of up to twelve months."""

    offer: Offer
    provider: str
    gpu_model: str | None
    currency: str | None
    hours: int
    covered_gpu_hours: Decimal
    avoided_cost: Decimal
    is_spread: bool
    """The bill is not hourly, so use looks steadier than it was."""

    @property
    def fees(self) -> Decimal:
        return self.offer.gpus * self.offer.per_gpu_hour * self.hours

    @property
    def saving(self) -> Decimal:
        return self.avoided_cost - self.fees

    @property
    def monthly_saving(self) -> Decimal:
        return self.saving * _HOURS_A_MONTH / self.hours

    @property
    def term_cost(self) -> Decimal:
        return self.fees * _HOURS_A_MONTH * self.offer.term_months / self.hours

    @property
    def utilisation(self) -> Decimal:
        return self.covered_gpu_hours / (self.offer.gpus * self.hours)

    @property
    def break_even_price(self) -> Decimal:
        return self.avoided_cost / (self.offer.gpus * self.hours)

    @property
    def break_even_utilisation(self) -> Decimal:
        return self.utilisation * self.fees / self.avoided_cost

    @property
    def break_even_months(self) -> Decimal:
        """How long use must go on as it has, to pay for the whole term."""
        return self.offer.term_months * self.fees / self.avoided_cost


def read_on_demand_use(connection: Connection, month: str | None = None) -> list[Row]:
    """By provider and GPU model, over the twelve months to `month`, the costliest first.

    `levels` lists each count of GPUs with its hours and cost. `steady_gpus` ran in 95% of `hours`.
    """
    return fetch_rows(
        connection,
        """
        with recent as (
            from on_demand_levels where coalesce(month <= $month, true)
            qualify (month || '-01')::date + interval 12 month > (max(month) over () || '-01')::date
        ),
        spans as (
            select provider, date_diff('hour', min(started_at), max(ended_at)) as all_hours
            from recent group by provider
        ),
        ranked as (
            select *,
                sum(hours) over (partition by provider, gpu_model, currency order by gpus desc)
                    as hours_at_least
            from recent join spans using (provider) where gpus > 0
        )
        select
            provider, gpu_model, currency, all_hours as hours, sum(cost) as cost,
            (sum(cost) / sum(gpus * ranked.hours))::decimal(38, 6) as per_gpu_hour,
            floor(coalesce(max(gpus) filter (hours_at_least >= 0.95 * all_hours), 0))::integer
                as steady_gpus,
            max(gpus) as peak_gpus, bool_or(is_spread) as is_spread,
            list((gpus, ranked.hours, cost)) as levels
        from ranked group by provider, gpu_model, currency, all_hours having sum(cost) > 0
        order by cost desc, provider, gpu_model
        """,
        {"month": month},
    )


def replay(offer: Offer, uses: list[Row]) -> Replay:
    """Each hour, the offer's GPUs take over from on-demand ones, at that hour's mean price."""
    matching = [use for use in uses if _is(use["provider"], offer.provider)]
    matching = [use for use in matching if _is(use["gpu_model"], offer.gpu_model)] or [
        use for use in matching if _is((use["gpu_model"] or "").split(" ")[0], offer.gpu_model)
    ]
    if len(matching) != 1:
        names = [f"{use['gpu_model'] or 'an unknown model'} at {use['provider']}" for use in uses]
        raise GpuledgerError(
            f"{'Several kinds' if matching else 'No kind'} of on-demand GPU on the bills "
            f"{'fit' if matching else 'fits'} this offer. Choose one with --model and --provider. "
            f"There are: {listed(names, 24) or 'none'}."
        )
    (use,) = matching
    covered = avoided = Decimal(0)
    for gpus, hours, cost in use["levels"]:
        covered += min(gpus, offer.gpus) * hours
        avoided += cost * min(gpus, offer.gpus) / gpus
    facts = {
        name: use[name] for name in ("provider", "gpu_model", "currency", "hours", "is_spread")
    }
    return Replay(offer, covered_gpu_hours=covered, avoided_cost=avoided, **facts)


def _is(name: str | None, wanted: str | None) -> bool:
    return wanted is None or (name or "").lower() == wanted.lower()
