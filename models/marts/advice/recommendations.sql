with actions as (from advice_actions),
-- An invoiced month counts as fully observed, however little ran in it.
months as (
    select
        month, provider, first_day, last_day(first_day) as last_day, day(last_day) as month_days,
        if((provider, month) in (select (provider, month) from finance_bill_totals where is_final),
            month_days, 1 + least(last_day, data_until) - greatest(first_day, data_from))
            as observed_days,
        has_runs
    from (
        select month, provider, (month || '-01')::date as first_day,
            min(data_from) over (partition by provider) as data_from,
            max(data_until) over (partition by provider) as data_until,
            has_runs
        from advice_months
    )
),
-- If telemetry coverage dropped, do not report lower waste as a saving.
lost_coverage as (
    select month, scope from advice_coverage
    qualify lead(seen) over (partition by scope order by month) < 0.8 * seen
),
followed as (
    select
        action.*, this.observed_days,
        this.observed_days between getvariable('telling_days') and this.month_days - 1 as is_scaled,
        if(is_scaled, this.month_days / this.observed_days, 1) as scale,
        if(next.observed_days >= getvariable('telling_days') and action.waste_cost is not null
            and (next.has_runs or action.run_id is null)
            and not exists (from lost_coverage where lost_coverage.month = action.month
                and scope in ('team ' || action.team, 'host ' || action.host)),
            times(coalesce(later.waste_cost, regrouped.waste_cost, 0),
                greatest(1, this.observed_days) / next.observed_days),
            null) as next_month_waste_cost,
        this.observed_days < getvariable('telling_days') as is_brief
    from actions as action
    join months as this on this.month = action.month
        and this.provider is not distinct from action.provider
    left join months as next on next.first_day = this.last_day + 1
        and next.provider is not distinct from action.provider
    left join actions as later on later.month = next.month
        and (later.kind, later.subject, later.team, later.provider, later.currency, later.is_cash)
            is not distinct from
            (action.kind, action.subject, action.team, action.provider, action.currency,
                action.is_cash)
    -- A machine may be advised on alone in one month, and with others of its type in the next.
    left join (
        select month, team, resource_id, max(waste_cost) as waste_cost
        from actions where kind = 'idle_machine' group by all
    ) as regrouped on regrouped.month = next.month and regrouped.team = action.team
        and regrouped.resource_id = if(action.kind = 'idle_machine', action.resource_id, null)
    where action.is_worth_saying and (coalesce(action.saving > 0, true) or action.kind = 'spot_result')
)
select
    * replace (
        concat(evidence, case
            when coalesce(saving, 0) = 0 then ''
            when is_scaled then ' The saving is scaled up from ' || observed_days || ' days.'
            when is_brief then ' The saving is that of ' || counted(greatest(1, observed_days), 'day')
                || ', too few to scale to a month.'
        end) as evidence,
        if(confidence = 'high' and (is_scaled or is_brief), 'medium', confidence) as confidence,
        coalesce(missing_input, if(saving is null, 'a price for these GPUs (`[[rate_card]]`)', null))
            as missing_input,
        greatest(1, observed_days) as observed_days
    ),
    times(saving, scale) as monthly_saving,
    coalesce(monthly_saving, 0) = 0
        or rank() over (same_month order by monthly_saving desc nulls last) > 3
        and monthly_saving * 100 < getvariable('fold_below_pct') * sum(monthly_saving) over same_month
        as is_folded
from followed
window same_month as (partition by month, currency)
order by month, currency, monthly_saving desc nulls last, kind, team, provider, subject, is_cash
