"""Turns many spool segments into rows at once. `collectors/node/spool.py` gives their format."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow

from gpuledger.collectors.node.messages import NodeError
from gpuledger.collectors.node.readings import Process
from gpuledger.collectors.node.spool import parse_header
from gpuledger.collectors.parsing.gpu_shares import share_of
from gpuledger.collectors.parsing.training_rows import training_rows
from gpuledger.collectors.telemetry.common import MAX_GPU_INDEX, MEMORY_LIMITS_MIB, POWER_LIMITS_W
from gpuledger.models.database import Connection, Row, fetch_rows, fetch_value, literal
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.progress import FACTS, TRAINING_EVENTS, TRAININGS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, OUTCOMES
from gpuledger.models.stored.samples import GPU_USES

FORMAT = "agent"
LABEL = "agent log"

_TIMES_MS = (0, 2**42)
_OWNER_FIELDS = [name for name in Process._fields if name not in ("pid", "start_ticks")]
_DEVICES = [
    {
        "gpu_index": "INTEGER",
        "mem_total_mib": "DOUBLE",
        **dict.fromkeys(("gpu_uuid", "gpu_model", "mig_slice", "mig_profile"), "VARCHAR"),
    }
]
_HEADER = {
    "interval_s": "DOUBLE",
    "devices": _DEVICES,
    **dict.fromkeys(("host", "origin", "resource_id", "sample_host"), "VARCHAR"),
}
_TICK = {"at_ms": "BIGINT", "gpus": [["DOUBLE"]], "holds": [["DOUBLE"]]}
_PROCESS = {"process": "INTEGER", "pid": "BIGINT", **dict.fromkeys(_OWNER_FIELDS, "VARCHAR")}
_RUN_TEXTS = (
    *("run_id", "name", "user", "team", "experiment", "sweep", "host", "cluster", "inside_id"),
    *("outcome", "exit_code", "labels"),
)
_TRAINING = {
    **{column.name: column.sql_type for column in FACTS},
    **dict.fromkeys(("first_ms", "last_ms"), "BIGINT"),
    "events": dict.fromkeys(TRAINING_EVENTS.column("kind").values, (("BIGINT",),)),
}
_RUN = {
    "trainings": [_TRAINING],
    "gpus": _DEVICES,
    "are_gpus_inferred": "BOOLEAN",
    **dict.fromkeys(("started_ms", "ended_ms", "checkpoint_ms"), "BIGINT"),
    **dict.fromkeys(_RUN_TEXTS, "VARCHAR"),
}


@dataclass(frozen=True)
class Segment:
    place: str
    content: bytes
    known_bytes: int = 0
    """How much of it an earlier pull saw."""


@dataclass
class SpoolRows:
    samples_query: str = ""
    """Valid until the connection reads other segments."""
    rows: dict[Table, list[Row]] = field(default_factory=dict)
    sample_count: int = 0
    torn_lines: int = 0
    damaged_lines: int = 0
    headless: list[str] = field(default_factory=list)


def read_segments(connection: Connection, segments: Iterable[Segment]) -> SpoolRows:
    result = SpoolRows()
    texts, known_lines = [], []
    for segment in segments:
        whole, _, torn = segment.content.rpartition(b"\n")
        result.torn_lines += bool(torn.strip(b"\0"))
        try:
            header = parse_header(whole.partition(b"\n")[0], segment.place)
        except NodeError as error:
            raise GpuledgerError(str(error)) from None
        if header:
            texts.append(whole.decode("utf-8-sig", "replace"))
            known_lines.append(segment.content.count(b"\n", 0, segment.known_bytes))
        elif whole:
            result.headless.append(segment.place)
    columns = {
        "segment": pyarrow.array(range(len(texts)), pyarrow.int32()),
        "text": pyarrow.array(texts, pyarrow.large_string()),
        "known_lines": pyarrow.array(known_lines, pyarrow.int64()),
    }
    connection.register("spool_texts", pyarrow.table(columns))
    connection.execute(_PARSE)
    connection.unregister("spool_texts")
    result.samples_query = _SAMPLES
    result.sample_count, result.damaged_lines = fetch_value(connection, _COUNTS)
    runs = fetch_rows(connection, _RUNS)
    result.rows = {
        **_progress_of(runs),
        GPU_USES: fetch_rows(connection, _USES),
        HOST_RECORDS: fetch_rows(connection, _HOSTS),
        ATTEMPT_RECORDS: [_with_share(run) for run in runs],
    }
    return result


def _progress_of(runs: list[Row]) -> dict[Table, list[Row]]:
    tables: dict[Table, list[Row]] = {TRAININGS: [], TRAINING_EVENTS: []}
    for run in runs:
        log_id = "/".join(
            str(run[name]) for name in ("run_id", "host", "sample_host", "started_at")
        )
        owner = {"origin": "run", "run_ids": [run["run_id"]], "run_at": run["started_at"]}
        trainings = filter(None, run.pop("trainings") or ())
        for table, rows in training_rows(trainings, log_id, owner).items():
            tables[table] += rows
    return tables


def _with_share(run: Row) -> Row:
    gpus = run.pop("gpus")
    shares = [share_of(gpu["mig_profile"] or "") for gpu in gpus]
    return {**run, "gpu_share": sum(shares) / len(shares) if shares else 1.0}


def _parsed(structure: object, text: str = "line") -> str:
    return f"from_json({text}, {literal(json.dumps(structure))})"


def _within(value: str, limits: tuple[float, float]) -> str:
    return f"if({value} between {limits[0]} and {limits[1]}, {value}, null)"


def _lines(key: str) -> str:
    """Quotes inside values are escaped, so only a key can match."""
    return f"""spool_lines where contains(line, '"{key}":')"""


_PARSE = f"""
    create or replace temp table spool_lines as
    select segment, number, number > known_lines as is_new,
        if(json_valid(line), line, null) as line
    from (
        select segment, known_lines, unnest(lines) as line, generate_subscripts(lines, 1) as number
        from (select segment, known_lines, string_split(text, chr(10)) as lines from spool_texts)
    )
    where trim(line, ' ' || chr(13)) <> '';

    create or replace temp table spool_headers as
    select segment, unnest({_parsed(_HEADER)}) from spool_lines where number = 1;

    create or replace temp table spool_devices as
    from (
        select segment, generate_subscripts(devices, 1) as position,
            unnest(devices, recursive := true)
        from spool_headers
    )
    where gpu_index between 0 and {MAX_GPU_INDEX};

    create or replace temp table spool_ticks as
    from (select segment, number, unnest({_parsed(_TICK)}) from {_lines("at_ms")} and is_new)
    where {_within("at_ms", _TIMES_MS)} is not null;

    create or replace temp table spool_runs as
    select segment, unnest(max_by({_parsed(_RUN, "line -> '$.run'")}, number))
    from {_lines("run")} group by segment;
"""
_COUNTS = """
    select [
        (select coalesce(sum(len(gpus)), 0) from spool_ticks),
        (select count(*) from spool_lines where is_new and line is null)
    ]
"""
_SAMPLES = f"""
    select
        epoch_ms(at_ms) as ts, coalesce(sample_host, host) as host, gpu_index, gpu_uuid, gpu_model,
        mig_slice, mig_profile, {_within("mem_total_mib", MEMORY_LIMITS_MIB)} as mem_total_mib,
        {_within("cells[1]", (0, 100))} as util_pct,
        {_within("cells[2]", (0, 100))} as sm_active_pct,
        {_within("cells[3]", MEMORY_LIMITS_MIB)} as mem_used_mib,
        {_within("cells[4]", POWER_LIMITS_W)} as power_w,
        {_within("cells[5]", (0, 1e18))} as energy_j,
        {_within("cells[6]", (0, 100))} as mem_bandwidth_pct
    from (
        select segment, at_ms, unnest(gpus) as cells, generate_subscripts(gpus, 1) as position
        from spool_ticks
    )
    join spool_devices using (segment, position)
    join (select segment, host, sample_host from spool_headers) using (segment)
"""
# A span breaks where its process is absent from a tick, or where ticks are missing.
_USES = f"""
    with places as (
        select segment, number,
            sum(if(gap_ms between 0 and 3000 * interval_s, 1, 2))
                over (partition by segment order by number)::integer as place
        from (
            select segment, number,
                at_ms - lag(at_ms) over (partition by segment order by number) as gap_ms
            from spool_ticks
        )
        join spool_headers using (segment)
        where sample_host is null
    ),
    held as (
        select segment, at_ms, place,
            hold[1] + 1 as position, hold[2] as process, hold[3] as mem_mib
        from (select segment, number, at_ms, unnest(holds) as hold from spool_ticks)
        join places using (segment, number)
    ),
    spans as (
        select segment, position, process, min(at_ms) as first_ms, max(at_ms) as last_ms,
            max({_within("mem_mib", MEMORY_LIMITS_MIB)}) as peak_mem_mib
        from (
            select *, place - dense_rank()
                over (partition by segment, position, process order by place) as span
            from held
        )
        group by segment, position, process, span
    ),
    processes as (select segment, unnest({_parsed(_PROCESS)}) from {_lines("process")})
    select
        'agent' as origin, host, gpu_index, mig_slice, mig_profile,
        epoch_ms(first_ms) as started_at,
        epoch_ms(last_ms + (1000 * interval_s)::bigint) as ended_at, peak_mem_mib,
        processes.* exclude (segment, process)
    from spans
    join spool_devices using (segment, position)
    join spool_headers using (segment)
    left join processes using (segment, process)
    order by all
"""
_HOSTS = """
    select
        header.host, 'agent' as origin, resource_id, true as is_observed,
        if(sample_host is null, gpu_count, null) as gpu_count, gpu_model,
        epoch_ms(first_ms) as valid_from,
        epoch_ms(last_ms + (1000 * interval_s)::bigint) as valid_to
    from spool_headers as header
    join (
        select segment, min(at_ms) as first_ms, max(at_ms) as last_ms from spool_ticks group by all
    ) using (segment)
    join (
        select segment, count(distinct gpu_index) as gpu_count, max(gpu_model) as gpu_model
        from spool_devices group by all
    ) using (segment)
    left join spool_runs as run using (segment)
    where origin = 'agent' or run.host is not null
    order by all
"""
_RUNS = f"""
    with observations as (
        select
            run.* replace (
                [gpu for gpu in gpus if gpu.gpu_index between 0 and {MAX_GPU_INDEX}] as gpus
            ),
            sample_host,
            coalesce({_within("ended_ms", _TIMES_MS)}, last_ms) as end_ms
        from spool_runs as run
        join (select segment, sample_host from spool_headers) using (segment)
        join (select segment, max(at_ms) as last_ms from spool_ticks group by all) using (segment)
        where run_id is not null and started_ms between 0 and last_ms and gpus is not null
    )
    select
        'run' as origin, run_id, name, "user", team, experiment, sweep, host, cluster, inside_id,
        if(outcome in {OUTCOMES}, outcome, 'unknown') as outcome, exit_code, sample_host, labels,
        epoch_ms(started_ms) as started_at, epoch_ms(end_ms) as ended_at,
        epoch_ms({_within("checkpoint_ms", _TIMES_MS)}) as last_checkpoint_at,
        gpus, len(gpus) as gpu_count, list_sort([gpu.gpu_index for gpu in gpus]) as gpu_indices,
        gpus[1].gpu_model as gpu_model, are_gpus_inferred, trainings
    from observations
    qualify row_number() over (partition by run_id, host, sample_host, started_ms
        order by outcome = 'running', end_ms desc) = 1
    order by started_at, run_id, host, sample_host
"""
