"""Bills."""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

BILL_LINES = Table(
    "bill_lines",
    "One row per line of a bill",
    (
        SOURCE_ID,
        Column("format", TEXT, "The reader, such as aws_cur, azure, gcp, focus, costs or table"),
        Column("cost_type", TEXT, "actual or amortised, where an export holds only one of them"),
        Column("provider", TEXT, "Lower-case provider name"),
        Column("billing_account", TEXT, "The account that pays"),
        Column("account", TEXT, "The account that used the resource"),
        Column("month", TEXT, "Invoice month, YYYY-MM"),
        Column("invoice_id", TEXT, "Set once the month is invoiced"),
        Column("exported_at", TIME, "When the provider wrote the line, if it says"),
        Column("charge_type", TEXT, "The provider's line type or charge category"),
        Column("is_correction", "BOOLEAN", "The provider marks it as a correction"),
        Column("is_unused", "BOOLEAN", "It is the unused part of a commitment or reservation"),
        Column("service", TEXT, "Product code or service name"),
        Column("usage_type", TEXT, "The provider's usage type or meter"),
        Column("operation", TEXT, "The provider's operation"),
        Column("sku", TEXT, "The provider's SKU id"),
        Column("description", TEXT, "The line's description"),
        Column("resource_id", TEXT, "The billed resource"),
        Column("resource_name", TEXT, "Its display name"),
        Column("region", TEXT, "Its region"),
        Column("instance_type", TEXT, "Instance type, where a column states it"),
        Column("gpu_model", TEXT, "GPU model, where a column states it"),
        Column("gpu_count", "DOUBLE", "GPUs in the machine, where a column states it"),
        Column(
            "stated_measure",
            TEXT,
            "gpu_time, machine_time (of a GPU machine), machine_part or other, if the format says",
        ),
        Column("purchase_option", TEXT, "on_demand, spot, committed, or the file's own word"),
        Column("commitment_id", TEXT, "The savings plan, reservation or commitment"),
        Column("commitment_kind", TEXT, "savings_plan, reservation or committed_use"),
        Column("commitment_ends_at", TIME, "When the commitment expires, UTC"),
        Column("reservation_id", TEXT, "The capacity reservation or Capacity Block"),
        Column("covered_quantity", "DOUBLE", "Quantity that a GCP resource commitment paid for"),
        Column("covered_cost", MONEY, "On-demand cost that a GCP spend commitment paid for"),
        Column("started_at", TIME, "Start of the charge period, UTC"),
        Column("ended_at", TIME, "End of the charge period, UTC, exclusive"),
        Column("quantity", "DOUBLE", "Quantity used"),
        Column("unit", TEXT, "Unit of the quantity"),
        Column("currency", TEXT, "Currency code"),
        Column("billed_cost", MONEY, "Cost as invoiced. NULL with only Azure's amortised export"),
        Column("effective_cost", MONEY, "Cost amortised and net of discounts"),
        Column("list_cost", MONEY, "Cost at list price"),
        Column("tags", TEXT, "Tags as a JSON object, with their original keys"),
    ),
)

TABLES = (BILL_LINES,)
