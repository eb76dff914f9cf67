"""The bill, line by line."""

from gpuledger.models.schema import TEXT, Column, Table
from gpuledger.models.stored.bills import BILL_LINES

BILLING_LINES = Table(
    "billing_lines",
    "One row per line of the bills that count",
    (
        *BILL_LINES.pick(
            *("provider", "billing_account", "account", "month", "invoice_id", "charge_type"),
            *("service", "usage_type", "description", "resource_id", "region", "purchase_option"),
            *("commitment_id", "started_at", "ended_at", "quantity", "unit"),
        ),
        Column("instance_type", TEXT, "Instance type, from its column, usage type or description"),
        Column("gpu_model", TEXT, "GPU model of that type"),
        Column("gpu_count", "DOUBLE", "GPUs in one machine of that type"),
        Column("is_gpu", "BOOLEAN", "The line is a GPU machine's compute, or changes its price"),
        Column("tags", "JSON", "Tags, with their original keys"),
        *BILL_LINES.pick("currency", "list_cost", "billed_cost", "effective_cost"),
    ),
)

MARTS = (BILLING_LINES,)
