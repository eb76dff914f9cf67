-- Grain: one row per day and machine with waste under a savings plan or reservation.
-- `movable_share` of that waste is cash, since useful on-demand work in the same billed period would
-- take the discount over. The bill then falls by the on-demand price: `on_demand_ratio` times the cost.
with periods as (
    select distinct provider, start_ms, end_ms from stg_bill_lines
    where role = 'machine' and commitment_kind in ('savings_plan', 'reservation', 'committed_use')
),
waste_shares as (
    select period_key, sum(if(is_waste(category), weight, 0)) / sum(weight) as waste_share
    from core_period_usage
    join (from core_billed_periods semi join periods using (provider, start_ms, end_ms))
        using (period_id)
    group by period_key
),
-- AWS applies a Compute Savings Plan to any machine. Other discounts are taken to keep to one type.
compute_plans as (
    select distinct commitment_id, true as fits_any_machine from stg_bill_lines
    where starts_with(usage_type, 'ComputeSP:')
),
-- Where a plan had room to spare, the on-demand work of that period evidently could not use it.
with_room as (
    select distinct commitment_id, start_ms, end_ms, true as had_room from stg_bill_lines
    where is_unused and commitment_kind = 'savings_plan' and effective_cost >= 0.01
),
lines as (
    select
        provider, resource_id, instance_type, start_ms, end_ms, hours, effective_cost, billed_cost,
        list_cost, charge_type,
        (provider, billing_account, currency, start_ms, end_ms) as period,
        (period, region, instance_type) as same_type,
        coalesce(waste_share, 0) as waste_share,
        coalesce(purchase_option, 'on_demand') = 'on_demand' as is_on_demand,
        purchase_option = 'committed' and had_room is null
            and commitment_kind in ('savings_plan', 'reservation', 'committed_use') as is_covered,
        coalesce(fits_any_machine, false) as fits_any_machine
    from stg_bill_lines
    semi join periods using (provider, start_ms, end_ms)
    left join waste_shares using (period_key)
    left join compute_plans using (commitment_id)
    left join with_room using (commitment_id, start_ms, end_ms)
    where role = 'machine' or charge_type = 'Usage' and usage_type like '%BoxUsage%'
),
on_demand as (
    select period, same_type, sum(effective_cost) / nullif(sum(hours), 0) as per_hour,
        round(sum(effective_cost * (1 - waste_share)), 9) as useful
    from lines where is_on_demand and effective_cost > 0 group by all
),
-- Amounts are at on-demand prices from here on.
wasted as (
    select
        lines.*, coalesce(useful, 0) as useful,
        waste_share * coalesce(hours * per_hour, nullif(list_cost, 0),
            if(charge_type = 'SavingsPlanCoveredUsage', nullif(billed_cost, 0), null),
            effective_cost) as freed,
        coalesce(least(1, coalesce(useful, 0) / nullif(sum(freed) over (partition by same_type), 0)), 0)
            as own_type_share
    from lines left join on_demand using (period, same_type)
    where is_covered and waste_share > 0
),
moved as (
    select
        *, own_type_share + if(fits_any_machine and own_type_share < 1,
            (1 - own_type_share) * clamp(
                (coalesce(all_useful, 0) - sum(freed * own_type_share) over same_period)
                / (1e-12 + sum(freed * (1 - own_type_share)) filter (fits_any_machine) over same_period),
                0, 1
            ), 0) as share,
        unnest(days_of(start_ms, end_ms)) as day
    from wasted
    left join (select period, sum(useful) as all_useful from on_demand group by period) using (period)
    window same_period as (partition by period)
)
select
    provider, resource_id, instance_type, day,
    round(sum(freed * share) / sum(freed), 6) as movable_share,
    round(sum(freed * share) / nullif(sum(effective_cost * waste_share * share), 0), 6)
        as on_demand_ratio
from moved where freed > 0
group by all
