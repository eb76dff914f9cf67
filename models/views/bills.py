"""The bill, line by line."""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table
from gpuledger.models.stored.bills import BILL_LINES

_MONTH = BILL_LINES.column("month", is_month=True, not_null=True)

BILLING_LINES = Table(
    "billing_lines",
    "One row per line of the bills that count, and per line that amortisation adds",
    (
        *BILL_LINES.pick("provider", "billing_account", "account"),
        _MONTH,
        *BILL_LINES.pick(
            *("invoice_id", "charge_type"),
            *("service", "usage_type", "description", "resource_id", "resource_name", "region"),
            *("commitment_id", "started_at", "ended_at", "quantity", "unit"),
        ),
        Column(
            "line_kind",
            TEXT,
            "usage, commitment_fee, unused_commitment, amortisation (added by gpuledger, "
            "with no billed cost), discount, correction, credit, refund, tax, support or fee",
        ),
        Column(
            "purchase_option",
            TEXT,
            "on_demand, spot or committed",
            values=("on_demand", "spot", "committed"),
        ),
        Column("is_final", "BOOLEAN", "The provider has closed the month. NULL for plain costs"),
        Column("instance_type", TEXT, "Instance type, from its column, usage type or description"),
        Column("gpu_model", TEXT, "GPU model of that type"),
        Column("gpu_count", "DOUBLE", "GPUs in one machine of that type", at_least=0),
        Column("is_gpu", "BOOLEAN", "The line is a GPU machine's compute, or changes its price"),
        Column("tags", "JSON", "Tags, with their original keys"),
        *BILL_LINES.pick("currency", "list_cost", "billed_cost", "effective_cost"),
    ),
    key_note="A bill may hold identical lines, and each one counts. Instead, the check "
    "`bill_is_whole` compares the number of lines and their totals with the raw store",
)

COMMITMENTS = Table(
    "commitments",
    "One row per commitment, invoice month and currency",
    (
        _MONTH,
        *BILL_LINES.pick("provider"),
        Column("commitment_id", TEXT, "Its id. Google Cloud's are pooled by region and resource"),
        Column(
            "kind",
            TEXT,
            "savings_plan, reservation, capacity_reservation, capacity_block, committed_use or "
            "contract",
            values=(
                "savings_plan",
                "reservation",
                "capacity_reservation",
                "capacity_block",
                "committed_use",
                "contract",
            ),
        ),
        Column("instance_type", TEXT, "The machine type, if it is for one only"),
        Column(
            "gpu_share",
            "DOUBLE",
            "The part of it that is for GPUs, from 0 to 1",
            at_least=0,
            at_most=1,
        ),
        Column("expires_at", TIME, "Its end, UTC, where the bill or the settings give it"),
        *BILL_LINES.pick("currency"),
        Column("billed_cost", MONEY, "Its fees on the month's invoice"),
        Column("bought_cost", MONEY, "The month's share of its fees: used plus unused"),
        Column(
            "used_cost", MONEY, "The part that paid for usage. A capacity reservation lists none"
        ),
        Column("unused_cost", MONEY, "The part that paid for nothing"),
        Column("utilisation_pct", "DOUBLE", "The part that was used"),
        Column("first_day", "DATE", "The first day that these costs are for"),
        Column("last_day", "DATE", "The last"),
        Column("on_demand_cost", MONEY, "Its GPU usage at on-demand prices. NULL if unknown"),
        Column("lapse_cost", MONEY, "How much more GPUs would have cost on those days without it"),
    ),
    key=("month", "provider", "commitment_id", "kind", "currency"),
)

MARTS = (BILLING_LINES, COMMITMENTS)
