"""Months as users write them."""

import re

from gpuledger.models.errors import GpuledgerError


def check_month(month: str | None) -> None:
    if month is not None and not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
        raise GpuledgerError(f"{month} is not a month. Write it as YYYY-MM.")
