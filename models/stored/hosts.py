"""What is known of machines, apart from their bills."""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

HOST_RECORDS = Table(
    "host_records",
    "One row per stated match between a host name and a billed resource",
    (
        SOURCE_ID,
        Column("host", TEXT, "Host name, as loaded"),
        Column("origin", TEXT, "hosts, agent, kubernetes, slurm, or slurm_cloud for a cloud node"),
        Column("cluster", TEXT, "The cluster that it is a node of"),
        Column("resource_id", TEXT, "The billed resource. NULL for a machine that has none"),
        Column("gpu_count", "INTEGER", "Physical GPUs in the machine, where the source knows"),
        Column("gpu_model", TEXT, "Their model"),
        Column("shard_count", "INTEGER", "Slurm's gres/shard, over all its GPUs"),
        Column("mps_count", "INTEGER", "Slurm's gres/mps, likewise"),
        Column("is_observed", "BOOLEAN", "The dates are when it was seen, not its start and end"),
        Column("valid_from", TIME, "Start of the match, UTC"),
        Column("valid_to", TIME, "End of the match, UTC, exclusive"),
    ),
)

INSTANCE_RECORDS = Table(
    "instance_records",
    "One row per GPU machine and time that its cloud listed it",
    (
        SOURCE_ID,
        Column("provider", TEXT, "Lower-case provider name"),
        Column("account", TEXT, "The account that owns it"),
        Column("region", TEXT, "Its region"),
        Column("resource_id", TEXT, "Its instance id"),
        Column("instance_type", TEXT, "Its type"),
        Column("gpu_model", TEXT, "Its GPU model"),
        Column("gpu_count", "DOUBLE", "Its GPUs"),
        Column("purchase_option", TEXT, "on_demand, spot or committed"),
        Column("host_names", "VARCHAR[]", "Its private host name and address"),
        Column("tags", TEXT, "Tags as a JSON object, with their original keys"),
        Column("is_running", "BOOLEAN", "It was running when it was listed"),
        Column("launched_at", TIME, "When it was last started, UTC"),
        Column("stopped_at", TIME, "When it then stopped, where the cloud says, UTC"),
        Column("observed_at", TIME, "When it was listed, UTC"),
    ),
)

SPOT_INTERRUPTIONS = Table(
    "spot_interruptions",
    "One row per report that a cloud took a spot machine back",
    (
        SOURCE_ID,
        *INSTANCE_RECORDS.pick("provider", "resource_id"),
        Column("interrupted_at", TIME, "When it was taken, UTC"),
    ),
)

PRICE_RECORDS = Table(
    "price_records",
    "One row per machine type, region, way of buying and day on which its price was fetched",
    (
        SOURCE_ID,
        *INSTANCE_RECORDS.pick(
            "provider", "region", "instance_type", "gpu_model", "gpu_count", "purchase_option"
        ),
        Column("per_hour", MONEY, "List price of the whole machine"),
        Column("currency", TEXT, "Currency code"),
        Column("priced_on", "DATE", "When the price was fetched"),
    ),
)

TABLES = (HOST_RECORDS, INSTANCE_RECORDS, SPOT_INTERRUPTIONS, PRICE_RECORDS)
