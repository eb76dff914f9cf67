"""What finance needs at month end."""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table
from gpuledger.models.views.ledger import LEDGER

_MONTH_AND_CURRENCY = LEDGER.pick("month", "currency")

RECONCILIATION = Table(
    "reconciliation",
    "One row per invoice month, provider and currency: from the invoice to effective cost",
    (
        *LEDGER.pick("month", "provider", "currency"),
        Column(
            "status",
            TEXT,
            "tied, differs, export_only (no invoice total was given) or no_export (no billed "
            "cost was loaded)",
            values=("tied", "differs", "export_only", "no_export"),
        ),
        Column("is_final", "BOOLEAN", "The provider has closed the month, or the export ties"),
        Column("invoice_total", MONEY, "The sum of the invoices under [[finance.invoices]]"),
        Column("difference", MONEY, "invoice_total less export_total, rounded as on an invoice"),
        Column("export_total", MONEY, "Billed cost of all lines: the sum of the next six columns"),
        Column("tax", MONEY, "Tax, as billed"),
        Column("support", MONEY, "Support plans, as billed"),
        Column("credits", MONEY, "Credits that belong to no GPU machine, as billed"),
        Column("commitment_fees", MONEY, "Upfront and recurring fees of commitments, as billed"),
        Column("other_services", MONEY, "The other lines that are not for GPUs, as billed"),
        Column("billed_gpu_cost", MONEY, "GPU machines and their overhead, as billed"),
        Column("amortisation", MONEY, "The part of commitments that paid for GPU time"),
        Column("unused_commitment", MONEY, "The part of commitments for GPUs that went unused"),
        Column("effective_gpu_cost", MONEY, "The sum of the three columns before it"),
        Column("effective_non_gpu_cost", MONEY, "The rest of the bill, at effective cost"),
        Column("effective_total", MONEY, "The sum of the two before it, which the ledger spreads"),
        Column("explained", MONEY, "The part of `difference` that the invoices explain"),
        Column("explanation", TEXT, "The reasons that they give"),
        Column("unexplained", MONEY, "The rest of `difference`"),
        Column("tolerance", MONEY, "How much may be unexplained in an export that ties"),
    ),
    key=("month", "provider", "currency"),
)
SPEND_CHANGES = Table(
    "spend_changes",
    "One row per month and currency. previous_cost and the five effects add up to cost exactly",
    (
        *_MONTH_AND_CURRENCY,
        Column("days", "INTEGER", "Days of the month that the data covers"),
        Column("is_part_month", "BOOLEAN", "The data starts or ends within the month"),
        Column("gpu_hours", "DOUBLE", "GPU-hours", at_least=0),
        Column("cost", MONEY, "GPU spend: all categories but non_gpu, on every cost basis"),
        Column("daily_cost", MONEY, "Cost per day covered, by the days on which GPUs were used"),
        Column("previous_days", "INTEGER", "Days covered in the month before"),
        Column("previous_cost", MONEY, "That month's cost. NULL, like the effects, with no data"),
        Column("previous_daily_cost", MONEY, "That month's cost per day covered"),
        Column("days_effect", MONEY, "From covering, or being billed for, more or fewer days"),
        Column("volume_effect", MONEY, "From more or fewer GPU-hours a day"),
        Column("mix_effect", MONEY, "From a shift between GPU models"),
        Column("price_effect", MONEY, "From the cost of an hour of the same model"),
        Column("other_effect", MONEY, "From money with no GPU-hours, such as late corrections"),
    ),
    key=("month", "currency"),
)
MONTHLY_WASTE = Table(
    "monthly_waste",
    "One row per month, team, kind of waste, confidence, is_cash and currency",
    (
        *LEDGER.pick("month", "team", "category", "confidence", "is_cash"),
        *LEDGER.pick("currency", "gpu_hours", "cost"),
    ),
    key=("month", "team", "category", "confidence", "is_cash", "currency"),
)
CHARGEBACK = Table(
    "chargeback",
    "One row per month, team, cost centre, currency and cost basis, after the shared-cost policy",
    (
        *LEDGER.pick("month", "team", "currency", "cost_basis"),
        Column("cost_centre", TEXT, "The team's cost centre on the days of use"),
        Column("ledger_code", TEXT, "Its account in the general ledger"),
        Column(
            "gpu_hours",
            "DOUBLE",
            "GPU-hours that the ledger gives the team, before sharing",
            at_least=0,
        ),
        Column("direct", MONEY, "GPU time that it used or held, and its unused commitments"),
        Column("unallocated", MONEY, "Its part of the capacity that no run held"),
        Column("overhead", MONEY, "Its part of the GPU machines' storage and transfer"),
        Column("non_gpu", MONEY, "Its part of the rest of the bill, with tax and support"),
        Column("total", MONEY, "The sum of the four. Rows of basis `bill` add up to the bill"),
    ),
    key=("month", "team", "currency", "cost_basis", "cost_centre", "ledger_code"),
)
_ACCOUNT = Column("account", TEXT, "The account in the general ledger", not_null=True)
SPEND_BY_ACCOUNT = Table(
    "spend_by_account",
    "The chargeback by the journal's expense accounts and by provider, in the original currency",
    (
        *LEDGER.pick("month"),
        _ACCOUNT,
        *CHARGEBACK.pick("team", "cost_centre"),
        *LEDGER.pick("provider", "currency", "cost_basis"),
        Column("cost", MONEY, "Effective cost, after sharing"),
    ),
    key=("month", "account", "team", "cost_centre", "provider", "currency", "cost_basis"),
)
JOURNAL_ENTRIES = {
    "cost": "Cost at amortised rates",
    "invoice": "Billed",
    "difference": "Difference between invoice and export",
    "prepayment": "Commitments paid ahead",
    "amortisation": "Amortisation of commitments",
    "accrual": "Accrual for hours not yet billed",
    "internal": "Rate card charge",
}
"""Each with its memo."""
JOURNAL = Table(
    "journal",
    "One row per line of a month's journal. Each vendor's debits equal its credits, to the cent",
    (
        *LEDGER.pick("month"),
        Column("date", "DATE", "The month's last day"),
        _ACCOUNT,
        Column("cost_centre", TEXT, "The cost centre of an expense"),
        Column("vendor", TEXT, "The provider. NULL for owned hardware"),
        Column("entry", TEXT, ", ".join(JOURNAL_ENTRIES), values=tuple(JOURNAL_ENTRIES)),
        Column(
            "currency", TEXT, "The reporting currency where a rate was given, else the original"
        ),
        Column("debit", "DECIMAL(38,2)", "The debit, or 0", at_least=0),
        Column("credit", "DECIMAL(38,2)", "The credit, or 0", at_least=0),
    ),
    key=("month", "account", "cost_centre", "vendor", "entry", "currency"),
)

_FORECAST = (
    Column("team", TEXT, "The team. NULL on the row for all teams together"),
    Column("currency", TEXT, "The reporting currency where a rate was given, else the original"),
    Column("budget", MONEY, "The month's budget. NULL if none was given"),
    Column("cost", MONEY, "GPU spend so far after sharing, on every cost basis"),
    Column("forecast", MONEY, "Spend by the month's end. NULL with under 3 days of history"),
    Column("forecast_low", MONEY, "The same if the days to come are like the quiet recent ones"),
    Column("forecast_high", MONEY, "The same if they are like the busy ones"),
    Column("committed_floor", MONEY, "The same if only committed and owned capacity goes on"),
)
DAILY_FORECASTS = Table(
    "daily_forecasts",
    "One row per day, team and currency: the month's forecast as of the end of that day",
    (*LEDGER.pick("month"), Column("day", "DATE", "The last UTC day that it rests on"), *_FORECAST),
    key=("day", "team", "currency"),
)
BUDGETS = Table(
    "budgets",
    "One row per month, team and currency: spend against budget, and the latest forecast",
    (
        *LEDGER.pick("month"),
        *_FORECAST,
        Column("days_left", "INTEGER", "Days of the month after the data ends"),
        Column(
            "last_month_error",
            MONEY,
            "The forecast on the same day of last month, less that month's cost. In a month "
            "that is over, the forecast of the 15th",
        ),
    ),
    key=("month", "team", "currency"),
)
DIMENSION_BUDGETS = Table(
    "dimension_budgets",
    "One row per day, dimension's value that has a budget, and currency: spend and forecast as of "
    "the end of that day",
    (
        *DAILY_FORECASTS.pick("month", "day"),
        Column("is_latest", "BOOLEAN", "It is the month's last day with data"),
        Column("dimension", TEXT, "Its name in the settings"),
        Column("value", TEXT, "The value that has the budget"),
        *_FORECAST[1:],
    ),
    key=("day", "dimension", "value", "currency"),
)
UNOWNED_SPEND = Table(
    "unowned_spend",
    "One row per month, currency and suggested team rule. The rows add up to unowned GPU spend",
    (
        *_MONTH_AND_CURRENCY,
        Column("rank", "INTEGER", "1 for the rule that claims most"),
        Column(
            "condition",
            TEXT,
            "user, tag, host, resource_id or account. NULL if none fits",
            values=("user", "tag", "host", "resource_id", "account"),
        ),
        Column("pattern", TEXT, "The value to give that condition under [[teams.rules]]"),
        Column("may_name_a_person", "BOOLEAN", "It is a user, or a tag such as `owner`"),
        *LEDGER.pick("gpu_hours", "cost"),
    ),
    key=("month", "currency", "condition", "pattern"),
)
EXCHANGE_RATES = Table(
    "exchange_rates",
    "One row per month and currency that has a rate, the reporting currency included",
    (
        *_MONTH_AND_CURRENCY,
        Column("reporting_currency", TEXT, "The currency that the rate converts to"),
        Column("rate", "DECIMAL(21,12)", "What one unit of `currency` is worth in it"),
    ),
    key=("month", "currency"),
)
CLOSED_MONTHS = Table(
    "closed_months",
    "One row per closed month and revision",
    (
        *LEDGER.pick("month"),
        Column("revision", "INTEGER", "1 for the first close of the month"),
        Column("closed_at", TIME, "When it was closed, UTC"),
        Column("is_latest", "BOOLEAN", "Reports and `restatements` use this revision"),
    ),
    key=("month", "revision"),
)
RESTATEMENTS = Table(
    "restatements",
    "One row per change to a closed month: the ledger less the latest snapshot, by cause",
    (
        *CLOSED_MONTHS.pick("month", "revision"),
        *LEDGER.pick("team", "category", "currency"),
        Column(
            "cause",
            TEXT,
            "provider_bill, late_usage or changed_rules",
            values=("provider_bill", "late_usage", "changed_rules"),
        ),
        Column("cost_before", MONEY, "The closed cost, plus the causes listed before this one"),
        Column("cost_after", MONEY, "The same with this cause"),
        Column("difference", MONEY, "The change in cost. NULL for hours with no price"),
        Column("unpriced_gpu_hours", "DOUBLE", "The change in GPU-hours that have no price"),
    ),
    key=("month", "team", "category", "currency", "cause", "unpriced_gpu_hours"),
    key_note="`unpriced_gpu_hours` tells hours with no price from cost with no currency",
)
CHARGEBACK_ADJUSTMENTS = Table(
    "chargeback_adjustments",
    "One row per closed month, team, cost centre and currency whose charge has changed",
    (
        *CHARGEBACK.pick("month", "team", "cost_centre", "currency"),
        Column("difference", MONEY, "Today's chargeback less the closed one, on every cost basis"),
        Column("billed_difference", MONEY, "The part of it that is on the bill, and no estimate"),
        Column("closed_total", MONEY, "The charge at the latest close"),
        Column("current_total", MONEY, "The charge today"),
        Column("revision", "INTEGER", "The revision that it is compared with"),
    ),
    key=("month", "team", "cost_centre", "currency"),
)

MARTS = (
    RECONCILIATION,
    SPEND_CHANGES,
    MONTHLY_WASTE,
    CHARGEBACK,
    SPEND_BY_ACCOUNT,
    JOURNAL,
    BUDGETS,
    DAILY_FORECASTS,
    DIMENSION_BUDGETS,
    UNOWNED_SPEND,
    EXCHANGE_RATES,
    CLOSED_MONTHS,
    RESTATEMENTS,
    CHARGEBACK_ADJUSTMENTS,
)
