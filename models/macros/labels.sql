-- Dimensions, and the rules that give a team or a dimension's value.

-- A list with a value or NULL for each declared dimension, as a map of those that have one.
create macro dimension_map(dimension_values) as map_from_entries(list_filter(
    list_zip(getvariable('dimension_names'), dimension_values), lambda pair: pair[2] is not null
));

-- The conditions that both kinds of rule have.
create macro fits_rule(entry, rule) as
    is_valid_on(date_of(entry.day), rule.valid_from, rule.valid_to)
    and fits(entry."user", rule."user") and fits(entry.run_team, rule.run_team)
    and fits(entry.name, rule.job_name) and fits(entry.experiment, rule.experiment)
    and fits(entry.host, rule.host) and fits(entry.resource_id, rule.resource_id)
    and fits(entry.account, rule.account)
    and fits(entry."partition", rule."partition") and fits(entry.qos, rule.qos)
    and (len(rule.under_account) = 0 or list_bool_or([
        fits(level, rule.under_account) for level in string_split(entry.accounts, '/')
    ]))
    and (rule.tag is null or list_contains(entry.fitted_tags, rule.tag))
    and (rule.label is null or list_contains(entry.fitted_labels, rule.label));
