"""The ledger's rules in straightforward pandas, as a baseline: pandas_ledger.py EXPORTS OUT.

It has only the rules that the simulated fleet needs. It checks no input, stores no record, gives a
whole sample to one run, and keeps money as floats, all of which makes it quicker.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

GPU = ["host", "gpu_index"]
_MINUTE = pd.Timedelta(minutes=1)
_LOST_WORK = {"gpu_oom": "oom_retry", "failed": "interrupted", "preempted": "interrupted"}
_NEAR_IDLE_POWER_W = 110
_GPU_MEMORY_MIB = 81_920


def read_csvs(folder: Path) -> pd.DataFrame:
    times = ["started_at", "ended_at"]
    files = sorted(folder.glob("*.csv"))
    tables = (pd.read_csv(file, parse_dates=times, dtype={"gpu_indices": str}) for file in files)
    return pd.concat(tables, ignore_index=True)


def read_samples(folder: Path) -> pd.DataFrame:
    samples = pd.read_parquet(folder, columns=[*GPU, "ts", "util_pct", "mem_used_mib", "power_w"])
    samples = samples.astype({"host": "category"}).sort_values([*GPU, "ts"], ignore_index=True)
    samples["seconds"] = (samples.groupby(GPU)["ts"].shift(-1) - samples["ts"]).dt.total_seconds()
    usual = samples.groupby(GPU)["seconds"].transform("median")
    samples["seconds"] = np.minimum(samples["seconds"].fillna(usual), 3 * usual)
    return samples


def gpus_held(runs: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """One row per run and GPU. A count alone gets the GPUs whose memory moves with the run."""
    candidates = runs.merge(samples[GPU].drop_duplicates().astype({"host": str}), on="host")
    candidates["host"] = candidates["host"].astype(samples["host"].dtype)
    spans = candidates["gpu_indices"].str.extract(r"(\d+)-(\d+)").astype(float)
    stated = candidates[candidates["gpu_index"].between(spans[0], spans[1])]
    unstated = candidates[spans[0].isna()].assign(steps=0)
    memory = samples.loc[samples["host"].isin(unstated["host"]), [*GPU, "ts", "mem_used_mib"]]
    memory = memory.sort_values("ts")
    for edge in ("started_at", "ended_at"):
        unstated = unstated.sort_values(edge, ignore_index=True)
        before, after = (
            pd.merge_asof(unstated, memory, left_on=edge, right_on="ts", by=GPU, direction=side)
            for side in ("backward", "forward")
        )
        unstated["steps"] += before["mem_used_mib"] != after["mem_used_mib"]
    place = unstated.groupby("run_id")["steps"].rank(method="first", ascending=False)
    return pd.concat([stated, unstated[place <= unstated["gpu_count"]]])


def with_verdicts(runs: pd.DataFrame) -> pd.DataFrame:
    runs = runs.sort_values("started_at", ignore_index=True)
    next_start = runs.groupby("experiment")["started_at"].shift(-1)
    runs["length"] = runs["ended_at"] - runs["started_at"]
    runs["is_trial"] = (
        runs["outcome"].isin(["failed", "cancelled"])
        & (runs["length"] <= 30 * _MINUTE)
        & (next_start - runs["ended_at"] <= 24 * 60 * _MINUTE)
    )
    return runs.assign(run=runs.index, lost=runs["outcome"].map(_LOST_WORK))


def in_long_streak(rows: pd.DataFrame, holds: pd.Series, minutes: int) -> pd.Series:
    keys = rows[["run", "gpu_index"]]
    streak = ((holds != holds.shift()) | (keys != keys.shift()).any(axis=1)).cumsum()
    return holds & (rows["seconds"].groupby(streak).transform("sum") >= 60 * minutes)


def spare_share(working: pd.DataFrame) -> pd.Series:
    """By run, the share of its working GPUs that it could have done without."""
    gpus = working.groupby(["run", "gpu_index"]).agg({"util_pct": "mean", "mem_used_mib": "max"})
    sums, count = gpus.groupby("run").sum(), gpus.groupby("run").size()
    load = np.maximum(sums["util_pct"] / 100, sums["mem_used_mib"] / _GPU_MEMORY_MIB)
    return (1 - np.ceil(1.2 * load) / count).clip(lower=0).where(sums["util_pct"] < 50 * count, 0)


def classify(held: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """`held` has the samples that lie in a run."""
    held = held.sort_values(["run", "gpu_index", "ts"], ignore_index=True)
    held = held.join(runs[["length", "is_trial", "lost"]], on="run")
    of_gpu, util = [held["run"], held["gpu_index"]], held["util_pct"]

    works = util.groupby([*of_gpu, held["ts"].dt.floor("5min")]).transform("mean") >= 5
    is_working, is_long = works.groupby(of_gpu).transform("any"), held["length"] >= 30 * _MINUTE
    is_unused = ~is_working & is_long
    is_unused &= works.groupby(held["run"]).transform("any")
    is_idle = in_long_streak(held, util < 5, 15)
    is_idle |= in_long_streak(held, (util >= 95) & (held["power_w"] < _NEAR_IDLE_POWER_W), 30)
    means = util.mask(is_idle).groupby([*of_gpu, held["ts"].dt.floor("15min")]).transform("mean")
    is_stalled = in_long_streak(held, (means < 30) & ~is_idle, 30)
    is_lost = held["lost"].notna() & (held["ended_at"] - held["ts"] <= 60 * _MINUTE)

    rules = [
        ("oom_retry", is_lost & (held["lost"] == "oom_retry")),
        ("ablation_tax", held["is_trial"]),
        ("interrupted", is_lost),
        ("over_provisioning", is_unused),
        ("idle", is_idle),
    ]
    names = [*(name for name, _ in rules), "productive"]
    first_rule = np.select([fits for _, fits in rules], range(len(rules)), len(rules))
    held["category"] = pd.Categorical.from_codes(first_rule, names)
    spare = held["run"].map(spare_share(held[is_working & is_long & ~is_idle])).fillna(0)
    shares = {
        "over_provisioning": spare,
        "idle": (1 - util / 100).where(is_stalled & (spare == 0), 0),
    }
    parts = []
    for category, share in shares.items():
        held["wasted"] = held["seconds"] * share.where(held["category"] == "productive", 0)
        held["seconds"] -= held["wasted"]
        parts.append(by_hour(held[held["wasted"] > 0], "wasted").assign(category=category))
    return pd.concat([by_hour(held), *parts])


def by_hour(rows: pd.DataFrame, seconds: str = "seconds") -> pd.DataFrame:
    keys = ["host", rows["ts"].dt.floor("h").rename("hour"), "run", "category"]
    return rows.groupby(keys)[seconds].sum().rename("seconds").reset_index()


def ledger_of(exports: Path) -> pd.DataFrame:
    samples, costs = read_samples(exports / "samples"), read_csvs(exports / "costs")
    runs = with_verdicts(read_csvs(exports / "runs"))
    holds = gpus_held(runs, samples)[[*GPU, "run", "started_at", "ended_at"]]
    samples = pd.merge_asof(
        samples.sort_values("ts"),
        holds.sort_values("started_at"),
        left_on="ts",
        right_on="started_at",
        by=GPU,
    )
    is_held = samples["ts"] < samples["ended_at"]
    free = samples[~is_held].assign(run=-1)
    free["category"] = np.where(free["util_pct"] < 5, "idle", "productive")
    seen = pd.concat([classify(samples[is_held].astype({"run": int}), runs), by_hour(free)])

    costs = costs.rename(columns={"resource_id": "host", "started_at": "hour"})
    costs = costs.set_index(["host", "hour"])
    billed = costs["gpu_count"] * 3600
    unseen = billed.sub(seen.groupby(["host", "hour"])["seconds"].sum(), fill_value=0)
    unseen = unseen.rename("seconds").reset_index().assign(run=-1, category="unobserved")
    rows = pd.concat([seen, unseen]).join((costs["cost"] / billed).rename("rate"), ["host", "hour"])
    rows = rows.join(runs[["run_id", "team"]], on="run")
    rows = rows.assign(day=rows["hour"].dt.floor("D"), cost=rows["seconds"] * rows["rate"])
    keys = ["day", "host", "run_id", "team", "category"]
    return rows.groupby(keys, dropna=False)[["seconds", "cost"]].sum().reset_index()


if __name__ == "__main__":
    ledger_of(Path(sys.argv[1])).to_parquet(sys.argv[2])
