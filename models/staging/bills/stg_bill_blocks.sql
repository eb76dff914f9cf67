-- Grain: one row per Capacity Block, with its net fee, its dates and how many machines it holds.
-- Dates and size come from the inventory or a file of blocks, else from the fee's line, else they
-- are the smallest that fit the billed hours. The dates are NULL where nothing shows them.
with fees as (
    select
        block_id,
        min(line_id) filter (effective_cost > 0) as fee_line_id,
        min(columns('^(billing_account|instance_count|stated_start_ms|stated_end_ms)$')),
        min(start_ms) filter (effective_cost > 0) as fee_start_ms,
        max(end_ms) filter (effective_cost > 0) as fee_end_ms,
        max(quantity) filter (effective_cost > 0) as quantity,
        to_units(sum(effective_cost)) as fee_units
    from stg_bill_block_fees
    group by block_id
),
periods as (
    select
        block_id, start_ms, end_ms,
        sum(machine_ms) as machine_ms,
        least(max(machine_ms), end_ms - start_ms) as longest_ms
    from stg_bill_block_hours
    group by block_id, start_ms, end_ms, is_listing
),
listed as (
    select
        block_id,
        -- A block starts and ends mid-hour. The rest of its first and last hour is not unused time.
        min(end_ms - longest_ms) as first_ms,
        max(start_ms + longest_ms) as last_ms,
        max(end_ms - start_ms) as period_ms,
        max(ceil(machine_ms / greatest(1, end_ms - start_ms) - 0.02)) as most_machines
    from periods
    group by block_id
),
judged as (
    select
        *,
        (fee_end_ms - fee_start_ms) / hour_ms() as fee_hours,
        if(first_ms is null, fee_hours > 24,
            fee_end_ms - fee_start_ms > period_ms and last_ms <= fee_end_ms + period_ms)
            as is_dated_on_block,
        -- The fee's quantity may count machines (a block has at most 64) or machine-hours.
        coalesce(instance_count, greatest(1, most_machines, case
            when is_dated_on_block and quantity >= fee_hours then quantity / fee_hours
            when is_dated_on_block and quantity <= 64 then quantity
        end)) as machines,
        if(quantity > 1 and quantity * hour_ms() >= machines * (last_ms - first_ms),
            first_ms + round(quantity * hour_ms() / machines)::bigint, null) as counted_end_ms
    from fees left join listed using (block_id)
)
select
    block_id, fee_line_id, billing_account, fee_units, machines, last_ms,
    coalesce(stated_start_ms, if(is_dated_on_block, fee_start_ms, first_ms))::bigint as start_ms,
    coalesce(stated_end_ms, if(is_dated_on_block, fee_end_ms, coalesce(counted_end_ms, last_ms)))
        ::bigint as end_ms,
    stated_start_ms is null and not is_dated_on_block as are_dates_inferred
from judged
