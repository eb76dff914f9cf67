"""What is known of machines, apart from their bills."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

HOST_RECORDS = Table(
    "host_records",
    "One row per stated tie between a host name and a billed resource",
    (
        SOURCE_ID,
        Column("host", TEXT, "Host name, as loaded"),
        Column("origin", TEXT, "hosts, agent or kubernetes"),
        Column("resource_id", TEXT, "The billed resource. NULL for a machine that has none"),
        Column("gpu_count", "INTEGER", "Physical GPUs in the machine, where the source knows"),
        Column("gpu_model", TEXT, "Their model"),
        Column("is_observed", "BOOLEAN", "The dates are when the tie was seen, and not its limits"),
        Column("valid_from", TIME, "Start of the tie, UTC"),
        Column("valid_to", TIME, "End of the tie, UTC, exclusive"),
    ),
)

TABLES = (HOST_RECORDS,)
