"""The ledger and its runs."""

from gpuledger.models.categories import CATEGORIES, REASONS
from gpuledger.models.schema import DIMENSIONS, MONEY, TEXT, TIME, Column, Table
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.runs import OUTCOMES

_LOST_WORK_BASES = ("resume", "finished", "checkpoint", "nothing_saved", "assumed")

ENERGY = (
    Column("energy_kwh", "DOUBLE", "Energy of the GPUs alone, where their power was read"),
    Column("waste_energy_kwh", "DOUBLE", "Of that, the part used in wasted GPU time"),
    Column("co2_kg", "DOUBLE", "The energy times co2_kg_per_kwh. NULL without that setting"),
)

RUNS = Table(
    "runs",
    "One row per attempt of a job or run that asked for GPUs",
    (
        Column("attempt_key", TEXT, "Unique across sources and clusters"),
        Column("run_id", TEXT, "The id that its user knows"),
        Column("cluster", TEXT, "Cluster name"),
        Column("name", TEXT, "Job name"),
        Column("user", TEXT, "Who ran it"),
        Column("team", TEXT, "The team that is charged for most of its GPU time"),
        Column("experiment", TEXT, "The stated experiment, else user/job name"),
        Column("sweep", TEXT, "Declared sweep"),
        Column(
            "kind",
            TEXT,
            "training, interactive or inference",
            values=("training", "interactive", "inference"),
        ),
        Column("submitted_at", TIME, "When it was queued, UTC"),
        Column("started_at", TIME, "When it began, UTC"),
        Column("ended_at", TIME, "When it ended or was last seen running, UTC"),
        Column("last_checkpoint_at", TIME, "Its last checkpoint, UTC"),
        Column("outcome", TEXT, ", ".join(OUTCOMES), values=tuple(OUTCOMES)),
        Column("hosts", "VARCHAR[]", "The hosts that it ran on"),
        Column(
            "allocation_key",
            TEXT,
            "For a run inside a job or pod: that one, which bears its GPU-hours and cost",
        ),
        Column("is_lost_work_assumed", "BOOLEAN", "It lost work, and nothing shows how much"),
        Column("gpu_count", "INTEGER", "GPUs or MIG slices held, over all hosts", at_least=0),
        Column("gpu_model", TEXT, "Their model"),
        Column(
            "mean_util_pct",
            "DOUBLE",
            "Mean utilisation of its GPUs, where they were observed",
            at_least=0,
            at_most=100,
        ),
        Column("peak_gpu_memory_mib", "DOUBLE", "Peak memory of its fullest GPU, MiB", at_least=0),
        Column("gpu_hours", "DOUBLE", "GPU-hours held", at_least=0),
        Column(
            "waste_gpu_hours", "DOUBLE", "Of those, waste. NULL if none could be judged", at_least=0
        ),
        Column(
            "unpriced_gpu_hours", "DOUBLE", "Of those, the hours that `cost` leaves out", at_least=0
        ),
        Column("cost", MONEY, "Its cost. NULL with no price, or with several currencies"),
        Column("waste_cost", MONEY, "Of that, waste. NULL if none could be judged"),
        Column("currency", TEXT, "Currency code"),
        Column("partition", TEXT, "Slurm's partition, or the queue elsewhere"),
        Column("qos", TEXT, "Slurm's quality of service, or the priority class elsewhere"),
        Column(
            "dimensions",
            DIMENSIONS,
            "Each declared dimension's value. Where it changed during the run, see the ledger",
        ),
        Column("steps_done", "BIGINT", "Training steps that this attempt did", at_least=0),
        Column("tokens_done", "DOUBLE", "Those steps times its tokens per step", at_least=0),
        *ENERGY,
        Column("last_step", "BIGINT", "The last step that its log or tracker shows"),
        Column("total_steps", "BIGINT", "The steps that it planned"),
        Column("resumed_from_step", "BIGINT", "The step of the checkpoint that it went on from"),
        Column(
            "last_checkpoint_step",
            "BIGINT",
            "The step of its last save: one that was seen, else one that follows from its interval",
        ),
        Column("step_unit", TEXT, "What those four count: step or epoch", values=("step", "epoch")),
        Column(
            "lost_work_basis",
            TEXT,
            "How its lost work was found: " + ", ".join(_LOST_WORK_BASES),
            values=_LOST_WORK_BASES,
        ),
        Column("lost_work_evidence", TEXT, "What shows that, in words"),
        Column("lost_work_from", TIME, "When the work that it lost began, UTC"),
        Column("tracker_url", TEXT, "Its page in W&B or MLflow, if it was pulled from that server"),
    ),
    key=("attempt_key",),
)

_LEDGER_KEY = (
    Column(
        "month",
        TEXT,
        "Invoice month, YYYY-MM. With no bill, the month of use",
        is_month=True,
        not_null=True,
    ),
    Column("day", "DATE", "UTC day of use, which may lie outside the invoice month"),
    *BILL_LINES.pick("provider", "account", "resource_id"),
    Column("host", TEXT, "Host name, where runs, samples or a hosts file give one"),
    Column("attempt_key", TEXT, "The attempt that held the GPU, as in `runs`"),
    *RUNS.pick("run_id", "outcome", "experiment"),
    Column("team", TEXT, "The team that is charged, or `unowned`", not_null=True),
    Column(
        "team_rule",
        TEXT,
        "What gave the team: teams.rules[N], run, reservation, tag, rate_card or none",
    ),
    Column(
        "category",
        TEXT,
        "What the money bought, or which kind of waste it was",
        values=tuple(CATEGORIES),
        not_null=True,
    ),
    Column("reason", TEXT, "The rule that gave the category", values=tuple(REASONS)),
    Column("is_waste", "BOOLEAN", "The category is a kind of waste"),
    Column("confidence", TEXT, "measured or estimated", values=("measured", "estimated")),
    Column("override_number", "INTEGER", "The entry under [[overrides]] that decided, from 1"),
    Column(
        "found_category",
        TEXT,
        "What the rules had found, where an override covers it",
        values=tuple(CATEGORIES),
    ),
    Column("instance_type", TEXT, "The billed machine's instance type"),
    Column("gpu_model", TEXT, "Its GPU model"),
    Column(
        "purchase_option",
        TEXT,
        "on_demand, spot, committed or owned. NULL if unknown",
        values=("on_demand", "spot", "committed", "owned"),
    ),
    Column(
        "is_cash",
        "BOOLEAN",
        "Not spending it would lower the bill. Waste is split where only part of it would. NULL "
        "with no price",
    ),
    Column("is_provisional", "BOOLEAN", "The attempt still runs, or the bill is yet to come"),
    Column(
        "cost_basis",
        TEXT,
        "bill, rate_card, estimate or none",
        values=("bill", "rate_card", "estimate", "none"),
        not_null=True,
    ),
    *RUNS.pick("currency"),
    Column("dimensions", DIMENSIONS, "Each declared dimension's value, where it has one"),
)
LEDGER = Table(
    "ledger",
    "Where each unit of money and GPU time went. One row per combination of all columns but "
    "`gpu_hours` and `cost`",
    (
        *_LEDGER_KEY,
        Column(
            "gpu_hours",
            "DOUBLE",
            "GPU-hours. 0 for money that bought none, NULL if unknown",
            at_least=0,
        ),
        Column("cost", MONEY, "Effective cost. NULL where there is no price"),
    ),
    key=tuple(column.name for column in _LEDGER_KEY),
)

MARTS = (LEDGER, RUNS)
