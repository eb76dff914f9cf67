"""What the company pays for GPUs, and what it will pay."""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table
from gpuledger.models.views.finance import BUDGETS
from gpuledger.models.views.ledger import LEDGER

_WAYS_OF_BUYING = ("month", "provider", "gpu_model", "purchase_option", "cost_basis")

MONTHLY_BY_PROVIDER = Table(
    "monthly_by_provider",
    "The company's GPU spend in the reporting currency, by provider, GPU model and purchase option",
    (
        *LEDGER.pick(*_WAYS_OF_BUYING),
        Column(
            "item",
            TEXT,
            "gpu_time, unused_commitment or overhead",
            values=("gpu_time", "unused_commitment", "overhead"),
        ),
        *BUDGETS.pick("currency"),
        *LEDGER.pick("gpu_hours", "cost"),
        Column("waste_cost", MONEY, "Of that, waste. NULL if none could be judged"),
        Column("cost_per_gpu_hour", MONEY, "NULL where hours are none or unknown"),
    ),
    key=(*_WAYS_OF_BUYING, "item", "currency"),
)
_MACHINE_TYPE = ("month", "team", "provider", "instance_type", "gpu_model", "currency")
MONTHLY_BY_MACHINE_TYPE = Table(
    "monthly_by_machine_type",
    "One row per month, team, type of machine and currency: the GPU time, with no overhead",
    (
        *LEDGER.pick(*_MACHINE_TYPE),
        Column("machines", "INTEGER", "How many named machines the team had time on", at_least=0),
        *LEDGER.pick("gpu_hours", "cost"),
    ),
    key=_MACHINE_TYPE,
)
FORECAST = Table(
    "forecast",
    "One row per month, currency and each of the 12 months after it: their forecast GPU spend",
    (
        LEDGER.column("month", description="The last month whose data it rests on, YYYY-MM"),
        Column("forecast_month", TEXT, "The month of use that is forecast", is_month=True),
        Column("months_ahead", "INTEGER", "From 1 to 12", at_least=1, at_most=12),
        *BUDGETS.pick("currency"),
        Column("run_rate", MONEY, "The last 28 days' spend, over that month's days"),
        Column("expiries", MONEY, "The change if commitments lapse when they end"),
        Column("planned", MONEY, "The change from [[finance.planned]]"),
        Column("forecast", MONEY, "The sum of the three"),
        Column("unpriced_expiries", "INTEGER", "Lapses left out, for want of an on-demand price"),
        Column("actual", MONEY, "What that month cost, once it is over"),
        Column("back_tests", "INTEGER", "Forecasts as far ahead whose result was known by `month`"),
        Column("error_pct", "DOUBLE", "Their absolute errors, as a share of what was spent"),
    ),
    key=("month", "forecast_month", "currency"),
)
ON_DEMAND_LEVELS = Table(
    "on_demand_levels",
    "One row per month, provider, GPU model and number of GPUs that were billed on demand at once",
    (
        LEDGER.column("month", description="Month of use, YYYY-MM"),
        *LEDGER.pick("provider", "gpu_model", "currency"),
        Column("gpus", "DECIMAL(18,1)", "An hour's mean. 0 where all were spot or committed"),
        Column("hours", "INTEGER", "Clock hours at that level", at_least=1),
        Column("cost", MONEY, "What the on-demand GPUs cost in them"),
        Column("is_spread", "BOOLEAN", "Some come from lines longer than an hour, spread evenly"),
        Column("started_at", TIME, "The start of the first of those hours, UTC"),
        Column("ended_at", TIME, "The end of the last"),
    ),
    key=("month", "provider", "gpu_model", "currency", "gpus"),
)

MARTS = (MONTHLY_BY_PROVIDER, MONTHLY_BY_MACHINE_TYPE, FORECAST, ON_DEMAND_LEVELS)
