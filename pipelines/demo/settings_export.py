"""What a simulated company's finance team would put in its settings."""

import csv
import gzip
from decimal import Decimal
from pathlib import Path

from gpuledger.pipelines.demo import projects

_BUDGETS_AND_COST_CENTRES = {
    "language": (20_000, "CC-4100"),
    "platform": (8_000, "CC-1200"),
    "search": (20_000, "CC-2300"),
    "speech": (15_000, "CC-4200"),
    "vision": (18_000, "CC-4300"),
}


def demo_settings(bill_folder: Path) -> str:
    entries = ["# Simulated. A gpuledger.toml beside this file takes its place."]
    for path in sorted(bill_folder.iterdir()):
        with gzip.open(path, "rt", newline="") as file:
            total = sum(Decimal(row["line_item_unblended_cost"]) for row in csv.DictReader(file))
        month = path.name.removeprefix("cur-").removesuffix(".csv.gz")
        entries.append(
            f'[[finance.invoices]]\nmonth = "{month}"\nprovider = "aws"\ntotal = {total:.2f}'
        )
    for team, (budget, code) in _BUDGETS_AND_COST_CENTRES.items():
        entries.append(f'[[finance.budgets]]\nteam = "{team}"\nmonthly = {budget}')
        entries.append(f'[[finance.cost_centres]]\nteam = "{team}"\ncode = "{code}"')
    return "\n\n".join([*entries, projects.SETTINGS]) + "\n"
