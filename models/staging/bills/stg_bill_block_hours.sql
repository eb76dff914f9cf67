-- Grain: one row per Capacity Block and bill line that lists its hours: used, unused or reserved.
-- A line with no reservation id goes to the blocks whose dates overlap it, else to the block that
-- was bought last.
with blocks as (
    select
        block_id,
        min(columns('^(reservation_id|machine_type|region|billing_account)$')),
        min(stated_start_ms) is not null as is_stated,
        coalesce(min(stated_start_ms), min(start_ms) filter (effective_cost > 0)) as start_ms,
        coalesce(min(stated_end_ms), max(end_ms) filter (effective_cost > 0)) as end_ms,
        sum(effective_cost)::double as fee
    from stg_bill_block_fees
    group by block_id
    having fee > 0
),
lines as (
    select
        *,
        coalesce(quantity * hours_per_unit * hour_ms(), end_ms - start_ms) as machine_ms,
        measures = 'reservation' and not is_unused as is_listing,
        -- A machine ends with its block, so it cannot belong to a block bought after it started.
        min(start_ms) over (partition by coalesce(resource_id, line_id::varchar)) as first_ms
    from stg_bill_prepaid_lines
    where provider = 'aws' and not is_block_fee and not is_correction and machine_ms > 0
        and measures in ('machine_time', 'reservation')
),
candidates as (
    select
        block_id, line_id, line.start_ms, line.end_ms, machine_ms, is_listing,
        block.start_ms // day_ms() as bought_on,
        fee / greatest(day_ms(), block.end_ms - block.start_ms) as weight,
        case
            when line.reservation_id = block.reservation_id then 1
            when line.reservation_id <> block.reservation_id or is_listing or effective_cost <> 0
                or line.region <> block.region or line.billing_account <> block.billing_account
                then null
            when overlap_ms(line.start_ms, line.end_ms, block.start_ms, block.end_ms) > 0 then 2
            -- A fee this short is dated on the day of purchase, and says nothing of the block's
            -- dates.
            when not is_stated and block.start_ms <= first_ms and block.end_ms - block.start_ms
                <= greatest(day_ms(), line.end_ms - line.start_ms) then 3
        end as priority
    from lines as line join blocks as block using (machine_type)
),
chosen as (
    select * from candidates
    where priority is not null
    qualify rank() over (
        partition by line_id order by priority, if(priority = 3, -bought_on, 0)
    ) = 1
)
select
    block_id, line_id, start_ms, end_ms, is_listing,
    round(machine_ms * weight / sum(weight) over (partition by line_id))::bigint as machine_ms
from chosen
