"""Turns lists of settings into the rows of a table."""

from collections.abc import Sequence
from decimal import Decimal

from pydantic import BaseModel

from gpuledger.models.database import Row

PATTERNS = "VARCHAR[]"
DATED = {"position": "INTEGER", "valid_from": "DATE", "valid_to": "DATE"}


def numbered(entries: Sequence[BaseModel]) -> list[Row]:
    return [
        {
            "position": position,
            **{name: str(value) if isinstance(value, Decimal) else value for name, value in entry},
        }
        for position, entry in enumerate(entries, start=1)
    ]
