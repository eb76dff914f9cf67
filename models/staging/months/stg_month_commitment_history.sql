-- Grain: one row per month and commitment that paid for no usage in it, with the share of its use
-- in the other months, up to the next, that went to GPUs.
-- Replaces: stg_commitment_history
with months as (
    select commitment_key, used_in_ms,
        to_units(sum(effective_cost) filter (is_use)) as used_units,
        to_units(sum(if(is_gpu, effective_cost, 0)) filter (is_use)) as gpu_units
    from (
        select *, unnest([commitment_id, all_plans_of(provider, commitment_kind)]) as commitment_key,
            effective_cost > 0 and charge_type like '%Usage'
                and (not is_unused or charge_type = 'SavingsPlanCoveredUsage') as is_use
        from stg_bill_resources where commitment_id is not null or commitment_kind is not null
    )
    group by all
)
select
    month_of(unused.used_in_ms) as build_month, commitment_key,
    (sum(used.gpu_units) * to_units(1) // sum(used.used_units))::decimal(38, 0) as gpu_share_units
from months as unused join months as used using (commitment_key)
where unused.used_units is null and used.used_units > 0
    and used.used_in_ms <= unused.used_in_ms + horizon_ms()
group by all
