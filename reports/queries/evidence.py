"""The evidence for the runs on all teams' pages, in one query for each kind of it."""

from collections import defaultdict
from dataclasses import dataclass

from gpuledger.models.categories import CATEGORIES
from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.reports.queries.figures import IN_MONTH

MOST_RUNS = 5000
_RECENT_DAYS = 14
_MOST_WASTEFUL = "waste desc, waste_hours desc, total desc, attempt_key"
# These bound a page's size. Its most wasteful runs are drawn in full, and the rest share a budget.
_RUNS_IN_FULL, _MOST_POINTS, _SHARED_POINTS = 100, 200, 60_000
_WASTE = [name for name, category in CATEGORIES.items() if category.is_waste]
_BOOKED = f"(from ledger where {IN_MONTH} and attempt_key is not null and category <> 'non_gpu')"

# Alerts link to recent runs, so older ones never crowd out a recent run with waste.
_LISTED = f"""
    create or replace temp table listed_runs as
    with totals as (
        select team, attempt_key, sum(cost) as total, sum(cost) filter (is_waste) as waste,
            sum(gpu_hours) filter (is_waste) as waste_hours,
            count(*) over (partition by team) as all_runs,
            max(day) filter (is_waste) as last_waste_day, max(max(day)) over () as last_day
        from {_BOOKED} group by team, attempt_key
    ),
    kept as (
        from totals
        qualify row_number() over (
            partition by team
            order by last_waste_day > last_day - {_RECENT_DAYS} desc, {_MOST_WASTEFUL}
        ) <= {MOST_RUNS}
    )
    select team, attempt_key, all_runs,
        row_number() over (partition by team order by {_MOST_WASTEFUL}) as rank,
        if(rank <= {_RUNS_IN_FULL}, {_MOST_POINTS},
            least({_MOST_POINTS}, {_SHARED_POINTS} // least(all_runs, {MOST_RUNS}))) as points
    from kept
"""
_DRAWN = """
    select attempt_key, max(points) as points, epoch(min(started_at))::bigint as zero_s
    from listed_runs join runs using (attempt_key) group by attempt_key
"""
_RUNS = """
    select listed.team, all_runs, attempt_key, run_id, name, "user", experiment, started_at,
        ended_at, last_checkpoint_at, outcome, hosts, gpu_count, runs.gpu_model,
        map_entries(dimensions) as dimensions, step_unit, resumed_from_step, last_step, total_steps,
        last_checkpoint_step, lost_work_basis, lost_work_evidence, lost_work_from, tracker_url,
        inner_runs, if(is_oversized or working_gpus < held_gpus, finding, null) as sizing
    from listed_runs as listed
    join runs using (attempt_key)
    left join right_sizing using (attempt_key, run_id)
    left join (
        select allocation_key as attempt_key,
            list([run_id, tracker_url] order by started_at desc, run_id)[:20] as inner_runs
        from runs where allocation_key is not null group by allocation_key
    ) using (attempt_key)
    order by listed.team, rank
"""
_VERDICTS = f"""
    select team, attempt_key, category, reason, is_waste, confidence, currency, override_number,
        sum(gpu_hours) as gpu_hours, sum(cost) as cost,
        string_agg(distinct found_category, ', ' order by found_category) as found_categories
    from {_BOOKED} semi join listed_runs using (team, attempt_key)
    group by team, attempt_key, category, reason, is_waste, confidence, currency, override_number,
        cost is null
    order by is_waste desc, cost desc, gpu_hours desc, category, reason
"""
# Back-to-back spans with one reason are joined, and GPUs that share a span are listed together.
_LONGEST_SPANS = f"""
    with marked as (
        select *, epoch_ms(ended_at) - epoch_ms(started_at) as length_ms,
            epoch_ms(ended_at) - sum(length_ms) over (
                partition by attempt_key, host, gpu_index, reason order by started_at
            ) as streak
        from gpu_timeline semi join listed_runs using (attempt_key)
        where category in {_WASTE}
    ),
    joined as (
        select attempt_key, host, gpu_index, reason, min(started_at) as started_at,
            max(ended_at) as ended_at, weighted_avg(mean_util_pct, length_ms) as mean_util_pct
        from marked group by attempt_key, host, gpu_index, reason, streak
    )
    select attempt_key, reason, host, started_at, ended_at, list(gpu_index) as gpus,
        avg(mean_util_pct) filter (isfinite(mean_util_pct)) as mean_util_pct,
        count(*) over verdict as all_spans,
        row_number() over (verdict order by ended_at - started_at desc, started_at, host) as place
    from joined join ({_DRAWN}) using (attempt_key)
    group by attempt_key, reason, host, started_at, ended_at, points
    window verdict as (partition by attempt_key, reason)
    qualify place <= if(points = {_MOST_POINTS}, 3, 1)
    order by place
"""
# A run is cut wherever a span of any of its GPUs begins or ends, but at most `points` times.
_TIMELINES = f"""
    with spans as (
        select attempt_key, points, hash(host, gpu_index) as gpu, category, mean_util_pct,
            peak_memory_mib, mean_power_w,
            epoch(started_at)::bigint - zero_s as first_s,
            epoch(ended_at)::bigint - zero_s as last_s
        from gpu_timeline join ({_DRAWN}) using (attempt_key)
        where last_s > first_s
    ),
    extents as (
        select attempt_key, min(first_s) as start_s, max(last_s) as end_s from spans group by all
    ),
    pieces as (
        select attempt_key, min(edge_s) as from_s,
            lead(min(edge_s)) over (partition by attempt_key order by min(edge_s)) as to_s
        from (select attempt_key, points, unnest([first_s, last_s]) as edge_s from spans)
        join extents using (attempt_key)
        group by attempt_key, (edge_s - start_s) * points // (end_s - start_s)
    ),
    parts as (
        select *, least(last_s, to_s) - greatest(first_s, from_s) as length_s
        from spans join pieces using (attempt_key)
        where to_s is not null and length_s > 0
    ),
    gpus as (
        select attempt_key, from_s, to_s, sum(length_s) as held_s,
            sum(mean_util_pct * length_s) / sum(length_s) filter (mean_util_pct >= 0) as util,
            sum(mean_power_w * length_s) / sum(length_s) filter (mean_power_w >= 0) as power,
            max(peak_memory_mib) as memory_mib,
            sum(length_s) filter (category in {_WASTE}) as waste_s,
            max((length_s, category)) filter (category in {_WASTE}) as main_waste
        from parts group by attempt_key, from_s, to_s, gpu
    ),
    points as (
        select attempt_key, from_s, max(main_waste)[2] as category, [
            from_s, to_s, avg(util), min(util), max(memory_mib), avg(power),
            100 * sum(waste_s) / sum(held_s)
        ]::bigint[] as figures
        from gpus group by attempt_key, from_s, to_s
    )
    select attempt_key,
        list(list_append(figures, list_position({list(CATEGORIES)}, category) - 1) order by from_s)
    from points group by attempt_key
"""
_EVENTS = f"""
    select attempt_key, list([kind, (epoch(logged_at)::bigint - zero_s)::text, step::text]
        order by logged_at, kind, step)
    from (
        select *, count(*) over same as events,
            row_number() over (same order by logged_at desc, step desc) - 1 as from_last
        from run_events join ({_DRAWN}) using (attempt_key)
        window same as (partition by attempt_key, kind)
    )
    where from_last % ceil(events / (points // 3))::bigint = 0
    group by attempt_key
"""


@dataclass(frozen=True)
class Evidence:
    runs: dict[str, list[Row]]
    """By team, the most wasteful first."""
    verdicts: dict[tuple[str, str], list[Row]]
    """By team and attempt key. They hold only what that team was charged."""
    longest_spans: dict[tuple[str, str], list[Row]]
    """By attempt key and reason."""
    timelines: dict[str, list[list[int | None]]]
    """By attempt key. A point is: from and to, in seconds since the run began; mean and lowest
    utilisation; peak MiB; mean watts; percent wasted; and that waste's place in `CATEGORIES`."""
    events: dict[str, list[list[str | None]]]
    """By attempt key. Each is a kind, the seconds since the run began, and a step."""
    actions: dict[tuple[str, str], list[Row]]
    """By team and run id."""
    overrides: dict[int, Row]


def read_evidence(warehouse: Connection, month: str | None) -> Evidence:
    scope = {"month": month}
    warehouse.execute(_LISTED, scope)
    runs = defaultdict(list)
    for run in fetch_rows(warehouse, _RUNS):
        runs[run["team"]].append(run)
    actions = fetch_rows(
        warehouse,
        "select team, run_id, title, fix from recommendations "
        f"where {IN_MONTH} and run_id is not null and realised_saving is null "
        "group by all order by max(monthly_saving) desc, title",
        scope,
    )
    return Evidence(
        runs=dict(runs),
        verdicts=_by(fetch_rows(warehouse, _VERDICTS, scope), "team", "attempt_key"),
        longest_spans=_by(fetch_rows(warehouse, _LONGEST_SPANS), "attempt_key", "reason"),
        timelines=dict(warehouse.execute(_TIMELINES).fetchall()),
        events=dict(warehouse.execute(_EVENTS).fetchall()),
        actions=_by(actions, "team", "run_id"),
        overrides={
            row["override_number"]: row
            for row in fetch_rows(warehouse, f"from overrides where {IN_MONTH}", scope)
        },
    )


def _by(rows: list[Row], first: str, second: str) -> dict[tuple[str, str], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[first], row[second]].append(row)
    return dict(groups)
