-- Grain: one row per month and line of amortisation that it reads.
-- Replaces: stg_bill_amortisation
select build_month, line.* replace (null::varchar as source_id, null::timestamp as exported_at)
from stg_bill_amortisation as line
join stg_month_bill_ranges
    on epoch_ms(started_at) < to_ms and epoch_ms(greatest(started_at, ended_at)) >= from_ms
where is_context <> is_window_line(epoch_ms(started_at), epoch_ms(ended_at), 'Usage', bounds)
    and (not is_context or epoch_ms(started_at) >= from_ms)
