"""The plain units format: how much of something an experiment produced in a period."""

from gpuledger.collectors.parsing.cells import ENDS_BEFORE_START, Cells, Field, RowRule
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.stored.units import UNIT_COUNTS

_FIELDS = (
    Field("experiment", required=True),
    Field("unit", required=True),
    Field("quantity", "number", limits=(0, 1e18)),
    Field("month"),
    Field("day", "time", ("day", "date")),
    Field("started_at", "time"),
    Field("ended_at", "time"),
)
_MONTH = r"try_cast(regexp_extract(month, '^([12]\d{3}-\d\d)(-01)?$', 1) || '-01' as timestamp)"
_START = f"coalesce(started_at, day, {_MONTH})"
_END = f"coalesce(ended_at, day + interval 1 day, {_MONTH} + interval 1 month)"
_NO_PERIOD = f"{_START} is null or {_END} is null"
_RULES = (
    ENDS_BEFORE_START,
    RowRule(_NO_PERIOD, "month", "is not a month, such as 2026-03"),
    RowRule(_NO_PERIOD, "day", "needs a date"),
    RowRule(f"{_START} is null", "started_at", "needs a time"),
    RowRule(f"{_END} is null", "started_at", "needs an ended_at"),
    RowRule(f"{_END} <= {_START}", "ended_at", "must be after the start"),
)


def _read(reading: Reading) -> None:
    cells = Cells(reading, _FIELDS, _RULES)
    cells.refuse_bad_rows()
    if count := cells.count("quantity is null"):
        reading.skip_rows(count, f"{count:,} rows with no quantity")
    reading.queries[UNIT_COUNTS] = f"""
        select experiment, lower(unit) as unit, quantity as value,
            {_START} as started_at, {_END} as ended_at
        from cells where quantity is not null
    """


READERS = (
    Reader(
        "units",
        "plain units file",
        (("experiment",), ("unit",), ("quantity",), ("month", "day", "date", "started_at")),
        _read,
        ruled_out_by=("cost_per_million",),  # a saved copy of the `unit_costs` view
    ),
)
