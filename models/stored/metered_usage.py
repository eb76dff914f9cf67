"""GPU time from a provider's export that has no costs."""

from gpuledger.models.schema import TEXT, Column, Table
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.sources import SOURCE_ID

METERED_USAGE = Table(
    "metered_usage",
    "One row per line of a usage export, each time that it was loaded",
    (
        SOURCE_ID,
        *BILL_LINES.pick("provider", "account", "sku", "region", "resource_id"),
        Column("cluster", TEXT, "The cluster that used it"),
        Column("capacity_plan", TEXT, "The provider's name for how it was bought"),
        *BILL_LINES.pick("gpu_model", "purchase_option", "started_at", "ended_at"),
        Column("gpu_hours", "DOUBLE", "GPU time that the provider will bill"),
        Column("team", TEXT, "The team that the line names"),
    ),
)

TABLES = (METERED_USAGE,)
