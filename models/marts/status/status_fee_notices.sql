-- Grain: one row per notice about fees and exports, which only all months together can show.
select 'fee_not_spread' as kind, coalesce(fee_type, fee_description) as subject,
    'No bill shows what this fee or refund is for, so it is booked as unobserved on its own dates. '
    || 'Load the months in which it was bought and used.' as message, true as is_warning
from finance_bill_totals where role = 'adjustment' and measures = 'reservation'
group by fee_type, fee_description, currency having sum(effective_cost) <> 0

union
select 'block_dates_inferred', block_id,
    'The bill does not date this Capacity Block, so its fee is spread from its first listed hour '
    || 'to its last. Unused time at either end is missed, and a block that is still running looks '
    || 'too dear. Load a file of Capacity Blocks, or collect the AWS inventory.', true
from stg_bill_blocks where are_dates_inferred and start_ms is not null and fee_units <> 0

union
select 'prepaid', commitment_id, concat_ws(' ',
    format('{:,.2f}', -sum(effective_cost)), currency,
    'of this Capacity Block pays for hours that no bill has reached. It is billed, and becomes '
    || 'effective cost as they arrive.'
), false
from stg_bill_amortisation
group by commitment_id, currency having sum(effective_cost) < 0

union
select 'one_azure_export', 'azure ' || month, if(has_actual,
    'Only actual cost is loaded, so it stands in for effective cost: machines under a reservation '
    || 'or savings plan look free. Load the amortised export too.',
    'Only amortised cost is loaded, so billed cost is unknown. Load the actual export too.'
), true
from stg_bill_azure_exports
where if(has_actual, amortised_until is null, true) and (account, month) in (
    select (account, month) from bill_lines where cost_type is not null and charge_type = 'Usage'
) or payer_has_actual <> payer_has_amortised
