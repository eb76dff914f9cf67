"""Closed months. The views' rows at each close are stored beside these, one file per view."""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table

_REVISION = (
    Column("month", TEXT, "The closed month, YYYY-MM"),
    Column("revision", "INTEGER", "1 for its first close"),
)

CLOSINGS = Table(
    "closings",
    "One row per close of a month",
    (
        *_REVISION,
        Column("closed_at", TIME, "When, UTC"),
        Column("team_rules_digest", TEXT, "Digest of the settings that decide the team"),
        Column("other_rules_digest", TEXT, "Digest of the other rules, and gpuledger's version"),
        Column("bills_digest", TEXT, "Digest of the ids of the sources that gave a bill"),
        Column("usage_digest", TEXT, "Digest of the ids of the sources that gave anything else"),
    ),
)
CLOSED_ENTRIES = Table(
    "closed_entries",
    "The ledger at each close, with digests of the evidence behind it",
    (
        *_REVISION,
        Column("day", "DATE", "UTC day of use"),
        Column("machine", TEXT, "The provider and billed resource, else the host"),
        Column("attempt_key", TEXT, "The attempt that held the GPU"),
        Column("team", TEXT, "The team that was charged"),
        Column("team_rule", TEXT, "What gave the team"),
        Column("category", TEXT, "The category"),
        Column("cost_basis", TEXT, "bill, rate_card, estimate or none"),
        Column("currency", TEXT, "Currency code"),
        Column("gpu_us", "DECIMAL(38,0)", "GPU time in microseconds"),
        Column("cost", MONEY, "Effective cost"),
        Column("bill_digest", TEXT, "Digest of the machine's bill lines in the month"),
        Column("tags_digest", TEXT, "Digest of their tags"),
        Column("run_digest", TEXT, "Digest of the attempt's record"),
        Column("sampled_gpu_hours", "DOUBLE", "The host's sampled GPU-hours on the day"),
    ),
)

CLOSED_CHARGES = Table(
    "closed_charges",
    "The chargeback at each close",
    (
        *_REVISION,
        *CLOSED_ENTRIES.pick("team", "cost_basis", "currency"),
        Column("cost_centre", TEXT, "The cost centre that was charged"),
        Column("total", MONEY, "Its charge, after sharing"),
    ),
)

TABLES = (CLOSINGS, CLOSED_ENTRIES, CLOSED_CHARGES)
SNAPSHOTS = Table("closed_views", "A view's rows at a close", ())
"""One file per view, with the columns that it had then. So a new view or column needs no step."""
