"""Money in the reporting currency. A currency with no rate for the month stays as it is."""

from collections.abc import Iterable
from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.models.schema import MONEY


def converted(view: str, *columns: str) -> str:
    """SQL for a view that has `month` and `currency`, with these columns converted."""
    amounts = "".join(
        f", if(coalesce(rate, 1) = 1, {name}, ({name}::decimal(38, 9) * rate)::{MONEY}) as {name}"
        for name in columns
    )
    return f"""(
        select original.* replace (
            coalesce(reporting_currency, original.currency) as currency {amounts}
        )
        from {view} as original left join exchange_rates using (month, currency)
    )"""


def convert_rows(rows: Iterable[Row], rates: Iterable[Row]) -> list[Row]:
    """Every decimal is taken as money. Each row keeps its `original`, and gains its `rate`."""
    known = {(row["month"], row["currency"]): row for row in rates}
    results = []
    for row in rows:
        result = row | {"original": row, "rate": Decimal(1)}
        given = known.get((row["month"], row["currency"]))
        if given and given["reporting_currency"] != row["currency"]:
            rate = given["rate"]
            result |= {name: cell * rate for name, cell in row.items() if isinstance(cell, Decimal)}
            result |= {"currency": given["reporting_currency"], "rate": rate}
        results.append(result)
    return results
