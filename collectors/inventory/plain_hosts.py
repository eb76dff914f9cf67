"""The plain hosts format, which matches a host name to its billed resource."""

from gpuledger.collectors.parsing.cells import Cells, Field, RowRule, signature_of
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.stored.hosts import HOST_RECORDS

_FIELDS = (
    Field("host", required=True),
    Field("resource_id", required=True),
    Field("valid_from", "time"),
    Field("valid_to", "time"),
)


def _read(reading: Reading) -> None:
    rule = RowRule("valid_to < valid_from", "valid_to", "is before valid_from")
    Cells(reading, _FIELDS, [rule]).refuse_bad_rows()
    reading.queries[HOST_RECORDS] = "select host, resource_id, valid_from, valid_to from cells"


READER = Reader(
    "hosts",
    "plain hosts file",
    signature_of(_FIELDS),
    _read,
    # Saved query results have both columns too.
    ruled_out_by=("cost", "category", "gpu_hours"),
)
READERS = (READER,)
