-- Amortisation must bill nothing and only move a fee. A Capacity Block's may be partly prepaid.
select provider, commitment_id, currency, sum(billed_cost) as billed, sum(effective_cost) as moved
from stg_bill_amortisation
group by provider, commitment_id, commitment_kind, currency
having billed <> 0 or moved <> 0 and commitment_kind <> 'capacity_block'
    or moved > 0 and commitment_id not in (select block_id from stg_bill_blocks where fee_units < 0)
