-- Kept: for each month
-- Published: by month
with worded as (
    select
        *,
        figure(peak_memory_mib / 1024) || ' GiB' as peak_text,
        1 - cost_in_gpus / held_gpus as saving_share,
        case finding
            when 'oversized' then concat('Its peak of ', peak_text, ' fits the smaller ',
                new_gpu_model, ', where the work would cost ', percent(saved_share), ' less.')
            when 'too_short' then 'It was too short for the size of its GPU to be judged.'
            when 'out_of_memory' then 'It ran out of GPU memory, so no smaller card would do.'
            when 'shared_gpu' then 'It held part of a GPU, so the card''s size is not judged.'
            when 'memory_unknown' then 'Its peak memory is unknown, so the card is not judged.'
            when 'not_rented' then 'Its machine is on no bill, so there is no other to compare.'
            when 'no_list_price' then 'The catalogue has no list price for its GPU there.'
            when 'nothing_smaller_fits' then concat('Its provider rents no smaller card, in a ',
                'suitable shape, that holds its peak of ', peak_text, ' and the margin.')
            else concat('A smaller card holds its peak of ', peak_text, ', but is slower and would ',
                if(best_smaller_share > 0, 'save only ' || percent(best_smaller_share), 'cost more'),
                '.')
        end as verdict
    from core_oversized
)
select
    month_of(last_ms) as month, attempt_key, run_id, gpu_model, held_gpus, working_gpus, peak_memory_mib,
    finding = 'oversized' as is_oversized,
    concat_ws(' ',
        if(held_gpus > working_gpus,
            concat(if(used_gpus > working_gpus, 'Its work and memory would fit on ', 'It used '),
                working_gpus, ' of its ', held_gpus, ' GPUs.'), null),
        verdict,
        if(has_cheaper_machine, concat('On ', new_machine_text, ' the run would take ',
            figure(slowdown), ' times as long and cost ', percent(saving_share), ' less.'), null)
    ) as finding,
    if(has_cheaper_machine, new_per_hour, null) as new_price_per_hour,
    if(has_cheaper_machine, new_usable_mib - peak_memory_mib, null) as spare_memory_mib,
    if(has_cheaper_machine, round(100 * saving_share, 1), null) as saving_pct,
    if(has_cheaper_machine,
        columns('^(new_instance_type|new_gpu_model|new_machines|currency|slowdown)$'), null)
from worded
join (
    select attempt_id as workload_id, attempt_key, run_id, greatest(start_ms, end_ms - 1) as last_ms
    from core_attempts
) using (workload_id)
where is_in_month(last_ms)
order by attempt_key
