-- Reading the ids, tags and meters of bill lines.

-- Exports respell tag keys: CostCenter arrives as `cost_center` or `costcenter`.
create macro comparable_tag_key(key) as replace(tag_key(key), '_', '');

-- What a bill line charges for. `stg_bill_meters` has a row for each.
create macro meter_of(line) as {
    'provider': line.provider, 'format': line.format, 'usage_type': line.usage_type,
    'description': line.description, 'instance_type': line.instance_type, 'unit': line.unit,
    'operation': line.operation, 'region': line.region, 'service': line.service,
    'stated_measure': line.stated_measure
};

-- The keys by which a host may be matched to a billed resource: its whole id, the last segment of
-- an ARN or a path, a Compute Engine machine's name, or a HyperPod cluster's id.
create macro match_keys_of(resource_key, resource_name) as list_distinct([
    resource_key, split_part(resource_key, '/', -1), split_part(lower(resource_name), '/', -1),
    if(contains(resource_key, ':cluster/'), split_part(resource_key, ':', -1), null)
]);

-- SageMaker bills all the machines of a job, an endpoint or a cluster under one id.
create macro is_machine_group(resource_key) as
    regexp_matches(resource_key, '^(arn:[^:]*:sagemaker:.*:)?([a-z-]+-job|endpoint|cluster)/');

-- The id that a cloud's inventory gives a billed machine.
create macro polled_key_of(resource_id) as if(
    starts_with(resource_id, '//compute.googleapis.com/') and contains(resource_id, '/instances/'),
    split_part(resource_id, '/', -1), lower(resource_id)
);

-- Whether a model's name has the words that a setting asks for. No words match every model.
create macro is_gpu_model(name, wanted) as wanted is null
    or coalesce(contains(' ' || words(name) || ' ', ' ' || words(wanted) || ' '), false);

-- A SageMaker training plan is bought as a Capacity Block is: one fee, for hours that then look free.
create macro is_block_fee_type(usage_type) as
    usage_type like '%CapacityBlockFee%' or usage_type like '%TrainingPlanUpfrontFee%';

-- A table of costs may have its own words for these.
create macro purchase_option_of(text) as case
    when regexp_matches(text, '(?i)spot|preempt|interrupt') then 'spot'
    when regexp_matches(text, '(?i)commit|reserv|contract|prepaid|savings|block') then 'committed'
    when regexp_matches(text, '(?i)demand|payg|pay.as|standard') then 'on_demand'
end;

-- Hosts and a usage export are the same GPUs if their prices come from one rate card entry, or
-- from entries for one provider and model. With no price, only the model can tell.
create macro price_pool_of(rate, gpu_model) as coalesce(
    rate.provider || concat(' ', words(rate.gpu_model)),
    'entry ' || rate.position,
    'model ' || split_part(gpu_model, ' ', 1)
);
