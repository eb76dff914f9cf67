-- Grain: one row per amount that moves the fee of a Google Cloud commitment: off the fee's line,
-- onto each line that it covered in the same period, and onto what was left unused.
-- Promise: the rows of each invoice month add up to 0.
-- The export does not say which commitment a credit came from, so commitments for the same resource
-- and region are pooled. Nor does it give a spend commitment's size, so one counts as unused only
-- as far as it covered less than its own fee.
with lines as (
    select
        *,
        regexp_replace(words(description), '^commitment( v\d)? ', '') as text,
        case
            when regexp_matches(text, '\b(nvidia|gpu|rtx)\b')
                then regexp_extract(text, '\b([a-z]+\d{2,3}|[lpt]4|rtx)\b') || ' gpu'
            when regexp_matches(text, '\b(ssd|local storage)\b') then 'local ssd'
            else coalesce(nullif(regexp_extract(text, '\b[a-z]\d[a-z]*\b'), ''), 'n1')
                || if(regexp_matches(text, '\b(ram|memory)\b'), ' ram', ' cpu')
        end as resource
    from stg_bill_prepaid_lines
    where format = 'gcp'
),
fee_lines as (
    select
        *,
        if(regexp_matches(text, 'dollar based|spend based'), 'spend', resource) as pool,
        if(pool = 'spend', null, nullif(region, 'global')) as pool_region,
        concat_ws(' ', pool_region, pool) as pool_name,
        min(line_id) over (
            partition by billing_account, pool, pool_region, currency, month, start_ms, end_ms
        ) as fee_id
    from lines where charge_type = 'Purchase'
),
fees as (
    select
        fee_id, billing_account, pool, pool_region, pool_name, month, start_ms, end_ms,
        to_units(sum(effective_cost)) as fee_units,
        abs(sum(if(pool = 'spend', effective_cost::double, quantity))) as bought
    from fee_lines
    group by all
),
covered as (
    select line_id, billing_account, region, start_ms, end_ms,
        unnest([resource, 'spend']) as pool,
        unnest([covered_quantity, covered_cost::double]) as amount
    from lines where charge_type <> 'Purchase'
),
used as (
    select distinct
        fee_id, line_id,
        round(1e9 * amount * overlap_ms(line.start_ms, line.end_ms, fee.start_ms, fee.end_ms)
            / greatest(1, line.end_ms - line.start_ms))::hugeint as weight
    -- Joining by hour keeps the number of fees per line small.
    from (select *, unnest(range(start_ms // hour_ms(), end_ms // hour_ms() + 1)) as hour from fees)
        as fee
    join (
        select *, unnest(range(start_ms // hour_ms(), end_ms // hour_ms() + 1)) as hour
        from covered where amount > 0
    ) as line using (pool, hour)
    where line.billing_account is not distinct from fee.billing_account
        and coalesce(line.region = pool_region, true) and weight > 0
),
weighted as (
    select *, false as is_unused from used
    union all
    select fee_id, fee_id,
        greatest(1, round(1e9 * bought)::hugeint - coalesce(sum(weight), 0)), true
    from fees left join used using (fee_id)
    group by fee_id, bought
    -- Credits are rounded, so a shortfall of under 0.1% is not unused.
    having sum(weight) is null or sum(weight) < 0.999e9 * bought
),
moves as (
    select line_id, is_unused, pool_name, month, prorate(
        fee_units, weight,
        sum(weight) over (partition by fee_id order by line_id),
        sum(weight) over (partition by fee_id)
    ) as cost_units
    from weighted join fees using (fee_id)
    union all
    select line_id, false, pool_name, month, -to_units(effective_cost) from fee_lines
)
select * exclude (pool_name), pool_name as commitment_id, 'committed_use' as commitment_kind
from moves
