with lines as (
    select
        month, provider, currency, billed_cost, is_final,
        case
            when line_kind in ('commitment_fee', 'unused_commitment') then 'commitment_fee'
            when role in ('machine', 'adjustment', 'overhead') then 'gpu'
            when line_kind in ('tax', 'support', 'credit') then line_kind
            else 'other'
        end as step
    from finance_bill_totals
),
exported as (
    select
        month, provider, currency,
        bool_and(is_final) as is_closed_by_provider,
        sum(billed_cost) as export_total,
        sum(if(step = 'tax', 1, 0) * billed_cost) as tax,
        sum(if(step = 'support', 1, 0) * billed_cost) as support,
        sum(if(step = 'credit', 1, 0) * billed_cost) as credits,
        sum(if(step = 'commitment_fee', 1, 0) * billed_cost) as commitment_fees,
        sum(if(step = 'other', 1, 0) * billed_cost) as other_services,
        sum(if(step = 'gpu', 1, 0) * billed_cost) as billed_gpu_cost
    from lines
    group by all
),
booked as (
    select
        month, provider, currency,
        from_units(sum(if(category = 'unused_commitment', cost_units, 0))) as unused_commitment,
        from_units(sum(if(category <> 'non_gpu', cost_units, 0))) as effective_gpu_cost,
        from_units(sum(if(category = 'non_gpu', cost_units, 0))) as effective_non_gpu_cost,
        from_units(sum(cost_units)) as effective_total
    from finance_daily_spend
    where cost_basis = 'bill'
    group by all
),
only_currencies as (
    select month, provider, min(currency) as only_currency
    from exported group by all having count(*) = 1
),
invoiced as (
    select month, provider, coalesce(currency, only_currency) as currency,
        sum(total) as invoice_total, sum(tolerance) as tolerance, sum(explained) as explained,
        string_agg(explanation, '; ' order by position) as explanation
    from given_invoices left join only_currencies using (month, provider)
    group by all
),
-- A union, since a join would drop the bills that name no currency.
combined as (
    select month, provider, currency, any_value(columns(* exclude (month, provider, currency)))
    from (from exported union all by name from booked union all by name from invoiced)
    group by all
)
select
    *,
    -- Subtracted inside the branches, since `if` gives two decimals the coarser of their scales.
    if(currency in ('JPY', 'KRW', 'CLP', 'ISK', 'VND') and invoice_total = round(invoice_total),
        invoice_total - round(export_total), invoice_total - round(export_total, 2)) as difference,
    difference - explained as unexplained,
    case
        when export_total is null then 'no_export'
        when invoice_total is null then 'export_only'
        when abs(unexplained) <= tolerance then 'tied'
        else 'differs'
    end as status,
    coalesce(is_closed_by_provider, false) or status = 'tied' as is_final,
    effective_gpu_cost - unused_commitment - billed_gpu_cost as amortisation
from combined
order by month, provider, currency
