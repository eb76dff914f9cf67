-- Grain: that of `advice_spend`, for GPU time that is billed on demand.
-- `suits_spot` marks what would gain from spot. `stays` marks what no other action removes, which a
-- cheaper region or a commitment can still improve.
with spot_use as (select * from advice_spend where purchase_option = 'spot' and gpu_us > 0),
-- A collected price comes first, then what the same type of machine cost on this bill.
spot_prices as (
    select provider, instance_type, region, currency, arg_min(per_gpu_hour, rank) as per_gpu_hour
    from (
        select provider, instance_type, region, currency, per_hour / gpu_count as per_gpu_hour,
            1 as rank
        from stg_list_prices where purchase_option = 'spot'
        union all
        select provider, instance_type, region, currency, sum(cost) / sum(gpu_us) * hour_us(), 2
        from spot_use group by all
    )
    where per_gpu_hour > 0
    group by all
),
spot_losses as (
    select provider,
        sum(gpu_us) filter (reason = 'preemption') / sum(gpu_us) filter (attempt_id is not null)
            as lost_share
    from spot_use group by provider
),
judged as (
    select
        spend.*,
        spend.kind is null and not coalesce(size.is_moved, false)
            and scaled.attempt_id is null as has_no_other_action,
        coalesce(has_no_other_action and run_kind = 'training' and attempt.gpu_count <= machine_gpus
            and (
            checkpoint_ms > start_ms or sweep is not null
            or spend.attempt_id in (select attempt_id from core_progress where save_count > 1)
            or outcome = 'completed' and end_ms - start_ms <= getvariable('lost_work_ms')
        ), false) as suits_spot,
        least(0.99, coalesce(lost_share, getvariable('spot_lost_work_pct') / 100))
            as spot_lost_share,
        1 - per_gpu_hour * gpu_us / hour_us() / (1 - spot_lost_share) / cost as spot_saving_share
    from advice_spend as spend
    left join core_attempts as attempt using (attempt_id)
    left join (select distinct attempt_id from advice_scaling_runs) as scaled using (attempt_id)
    left join spot_losses using (provider)
    left join spot_prices as price on price.provider = spend.provider
        and price.instance_type = spend.instance_type and price.currency = spend.currency
        and price.region is not distinct from spend.region
    where coalesce(purchase_option, 'on_demand') = 'on_demand' and gpu_us > 0 and cost > 0
)
select
    month, provider, resource_id, host, attempt_id, run_id, team, currency, instance_type,
    machine_type, region, cost_basis, category, last_day, gpu_us, cost, spot_lost_share, spot_saving_share,
    category <> 'unobserved' or attempt_id is not null as is_measured,
    suits_spot and coalesce(spot_saving_share > 0, true) as suits_spot,
    has_no_other_action and not (judged.suits_spot
        and coalesce(spot_saving_share > 0, false)) as stays
from judged
