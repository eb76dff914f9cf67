-- Grain: one row per node with pods whose share of a GPU could not be worked out.
select
    'unsized_gpu_memory' as kind,
    host as subject,
    format('{} of its pods ask for an amount of GPU memory, but no listing shows how much its cards '
        || 'have, so they may be charged too much or too little. List nodes along with pods.',
        count(*)) as message,
    true as is_warning
from stg_pods
where is_unsized
group by host
