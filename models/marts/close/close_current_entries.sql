-- Grain: that of `closed_entries`: today's ledger for the closed months, with its evidence.
-- It reads only published views, since `close` runs it on the warehouse to take its snapshot.
with entries as (
    select
        month, day, attempt_key, team, team_rule, category, cost_basis, currency, host, cost,
        round(gpu_hours * 3600000000)::hugeint as gpu_us,
        coalesce(provider || '/' || lower(coalesce(resource_id, account, '')), host, '') as machine
    from ledger
    semi join close_changed_months using (month)
),
billed_days as (
    select month, provider || '/' || lower(coalesce(resource_id, account, '')) as machine,
        started_at::date as day, tags::varchar as tags, usage_type, currency,
        sum(effective_cost) as cost, sum(quantity::decimal(38, 6)) as quantity
    from billing_lines
    semi join close_changed_months using (month)
    group by all
),
bills as (
    select month, machine,
        sum(md5_number_lower(concat_ws('|', day, tags, usage_type, currency, cost, quantity)))
            as bill_digest,
        sum(distinct md5_number_lower(tags)) as tags_digest
    from billed_days
    group by all
)
select
    month, day, machine, attempt_key, entries.team, category, cost_basis, entries.currency,
    bill_digest::varchar as bill_digest, tags_digest::varchar as tags_digest,
    md5(concat_ws('|', started_at, ended_at, outcome, last_checkpoint_at, sweep)) as run_digest,
    min(team_rule) as team_rule,
    max(sampled_gpu_hours) as sampled_gpu_hours,
    sum(gpu_us) as gpu_us,
    sum(entries.cost) as cost
from entries
left join bills using (month, machine)
left join (
    select attempt_key, started_at, ended_at, outcome, last_checkpoint_at, sweep
    from runs semi join entries using (attempt_key)
) using (attempt_key)
left join daily_coverage using (month, day, host)
group by all
