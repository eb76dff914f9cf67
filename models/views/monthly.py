"""The ledger, summed by month."""

from dataclasses import replace

from gpuledger.models.schema import MONEY, TEXT, Column, Table
from gpuledger.models.views.bills import BILLING_LINES
from gpuledger.models.views.ledger import ENERGY, LEDGER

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
    (
        *_MONTH,
        *LEDGER.pick("team"),
        *_TOTALS,
        *ENERGY,
        Column("power_gpu_hours", "DOUBLE", "GPU-hours whose power was read", at_least=0),
    ),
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
MONTHLY_BY_DIMENSION = Table(
    "monthly_by_dimension",
    "One row per month, declared dimension, value and currency. Each dimension's rows add up to "
    "the whole ledger",
    (
        *_MONTH,
        Column("dimension", TEXT, "Its name in the settings", not_null=True),
        Column("value", TEXT, "NULL for unlabelled spend"),
        *(
            replace(each, description="All categories, on every cost basis")
            if each.name == "cost"
            else each
            for each in _TOTALS
        ),
        Column("non_gpu_cost", MONEY, "Of that, the part that is not GPU spend"),
    ),
    key=("month", "dimension", "value", "currency"),
)
LABEL_KEYS = Table(
    "label_keys",
    "One row per month, key of a label or tag, and currency: what a dimension could be made from",
    (
        *_MONTH,
        Column("source", TEXT, "run or machine", values=("run", "machine")),
        Column("key", TEXT, "As it may be written under `keys`"),
        *MONTHLY_BY_TEAM.pick("currency"),
        Column("value_count", "INTEGER", "Different values that it has", at_least=1),
        Column("gpu_hours", "DOUBLE", "GPU-hours that have the key", at_least=0),
        Column("cost", MONEY, "GPU spend that has the key"),
    ),
    key=("month", "source", "key", "currency"),
)
UNIT_COSTS = Table(
    "unit_costs",
    "One row per month, experiment, unit and currency. Each unit's row bears the whole cost, so "
    "rows of different units must not be added",
    (
        *_MONTH,
        Column("experiment", TEXT, "As in `runs`. For counts that match no run, their own name"),
        Column("unit", TEXT, "input_tokens, output_tokens, steps, training_tokens, or your own"),
        Column("quantity", "DOUBLE", "How many were counted", at_least=0),
        *MONTHLY_BY_TEAM.pick("currency"),
        Column("cost", MONEY, "The experiment's cost in the time that was counted"),
        Column("cost_per_million", MONEY, "NULL with no quantity, or with only part of the cost"),
        Column("headroom_cost", MONEY, "Of `cost`, a service's headroom"),
        Column("cost_per_million_without_headroom", MONEY, "The same rate without that"),
    ),
    key=("month", "experiment", "unit", "currency"),
)

MARTS = (
    MONTHLY_BY_TEAM,
    MONTHLY_BY_RUN,
    MONTHLY_BY_EXPERIMENT,
    MONTHLY_BY_INSTANCE,
    MONTHLY_BY_DIMENSION,
    LABEL_KEYS,
    UNIT_COSTS,
)
