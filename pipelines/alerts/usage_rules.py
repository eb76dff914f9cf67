"""The rules about what is going wrong on the GPUs now."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

from gpuledger.models.alert import Alert, alert_id
from gpuledger.models.database import Row
from gpuledger.pipelines.alerts.situation import (
    RECORDS,
    SAMPLES,
    Situation,
    amount_fields,
    in_cents,
)
from gpuledger.reports.formats import Unit, counted, listed
from gpuledger.reports.text.alerts import explain_command, moment

# A host that fell silent this long before the others has probably been stopped.
_SILENCE = timedelta(hours=6)
_IDLE_HOSTS = """
    with spans as (
        select host, gpu_index, attempt_key, started_at, least(ended_at, $cutoff) as ended_at,
            signal = 'quiet' and category <> 'headroom' or reason = 'hung' as is_idle
        from gpu_timeline where started_at < $cutoff and signal <> 'job_mean'
    ),
    hosts as (
        select host, max(ended_at) as last_seen,
            coalesce(max(ended_at) filter (not is_idle), min(started_at)) as worked_until
        from spans group by host having last_seen >= $seen_since
    ),
    gpus as (
        -- Only sampled time counts: a gap in the samples is no evidence.
        select host, gpu_index, min(began) as since, sum(epoch(ended_at - began)) / 3600 as hours
        from (
            select distinct host, gpu_index, greatest(started_at, worked_until) as began, ended_at
            from spans join hosts using (host) where is_idle and ended_at > worked_until
        )
        group by all
    ),
    idle as (
        select host, last_seen, min(since) as since, count(*) as gpus, sum(hours) as gpu_hours,
            min(hours) as hours
        from gpus join hosts using (host) group by all having min(hours) >= $idle_hours
    ),
    holders as (
        select host, list(distinct run_id order by run_id) as run_ids, min(team) as holding_team
        from spans join idle using (host) join runs using (attempt_key)
        where spans.ended_at = last_seen group by host
    ),
    last_day as (
        select ledger.* from ledger join idle using (host)
        where day = (last_seen - interval 1 millisecond)::date and ledger.gpu_hours > 0
    ),
    terms as (
        select host, arg_max(team, (category = 'idle', attempt_key is null, gpu_hours, team))
                as team,
            max(resource_id) as resource_id, max(currency) as currency,
            bool_or(is_cash) as is_cash, sum(gpu_hours) as day_gpu_hours,
            sum(cost) as cost, sum(gpu_hours) filter (cost is not null) as priced_hours
        from last_day group by host
        -- An exemption takes the idle time out of the ledger's waste.
        having bool_or(is_waste and (category = 'idle' or override_number is null))
            and not coalesce(bool_or(found_category = 'idle' and not is_waste), false)
    ),
    sizes as (select resource_id, max(gpu_count) as billed_gpus from billing_lines group by all)
    select * exclude (team), coalesce(holding_team, team) as team
    from idle join terms using (host) left join holders using (host)
    left join sizes using (resource_id)
    where gpus >= coalesce(billed_gpus, day_gpu_hours / 24.01)
    order by host
"""
_OOM_CHAINS = """
    with ended as (
        select *, outcome in ('gpu_oom', 'host_oom') as is_oom,
            {'team': team, 'user': "user", 'work': coalesce(experiment, name, run_id)} as job
        from runs where ended_at <= $cutoff
    ),
    linked as (
        select *, (outcome = 'completed' or coalesce(started_at
            > max(ended_at) filter (is_oom) over earlier + interval 24 hours, true))::int as breaks
        from ended
        where (is_oom or outcome = 'completed')
            -- A job and the tracked run inside it are one failure.
            and coalesce(allocation_key not in (select attempt_key from ended where is_oom), true)
        window earlier as (partition by job order by ended_at, attempt_key
            rows between unbounded preceding and 1 preceding)
    ),
    chains as (
        select *, sum(breaks) over (partition by job order by ended_at, attempt_key) as chain
        from linked
    ),
    latest as (
        from chains qualify chain = max(chain) over (partition by job) and is_oom
    ),
    lost as (
        select attempt_key, sum(cost) as lost_cost, sum(gpu_hours) as lost_hours
        from ledger where category = 'oom_retry' group by attempt_key
    )
    select job.team, job."user", job.work, count(*) as attempts,
        list(run_id order by ended_at, attempt_key) as run_ids, max(ended_at) as last_ended,
        min(started_at) as first_started, arg_max(outcome, ended_at) as outcome,
        if(count(distinct currency) <= 1, sum(lost_cost), null) as cost,
        max(currency) as currency, sum(lost_hours) as gpu_hours
    from latest left join lost using (attempt_key)
    group by job having attempts >= $attempts and last_ended >= $since
    order by job
"""


def idle_instance(now: Situation) -> Iterator[Alert]:
    until = now.reach_of(SAMPLES)
    if until is None or now.is_stale(until):
        yield from now.still_open("idle_instance")
        return
    hosts = now.rows(
        _IDLE_HOSTS,
        cutoff=now.cutoff,
        seen_since=until - _SILENCE,
        idle_hours=now.settings.alerts.idle_hours,
    )
    for host in hosts:
        unit = Unit(host["cost"] is not None, host["currency"])
        rate = host["cost"] / Decimal(host["priced_hours"]) if unit.is_money else Decimal(1)
        per_day = in_cents(rate * 24 * host["gpus"])
        if per_day >= now.floor(unit):
            yield _idle_alert(now, host, unit, rate * Decimal(host["gpu_hours"]), per_day)


def _idle_alert(now: Situation, host: Row, unit: Unit, so_far: Decimal, per_day: Decimal) -> Alert:
    runs = host["run_ids"] or []
    if runs:
        step = "End the run if it is forgotten or hung."
    else:
        step = "Stop the machine." if host["is_cash"] else "It is paid for: give it work."
    return Alert(
        rule="idle_instance",
        team=host["team"],
        category="idle",
        subject=host["host"],
        day=now.day,
        title=f"{host['host']} has been idle for {host['hours']:,.1f} hours, at about "
        f"{unit.phrase(per_day)} a day",
        evidence=(
            f"Samples show no work on its {counted(host['gpus'], 'GPU')} from "
            f"{moment(host['since'])} to {moment(host['last_seen'])}: about "
            f"{unit.phrase(in_cents(so_far))} so far.",
            f"Held by run {listed(runs)}." if runs else "No recorded run holds it.",
        ),
        runs=tuple(runs),
        next_step=f"{step} See {explain_command(host['host'])}",
        **amount_fields(unit, so_far),
    )


def oom_loop(now: Situation) -> Iterator[Alert]:
    until = now.reach_of(RECORDS)
    if until is None:
        return
    chains = now.rows(
        _OOM_CHAINS,
        cutoff=now.cutoff,
        attempts=now.settings.alerts.oom_attempts,
        since=until - timedelta(days=2),
    )
    for chain in chains:
        subject = f"{chain['user']} {chain['work']}"
        is_open = alert_id("oom_loop", chain["team"], "oom_retry", subject) in now.open_alerts
        if now.is_stale(chain["last_ended"]) and not is_open:
            continue
        unit = Unit(chain["cost"] is not None, chain["currency"])
        lost = chain["cost"] if unit.is_money else chain["gpu_hours"]
        if chain["outcome"] == "gpu_oom":
            memory, step = "GPU", "Size it with `gpuledger preflight` before the next try."
        else:
            memory, step = "host", "Ask for more host memory, or use fewer data-loader workers."
        runs = list(dict.fromkeys(chain["run_ids"]))
        yield Alert(
            rule="oom_loop",
            team=chain["team"],
            category="oom_retry",
            subject=subject,
            day=now.day,
            title=f"{chain['work']} ran out of {memory} memory {chain['attempts']} times in a row"
            + (f", and lost {unit.phrase(in_cents(lost))}" if lost else ""),
            evidence=(
                f"From {moment(chain['first_started'])} to {moment(chain['last_ended'])}, and no "
                "attempt has completed since.",
                f"Runs: {listed(runs)}.",
            ),
            runs=tuple(runs),
            next_step=f"{step} See {explain_command(chain['run_ids'][-1])}",
            **({} if lost is None else amount_fields(unit, lost)),
        )
