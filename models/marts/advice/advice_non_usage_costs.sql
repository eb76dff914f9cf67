-- Grain: one row per action about money that bought no GPU time, or time that nothing measured.
with totals as (
    select
        month, team, provider, currency,
        sum(cost) filter (gpu_us > 0) as gpu_cost,
        sum(cost) filter (kind = 'unused_commitment') as unused_cost,
        sum(cost) filter (kind = 'storage_and_transfer') as overhead_cost,
        arg_max(resource_id, (cost, resource_id)) filter (kind = 'unused_commitment') as unused_id,
        arg_max(resource_id, (cost, resource_id)) filter (kind = 'storage_and_transfer')
            as overhead_id
    from advice_spend where provider is not null
    group by all
),
-- A team that owns machines for other teams' runs pays for their disks but little of their GPU
-- time. So compare its overhead with the whole cost of those machines too.
machine_costs as (
    select month, team, provider, currency, sum(machine_cost) as machine_cost
    from (
        select month, team, provider, currency, sum(sum(cost) filter (gpu_us > 0))
            over (partition by month, provider, currency, resource_id) as machine_cost
        from advice_spend group by month, team, provider, currency, resource_id
    )
    group by all
),
overheads as (
    select *, greatest(0, gpu_cost, machine_cost) as served_cost,
        overhead_cost - times(served_cost, getvariable('overhead_pct') / 100) as excess
    from totals left join machine_costs using (month, team, provider, currency)
    where overhead_cost > 0
),
commitments_of_gpus as (
    select
        month, provider, currency,
        sum(unused_cost) / sum(bought_cost) as unused_share, min(expires_at) as expires_at,
        arg_max(commitment_id, (unused_cost, commitment_id)) as commitment_id
    from commitments where unused_cost > 0 and gpu_share > 0 and bought_cost > 0
    group by all
),
unmeasured as (
    select
        month, team, provider, currency, count(*) as machines,
        arg_max({'resource_id': resource_id, 'host': host}, (gpu_us, machine)) as largest,
        sum(gpu_us) as gpu_us, sum(cost) as cost
    from (
        select month, provider, currency, machine, arg_max(team, (gpu_us, team)) as team,
            max(resource_id) as resource_id, max(host) as host, sum(gpu_us) as gpu_us,
            sum(cost) as cost
        from advice_spend where gpu_us > 0
        group by all
        having bool_and(category = 'unobserved' and attempt_id is null)
    )
    group by all
)
select
    month, 'unused_commitment' as kind, '' as subject, team, provider, currency, false as is_cash,
    coalesce(unused_id, commitment_id) as resource_id,
    concat('Use the commitment that goes unused at ', provider) as title,
    concat(money_text(unused_cost, currency), ' of GPU commitment bought nothing',
        ', ' || percent(unused_share) || ' of the commitments concerned', '.',
        ' The first of them ends on ' || strftime(expires_at, '%Y-%m-%d') || '.') as evidence,
    'Move on-demand work onto what it covers, or share it with other accounts. Renew for less.'
        as fix,
    'medium' as confidence, unused_cost as saving, unused_cost as waste_cost, true as is_worth_saying
from totals left join commitments_of_gpus using (month, provider, currency)
where unused_cost > 0
union all by name
select
    month, 'storage_and_transfer' as kind, '' as subject, team, provider, currency, true as is_cash,
    overhead_id as resource_id,
    'Trim the storage and transfer of GPU machines' as title,
    concat('Storage and transfer cost ', money_text(overhead_cost, currency), ', beside ',
        money_text(served_cost, currency), ' for GPUs. The saving is the ',
        'part above ', percent(getvariable('overhead_pct') / 100), ' of that.') as evidence,
    'Delete old checkpoints and the disks of stopped machines, and keep data in the zone that '
        || 'reads it.' as fix,
    'low' as confidence, excess as saving, greatest(0, excess) as waste_cost, true as is_worth_saying
from overheads
union all by name
select
    month, 'unmeasured_machine' as kind, '' as subject, team, provider, currency, true as is_cash,
    largest.resource_id, largest.host,
    concat('Find out what ', counted(machines, 'unmeasured machine'), if(machines = 1, ' does', ' do'))
        as title,
    concat('No run or sample accounts for ', spend_text(cost, currency, gpu_us), '.') as evidence,
    'Run `gpuledger agent` there or load an nvidia-smi log. `gpuledger status` lists hosts that '
        || 'did not match the bill.' as fix,
    'low' as confidence, 'GPU samples or job records' as missing_input, true as is_worth_saying
from unmeasured
