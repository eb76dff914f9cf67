-- Grain: that of the `ledger` view. Adds the team, the overrides, and how the GPUs were bought.
-- Assume that hours not billed yet were bought the same way as the machine's latest billed hours.
with latest_terms as (
    select provider, resource_id, 'estimate' as cost_basis,
        unnest(arg_max(
            {'instance_type': instance_type, 'gpu_model': gpu_model, 'purchase_option': purchase_option},
            (end_ms, period_id)
        ))
    from core_billed_periods
    group by provider, resource_id
),
unbilled as (
    select
        usage.* replace (coalesce(usage.provider, rate.provider) as provider),
        instance_type, coalesce(terms.gpu_model, hosts.gpu_model) as gpu_model,
        case
            when contract is not null then 'committed'
            when cost_basis = 'rate_card' and rate.provider is null then 'owned'
            else purchase_option
        end as purchase_option
    from core_unbilled_usage as usage
    left join latest_terms as terms using (provider, resource_id, cost_basis)
    left join core_hosts as hosts using (host)
    left join rate_card as rate on rate.position = rate_position
),
unowned_rows as (
    select row_number() over () as row_id, *
    from (
        select *, 'bill' as cost_basis from core_billed_usage
        union all by name
        select *, 'bill' as cost_basis, 0 as gpu_us, false as is_estimated from core_non_usage_costs
        union all by name
        from unbilled
        union all by name
        from core_metered_usage where gpu_us > 0
        union all by name
        from core_contract_usage
    )
),
described as (
    select
        unowned_rows.*, attempt_key, run_id, outcome, experiment, "user", name, "partition", qos,
        tag_pairs,
        coalesce(team, team_in_tree(reserved_for)) as run_team,
        coalesce(account_path, reserved_for, team) as accounts,
        coalesce(run_team, team_tag, owner) as default_team,
        case
            when team is not null then 'run'
            when reserved_for is not null then 'reservation'
            when team_tag is not null then 'tag'
            when owner is not null then 'rate_card'
            else 'none'
        end as default_rule
    from unowned_rows left join core_attempts using (attempt_id)
    left join stg_tag_sets using (tag_set_id)
),
matched_rules as (
    select row_id, arg_min(rule.team, position) as rule_team, min(position) as rule_number
    from described as entry
    left join team_aliases as alias on alias.spelling = lower(default_team)
    join team_rules as rule on is_valid_on(date_of(day), valid_from, valid_to)
        and (default_team is null or not only_if_unowned)
        and fits(entry."user", rule."user") and fits(entry.run_team, rule.run_team)
        and fits(entry.name, rule.job_name) and fits(entry.experiment, rule.experiment)
        and fits(entry.host, rule.host) and fits(entry.resource_id, rule.resource_id)
        and fits(entry.account, rule.account)
        and fits(entry."partition", rule."partition") and fits(entry.qos, rule.qos)
        and (len(under_account) = 0
            or list_bool_or([fits(level, under_account) for level in string_split(accounts, '/')]))
        and fits(coalesce(alias.team, default_team), rule.from_team)
        and (tag is null or list_bool_or([
            comparable_tag_key(split_part(pair, '=', 1)) = comparable_tag_key(split_part(tag, '=', 1))
                and lower(pair[strpos(pair, '='):]) glob lower(tag[strpos(tag, '='):])
            for pair in tag_pairs
        ]))
    group by row_id
),
owned as (
    select
        described.*,
        coalesce(alias.team, rule_team, default_team, 'unowned') as team,
        coalesce('teams.rules[' || rule_number || ']', default_rule) as team_rule
    from described
    left join matched_rules using (row_id)
    left join team_aliases as alias on alias.spelling = lower(coalesce(rule_team, default_team))
),
matched_overrides as (
    select row_id, min(position) as override_number,
        arg_min(rule.category, position) as new_category
    from owned as entry join override_rules as rule on is_overridden(entry, rule)
    group by row_id
),
overridden as (
    select
        * replace (
            coalesce(new_category, category) as category,
            if(override_number is null, reason, 'override') as reason,
            override_number is null and is_estimated as is_estimated
        ),
        if(override_number is null, null, category) as found_category
    from owned left join matched_overrides using (row_id)
),
-- `cash_ppm` is the part of a row, in millionths, by which the bill would fall without it.
with_cash as (
    select
        entry.*, on_demand_ratio,
        round(1000000 * case
            when cost_basis = 'none' then null
            when coalesce(found_category, category) = 'unused_commitment' then 0
            when purchase_option in ('committed', 'owned') then coalesce(movable_share, 0)
            -- A bill that names no purchase option is taken as on demand.
            else 1
        end * coalesce(if(attempt_id is null, free_share, held_share), 1))::bigint as cash_ppm
    from (
        select *, if(is_waste(coalesce(found_category, category)), day, null) as waste_day
        from overridden
    ) as entry
    left join core_shared_host_cash as shared on shared.host = entry.host and shared.day = waste_day
    left join core_commitment_cash as covered on covered.day = waste_day
        and covered.provider = if(purchase_option = 'committed', entry.provider, null)
        and covered.resource_id is not distinct from entry.resource_id
        and covered.instance_type is not distinct from entry.instance_type
),
split as (
    select * replace (
        if(is_cash, gpu_us * cash_ppm // 1000000, gpu_us - gpu_us * coalesce(cash_ppm, 0) // 1000000)
            as gpu_us,
        if(is_cash, cost_units * cash_ppm // 1000000, cost_units - cost_units * cash_ppm // 1000000)
            as cost_units
    )
    from (
        select *, unnest(if(cash_ppm between 1 and 999999, [true, false], [cash_ppm > 0])) as is_cash
        from with_cash
    )
)
select
    month, date_of(day) as day, provider, account, resource_id, host, attempt_id, attempt_key,
    run_id, outcome, experiment, team, category, reason, is_waste(category) as is_waste,
    if(is_estimated, 'estimated', 'measured') as confidence, cost_basis, currency,
    coalesce(outcome = 'running', false) or cost_basis = 'estimate' as is_provisional,
    override_number, found_category, instance_type, gpu_model, purchase_option,
    is_cash,
    min(team_rule) as team_rule,
    min(tag_set_id) as tag_set_id,
    sum(gpu_us) as gpu_us,
    sum(gpu_us) / hour_us() as gpu_hours,
    from_units(sum(cost_units)) as cost,
    coalesce(sum(cost_units) filter (levy = 'tax'), 0) as tax_units,
    coalesce(sum(cost_units) filter (levy = 'support'), 0) as support_units,
    max(on_demand_ratio) filter (is_cash) as on_demand_ratio
from split
group by all
