"""What a bill does not say about a Capacity Block: its size and dates."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

CAPACITY_BLOCKS = Table(
    "capacity_blocks",
    "One row per AWS Capacity Block and time that it was described",
    (
        SOURCE_ID,
        Column("reservation_id", TEXT, "Its id, which starts with cr- or training-plan/"),
        Column("instance_type", TEXT, "The type of its machines"),
        Column("instance_count", "INTEGER", "How many machines it holds"),
        Column("started_at", TIME, "Its start, UTC"),
        Column("ended_at", TIME, "Its end, UTC, exclusive"),
    ),
)

TABLES = (CAPACITY_BLOCKS,)
