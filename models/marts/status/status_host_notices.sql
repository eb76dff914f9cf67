-- Grain: one row per notice about matching hosts to billed resources.
-- Kept: for each month
with unmatched_periods as (
    select * from core_billed_periods anti join core_period_hosts using (period_id)
    where is_in_month(start_ms)
),
name_keys as (select distinct name_key from stg_host_names),
notices (kind, subject, message) as (
    select 'unmatched_resource', resource_id || coalesce(' (' || max(name_tag) || ')', ''), if(
        bool_or(short_name(name_tag) in (from name_keys)),
        'Several machines bear its name at once. Add a hosts file (host,resource_id) '
        || 'to say which is which.',
        'No runs or samples are matched to it. Load them, or add a hosts file '
        || '(host,resource_id) if they use another name.'
    )
    from unmatched_periods
    where resource_id is not null
    group by resource_id
    having resource_id not in (
        select resource_id from core_billed_periods join core_period_hosts using (period_id)
    ) or bool_or(short_name(name_tag) in (from name_keys))

    union
    select 'no_resource_ids', provider,
        'Its GPU lines have no resource ids, so no run can be matched to them. '
        || 'Turn on resource ids in the export.'
    from unmatched_periods where resource_id is null and lacks_gpu_hours is not true

    union
    select 'unmatched_host', host, if(
        exists (from core_unmatched_spans),
        'It is on no bill, and gets no price while billed GPU machines are unmatched. '
        || 'Tie it to one in a hosts file (host,resource_id) or, '
        || 'if you own it, name it in a [[rate_card]] entry.',
        'It is on no bill and has no price. Load its bill, '
        || 'or add a [[rate_card]] entry to gpuledger.toml.'
    )
    from core_unbilled_usage join core_hosts using (host)
    where cost_basis = 'none' and not is_rented

    union
    select 'unmatched_resource', resource_id,
        'It is not billed yet, and no runs or samples are matched to it. Load them, '
        || 'or add a hosts file (host,resource_id) if they use another name.'
    from core_polled_spans
    where host is null and not was_billed and (is_in_month(start_ms) or is_in_month(end_ms - 1))

    union
    select 'no_list_price', instance_type,
        'Its hours that are not billed yet have no price. Add a source of list prices, or give its '
        || 'list_price_per_hour under [[catalogue.instances]] in gpuledger.toml.'
    from core_polled_spans semi join (from core_unbilled_usage where cost_basis = 'none')
        using (resource_id)

    union
    select 'unbilled_hours', host,
        'It was in use at times that its bill does not charge for, '
        || 'and those hours have no price. '
        || 'Check the time zone of its logs, and whether another machine had its name.'
    from core_unbilled_usage join core_hosts using (host)
    where cost_basis = 'none' and is_rented and resource_id is null
    group by host having sum(gpu_us) > hour_us() / 4
)
select *, kind = 'no_resource_ids' as is_warning from notices
