"""The settings under [finance]."""

from gpuledger.models.database import Connection, create_table
from gpuledger.models.engine.parameters.rows import DATED, numbered
from gpuledger.models.schema import MONEY, TEXT
from gpuledger.models.settings import Settings

_LISTS = {
    "invoices": {"month": TEXT, "provider": TEXT, "total": MONEY, "currency": TEXT},
    "budgets": {**DATED, "team": TEXT, "monthly": MONEY, "currency": TEXT},
    "cost_centres": {**DATED, "team": TEXT, "code": TEXT, "ledger_code": TEXT},
    "exchange_rates": {"currency": TEXT, "rate": MONEY, "month": TEXT},
}


def _load_finance(connection: Connection, settings: Settings) -> None:
    finance = settings.finance
    aliases = settings.teams.by_lower_case_alias
    for name, columns in _LISTS.items():
        rows = numbered(getattr(finance, name))
        for row in rows:
            if team := row.get("team"):
                row["team"] = aliases.get(team.lower(), team)
        create_table(connection, f"given_{name}", columns, rows)
    options = {
        "reporting_currency": finance.reporting_currency,
        "ledger_code": finance.ledger_code,
        "unallocated_policy": finance.shared_cost.unallocated,
        "overhead_policy": finance.shared_cost.overhead,
        "central_team": finance.shared_cost.central_team,
    }
    create_table(connection, "finance_options", dict.fromkeys(options, TEXT), [options])


LOADERS = (_load_finance,)
