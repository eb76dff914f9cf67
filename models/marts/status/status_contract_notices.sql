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

union
select 'contract_billed_twice', contracts.name, concat_ws(' ',
    'The', month, 'bill has a line of', format('{:,.2f}', effective_cost), line.currency,
    'with no GPU-hours:', coalesce(description, service, 'unnamed') || '.',
    'If that is this contract''s fee, it counts twice until the contract''s `billed_as` names it.'
), true
from contracts join rate_card as rate using (position)
join (from stg_bill_lines where role <> 'machine' and line_kind <> 'tax') as line
    on line.provider = contracts.provider
where len(billed_as) = 0 and is_in_month(start_ms)
    -- About a month's fee or more.
    and effective_cost >= gpus * per_gpu_hour * 22 * least(28, valid_to - valid_from)
