-- Grain: one row per line added to the bill to move a fee onto the hours that it bought.
-- Each is a copy of the bill line `line_key`, with no billed cost and no quantity.
select
    line.* exclude (
        line_id, machine_type, measures, hours_per_unit, start_ms, end_ms, is_block_fee
    ) replace (
        'Amortisation' as charge_type,
        coalesce(share.month, line.month) as month,
        if(coalesce(share.month, line.month) = line.month, invoice_id, null) as invoice_id,
        coalesce(epoch_ms(share.start_ms), started_at) as started_at,
        coalesce(epoch_ms(share.end_ms), ended_at) as ended_at,
        line.is_unused or share.is_unused as is_unused,
        'committed' as purchase_option,
        share.commitment_id as commitment_id,
        share.commitment_kind as commitment_kind,
        share.commitment_ends_at as commitment_ends_at,
        coalesce(share.currency, line.currency) as currency,
        null::double as quantity,
        from_units(null) as list_cost,
        from_units(0) as billed_cost,
        from_units(cost_units) as effective_cost
    )
from (from stg_bill_block_shares union all by name from stg_bill_committed_use_shares) as share
join stg_bill_prepaid_lines as line using (line_id)
where cost_units <> 0
