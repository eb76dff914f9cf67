-- Grain: one row per line that pays for a Capacity Block, discounts it or refunds it.
-- The block's size and dates are NULL unless the inventory or a file of blocks states them.
with fees as (select * from stg_bill_prepaid_lines where is_block_fee),
stated as (
    select block.* from capacity_blocks as block join sources using (source_id)
    qualify row_number() over (partition by reservation_id order by ingest_number desc, block) = 1
),
purchases as (
    select
        fees.line_id, machine_type, fees.start_ms, fees.effective_cost,
        coalesce(fees.reservation_id, stated.reservation_id) as reservation_id,
        coalesce(fees.reservation_id, stated.reservation_id,
            concat_ws(' ', machine_type, region, strftime(fees.started_at, '%Y-%m-%dT%H:%M')))
            as block_id,
        instance_count,
        epoch_ms(stated.started_at) as stated_start_ms,
        epoch_ms(stated.ended_at) as stated_end_ms
    from fees
    -- A fee with no reservation id pays for the next block of its type that no other fee names.
    left join (
        select *, reservation_id in (select reservation_id from fees) is true as is_named
        from stated
    ) as stated on coalesce(
        stated.reservation_id = fees.reservation_id,
        not is_named and stated.instance_type = machine_type and stated.ended_at > fees.started_at
    )
    where effective_cost > 0
    qualify row_number() over (partition by line_id order by stated.started_at, block_id) = 1
)
select
    fees.* exclude (reservation_id), purchases.reservation_id,
    block_id, instance_count, stated_start_ms, stated_end_ms
from fees
join purchases on if(fees.effective_cost > 0, fees.line_id = purchases.line_id, coalesce(
    fees.reservation_id = purchases.reservation_id,
    fees.machine_type = purchases.machine_type and purchases.start_ms <= fees.end_ms
))
qualify row_number() over (
    partition by fees.line_id
    order by fees.effective_cost = -purchases.effective_cost desc, purchases.line_id desc
) = 1
