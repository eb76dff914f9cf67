-- Exact sums and splits of money and of GPU shares.

-- DuckDB divides decimals as floats, so money is split as whole units of 1e-12.
create macro to_units(amount) as (amount * 1000000000000)::hugeint;
create macro from_units(units) as (units::decimal(38, 0) * 0.000000000001)::decimal(38, 12);

-- A row's weighted share of `total`. Rounding the running total, rather than each share, makes the
-- shares add up exactly.
create macro prorate(total, weight, running_weight, total_weight) as
    total::hugeint * running_weight // total_weight
    - total::hugeint * (running_weight - weight) // total_weight;

-- Splits each of `costs` that `is_shared` between its pool's payers, by their cost in `drivers`. A
-- pool with no driver stays with its owner. Weights are cut to 14 digits, so that money times weight
-- cannot overflow.
create macro share_out(costs, drivers) as table
    with driven as (
        select pool, payer, sum(cost_units) as units from query_table(drivers)
        group by all having units > 0
    ),
    weights as (
        select pool, payer, units // pow(10, greatest(0,
            len((sum(units) over (partition by pool))::varchar) - 14))::hugeint as weight
        from driven
    ),
    shares as (
        select *, sum(weight) over (partition by pool order by payer) as running_weight,
            sum(weight) over (partition by pool) as total_weight
        from weights
    )
    select pool, item, coalesce(shares.payer, cost.payer) as payer,
        coalesce(prorate(cost_units, weight, running_weight, total_weight), cost_units) as cost_units
    from (from query_table(costs) where is_shared) as cost left join shares using (pool)
    union all
    select pool, item, payer, cost_units from query_table(costs) where not is_shared;

-- Converts whole units of money at an exchange rate. With no rate they stay as they are.
create macro converted_units(units, rate) as if(coalesce(rate, 1) = 1, units,
    units // to_units(1) * to_units(rate) + units % to_units(1) * to_units(rate) // to_units(1));

-- Fractions of a GPU are summed as integers, because a sum of floats depends on its order.
-- Sevenths, quarters and percents all divide this number evenly.
create macro units_per_gpu() as 840000;
create macro to_share_units(share) as round(share * units_per_gpu())::bigint;

-- What every monthly mart reports. Waste is NULL, not 0, where nothing could be judged.
create macro monthly_totals(category, is_waste, cost_basis, gpu_us, cost) as {
    'gpu_hours': sum(gpu_us) / hour_us(),
    'waste_gpu_hours': if(bool_or(category not in ('unobserved', 'overhead')),
        coalesce(sum(gpu_us) filter (is_waste), 0) / hour_us(), null),
    'cost': sum(cost),
    'estimated_cost': sum(if(cost_basis = 'bill', 0, cost)),
    'waste_cost': if(bool_or(category not in ('unobserved', 'overhead')),
        sum(if(is_waste, 1, 0) * cost), null),
    'unobserved_cost': sum(if(category = 'unobserved', 1, 0) * cost)
};

-- Stands in for the id of a savings plan that the bill does not name.
create macro all_plans_of(provider, kind) as if(kind = 'savings_plan', 'plans of ' || provider, null);

-- Multiplies money and keeps it a decimal (a decimal times a float would be a float). Overflow
-- gives NULL, so that an absurd factor cannot stop a build.
create macro times(amount, factor) as
    try((amount::decimal(28, 12) * factor::decimal(10, 6))::decimal(38, 12));

-- `is_judged` is false where nothing could be called waste or not.
create macro energy_totals(energy_uj, waste_uj, is_judged) as {
    'energy_kwh': energy_uj / 3.6e12,
    'waste_energy_kwh': if(is_judged and energy_uj is not null, coalesce(waste_uj, 0) / 3.6e12, null),
    'co2_kg': energy_uj / 3.6e12 * getvariable('co2_kg_per_kwh')
};
