"""What a scheduler says of its nodes, apart from the jobs on them."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

_CLUSTER = Column("cluster", TEXT, "Cluster name")
_HOST = Column("host", TEXT, "Node name")
_STARTED_AT = Column("started_at", TIME, "When it began, UTC")
_ENDED_AT = Column("ended_at", TIME, "When it ended or was last seen, UTC")

NODE_STATES = Table(
    "node_states",
    "One row per report that a node was closed to ordinary jobs. Rows may overlap or repeat",
    (
        SOURCE_ID,
        _CLUSTER,
        _HOST,
        Column("state", TEXT, "node_down, drained, reserved or powered_off"),
        Column("team", TEXT, "The team that a reservation is for"),
        Column("note", TEXT, "The administrator's reason, or the reservation's name"),
        _STARTED_AT,
        _ENDED_AT,
    ),
)

UNREAD_REQUESTS = Table(
    "unread_requests",
    "One row per report of a job that held GPUs in a way that could not be read",
    (
        SOURCE_ID,
        _CLUSTER,
        _HOST,
        Column("run_id", TEXT, "The job or pod"),
        Column("request", TEXT, "The resource that it asked for, such as gres/shard"),
        _STARTED_AT,
        _ENDED_AT,
    ),
)

ACCOUNT_RECORDS = Table(
    "account_records",
    "One row per Slurm account and listing of the account tree",
    (
        SOURCE_ID,
        _CLUSTER,
        Column("account", TEXT, "Its name"),
        Column("lineage", "VARCHAR[]", "The accounts from below the root down to itself"),
        Column("seen_at", TIME, "When it was listed, UTC. NULL for a saved listing"),
    ),
)

SCHEDULER_TOTALS = Table(
    "scheduler_totals",
    "One row per cluster and report of its GPU use by sreport",
    (
        SOURCE_ID,
        _CLUSTER,
        Column("started_at", TIME, "Start of the period, UTC"),
        Column("ended_at", TIME, "End of the period, UTC, exclusive"),
        Column("gpu_hours", "DOUBLE", "GPU-hours that were allocated in it"),
    ),
)

TABLES = (NODE_STATES, UNREAD_REQUESTS, ACCOUNT_RECORDS, SCHEDULER_TOTALS)
