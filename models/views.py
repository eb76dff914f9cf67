"""The views of the warehouse. Programs rely on them, so columns are only ever added."""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table
from gpuledger.models.stored import BILL_LINES, OUTCOMES
from gpuledger.models.stored import SAMPLES as STORED_SAMPLES


def _columns_of(table: Table, *names: str) -> tuple[Column, ...]:
    by_name = {column.name: column for column in table.columns}
    return tuple(by_name[name] for name in names)


BILLING_LINES = Table(
    "billing_lines",
    "One row per line of the bills that count",
    (
        *_columns_of(
            BILL_LINES,
            *("provider", "billing_account", "account", "month", "invoice_id", "charge_type"),
            *("service", "usage_type", "description", "resource_id", "region", "purchase_option"),
            *("commitment_id", "started_at", "ended_at", "quantity", "unit"),
        ),
        Column("instance_type", TEXT, "Instance type, from its column, usage type or description"),
        Column("gpu_model", TEXT, "GPU model of that type"),
        Column("gpu_count", "DOUBLE", "GPUs in one machine of that type"),
        Column("is_gpu", "BOOLEAN", "The line is a GPU machine's compute, or changes its price"),
        Column("tags", "JSON", "Tags, with their original keys"),
        *_columns_of(BILL_LINES, "currency", "list_cost", "billed_cost", "effective_cost"),
    ),
)

SAMPLES = Table(
    "samples",
    "One row per GPU reading. It reads the Parquet files in the home folder",
    _columns_of(
        STORED_SAMPLES,
        *("ts", "host", "gpu_index", "gpu_uuid", "mig_slice", "gpu_model", "util_pct"),
        *("mem_used_mib", "mem_total_mib", "power_w"),
    ),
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
        Column("kind", TEXT, "training, interactive or inference"),
        Column("started_at", TIME, "When it began, UTC"),
        Column("ended_at", TIME, "When it ended or was last seen running, UTC"),
        Column("last_checkpoint_at", TIME, "Its last checkpoint, UTC"),
        Column("outcome", TEXT, ", ".join(OUTCOMES)),
        Column("hosts", "VARCHAR[]", "The hosts that it ran on"),
        Column(
            "allocation_key",
            TEXT,
            "For a run inside a Slurm job: that job, which bears its GPU-hours and cost",
        ),
        Column("is_lost_work_assumed", "BOOLEAN", "It lost work and gave no checkpoint time"),
        Column("gpu_count", "INTEGER", "GPUs or MIG slices held, over all hosts"),
        Column("gpu_hours", "DOUBLE", "GPU-hours held"),
        Column("waste_gpu_hours", "DOUBLE", "Of those, waste. NULL if none could be judged"),
        Column("unpriced_gpu_hours", "DOUBLE", "Of those, the hours that `cost` leaves out"),
        Column("cost", MONEY, "Its cost. NULL with no price, or with several currencies"),
        Column("waste_cost", MONEY, "Of that, waste. NULL if none could be judged"),
        Column("currency", TEXT, "Currency code"),
    ),
)

LEDGER = Table(
    "ledger",
    "Where each unit of money and GPU time went. One row per combination of all but the last "
    "two columns",
    (
        Column("month", TEXT, "Invoice month, YYYY-MM. With no bill, the month of use"),
        Column("day", "DATE", "UTC day of use, which may lie outside the invoice month"),
        *_columns_of(BILL_LINES, "provider", "account", "resource_id"),
        Column("host", TEXT, "Host name, where runs, samples or a hosts file give one"),
        Column("attempt_key", TEXT, "The attempt that held the GPU, as in `runs`"),
        *_columns_of(RUNS, "run_id", "outcome", "experiment"),
        Column("team", TEXT, "The team that is charged, or `unowned`"),
        Column(
            "team_rule", TEXT, "What gave the team: teams.rules[N], run, tag, rate_card or none"
        ),
        Column("category", TEXT, "What the money bought, or which kind of waste it was"),
        Column("reason", TEXT, "The rule that gave the category"),
        Column("is_waste", "BOOLEAN", "The category is one of the six kinds of waste"),
        Column("confidence", TEXT, "measured or estimated"),
        Column("is_provisional", "BOOLEAN", "The attempt still runs, or the bill is yet to come"),
        Column("cost_basis", TEXT, "bill, rate_card, estimate or none"),
        *_columns_of(RUNS, "currency"),
        Column("gpu_hours", "DOUBLE", "GPU-hours. 0 for money that bought none, NULL if unknown"),
        Column("cost", MONEY, "Effective cost. NULL where there is no price"),
    ),
)

_MONTH = _columns_of(LEDGER, "month")
_TOTALS = (
    Column("currency", TEXT, "Currency code. NULL on the row of hours with no price"),
    Column("gpu_hours", "DOUBLE", "GPU-hours"),
    Column("waste_gpu_hours", "DOUBLE", "Of those, waste. NULL if none could be judged"),
    Column("cost", MONEY, "GPU spend: all categories but non_gpu, on every cost basis"),
    Column("estimated_cost", MONEY, "Of that, the part from a rate card or not yet billed"),
    Column("waste_cost", MONEY, "Of that, waste. NULL if none could be judged"),
    Column("unobserved_cost", MONEY, "Of that, the part with no evidence either way"),
)

MONTHLY_BY_TEAM = Table(
    "monthly_by_team",
    "One row per month, team and currency",
    (*_MONTH, *_columns_of(LEDGER, "team"), *_TOTALS),
)
MONTHLY_BY_RUN = Table(
    "monthly_by_run",
    "One row per month, attempt, team and currency",
    (
        *_MONTH,
        *_columns_of(LEDGER, "attempt_key", "run_id", "team", "experiment", "outcome"),
        *_TOTALS,
    ),
)
MONTHLY_BY_EXPERIMENT = Table(
    "monthly_by_experiment",
    "One row per month, experiment, team and currency",
    (*_MONTH, *_columns_of(LEDGER, "experiment", "team"), *_TOTALS),
)
MONTHLY_BY_INSTANCE = Table(
    "monthly_by_instance",
    "One row per month, billed resource or unbilled host, and currency",
    (
        *_MONTH,
        *_columns_of(LEDGER, "provider", "account", "resource_id", "host"),
        Column("name", TEXT, "The host name, else the name on the bill"),
        *_columns_of(BILLING_LINES, "instance_type", "gpu_model"),
        *_TOTALS,
    ),
)

DAILY_COVERAGE = Table(
    "daily_coverage",
    "One row per month, day and host. Machines with no known host share the row whose host is NULL",
    (
        *_columns_of(LEDGER, "month", "day", "host"),
        Column("gpu_hours", "DOUBLE", "GPU-hours in the ledger"),
        Column("sampled_gpu_hours", "DOUBLE", "Of those, the hours with usable samples"),
        Column("run_gpu_hours", "DOUBLE", "Of those, the hours that a recorded run held"),
    ),
)
LOADED_FILES = Table(
    "loaded_files",
    "One row per file that was loaded",
    (
        Column("path", TEXT, "Where the file was"),
        Column(
            "format",
            TEXT,
            "aws_cur, focus, costs, nvidia_smi, samples, sacct, runs, hosts, job_log",
        ),
        Column("rows_read", "BIGINT", "Rows that were read"),
        Column("rows_skipped", "BIGINT", "Rows that were bad and left out"),
        Column("is_current", "BOOLEAN", "False for a bill that another version stands in for"),
    ),
)
NOTICES = Table(
    "notices",
    "One row per thing that makes the ledger less complete or less sure",
    (
        Column("kind", TEXT, "What sort of thing it is, such as unmatched_host"),
        Column("subject", TEXT, "The host, resource, type or file"),
        Column("message", TEXT, "What is wrong, and the fix"),
    ),
)
THRESHOLDS = Table(
    "thresholds",
    "One row per threshold that this ledger was built with",
    (
        Column("name", TEXT, "Its name under [thresholds] in gpuledger.toml"),
        Column("value", "DOUBLE", "Its value, in the unit that ends its name"),
        Column("description", TEXT, "What it decides"),
    ),
)

# Each has a model of its name in marts/, and is stored in the warehouse file itself.
MARTS = (
    BILLING_LINES,
    LEDGER,
    RUNS,
    MONTHLY_BY_TEAM,
    MONTHLY_BY_RUN,
    MONTHLY_BY_EXPERIMENT,
    MONTHLY_BY_INSTANCE,
    DAILY_COVERAGE,
    LOADED_FILES,
    NOTICES,
    THRESHOLDS,
)
VIEWS = (*MARTS, SAMPLES)
