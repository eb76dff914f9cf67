-- Grain: one row per notice about contracts, and about usage that has no price.
-- Kept: for each month
select 'contract_exceeded' as kind, contract || ' ' || month as subject, concat_ws(' ',
    'More GPU time fits this contract than it bought. The rest,',
    format('{:,.2f}', spent_cost - bought_cost), currency || ',', 'is priced at its rate.',
    'Check its `gpus`, `hosts` and `gpu_model`.'
) as message, true as is_warning
from finance_contract_totals where spent_cost - bought_cost >= 0.01

union
select 'contract_unobserved', contract,
    'Some of its hours are on no host and in no export, so they count as unobserved. Give its '
    || '`hosts` and `gpus_per_host`, or load the provider''s bill.', false
from core_contract_usage join rate_card on position = rate_position
where category = 'unobserved' and gpu_us > 0

union
select 'unpriced_usage', concat_ws(' ', provider, gpu_model),
    'Its export has GPU-hours and no costs. Add a [[rate_card]] entry with this `provider` and '
    || '`gpu_model`, or a contract, to gpuledger.toml.', true
from core_metered_usage where cost_basis = 'none'
