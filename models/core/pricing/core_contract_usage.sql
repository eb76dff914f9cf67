-- Grain: one row per contract, day and row of billed usage that it pays for, and one for its
-- hours that nothing used.
-- Hosts and usage exports have the contract's price already, as the first entry of the rate card.
with days as (
    select rate_position, day, bought_us, rate.*, to_units(per_gpu_hour) as rate_units
    from stg_contract_days join rate_card as rate on position = rate_position
),
-- Free lines get their price here. Paid ones have it on the bill, and only use up hours.
on_bill as (
    select usage.*, rate_position
    from (
        select row_number() over () as row_id, * from core_billed_usage
        semi join days using (provider, day)
    ) as usage
    join days using (provider, day)
    where gpu_us > 0 and is_gpu_model(usage.gpu_model, days.gpu_model)
        and (fits(host, hosts) or fits(resource_id, hosts))
        and (cost_units = 0 or purchase_option = 'committed' or len(hosts) > 0)
    qualify row_number() over (partition by row_id order by rate_position) = 1
),
used as (
    select rate_position, day, sum(gpu_us) as used_us
    from (
        select rate_position, day, gpu_us from on_bill
        union all select rate_position, day, gpu_us from core_metered_usage
        union all select rate_position, day, gpu_us from core_unbilled_usage
    )
    group by all
),
-- Hours are known to be unused only where the provider's export lists the contract's other hours.
-- Without one, they may be on machines that nobody watches.
exported as (
    select rate_position, first_day, last_day
    from (select rate_position, provider from on_bill
        union select rate_position, provider from core_metered_usage)
    join (
        select provider, min(day) as first_day, max(day) as last_day
        from (select provider, day from core_billed_usage
            union all select provider, day from core_metered_usage)
        group by provider
    ) using (provider)
),
balances as (
    select
        days.*, coalesce(used_us, 0) as used_us, greatest(0, bought_us - coalesce(used_us, 0)) as rest_us,
        coalesce(day between first_day and last_day, false) as is_exported
    from days left join used using (rate_position, day) left join exported using (rate_position)
),
charges as (
    select
        usage.* exclude (row_id, month, currency, purchase_option, gpu_us, cost_units), 0 as gpu_us,
        gpu_us * bought_us // greatest(bought_us, used_us) as priced_us
    from on_bill as usage join (select rate_position, day, bought_us, used_us from balances)
        using (rate_position, day)
    where cost_units = 0
    union all by name
    select
        rate_position, day, provider, gpu_model, false as is_estimated,
        if(is_exported, 'unused_commitment', 'unobserved') as category,
        if(is_exported, 'unused_commitment', 'no_telemetry') as reason,
        if(is_exported, 0, rest_us) as gpu_us,
        rest_us as priced_us
    from balances where rest_us > 0
)
select
    month_of(day * day_ms()) as month, charges.* exclude (priced_us), currency, team as owner,
    'committed' as purchase_option, 'rate_card' as cost_basis,
    priced_us * rate_units // hour_us() as cost_units
from charges join (select rate_position, day, currency, team, rate_units from days)
    using (rate_position, day)
