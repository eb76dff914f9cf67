"""What a simulated company's finance team would put in its settings."""

import csv
import gzip
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

from gpuledger.pipelines.demo import projects

_BUDGETS_AND_COST_CENTRES = {
    "language": (20_000, "CC-4100"),
    "platform": (8_000, "CC-1200"),
    "search": (20_000, "CC-2300"),
    "speech": (20_000, "CC-4200"),
    "vision": (18_000, "CC-4300"),
}
_FINANCE = """[finance]
reporting_currency = "USD"
exchange_rates = [{ currency = "EUR", rate = 1.08 }]

[finance.journal]
expense = "Research and development"
rules = [
    { account = "Cost of goods sold", kind = "inference" },
    { account = "Other cloud services", part = ["non_gpu", "tax", "support"] },
]"""


def demo_settings(exports: Path) -> str:
    entries = ["# Simulated. A gpuledger.toml beside this file takes its place.", _FINANCE]
    totals: defaultdict[tuple[str, str], Decimal] = defaultdict(Decimal)
    for path in sorted((exports / "billing").iterdir()):
        with gzip.open(path, "rt", newline="") as file:
            total = sum(Decimal(row["line_item_unblended_cost"]) for row in csv.DictReader(file))
        totals[path.name.removeprefix("cur-").removesuffix(".csv.gz"), "aws"] = Decimal(total)
    for path in exports.glob("costs.csv"):
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
            totals[row["started_at"][:7], row["provider"]] += Decimal(row["cost"])
    entries += [
        f'[[finance.invoices]]\nmonth = "{month}"\nprovider = "{provider}"\ntotal = {total:.2f}'
        for (month, provider), total in totals.items()
    ]
    for team, (budget, code) in _BUDGETS_AND_COST_CENTRES.items():
        entries.append(f'[[finance.budgets]]\nteam = "{team}"\nmonthly = {budget}')
        entries.append(f'[[finance.cost_centres]]\nteam = "{team}"\ncode = "{code}"')
    return "\n\n".join([*entries, projects.SETTINGS]) + "\n"
