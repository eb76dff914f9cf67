"""Scores `waste_regression` on simulated fleets: python benchmarks/alerts.py [FIRST_SEED] [FLEETS]

A fleet is simulated as ledger rows, and the real rule runs on it each day. Seeds under 1000 were
used to choose the rule's defaults; the published figures use 1000 and up.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from math import exp, log
from random import Random

import polars as pl

from gpuledger.models.alert import Alert
from gpuledger.models.database import Connection, connect
from gpuledger.models.settings import Settings
from gpuledger.models.views import MARTS
from gpuledger.pipelines.alerts.regression import waste_regression
from gpuledger.pipelines.alerts.rules import has_lapsed
from gpuledger.pipelines.alerts.situation import Situation

FIRST_DAY = date(2026, 1, 5)
WARM_UP, DAYS = 35, 70
TEAM_GPUS = (8, 16, 32, 64, 128)
NEEDS_SAMPLES = ("idle", "over_provisioning")
PLANTED = (*NEEDS_SAMPLES, "oom_retry", "interrupted", "ablation_tax")
RISE = 0.10
COLUMNS = ("team", "host", "day", "run_id", "category", "gpu_hours", "cost")
Stretch = tuple[str | None, str, float, float, float]
"""A run or none, a category, a start and end in hours, and a share of the GPUs."""


def lane(random: Random, name: str, median_hours: float, care: list[float]) -> Iterator[Stretch]:
    """Runs one after another on the same GPUs. `care` scales the chance of a mishap by week."""
    now, number = 0.0, 0
    while now < 24 * DAYS:
        run, number = f"{name}-{number}", number + 1
        hours = min(72, random.lognormvariate(log(median_hours), 1))
        draw = random.random() / care[int(now // 168)]
        if draw < 0.05:  # out of memory, a few times over
            parts = [("oom_retry", random.uniform(0.1, 0.6) * random.randint(1, 4), 1.0)]
        elif draw < 0.15:
            parts = [("ablation_tax", random.uniform(0.1, 0.5), 1.0)]
        elif draw < 0.22:
            parts = [("productive", hours, 1.0), ("interrupted", min(hours, 1), 1.0)]
        elif draw < 0.26:  # a hang, or a forgotten notebook
            parts = [("productive", hours / 2, 1.0), ("idle", random.expovariate(1 / 4), 1.0)]
        elif draw < 0.31:  # starved of data
            parts = [("idle", hours, 0.75)]
        elif draw < 0.35:
            parts = [("over_provisioning", hours, 0.5)]
        else:
            parts = [("productive", hours, 1.0)]
        for category, length, share in parts:
            yield run, category, now, now + length, share
            if share < 1:
                yield run, "productive", now, now + length, 1 - share
            now += length
        is_weekend = now // 24 % 7 >= 5
        gap = random.expovariate(1 / (2 if is_weekend else 0.3))
        yield None, "idle", now, now + gap, 1.0
        now += gap


def team_rows(random: Random, team: str, gpus: int) -> Iterator[tuple[object, ...]]:
    median_hours, habit = random.choice((1.5, 3, 6)), random.uniform(0.5, 1.5)
    care = [habit * exp(random.gauss(0, 0.1)) for _ in range(DAYS // 7)]
    price_day, has_samples = random.randrange(DAYS), random.random() > 0.15
    for node in range(gpus // 8):
        host, price = f"{team}-{node}", random.choice((1.5, 2.75, 4.1))
        # Some hosts get an exporter late, and prove idler than the rest. Others lose it for days.
        sampled_from = random.randrange(DAYS) if node and random.random() < 0.15 else 0
        down = random.randrange(DAYS)
        outage = range(down, down + random.choice((0, 0, 1, 3)))
        width = random.choice((1, 2, 2, 4, 4, 8) if node else (1, 2, 4))
        for position in range(8 // width):
            stretches = lane(random, f"{host}-{position}", median_hours, care)
            for run, category, start, end, share in stretches:
                for day in range(int(start // 24), min(DAYS, int(end // 24) + 1)):
                    hours = (min(end, 24 * day + 24) - max(start, 24 * day)) * width * share
                    rate = price * (0.8 if day >= price_day else 1)
                    found = [(category, hours)]
                    if run and category in (*NEEDS_SAMPLES, "productive"):
                        if not has_samples or day < sampled_from or day in outage:
                            found = [("unobserved", hours)]
                        elif sampled_from:
                            found = [(category, hours / 2), ("idle", hours / 2)]
                    for name, part in found:
                        yield team, host, day, run, name, part, part * rate


def simulate(seed: int) -> pl.DataFrame:
    random = Random(seed)
    rows = [row for gpus in TEAM_GPUS for row in team_rows(random, str(gpus), gpus)]
    return pl.DataFrame(rows, schema=COLUMNS, orient="row", infer_schema_length=None)


def plant(rows: pl.DataFrame, seed: int, onset: int) -> tuple[pl.DataFrame, dict[str, str]]:
    """Turns whole runs' days into one kind of waste, up to a tenth of each team's week."""
    random, plan = Random(-seed), {}
    categories = rows["category"].to_list()
    week = rows.with_row_index().filter(pl.col("day").is_between(onset, onset + 6))
    for team in map(str, TEAM_GPUS):
        own = week.filter(pl.col("team") == team)
        has_samples = (own["category"] == "productive").any()
        plan[team] = random.choice(PLANTED if has_samples else PLANTED[2:])
        healthy = ["productive", *["unobserved"] * (plan[team] not in NEEDS_SAMPLES)]
        victims = own.filter(pl.col("category").is_in(healthy)).select("index", "cost").rows()
        random.shuffle(victims)
        left = RISE * own["cost"].sum()
        for index, cost in victims:
            if cost <= left:
                categories[index], left = plan[team], left - cost
    return rows.with_columns(category=pl.Series(categories)), plan


def as_warehouse(rows: pl.DataFrame) -> Connection:
    warehouse = connect()
    warehouse.execute("set threads = 1")
    warehouse.register("simulated", rows)
    queries = {
        "ledger": f"""select * replace ('{FIRST_DAY}'::date + day::int as day),
            run_id as attempt_key, host as resource_id, 'bill' as cost_basis, 'USD' as currency,
            'run' as team_rule from simulated""",
        "billing_lines": """select distinct 'cloud' as provider, 'usage' as line_kind,
            day as started_at, day + 1 as ended_at from ledger""",
    }
    for view in sorted(MARTS, key=lambda view: view.name != "ledger"):
        warehouse.execute(f"create table {view.name} as {view.select_no_rows()}")
        if view.name in queries:
            warehouse.execute(f"insert into {view.name} by name {queries[view.name]}")
    return warehouse


def new_alerts(rows: pl.DataFrame, days: range) -> Iterator[Alert]:
    watched: dict[str, Alert] = {}
    with as_warehouse(rows) as warehouse:
        for day in (FIRST_DAY + timedelta(days=number) for number in days):
            watched = {key: each for key, each in watched.items() if not has_lapsed(each, day)}
            found = list(waste_regression(Situation(warehouse, Settings(), day, watched)))
            yield from (alert for alert in found if alert.id not in watched)
            watched = {alert.id: alert for alert in found}


def score(seeds: range) -> tuple[Counter[str], Counter[str]]:
    """By team: planted rises that were caught within their week, and false alerts."""
    caught, false = Counter[str](), Counter[str]()
    for seed in seeds:
        rows = simulate(seed)
        false.update(str(alert.team) for alert in new_alerts(rows, range(WARM_UP, DAYS)))
        onset = Random(seed).randrange(WARM_UP, DAYS - 6)
        planted, plan = plant(rows, seed, onset)
        alerts = new_alerts(planted, range(onset + 2, onset + 7))
        caught.update({str(each.team) for each in alerts if plan[str(each.team)] == each.category})
    return caught, false


def main(first_seed: int = 1000, fleets: int = 20) -> int:
    caught, false = score(range(first_seed, first_seed + fleets))
    weeks = fleets * (DAYS - WARM_UP) // 7
    print("| Team's GPUs | Rises caught | False alerts | Team-weeks |\n|---|---|---|---|")
    for team in map(str, TEAM_GPUS):
        print(f"| {team} | {caught[team]} of {fleets} | {false[team]} | {weeks} |")
    planted, weeks = fleets * len(TEAM_GPUS), weeks * len(TEAM_GPUS)
    print(f"| all | {caught.total()} of {planted} | {false.total()} | {weeks} |")
    is_met = caught.total() >= 0.95 * planted and false.total() * 50 <= weeks
    print("\n95% caught, at most 1 false alert in 50 team-weeks:", "met" if is_met else "MISSED")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
