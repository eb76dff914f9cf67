-- Grain: one row per cost-bearing attempt that ran out of memory, in an experiment that did so more
-- than once.
-- `fitted` is the experiment's next run to complete.
with usage as (
    select workload_id, max(peak_memory_mib) as peak_mib, min(gpu_model) as gpu_model
    from core_gpu_profiles join core_hosts using (host_id) group by workload_id
),
attempts as (
    select
        attempt_id, coalesce(allocation_id, attempt_id) as payer_id, allocation_id, outcome,
        start_ms, coalesce(experiment, run_id) as chain,
        {'run_id': run_id, 'gpu_count': gpu_count, 'gpu_model': usage.gpu_model,
            'peak_mib': peak_mib} as setup
    from core_attempts left join usage on workload_id = coalesce(allocation_id, attempt_id)
    where outcome in ('gpu_oom', 'host_oom', 'completed')
),
failures as (select * from attempts where outcome <> 'completed'),
repeated as (
    -- An allocation that inherited the outcome of a run inside it does not count as a second
    -- failure.
    select own.* from failures as own anti join failures as inside
        on inside.allocation_id = own.attempt_id
    qualify count(*) over (partition by own.chain) > 1
),
completions as (
    select chain, start_ms, min(setup) as fitted from attempts where outcome = 'completed'
    group by all
)
select payer_id as attempt_id, count(*) as failures,
    arg_max({'chain': repeated.chain, 'failed': setup, 'fitted': fitted},
        (repeated.start_ms, attempt_id)) as last_failure
from repeated asof left join completions on completions.chain = repeated.chain
    and completions.start_ms > repeated.start_ms
group by payer_id
