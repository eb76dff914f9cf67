"""The speed of `ingest`, beside DuckDB and beside other tools that read the same files."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
from harness import Bench, Comparison, Cost, gpuledger, measure
from native_exports import write_cur, write_hourly_smi_logs, write_slurm_jobs, write_smi_logs

_COPY = """
import duckdb, sys
duckdb.execute('copy (from read_csv($1)) to $2 (format parquet)', sys.argv[1:])
"""
_DIFFERENCES = """
select sum(difference) / sum(ours), max(abs(difference)) / sum(ours)
from (
    select sum(cost) as difference, sum(cost) filter (is_ours) as ours
    from (
        select category, cost::double as cost, true as is_ours from ledger
        union all select category, -cost, false from read_parquet(?)
    )
    group by category
)
"""
_SHIELD_REPORTS = {
    "zero-util-gpu-hours": {"gpu_hours_threshold_user": 20, "gpu_hours_threshold_admin": 20},
    "low-gpu-efficiency": {"eff_thres_pct": 70, "absolute_thres_hours": 50, "eff_target_pct": 80},
    "gpu-model-too-powerful": {
        "gpu_util_threshold": 20,
        "gpu_mem_usage_max": 10,
        "cpu_mem_usage_per_gpu": 32,
        "num_gpus": 1,
    },
}


def ingest_smi_logs(bench: Bench) -> Iterator[Comparison]:
    fleet = bench.fleet(days=7)
    logs = bench.once(f"{fleet.name}-smi", partial(write_smi_logs, fleet))
    copy = measure(sys.executable, "-c", _COPY, logs / "*.csv", bench.scratch / "copy.parquet")
    yield Comparison("ingest of nvidia-smi logs", _ingest(bench, logs), "DuckDB's copy", copy, 2)


def small_logs(bench: Bench) -> Iterator[Comparison | str]:
    files = round(5000 * bench.scale)
    logs = bench.once(f"hourly-smi-{files}", partial(write_hourly_smi_logs, files))
    copy = measure(sys.executable, "-c", _COPY, logs / "*/*.csv", bench.scratch / "copy.parquet")
    cost = _ingest(bench, logs)
    yield Comparison(f"ingest of {files:,} logs of an hour", cost, "DuckDB's copy", copy)
    yield f"    {1000 * cost.cpu_s / files:.1f} ms a file"


def ingest_month(bench: Bench) -> Iterator[Comparison]:
    """Memory must depend neither on the number of days nor on how they are filed."""
    week = "7 days", _ingest(bench, bench.exports(bench.fleet(days=7)) / "samples")
    days = bench.exports(bench.fleet()) / "samples"
    yield Comparison("ingest of 30 days", _ingest(bench, days), *week)
    whole = bench.scratch / "month.parquet"
    pl.scan_parquet(days / "*.parquet").sink_parquet(whole)
    yield Comparison("ingest of 30 days in one file", _ingest(bench, whole), *week)


def against_pandas(bench: Bench) -> Iterator[Comparison | str]:
    exports, home = bench.exports(bench.fleet(days=7)), bench.new_folder()
    theirs = bench.scratch / "ledger.parquet"
    pandas = measure(sys.executable, Path(__file__).with_name("pandas_ledger.py"), exports, theirs)
    loading = gpuledger("ingest", exports, "--home", home)
    yield Comparison("ingest of 7 days", loading, "pandas", pandas)
    ours = loading + gpuledger("build", "--home", home)
    yield Comparison("ingest and build", ours, "pandas", pandas, 1 / 2)
    with duckdb.connect(home / "warehouse.duckdb", read_only=True) as warehouse:
        ((total, worst),) = warehouse.execute(_DIFFERENCES, [str(theirs)]).fetchall()
    if abs(total) > 1e-6 or worst > 0.005:
        raise RuntimeError(f"pandas differs by {total:.4%} in all, and {worst:.2%} in a category")
    yield f"    The totals agree. No category differs by more than {worst:.2%} of the bill."


def ingest_cur(bench: Bench) -> Iterator[Comparison]:
    lines = round(1_000_000 * bench.scale)
    tenth, bill = (bench.once(f"cur-{n}", partial(write_cur, n)) for n in (lines // 10, lines))
    work = f"ingest of {lines:,} CUR lines", _ingest(bench, bill)
    yield Comparison(*work, "a tenth of them", _ingest(bench, tenth), 12)
    peer = measure(
        _peer(bench, "focus-converter", "1.0.0", "multimethod<2", "click<8.2"),
        *("convert", "--provider", "aws-cur", "--data-format", "csv"),
        *("--data-path", bill / "cur.csv", "--export-path", bench.new_folder()),
    )
    yield Comparison(*work, "focus-converter", peer, 1 / 3)


def slurm_jobs(bench: Bench) -> Iterator[Comparison]:
    jobs = round(100_000 * bench.scale)
    export = bench.once(f"slurm-{jobs}", partial(write_slurm_jobs, jobs)) / "sacct.txt"
    peer = "job-defense-shield", _job_defense_shield(bench, export)
    home = bench.new_folder()
    loading = gpuledger("ingest", export, "--home", home)
    yield Comparison(f"ingest of {jobs:,} jobs", loading, *peer)
    yield Comparison("ingest and build", loading + gpuledger("build", "--home", home), *peer, 2 / 3)


def _job_defense_shield(bench: Bench, export: Path) -> Cost:
    """Its reports of usage and GPU waste, printed. A stand-in sacct gives it the export."""
    folder = bench.new_folder()
    (folder / "sacct").write_text('#!/bin/sh\nexec tail -n +2 "$EXPORT"\n')
    (folder / "sacct").chmod(0o755)
    settings = {
        **dict.fromkeys(("violation-logs-path", "email-files-path"), str(folder)),
        **dict.fromkeys(("sender", "reply-to", "email-domain-name"), "unused"),
        "report-emails": [],
        **{
            f"{report}-1": {"cluster": "main", "partitions": ["gpu"], **thresholds}
            for report, thresholds in _SHIELD_REPORTS.items()
        },
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    return measure(
        *("env", f"PATH={folder}{os.pathsep}{os.environ['PATH']}", f"EXPORT={export}"),
        _peer(bench, "job_defense_shield", "1.3.4"),
        *("--config-file", folder / "config.yaml", "--usage-by-slurm-account"),
        *(f"--{report}" for report in _SHIELD_REPORTS),
    )


def _peer(bench: Bench, program: str, version: str, *pins: str) -> Path:
    """Another tool's program, installed in an environment of its own."""
    environment = bench.inputs / "peers" / program.replace("_", "-")
    if not (environment / "bin" / program).exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pip = environment / "bin" / "pip"
        subprocess.run([pip, "install", "--quiet", f"{program}=={version}", *pins], check=True)
    return environment / "bin" / program


def _ingest(bench: Bench, path: Path) -> Cost:
    return gpuledger("ingest", path, "--home", bench.new_folder())


CASES = (ingest_smi_logs, small_logs, ingest_month, against_pandas, ingest_cur, slurm_jobs)
