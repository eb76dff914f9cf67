"""What the GPUs produced: tokens, images or any other unit."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

UNIT_COUNTS = Table(
    "unit_counts",
    "One row per quantity in a plain file, or kept reading of a counter. Of a counter, the first "
    "and last readings of each day are kept, and those on both sides of a reset",
    (
        SOURCE_ID,
        Column("series", TEXT, "Identifies a counter. NULL for a quantity"),
        Column("target", TEXT, "Identifies the server that has the counter"),
        Column("scraper", TEXT, "Identifies the Prometheus job and replica that read it"),
        Column("unit", TEXT, "What is counted"),
        Column("experiment", TEXT, "Experiment or job name, where stated"),
        Column("run_id", TEXT, "The pod or Slurm job that served, where stated"),
        Column("host", TEXT, "The node or address that was scraped"),
        Column("model", TEXT, "The model that was served"),
        Column("started_at", TIME, "Start of the quantity's period, or time of the reading, UTC"),
        Column("ended_at", TIME, "End of the period, or time of the reading, UTC"),
        Column("value", "DOUBLE", "The quantity, or the counter's value"),
    ),
)

TABLES = (UNIT_COUNTS,)
