-- Grain: one row per month of use, and team or host: the share of its GPU time that was observed.
-- Kept: for each month
select month, scope, sum(gpu_us * (category <> 'unobserved')::integer) / sum(gpu_us) as seen
from (
    select month, unnest(['team ' || team, 'host ' || host]) as scope, category, gpu_us
    from advice_spend where gpu_us > 0
)
group by all
