"""The plain runs format: one row per attempt and host. Other columns are labels."""

from gpuledger.collectors.parsing.cells import ENDS_BEFORE_START, Cells, Field, RowRule, not_rounded
from gpuledger.collectors.parsing.labels import extra_fields, with_labels
from gpuledger.collectors.parsing.limits import MAX_GPUS_PER_RECORD
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.database import literal
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, KINDS, OUTCOMES

_FIELDS = (
    Field("run_id", required=True),
    Field("started_at", "time", required=True),
    Field("ended_at", "time"),
    Field("outcome", required=True),
    Field("gpu_indices"),
    Field("gpu_count", "count", limits=(0, MAX_GPUS_PER_RECORD)),
    Field("last_checkpoint_at", "time"),
    *map(Field, ("host", "cluster", "user", "team", "experiment", "sweep", "kind")),
    *map(Field, ("name", "gpu_model")),
)
_OUTCOME = "replace(regexp_replace(lower(outcome), '[ -]', '_'), 'canceled', 'cancelled')"
_INDICES = r"""list_sort(list_distinct(flatten([
    generate_series(split_part(span, '-', 1)::int, split_part(span, '-', -1)::int)
    for span in regexp_extract_all(regexp_replace(gpu_indices, '\.0$', ''), '\d{1,3}(-\d{1,3})?')
])))"""
_NO_GPUS = "gpu_indices is null and gpu_count is null"
_RULES = (
    ENDS_BEFORE_START,
    not_rounded("run_id"),
    RowRule(f"{_OUTCOME} not in {OUTCOMES}", "outcome", f"is not one of {', '.join(OUTCOMES)}"),
    RowRule(f"lower(kind) not in {KINDS}", "kind", f"is not one of {', '.join(KINDS)}"),
    RowRule(
        f"ended_at is null and {_OUTCOME} not in ('running', 'unknown')",
        "ended_at",
        "needs a time, since the run is over",
    ),
    RowRule(
        "gpu_indices not similar to "
        + literal(r"\d{1,3}\.0|\[\]|\[?\d{1,3}(-\d{1,3})?([ ,;]+\d{1,3}(-\d{1,3})?)*\]?"),
        "gpu_indices",
        "is not a list of GPU indices, such as 0 1",
    ),
    RowRule(f"len({_INDICES}) <> gpu_count", "gpu_count", "differs from the number of gpu_indices"),
    RowRule(_NO_GPUS, "gpu_count", "needs a value, or gpu_indices does"),
    RowRule(_NO_GPUS, "gpu_indices", "needs a value, or gpu_count does"),
)


def _read(reading: Reading) -> None:
    extras = extra_fields(reading.layout, _FIELDS)
    Cells(reading, (*_FIELDS, *extras), _RULES).refuse_bad_rows()
    reading.queries[ATTEMPT_RECORDS] = f"""
        select
            'runs' as origin, cluster, run_id, name, "user", team, experiment, sweep,
            lower(kind) as kind, started_at, ended_at, last_checkpoint_at,
            {_OUTCOME} as outcome,
            host, gpu_model,
            coalesce(gpu_count, len({_INDICES})) as gpu_count,
            {_INDICES} as gpu_indices,
            1 as gpu_share, labels
        from {with_labels(reading.connection, "cells", extras)}
    """


READER = Reader(
    "runs",
    "plain runs file",
    signature=(
        ("run_id",),
        ("started_at",),
        ("ended_at",),
        ("outcome",),
        ("gpu_count", "gpu_indices"),
    ),
    read=_read,
    ruled_out_by=("attempt_key",),  # a saved copy of the `runs` view
)
READERS = (READER,)
