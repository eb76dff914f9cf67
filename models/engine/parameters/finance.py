"""The settings under [finance]."""

from decimal import Decimal

from gpuledger.models.database import Connection, Row, create_table
from gpuledger.models.engine.parameters.rows import DATED, PATTERNS, numbered
from gpuledger.models.schema import MONEY, TEXT
from gpuledger.models.settings import Settings
from gpuledger.models.settings.finance import Finance

_LISTS = {
    "budgets": {
        **DATED,
        "monthly": MONEY,
        **dict.fromkeys(("team", "dimension", "value", "currency"), TEXT),
    },
    "planned": {**DATED, "cost": MONEY, "currency": TEXT},
    "cost_centres": {**DATED, "team": TEXT, "code": TEXT, "ledger_code": TEXT},
    "exchange_rates": {"currency": TEXT, "rate": MONEY, "month": TEXT},
}
# A team rule that sets nothing else moves a whole team: it is a rename or a merger.
_RENAME_FIELDS = {"team", "from_team", "valid_from", "valid_to"}


def finance_options(finance: Finance) -> Row:
    accounts = finance.journal.model_dump(exclude={"rules"})
    policies = finance.shared_cost.model_dump(exclude={"central_team"})
    return {
        "reporting_currency": finance.reporting_currency,
        "ledger_code": finance.ledger_code,
        "central_team": finance.shared_cost.central_team,
        **{f"{pool}_policy": policy for pool, policy in policies.items()},
        **{f"{role}_account": account for role, account in accounts.items()},
    }


def _load_finance(connection: Connection, settings: Settings) -> None:
    aliases = settings.teams.by_lower_case_alias

    def load(name: str, columns: dict[str, str], rows: list[Row]) -> None:
        for row in rows:
            if team := row.get("team"):
                row["team"] = aliases.get(team.lower(), team)
            if name == "budgets" and row["dimension"]:
                row["value"] = settings.dimensions[row["dimension"]].unaliased(row["value"])
        create_table(connection, f"given_{name}", columns, rows)

    for name, columns in _LISTS.items():
        load(name, columns, numbered(getattr(settings.finance, name)))
    renames = [
        rule
        for rule in settings.teams.rules
        if rule.from_team and rule.model_dump(exclude_defaults=True).keys() <= _RENAME_FIELDS
    ]
    load("renames", {**DATED, "team": TEXT, "from_team": PATTERNS}, numbered(renames))
    options = finance_options(settings.finance)
    create_table(connection, "finance_options", dict.fromkeys(options, TEXT), [options])


def _load_invoices(connection: Connection, settings: Settings) -> None:
    invoices, default = settings.finance.invoices, settings.finance.invoice_tolerance
    rows = [
        {
            **row,
            "tolerance": row["tolerance"] or str(default),
            "explained": str(sum((each.amount for each in invoice.explained), Decimal(0))),
            "explanation": "; ".join(each.reason for each in invoice.explained) or None,
        }
        for invoice, row in zip(invoices, numbered(invoices), strict=True)
    ]
    columns = {
        "position": "INTEGER",
        **dict.fromkeys(("month", "provider", "currency", "explanation"), TEXT),
        **dict.fromkeys(("total", "tolerance", "explained"), MONEY),
    }
    create_table(connection, "given_invoices", columns, rows)


def _load_account_rules(connection: Connection, settings: Settings) -> None:
    rows = numbered(settings.finance.journal.rules)
    for row in rows:
        row["dimension_names"] = list(row["dimensions"])
        row["dimension_values"] = [list(each) for each in row["dimensions"].values()]
    columns = {
        **DATED,
        "account": TEXT,
        **dict.fromkeys(("kind", "part", "team", "provider", "dimension_names"), PATTERNS),
        "dimension_values": f"{PATTERNS}[]",
    }
    create_table(connection, "given_account_rules", columns, rows)


LOADERS = (_load_finance, _load_invoices, _load_account_rules)
