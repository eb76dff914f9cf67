"""Whether a build stays linear in the days that the agent, DCGM and the polls have recorded.

These sources repeat what they saw, so a join by host alone grows with the square of the history.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta

import polars as pl
from fleet import FIRST_DAY, Fleet
from harness import Bench, Comparison, Cost, gpuledger

from gpuledger.collectors.collector import Batch, Rows
from gpuledger.models.stored import STORED_TABLES
from gpuledger.pipelines.ingest.load import store_batch
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home

Tables = dict[str, pl.DataFrame]
_START = datetime.combine(FIRST_DAY, time())
_POLL = timedelta(minutes=5)


def long_history(bench: Bench) -> Iterator[Comparison]:
    for name, tables_of in (("agent and DCGM sightings", _sightings), ("cluster polls", _polls)):
        short, long = (_build(bench, bench.fleet(128, days), tables_of) for days in (30, 300))
        yield Comparison(f"build of 300 days of {name}", long, "30 days", short, 12)


def _build(bench: Bench, fleet: Fleet, tables_of: Callable[[Fleet, pl.DataFrame], Tables]) -> Cost:
    runs = pl.concat(map(fleet.runs, range(fleet.days))).drop("gpu_indices")
    frames = tables_of(fleet, runs)
    tables = {t: frames[t.name].to_arrow() for t in STORED_TABLES if t.name in frames}
    home = bench.new_folder()
    store_batch(Home.at(home), Batch(rows=Rows("simulated", "simulated", tables)), Progress(), {})
    return gpuledger("build", "--home", home)


def _sightings(fleet: Fleet, runs: pl.DataFrame) -> Tables:
    """Half the hosts run Slurm jobs. On the rest, processes run outside any job."""
    is_job = pl.col("host").is_in(fleet.hosts[::2])
    uses = (
        runs.with_columns(gpu_index=pl.int_ranges("gpu_count"), pid=pl.int_range(pl.len()))
        .explode("gpu_index")
        .with_columns(slurm_job_id=pl.when(is_job).then("run_id"))
        .drop("run_id")
    )
    jobs = runs.filter(is_job | (pl.col("outcome") == "failed"))
    return {
        "attempt_records": jobs.with_columns(origin=pl.lit("slurm"), gpu_share=1.0),
        "gpu_uses": pl.concat(uses.with_columns(origin=pl.lit(o)) for o in ("agent", "dcgm")),
    }


def _polls(fleet: Fleet, runs: pl.DataFrame) -> Tables:
    """Kubernetes, listed every five minutes."""
    runs = runs.with_columns(pod_uid="run_id", pod="run_id", namespace="team", workload="name")
    polls = pl.datetime_range(_START, _START + timedelta(fleet.days), _POLL, eager=True)
    listings = pl.DataFrame({"seen_at": polls}).with_columns(cluster=pl.lit("cluster"))
    nodes = listings.join(pl.DataFrame({"host": fleet.hosts}), how="cross")
    nodes = nodes.with_columns(gpu_count=8, gpu_share=1.0, resource=pl.lit("nvidia.com/gpu"))
    first_poll = pl.col("started_at").dt.truncate(_POLL) + _POLL
    is_finished = pl.col("seen_at") >= pl.col("ended_at")
    pods = (
        runs.with_columns(seen_at=pl.datetime_ranges(first_poll, pl.col("ended_at") + _POLL, _POLL))
        .explode("seen_at")
        .with_columns(
            is_finished=is_finished,
            ended_at=pl.when(is_finished).then("ended_at"),
            outcome=pl.when(is_finished).then("outcome").otherwise(pl.lit("running")),
            scheduled_at="started_at",
            cluster=pl.lit("cluster"),
            gpu_share=1.0,
        )
    )
    return {
        "pod_sightings": pods,
        "container_sightings": pods.with_columns(container=pl.lit("main"), restart_number=0),
        "node_sightings": nodes,
        "host_records": nodes.with_columns(
            origin=pl.lit("kubernetes"), is_observed=True, valid_from=_START, valid_to="seen_at"
        ).with_columns(resource_id="host"),
        "scheduler_windows": listings.with_columns(
            started_at="seen_at", ended_at=pl.col("seen_at") + _POLL
        ),
    }


CASES = (long_history,)
