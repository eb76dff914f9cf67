-- Grain: one row per provider, paying account and invoice month.
-- `watermark_ms` is the time up to which the month's bill is known to be complete.
with months as (
    select
        provider, billing_account, month,
        (month || '-01')::timestamp + interval 1 month as month_ends_at,
        charge_type like '%Usage' and not is_correction as is_usage,
        format, invoice_id, started_at, ended_at, exported_at, effective_cost
    from bill_lines
),
facts as (
    select
        provider, billing_account, month, month_ends_at,
        bool_and(format = 'costs') as is_hand_kept,
        bool_or(format = 'aws_cur') as states_invoices,
        coalesce(
            bool_and(invoice_id is not null) filter (is_usage and effective_cost <> 0),
            count(invoice_id) > 0
        ) as is_invoiced,
        max(ended_at) filter (is_usage and effective_cost <> 0) as last_usage_at,
        max(greatest(started_at, exported_at)) filter (is_usage) as last_written_at
    from months
    group by all
)
select
    provider, billing_account, month,
    case
        when is_hand_kept then null
        when is_invoiced or states_invoices then is_invoiced
        -- Google and Azure close a month within a week, and put later usage on the next.
        else coalesce(
            last_usage_at >= month_ends_at and max(last_written_at)
                over (partition by provider, billing_account) >= month_ends_at + interval 7 day,
            false
        )
    end as is_final,
    epoch_ms(if(is_final, month_ends_at, coalesce(last_usage_at, month_ends_at))) as watermark_ms
from facts
