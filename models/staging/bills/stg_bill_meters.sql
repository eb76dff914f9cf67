-- Grain: one row per distinct description of what a bill line charges for.
-- `measures` is machine_time, gpu_time (GPUs billed apart from their machine), machine_part (that
-- machine's cores and memory), reservation, or other.
with meters as (
    select distinct
        {
            'provider': provider, 'format': format, 'usage_type': usage_type,
            'description': description, 'instance_type': instance_type, 'unit': unit,
            'operation': operation, 'region': region, 'service': service
        } as meter
    from bill_lines
),
texts as (
    select
        meter, meter.provider, meter.format, meter.region,
        -- The usage type comes first: the instance type column is unreliable on spot lines.
        concat_ws(' ; ', meter.usage_type, meter.instance_type, meter.description) as text,
        words(coalesce(meter.unit, 'hours')) as unit
    from meters
),
own_types as (
    select meter, arg_max(instance.instance_type, len(instance.instance_type)) as own_type
    from texts
    join stg_catalogue_instances as instance on lower(instance.provider) = texts.provider
        and contains(' ' || words(text) || ' ', ' ' || words(instance.instance_type) || ' ')
    where texts.provider not in ('aws', 'azure')
    group by meter
),
typed as (
    select
        texts.*,
        coalesce(
            if(starts_with(meter.instance_type, 'Standard_')
                or format = 'gcp', meter.instance_type, null),
            own_type,
            nullif(regexp_extract(text,
                '\b(ml\.)?[a-z][a-z0-9-]*\d[a-z0-9-]*\.'
                || '(\d*x?large|metal(-\d+xl)?|nano|micro|small|medium)\b'
            ), ''),
            if(provider = 'azure', 'Standard_' || replace(nullif(regexp_extract(text,
                '(?:\b|_)(N[CDVG]\d+[a-z-]*([ _][A-Za-z]+\d+[A-Za-z]*)?([ _]v\d)?)\b', 1
            ), ''), ' ', '_'), null),
            meter.instance_type
        ) as instance_type,
        coalesce(try_cast(regexp_extract(unit, '^\d+') as double), 1) * case
            when regexp_matches(unit, '\b(gb|gib|tb|mb|v?cpu|core)') then null
            when regexp_matches(unit, '\b(h|hrs?|hours?)$') then 1
            when regexp_matches(unit, '\b(mins?|minutes?)$') then 1 / 60
            when regexp_matches(unit, '\b(s|secs?|seconds?)$') then 1 / 3600
            when regexp_matches(unit, '\bdays?$') then 24
        end as hours_per_unit
    from texts left join own_types using (meter)
),
in_catalogue as (
    select
        meter,
        arg_min(instance.gpu_model, position) as gpu_model,
        arg_min(instance.gpu_count, position) as gpu_count,
        -- The line's own region if it has a price, else any. SageMaker's prices are not EC2's.
        arg_min(
            {'per_hour': list_price_per_hour, 'currency': currency},
            (instance.region is distinct from typed.region, instance.region like '%gov%', position)
        ) filter (list_price_per_hour is not null and typed.instance_type not like 'ml.%')
            as list_price
    from typed
    join stg_catalogue_instances as instance
        on lower(instance.instance_type) = regexp_replace(lower(typed.instance_type), '^ml\.', '')
    group by meter
),
described_models as (
    select meter, arg_min(name, position) as gpu_model
    from texts join catalogue_gpus on regexp_matches(words(text), pattern)
    where provider not in ('aws', 'azure')
        and (provider <> 'gcp' or regexp_matches(text, '(?i)\b(nvidia|gpu|rtx)\b'))
        -- Names as short as T4 or A10 also turn up in other products.
        and (len(name) > 3 or regexp_matches(words(text), '\b(nvidia|gpus?)\b'))
    group by meter
),
measured as (
    select
        *,
        case
            when format = 'costs' then 'machine_time'
            when meter.operation similar to '(EKS|ECS).*' then 'other'
            -- These services add a fee per hour to a machine that has a line of its own.
            when regexp_matches(meter.service, '(?i)Elastic ?MapReduce|\bEMR\b|AmazonE[KC]S')
                or regexp_matches(text, 'management-hours') then 'other'
            when provider = 'gcp' and regexp_matches(meter.description, '(?i)^commitment')
                or regexp_matches(text,
                'Unused(Box|Ded)|HeavyUsage|CapacityBlockFee|(^|-)(Reservation|DedicatedRes):'
                || '|per (Unused )?Reservation|^Commitment|EC2SP:') then 'reservation'
            when regexp_matches(text,
                '\bEBS|SoftwareUsage|CPUCredits|-EC2-\w+-Hours|(?i:licen[cs])')
                then 'other'
            -- A machine's description may mention storage, so ignore it on lines that have a unit.
            when regexp_matches(
                if(meter.unit is null, text, meter.usage_type),
                '(?i)Bytes|Data ?Transfer|Volume|Storage'
            ) then 'other'
            when format = 'azure' and meter.service not ilike 'Virtual Machines' then 'other'
            when provider = 'gcp' and regexp_matches(meter.description,
                '(?i)Instance (Core|Ram)|\b(Core|Ram)\b.* (running )?in |mCPU|Pod Memory'
                || '|Premium for|GPU Premium|management fee') then 'machine_part'
            when hours_per_unit is null then 'other'
            when regexp_matches(unit, '\bgpus?\b') or provider = 'gcp'
                and regexp_matches(meter.description,
                    '(?i)\b(nvidia|gpu|rtx)\b.*\b(running|attached|in)\b')
                then 'gpu_time'
            -- Google puts the machine type on all of a machine's lines, even its IP address.
            when format = 'gcp' then 'other'
            else 'machine_time'
        end as measures
    from typed
)
select
    meter, instance_type, measures, hours_per_unit, list_price,
    coalesce(in_catalogue.gpu_model, described_models.gpu_model) as gpu_model,
    coalesce(
        in_catalogue.gpu_count,
        if(described_models.gpu_model is null, null,
            try_cast(regexp_extract(words(text), '\b(\d+) ?x\b', 1) as double))
    ) as gpu_count,
    -- A GPU family that is not in the catalogue yet still counts as GPU spend.
    coalesce(
        in_catalogue.gpu_count is not null
        or described_models.gpu_model is not null
        or measures = 'gpu_time'
        or provider = 'gcp' and measures in ('machine_part', 'reservation')
            and regexp_matches(text, '(?i)\b(A[2-9]|G[2-9])[a-z]*\b|\b(nvidia|gpu)\b')
        or regexp_matches(text, '(EC2SP|HostUsage):(p|g|gr)\d')
        or regexp_matches(instance_type, '^(ml\.)?(p|g|gr)\d[\w-]*\.|^Standard_N[CDVG]'),
        false
    ) as names_a_gpu
from measured
left join in_catalogue using (meter)
left join described_models using (meter)
