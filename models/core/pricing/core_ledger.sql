-- Grain: that of the `ledger` view. Adds the team, dimensions and overrides, and how the GPUs were bought.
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
-- Energy follows GPU time into the ledger, at the mean power of that run or host, day and verdict.
power as (
    select
        day, attempt_id, if(attempt_id is null, host, null) as free_host, category,
        sum(energy_uj) / sum(gpu_us) as mean_w, sum(power_us) / sum(gpu_us) as power_share
    from core_gpu_usage join core_host_spans using (span_id, day) join core_hosts using (host_id)
    group by all
    having sum(power_us) > 0
),
described as (
    select
        unowned_rows.*, attempt_key, run_id, outcome, experiment, "user", name, "partition", qos,
        run_labels.fitted_patterns as fitted_labels, tags.fitted_patterns as fitted_tags,
        [
            coalesce(run_labels.dimension_values[number], tags.dimension_values[number])
            for number in range(1, len(getvariable('dimension_names')) + 1)
        ] as labelled_values,
        mean_w, power_share,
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
    left join (select attempt_id, label_set_id from core_attempt_labels) using (attempt_id)
    left join (from core_label_sets where source = 'run') as run_labels
        on run_labels.set_id = label_set_id
    left join (from core_label_sets where source = 'machine') as tags
        on tags.set_id = tag_set_id::ubigint
    left join power on power.day = unowned_rows.day and power.category = unowned_rows.category
        and power.attempt_id is not distinct from unowned_rows.attempt_id
        and free_host is not distinct from if(unowned_rows.attempt_id is null, unowned_rows.host, null)
),
matched_rules as (
    select row_id, arg_min(rule.value, position) as rule_team, min(position) as rule_number
    from described as entry
    left join team_aliases as alias on alias.spelling = lower(default_team)
    join (from attribution_rules where dimension is null) as rule on fits_rule(entry, rule)
        and (default_team is null or not only_if_unset)
        and fits(coalesce(alias.team, default_team), rule.from_value)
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
dimension_rules as (
    select row_id, list(dimension) as ruled_dimensions, list(value) as ruled_values
    from (
        select row_id, dimension, arg_min(rule.value, position) as value
        from owned as entry
        join (from attribution_rules where dimension is not null) as rule on fits_rule(entry, rule)
            and (labelled_values[dimension] is null or not only_if_unset)
            and fits(labelled_values[dimension], rule.from_value) and fits(entry.team, rule.team)
        group by all
    )
    group by row_id
),
matched_overrides as (
    select row_id, min(position) as override_number,
        arg_min(rule.category, position) as new_category
    from owned as entry join override_rules as rule on is_overridden(entry, rule)
    group by row_id
),
overridden as (
    select
        * exclude (fitted_tags, fitted_labels, labelled_values, ruled_dimensions, ruled_values)
        replace (
            coalesce(new_category, category) as category,
            if(override_number is null, reason, 'override') as reason,
            override_number is null and is_estimated as is_estimated
        ),
        if(override_number is null, null, category) as found_category,
        if(ruled_values is null, labelled_values, list_transform(labelled_values,
            lambda found, number: coalesce(ruled_values[list_position(ruled_dimensions, number)], found)
        )) as dimension_values
    from owned left join matched_overrides using (row_id) left join dimension_rules using (row_id)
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
    is_cash, dimension_values,
    min(team_rule) as team_rule,
    min(tag_set_id) as tag_set_id,
    sum(gpu_us) as gpu_us,
    sum(gpu_us) / hour_us() as gpu_hours,
    from_units(sum(cost_units)) as cost,
    sum(round(gpu_us * mean_w)::hugeint) as energy_uj,
    sum(round(gpu_us * power_share)::bigint) as power_us,
    coalesce(sum(cost_units) filter (levy = 'tax'), 0) as tax_units,
    coalesce(sum(cost_units) filter (levy = 'support'), 0) as support_units,
    max(on_demand_ratio) filter (is_cash) as on_demand_ratio
from split
group by all
