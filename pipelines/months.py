"""Months as users write them."""

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.base import is_month


def check_month(month: str | None) -> None:
    if month is not None and not is_month(month):
        raise GpuledgerError(f"{month} is not a month. Write it as YYYY-MM.")
