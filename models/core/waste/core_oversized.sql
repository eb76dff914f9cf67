-- Grain: one row per workload, with whether its GPU was oversized or why not, and the cheapest
-- machine that could have done its work, if one costs less than the GPUs that it had.
-- Costs here are list prices per hour of the original run. They are compared, never booked.
with on_hosts as (
    select
        workload_id, host_id,
        count(*) as held_gpus,
        count(*) filter (not is_unused) as working_gpus,
        bool_or(share < 1) as shares_a_gpu,
        bool_or(is_job_mean) as is_job_mean,
        bool_and(is_unused or coalesce(peak_memory_mib > 0 and 2 * observed_ms >= held_ms, false))
            as is_peak_known,
        max(peak_memory_mib) filter (not is_unused) as peak_mib,
        sum(observed_ms) filter (not is_unused) as observed_ms,
        sum(round(observed_ms * mean_util_pct / 100)::bigint) filter (not is_unused) as busy_ms
    from core_gpu_profiles group by workload_id, host_id
),
booked as (
    select workload_id, max(nearest_period_id) as period_id,
        coalesce(sum(gpu_us) filter (reason in ('held_idle', 'stalled', 'low_job_mean')), 0) / 1000
            as idle_ms
    from core_classified_usage join core_host_spans using (span_id) group by workload_id
),
usage as (
    select
        workload_id,
        min(host) as host,
        if(count(distinct gpu_model) = 1, min(gpu_model), null) as seen_gpu_model,
        bool_and(is_rented and (has_one_tenant or not has_runs)) as has_machine_to_itself,
        sum(held_gpus)::integer as held_gpus,
        sum(on_hosts.working_gpus)::integer as used_gpus,
        -- Where it had too many, the work is judged as it would run on those that it needed.
        coalesce(max(needed_gpus), sum(on_hosts.working_gpus))::integer as working_gpus,
        least(max(needed_gpus), max(on_hosts.working_gpus)) as gpus_per_machine,
        bool_or(columns('^(shares_a_gpu|is_job_mean)$')),
        if(bool_and(is_peak_known), greatest(max(peak_mib), max(summed_peak_mib / needed_gpus)), null)
            as peak_memory_mib,
        sum(columns('^(observed|busy)_ms$'))
    from on_hosts join core_hosts using (host_id) left join core_gpu_needs using (workload_id)
    group by workload_id
),
runs as (
    select
        usage.*, length_ms, is_service, period.provider, period.instance_type, region,
        period.gpu_count as machine_gpus,
        coalesce(outcome = 'gpu_oom', false) as ran_out_of_memory,
        if(period.gpu_model in (select gpu_model from gpu_swaps), period.gpu_model, seen_gpu_model)
            as gpu_model,
        peak_memory_mib * (1 + getvariable('memory_margin_pct') / 100) as needed_mib,
        -- Leave out time that earlier rules booked as idle. The rest is busier than the run's mean.
        least(1, coalesce(busy_ms / nullif(greatest(0, observed_ms - idle_ms), 0), 1)
            * used_gpus / nullif(working_gpus, 0)) as busy_share
    from usage
    join core_workloads using (workload_id)
    left join booked using (workload_id)
    left join core_attempts on attempt_id = workload_id
    left join core_billed_periods as period using (period_id)
    left join core_machine_regions as place on place.provider = period.provider
        and place.resource_id is not distinct from period.resource_id
        and place.instance_type is not distinct from period.instance_type
),
offers as (
    select price.* exclude (gpu_model), known.gpu_model
    from stg_list_prices as price join stg_gpu_names as known on spelling = price.gpu_model
    where purchase_option = 'on_demand' and per_hour > 0 and gpu_count >= 1
),
-- If the billed type has no list price, use a type with the same GPUs. Likewise for the region.
prices as (
    select run.*, offer.region as price_region, currency,
        per_hour / offer.gpu_count as price_per_gpu
    from (select distinct provider, instance_type, region, gpu_model, machine_gpus from runs) as run
    join offers as offer using (provider, gpu_model)
    qualify row_number() over (
        partition by run.provider, run.instance_type, run.region, run.gpu_model, machine_gpus
        order by offer.instance_type is distinct from run.instance_type,
            offer.region is distinct from run.region, offer.gpu_count <> machine_gpus,
            price_per_gpu, offer.region, currency
    ) = 1
),
priced as (
    select runs.*, price_region, currency, price_per_gpu
    from runs left join prices on prices.provider = runs.provider
        and prices.gpu_model = runs.gpu_model
        and prices.instance_type is not distinct from runs.instance_type
        and prices.region is not distinct from runs.region
        and prices.machine_gpus is not distinct from runs.machine_gpus
),
-- A replacement machine must have room for all the GPUs that worked together on one host.
shapes as (
    select need.*, offer.gpu_model as new_gpu_model, instance_type as new_instance_type,
        gpu_count::integer as new_gpus_per_machine,
        ceil(working_gpus / gpu_count)::integer as new_machines,
        per_hour * new_machines as new_per_hour
    from (
        select distinct provider, price_region, currency, working_gpus, gpus_per_machine from priced
    ) as need
    join offers as offer on offer.provider = need.provider and offer.currency = need.currency
        and offer.region is not distinct from price_region and gpu_count >= gpus_per_machine
    qualify row_number() over (
        partition by need.provider, price_region, need.currency, working_gpus, gpus_per_machine,
            offer.gpu_model
        order by new_per_hour, instance_type
    ) = 1
),
options as (
    select
        workload_id, shape.new_gpu_model, new_instance_type, new_gpus_per_machine, new_machines,
        new_per_hour, new_usable_mib, loses_bf16,
        1 - busy_share + busy_share * kernel_slowdown as slowdown,
        new_per_hour * slowdown / price_per_gpu as cost_in_gpus,
        if(is_smaller, round(1 - cost_in_gpus / run.working_gpus, 6), null) as smaller_share,
        coalesce(100 * smaller_share >= getvariable('oversized_saving_pct') and smaller_share > 0
            and length_ms >= getvariable('oversized_ms'), false) as fires
    from priced as run
    join shapes as shape on shape.provider = run.provider and shape.currency = run.currency
        and shape.price_region is not distinct from run.price_region
        and shape.working_gpus = run.working_gpus and shape.gpus_per_machine = run.gpus_per_machine
    join gpu_swaps as swap on swap.gpu_model = run.gpu_model
        and swap.new_gpu_model = shape.new_gpu_model
    where (length_ms >= getvariable('oversized_ms') or held_gpus > run.working_gpus)
        and not shares_a_gpu and not ran_out_of_memory
        and (new_usable_mib >= needed_mib or not is_smaller and new_usable_mib >= usable_mib)
),
best as (
    select * exclude (smaller_share),
        max(smaller_share) over (partition by workload_id) as best_smaller_share
    from options
    qualify row_number() over (
        partition by workload_id order by fires desc, cost_in_gpus, new_instance_type
    ) = 1
)
select
    workload_id, host, provider, instance_type, gpu_model, held_gpus, used_gpus, working_gpus,
    peak_memory_mib, needed_mib, busy_share, is_job_mean, is_service, has_machine_to_itself, price_region, currency,
    case
        when fires then 'oversized'
        when length_ms < getvariable('oversized_ms') then 'too_short'
        when ran_out_of_memory then 'out_of_memory'
        when shares_a_gpu then 'shared_gpu'
        when peak_memory_mib is null then 'memory_unknown'
        when provider is null then 'not_rented'
        when price_per_gpu is null then 'no_list_price'
        when best_smaller_share is null then 'nothing_smaller_fits'
        else 'saves_too_little'
    end as finding,
    best_smaller_share,
    if(fires, best_smaller_share, 0) as saved_share,
    price_per_gpu is not null as is_priced,
    coalesce(fires or held_gpus > working_gpus and cost_in_gpus < held_gpus, false)
        as has_cheaper_machine,
    concat(nullif(new_machines, 1) || ' x ', new_instance_type, ' (',
        gpus_text(new_gpus_per_machine, new_gpu_model), ', ', money_text(new_per_hour, currency),
        ' an hour at list price)') as new_machine_text,
    best.* exclude (workload_id, fires, best_smaller_share)
from priced left join best using (workload_id)
