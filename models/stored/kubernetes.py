"""Snapshots of a Kubernetes cluster, one per listing. The build derives attempts from them."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

_CLUSTER = Column("cluster", TEXT, "Cluster name")
_POD_UID = Column("pod_uid", TEXT, "Kubernetes pod uid")
_HOST = Column("host", TEXT, "Node name")
_EXIT_CODE = Column("exit_code", TEXT, "Exit code, as recorded")

POD_SIGHTINGS = Table(
    "pod_sightings",
    "One row per snapshot and scheduled pod that asks for GPUs",
    (
        SOURCE_ID,
        _CLUSTER,
        _POD_UID,
        Column("namespace", TEXT, "Kubernetes namespace"),
        Column("pod", TEXT, "Pod name"),
        Column("workload", TEXT, "Name of the Job, Deployment or other owner, else of the pod"),
        Column("kind", TEXT, "interactive or inference, where its owner or labels suggest it"),
        Column("user", TEXT, "Who ran it, from a label or annotation"),
        Column("experiment", TEXT, "Experiment, likewise"),
        Column("sweep", TEXT, "Declared sweep, likewise"),
        Column("labels", "VARCHAR[]", "Its labels, as key=value"),
        Column("namespace_labels", "VARCHAR[]", "Its namespace's labels, where they were listed"),
        Column("owners", "VARCHAR[]", "Its Job, JobSet or other owners, as namespace/kind/name"),
        Column("queue", TEXT, "Its queue in Kueue or another batch scheduler"),
        Column("priority_class", TEXT, "Its priority class"),
        Column("hostname", TEXT, "Its own host name, where that is not its name"),
        _HOST,
        Column("gpu_count", "INTEGER", "GPUs, replicas or slices that it asks for"),
        Column("gpu_share", "DOUBLE", "Fraction of a GPU that each one is, from the pod alone"),
        Column("resource", TEXT, "The GPU resource, to look up the share on its node"),
        Column("gpu_memory_mib", "DOUBLE", "Memory of each GPU, where it asks for an amount"),
        Column("created_at", TIME, "When it was created, UTC"),
        Column("scheduled_at", TIME, "When it was given its node, UTC"),
        Column("seen_at", TIME, "Time of the listing; for a finished pod, its last change, UTC"),
        Column("ended_at", TIME, "When it gave up its GPUs, where the listing shows that, UTC"),
        Column("is_finished", "BOOLEAN", "It has released its GPUs"),
        Column("outcome", TEXT, "How its latest attempt ended, or running"),
        _EXIT_CODE,
    ),
)

CONTAINER_SIGHTINGS = Table(
    "container_sightings",
    "One row per snapshot and start of a container that it shows, for pods that ask for GPUs",
    (
        SOURCE_ID,
        _POD_UID,
        Column("container", TEXT, "Container name"),
        Column("restart_number", "INTEGER", "0 for the first start. The count may be reset"),
        Column("started_at", TIME, "When it started, UTC"),
        Column("ended_at", TIME, "When it terminated, UTC"),
        Column("outcome", TEXT, "How it ended; NULL while it runs"),
        _EXIT_CODE,
    ),
)

NODE_SIGHTINGS = Table(
    "node_sightings",
    "One row per snapshot, node and GPU resource that the node offers",
    (
        SOURCE_ID,
        _CLUSTER,
        _HOST,
        Column("seen_at", TIME, "Time of the listing, UTC"),
        Column("resource", TEXT, "Such as nvidia.com/gpu"),
        Column("gpu_share", "DOUBLE", "Fraction of a GPU that one unit of the resource is"),
        Column("gpu_count", "INTEGER", "Physical GPUs in the node, where it shows them"),
        Column("gpu_model", TEXT, "Their model"),
    ),
)

POD_LISTINGS = Table(
    "pod_listings",
    "One row per snapshot and part of a cluster whose pods it lists in full",
    (
        SOURCE_ID,
        _CLUSTER,
        Column("namespace", TEXT, "The namespace; NULL for all"),
        Column("host", TEXT, "The node; NULL for all"),
        Column("listed_at", TIME, "Time of the listing, UTC"),
    ),
)

POD_STOPS = Table(
    "pod_stops",
    "One row per report, by an Event, a Job or a Kueue Workload, that pods were stopped",
    (
        SOURCE_ID,
        _CLUSTER,
        Column("subject", TEXT, "A pod's uid, or its owner as namespace/kind/name"),
        Column("stopped_at", TIME, "When, UTC"),
        Column("outcome", TEXT, "The outcome that it implies; unknown if it gives no cause"),
    ),
)

TABLES = (POD_SIGHTINGS, CONTAINER_SIGHTINGS, NODE_SIGHTINGS, POD_LISTINGS, POD_STOPS)
