-- Grain: one row per notice about spend on accelerators that counts as `non_gpu`.
select
    'other_accelerator' as kind, concat_ws(' ', provider, other_accelerator, month) as subject,
    concat_ws(' ', format('{:,.2f}', sum(effective_cost)), currency, 'went to', other_accelerator,
        'machines. They are not GPUs, so this is left out of GPU spend, as non_gpu.') as message,
    true as is_warning
from finance_bill_totals where other_accelerator is not null
group by provider, month, other_accelerator, currency having abs(sum(effective_cost)) >= 0.01

union
select 'gpu_like_line', gpu_like_line,
    concat_ws(' ', format('{:,.2f}', sum(effective_cost)), currency, 'on this line of', provider,
        'looks like GPU spend, but was not recognised as a GPU machine''s, so it counts as non_gpu.',
        'If it is one, add its type under [[catalogue.instances]] or report it.'), true
from finance_bill_totals where gpu_like_line is not null and other_accelerator is null
group by provider, gpu_like_line, currency having abs(sum(effective_cost)) >= 0.01
