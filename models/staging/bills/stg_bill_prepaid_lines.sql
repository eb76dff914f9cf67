-- Grain: one row per bill line that may be a fee that its provider does not amortise, or usage that
-- such a fee paid for.
-- `line_key` joins back to `bill_lines`. Identical lines have the same key.
with lines as (
    select
        line.*,
        hash(account, resource_id, usage_type, description, charge_type, started_at,
            effective_cost, covered_quantity) as line_key,
        meter.instance_type as machine_type, measures, hours_per_unit,
        epoch_ms(started_at) as start_ms,
        epoch_ms(ended_at) as end_ms,
        provider = 'aws' and charge_type <> 'Tax' and effective_cost <> 0 and coalesce(
            is_block_fee_type(usage_type)
            or charge_type in ('Fee', 'Purchase', 'Refund')
                and description ilike '%capacity block%',
            false
        ) as is_block_fee
    from (
        from bill_lines
        where format = 'gcp' or provider = 'aws' and (
            charge_type <> 'Usage' or effective_cost = 0 or reservation_id is not null
            or is_block_fee_type(usage_type)
        )
    ) as line
    join stg_bill_meters as meter on meter.meter = meter_of(line)
    where provider = 'aws' and names_a_gpu and (
            is_block_fee
            or charge_type = 'Usage' and (effective_cost = 0 or reservation_id is not null)
        )
        or line.format = 'gcp' and (
            charge_type = 'Purchase' and not is_unused
            or (covered_quantity > 0 or covered_cost > 0) and not is_correction
        )
)
select
    row_number() over (order by start_ms, resource_id, description, quantity, line_key) as line_id,
    *
from lines
