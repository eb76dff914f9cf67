-- Grain: one row per amount that moves a Capacity Block's fee: off the fee's lines, onto each line
-- of its hours, and onto each day's unused hours.
-- Hours that no bill covers yet are prepaid. They get their rows when a bill covers them.
with blocks as (select * from stg_bill_blocks where start_ms is not null or fee_units = 0),
hours as (select * from stg_bill_block_hours where not is_listing),
listed_days as (
    select block_id, day,
        sum(machine_ms * ms_in_day(start_ms, end_ms, day) / greatest(1, end_ms - start_ms))
            as listed_ms
    from (select *, unnest(days_of(start_ms, end_ms)) as day from hours)
    group by all
),
days as (
    select
        block_id, fee_line_id, machines,
        strftime(date_of(day), '%Y-%m') as block_month,
        greatest(start_ms, day * day_ms()) as from_ms,
        least(end_ms, (day + 1) * day_ms()) as to_ms,
        if(watermark_ms is null, from_ms, greatest(from_ms, least(to_ms, greatest(watermark_ms, last_ms))))
            ::bigint as reached_ms,
        machines * (reached_ms - from_ms) - coalesce(listed_ms, 0) as unused_ms
    from (select *, unnest(days_of(start_ms, end_ms)) as day from blocks where fee_units <> 0)
        as block
    left join listed_days using (block_id, day)
    left join stg_bill_months as bill on bill.provider = 'aws'
        and bill.billing_account is not distinct from block.billing_account
        and bill.month = strftime(date_of(day), '%Y-%m')
),
weighted as (
    select block_id, line_id, null::varchar as month, null::bigint as start_ms,
        null::bigint as end_ms, 'used' as state, machine_ms as weight
    from hours
    union all
    -- Quantities are rounded, so a shortfall of under a minute is not unused time.
    select block_id, fee_line_id, block_month, from_ms, reached_ms, 'unused',
        round(unused_ms)::bigint
    from days where unused_ms > minute_ms()
    union all
    select block_id, fee_line_id, null, reached_ms, to_ms, 'prepaid',
        round(machines * (to_ms - reached_ms))::bigint
    from days
),
shares as (
    select weighted.*, prorate(
        fee_units, weight,
        sum(weight) over (
            partition by block_id order by state desc, line_id, weighted.start_ms
            rows unbounded preceding
        ),
        sum(weight) over (partition by block_id)
    ) as cost_units
    from weighted join blocks using (block_id)
    where weight > 0
),
moves as (
    select block_id, line_id, month, start_ms, end_ms, state = 'unused' as is_unused, cost_units
    from shares where state <> 'prepaid'
    union all
    select block_id, line_id, null, null, null, false, -to_units(effective_cost)
    from stg_bill_block_fees
)
select
    moves.* exclude (block_id), block_id as commitment_id, 'capacity_block' as commitment_kind,
    epoch_ms(blocks.end_ms) as commitment_ends_at, fee.currency
from moves join blocks using (block_id)
join stg_bill_prepaid_lines as fee on fee.line_id = fee_line_id
