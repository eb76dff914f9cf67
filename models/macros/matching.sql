-- Identifying GPUs and hosts, and matching rules against names.

-- Packs a host and a GPU index into one integer, because most of a build is joins and sorts on it.
create macro gpu_id_of(host_id, gpu_index) as host_id::bigint * 1048576 + gpu_index;

-- Slicing treats each MIG slice as an extra GPU on its host, with this index.
create macro mig_series_index(gpu_index, mig_slice) as
    gpu_index::integer + 1024 * (1 + try_cast(mig_slice as utinyint)::integer);
create macro is_mig_series(gpu_index) as gpu_index >= 1024;

-- A Slurm or PBS job, or a pod, is an allocation: it bears the cost of the runs inside it.
create macro is_scheduler(origin) as origin in ('slurm', 'pbs', 'kubernetes');

-- A MIG slice's part of its card. The text has the profile, and may name the card. `share_of` in
-- collectors/parsing/gpu_shares.py has the same rules, with the reasons.
create macro mig_units(text) as try_cast(regexp_extract(text, '(\d)g\.\d+gb', 1) as integer);
create macro mig_share(text) as mig_units(text) / greatest(mig_units(text), case
    when regexp_matches(text, '(?i)a30(\D|$)|pro.?6000') then 4
    when regexp_matches(text, '(?i)pro.?(5000|4500)') then 2
    when regexp_matches(text, '(?i)(^|[^a-z0-9])(a[18]00|g?h[128]00?|g?b[23]00)(\D|$)') then 7
    else case try_cast(regexp_extract(text, '\dg\.(\d+)gb', 1) as integer) / mig_units(text)
        when 6 then 4 when 16 then 2 when 24 then 4 else 7 end
end);

-- An account path is the Slurm accounts from below the root down to a job's own, joined by slashes.
create macro team_in_tree(account_path) as list_last(
    string_split(account_path, '/')[:coalesce(getvariable('account_depth'), -1)]);

-- Whether the value matches any of the globs, ignoring case. An empty list matches everything.
create macro fits(value, patterns) as
    len(patterns) = 0
    or coalesce(list_bool_or([lower(value) glob lower(pattern) for pattern in patterns]), false);

create macro is_overridden(entry, rule) as
    is_valid_on(date_of(entry.day), rule.valid_from, rule.expires)
    and may_be_overridden(entry.category) and fits(entry.category, rule.only_categories)
    and (fits(entry.run_id, rule.run_id) or list_contains(rule.run_id, entry.attempt_key))
    and fits(entry.name, rule.job_name) and fits(entry.experiment, rule.experiment)
    and fits(entry."user", rule."user") and fits(entry.team, rule.team)
    and fits(entry.host, rule.host) and fits(entry.resource_id, rule.resource_id);

create macro words(text) as trim(regexp_replace(lower(text), '[^a-z0-9]+', ' ', 'g'));

create macro tag_key(key) as regexp_replace(lower(trim(key)), '[^\pL\pN]+', '_', 'g');

-- A host name without its domain. An IP address stays whole.
create macro short_name(name) as
    if(regexp_full_match(name, '[\d.]+'), name, split_part(lower(name), '.', 1));

-- Where a cluster has no name, nodes whose names differ only in digits are taken as one cluster.
create macro host_family(name) as regexp_replace(lower(name), '\d+', '', 'g');

-- `user:team`, `user_team` and `Team` all become the key `team`.
create macro billed_tag_key(key, format) as tag_key(regexp_replace(
    key, if(format = 'aws_cur', '(?i)^(resourceTags/)?(user[:_])?', '(?i)^(user:)?'), ''
));

-- Google and Azure name a boot disk after its machine.
create macro machine_of_disk(resource_key) as
    regexp_replace(split_part(resource_key, '/', -1), '_(osdisk|disk\d|datadisk).*', '');

-- The components of a heterogeneous Slurm job are 800+0, 800+1 and so on.
create macro whole_job_id(origin, run_id) as if(origin = 'slurm', split_part(run_id, '+', 1), run_id);

-- A job's name without what people add when they launch it again: `Llama-ft_v2-fix` is `llama ft`.
create macro name_stem(name) as nullif(regexp_replace(words(name),
    '(\s(v|try|run|take|retry|rerun|fix|fixed|new|again|final|debug|test)\d*[a-z]?|\s\d+[a-z]?|\d+)+$',
    ''), '');

-- Of two logged attempts in one line of succession. A program alone runs many different trainings.
create macro may_be_one_training(own, later) as coalesce(later.program = own.program, true)
    and (own.closeness < 3 or coalesce(later.total_steps = own.total_steps, true));
