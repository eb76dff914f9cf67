-- Grain: one row per month and bill line that it reads.
-- Replaces: bill_lines
-- Runs: as a view
-- The open month's bill is a new file each day, so a line's file is left out.
with lines as (
    select build_month, line.*
    from bill_lines as line
    join stg_month_bill_ranges
        on epoch_ms(started_at) < to_ms and epoch_ms(greatest(started_at, ended_at)) >= from_ms
    where is_context <> is_window_line(epoch_ms(started_at), epoch_ms(ended_at), charge_type, bounds)
        and (not is_context or epoch_ms(started_at) >= from_ms)
    union all by name
    -- The rows that spread a Capacity Block's fee take their description and tags from its line.
    select build_month, fee.* exclude (
        line_id, line_key, machine_type, measures, hours_per_unit, start_ms, end_ms, is_block_fee
    )
    from (from stg_bill_prepaid_lines where is_block_fee) as fee
    join (select distinct build_month, line_key from stg_month_amortisation) using (line_key)
    where build_month <> month_of(start_ms)
)
select * replace (
    null::varchar as source_id,
    null::timestamp as exported_at,
    if(invoice_id is null or month_of(epoch_ms(started_at)) = build_month, invoice_id, null)
        as invoice_id
)
from lines
