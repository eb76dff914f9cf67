"""What to change, and what it is worth."""

from gpuledger.models.schema import MONEY, TEXT, Column, Table

RECOMMENDATIONS = Table(
    "recommendations",
    "One row per action and month. The savings of one month never overlap, so they can be added",
    (
        Column("month", TEXT, "The month whose spending the action rests on, YYYY-MM"),
        Column("kind", TEXT, "What sort of action it is"),
        Column("team", TEXT, "The team that owns it"),
        Column("run_id", TEXT, "The run that it concerns, or the costliest of them"),
        Column("resource_id", TEXT, "The machine or commitment that it concerns"),
        Column("title", TEXT, "The action, in a few words. It names no individual"),
        Column("evidence", TEXT, "What was seen"),
        Column("fix", TEXT, "What to change"),
        Column("monthly_saving", MONEY, "What it would save in a month. NULL if unknown"),
        Column("currency", TEXT, "Currency code"),
        Column("is_cash", "BOOLEAN", "It lowers the bill. Otherwise it frees paid-for capacity"),
        Column("confidence", TEXT, "high, medium or low"),
        Column("missing_input", TEXT, "What is needed to put a figure on it"),
        Column("waste_cost", MONEY, "The month's waste that it addresses"),
        Column("next_month_waste_cost", MONEY, "The same a month later. NULL until that is known"),
    ),
)

MARTS = (RECOMMENDATIONS,)
