"""A list of AWS Capacity Blocks or training plans, with their sizes and dates."""

from gpuledger.collectors.billing.common import capacity_reservation_id
from gpuledger.collectors.parsing.cells import Cells, Field, RowRule, signature_of
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.stored.capacity_blocks import CAPACITY_BLOCKS

_FIELDS = (
    Field("reservation_id", required=True),
    Field("instance_type", required=True),
    Field("instance_count", "count", required=True, limits=(1, 100_000)),
    Field("started_at", "time", required=True),
    Field("ended_at", "time", required=True),
)
_PLAN = r"nullif(regexp_extract(reservation_id, 'training-plan/.+'), '')"
_ID = f"coalesce({capacity_reservation_id('reservation_id')}, {_PLAN})"
_RULES = (
    RowRule("ended_at <= started_at", "ended_at", "is not after the start"),
    RowRule(
        f"{_ID} is null", "reservation_id", "is not an id that starts with cr- or training-plan/"
    ),
)


def _read(reading: Reading) -> None:
    Cells(reading, _FIELDS, _RULES).refuse_bad_rows()
    reading.queries[CAPACITY_BLOCKS] = f"select * replace ({_ID} as reservation_id) from cells"


READERS = (Reader("capacity_blocks", "plain Capacity Blocks file", signature_of(_FIELDS), _read),)
