-- It uses no macro, since it also runs on the snapshots of months that were closed with no journal.
-- An amount is a debit if positive, and a credit if negative.
with charges as (
    select month, provider, currency, cost_basis, account, cost_centre, sum(cost) as cost
    from spend_by_account group by all
),
bills as (
    select
        month, provider, currency,
        coalesce(export_total, effective_total) as billed,
        coalesce(export_total - coalesce(effective_total, 0), 0) as prepaid,
        if(status = 'tied', invoice_total, billed) as owed,
        if(status = 'tied', difference, 0) as difference
    from reconciliation where billed is not null
),
entries as (
    select month, provider, currency, cost_basis, account, cost_centre, cost as amount,
        case cost_basis when 'bill' then 'cost' when 'estimate' then 'accrual' else 'internal' end
            as entry,
        true as is_expense
    from charges
    union all by name
    select month, provider, currency, cost_basis, -sum(cost) as amount,
        if(cost_basis = 'estimate', accrued_account, recovered_account) as account,
        if(cost_basis = 'estimate', 'accrual', 'internal') as entry
    from charges, finance_options where cost_basis <> 'bill'
    group by all
    union all by name
    select month, provider, currency, 'bill' as cost_basis, unnest([
        {'account': payable_account, 'amount': -owed, 'entry': 'invoice'},
        {'account': differences_account, 'amount': difference, 'entry': 'difference'},
        {'account': prepaid_account, 'amount': prepaid,
            'entry': if(prepaid > 0, 'prepayment', 'amortisation')}
    ], recursive := true)
    from bills, finance_options
),
rounded as (
    select
        entries.* exclude (currency, amount),
        entries.currency as billed_currency,
        coalesce(reporting_currency, entries.currency) as currency,
        try(round(amount::decimal(38, 8) * coalesce(rate, 1), 2)::decimal(38, 2)) as exact_cents,
        if(coalesce(reporting_currency, entries.currency) in ('JPY', 'KRW', 'CLP', 'ISK', 'VND'),
            round(exact_cents)::decimal(38, 2), exact_cents) as amount
    from entries left join exchange_rates using (month, currency)
    where entries.amount <> 0
),
-- Each line is rounded alone, so that a true-up touches only those that changed. The vendor's
-- largest expense takes what rounding leaves over.
balanced as (
    select * replace (amount - if(
        row_number() over (
            vendor order by is_expense is null, entry = 'invoice', abs(amount) desc, account, cost_centre
        ) = 1 and abs(sum(amount) over vendor) <= count(*) over vendor,
        sum(amount) over vendor, 0
    ) as amount)
    from rounded
    window vendor as (partition by month, provider, billed_currency, cost_basis)
),
lines as (
    select month, account, cost_centre, provider as vendor, currency, entry, sum(amount) as net
    from balanced group by all having net <> 0
)
select
    month, last_day((month || '-01')::date) as date, account, cost_centre, vendor, entry, currency,
    greatest(net, 0) as debit, greatest(-net, 0) as credit
from lines
order by month, currency, vendor, entry, account, cost_centre
