"""What to change, and what it is worth."""

from gpuledger.models.schema import MONEY, TEXT, Column, Table

# A saving is scaled up to a month only from at least this many days of data.
TELLING_DAYS = 7

RECOMMENDATIONS = Table(
    "recommendations",
    "One row per action and month. The savings of one month never overlap, so they can be added",
    (
        Column(
            "month",
            TEXT,
            "The month whose spending the action rests on, YYYY-MM",
            is_month=True,
            not_null=True,
        ),
        Column("kind", TEXT, "What sort of action it is, such as right_size or idle_machine"),
        Column("team", TEXT, "The team that owns it"),
        Column("run_id", TEXT, "The run that it concerns, or the costliest of them"),
        Column("resource_id", TEXT, "The machine or commitment that it concerns"),
        Column("title", TEXT, "The action, in a few words. It names no individual"),
        Column("evidence", TEXT, "What was seen"),
        Column("fix", TEXT, "What to change"),
        Column(
            "monthly_saving",
            MONEY,
            "What it would save in a month, or in `observed_days` if under 7. NULL if unknown",
        ),
        Column("currency", TEXT, "Currency code"),
        Column("is_cash", "BOOLEAN", "It lowers the bill. Otherwise it frees paid-for capacity"),
        Column("confidence", TEXT, "high, medium or low", values=("high", "medium", "low")),
        Column("missing_input", TEXT, "What is needed to put a figure on it"),
        Column("waste_cost", MONEY, "The month's waste that it addresses"),
        Column(
            "next_month_waste_cost",
            MONEY,
            "The same a month later, over as many days. NULL until that is known",
        ),
        Column("provider", TEXT, "Who bills it. NULL for hardware that is on no bill"),
        Column("host", TEXT, "The host that it concerns, or the costliest of them"),
        Column("example_run_id", TEXT, "A run that shows the fix: it fitted, or cost less"),
        Column("observed_days", "INTEGER", "Days of the month that the data covers"),
        Column("realised_saving", MONEY, "What spot has saved already, after lost work"),
        Column("is_folded", "BOOLEAN", "It is small or unpriced, and summaries only count it"),
    ),
    key=(
        "month",
        "kind",
        "team",
        "provider",
        "currency",
        "is_cash",
        "run_id",
        "resource_id",
        "host",
        "title",
    ),
)

RIGHT_SIZING = Table(
    "right_sizing",
    "One row per attempt that held GPUs: whether fewer or smaller ones would have done",
    (
        Column("attempt_key", TEXT, "The attempt, as in `runs`"),
        Column("run_id", TEXT, "The id that its user knows"),
        Column("gpu_model", TEXT, "The GPUs that it held"),
        Column("held_gpus", "INTEGER", "How many it held"),
        Column("working_gpus", "INTEGER", "Those of them that were not found unused"),
        Column(
            "peak_memory_mib",
            "DOUBLE",
            "Peak of its fullest working GPU. NULL if unknown",
            at_least=0,
        ),
        Column("is_oversized", "BOOLEAN", "A card with less memory would have done, for less"),
        Column("finding", TEXT, "Why, or why not, in a sentence"),
        Column("new_instance_type", TEXT, "The machine to rent instead, if one is cheaper"),
        Column("new_gpu_model", TEXT, "Its GPUs"),
        Column("new_machines", "INTEGER", "How many such machines"),
        Column("new_price_per_hour", MONEY, "Their on-demand list price, together"),
        Column("currency", TEXT, "Currency code of that price"),
        Column("spare_memory_mib", "DOUBLE", "What each GPU there has beyond the peak", at_least=0),
        Column("slowdown", "DOUBLE", "How many times as long the run would take there"),
        Column("saving_pct", "DOUBLE", "How much less the run would cost there, at list prices"),
    ),
    key=("attempt_key",),
)

MARTS = (RECOMMENDATIONS, RIGHT_SIZING)
