"""The ledger, summed by month."""

from gpuledger.models.schema import MONEY, TEXT, Column, Table
from gpuledger.models.views.bills import BILLING_LINES
from gpuledger.models.views.ledger import LEDGER

_MONTH = LEDGER.pick("month")
_TOTALS = (
    Column("currency", TEXT, "Currency code. NULL on the row of hours with no price"),
    Column("gpu_hours", "DOUBLE", "GPU-hours", at_least=0),
    Column(
        "waste_gpu_hours", "DOUBLE", "Of those, waste. NULL if none could be judged", at_least=0
    ),
    Column("cost", MONEY, "GPU spend: all categories but non_gpu, on every cost basis"),
    Column("estimated_cost", MONEY, "Of that, the part from a rate card or not yet billed"),
    Column("waste_cost", MONEY, "Of that, waste. NULL if none could be judged"),
    Column("unobserved_cost", MONEY, "Of that, the part with no evidence either way"),
)

MONTHLY_BY_TEAM = Table(
    "monthly_by_team",
    "One row per month, team and currency",
    (*_MONTH, *LEDGER.pick("team"), *_TOTALS),
    key=("month", "team", "currency"),
)
MONTHLY_BY_RUN = Table(
    "monthly_by_run",
    "One row per month, attempt, team and currency",
    (
        *_MONTH,
        *LEDGER.pick("attempt_key", "run_id", "team", "experiment", "outcome"),
        *_TOTALS,
    ),
    key=("month", "attempt_key", "team", "currency"),
)
MONTHLY_BY_EXPERIMENT = Table(
    "monthly_by_experiment",
    "One row per month, experiment, team and currency",
    (*_MONTH, *LEDGER.pick("experiment", "team"), *_TOTALS),
    key=("month", "experiment", "team", "currency"),
)
MONTHLY_BY_INSTANCE = Table(
    "monthly_by_instance",
    "One row per month, billed resource or unbilled host, and currency",
    (
        *_MONTH,
        *LEDGER.pick("provider", "account", "resource_id", "host"),
        Column("name", TEXT, "The host name, else the name on the bill"),
        *BILLING_LINES.pick("instance_type", "gpu_model"),
        *_TOTALS,
    ),
    key=("month", "provider", "account", "resource_id", "host", "currency"),
)

MARTS = (MONTHLY_BY_TEAM, MONTHLY_BY_RUN, MONTHLY_BY_EXPERIMENT, MONTHLY_BY_INSTANCE)
