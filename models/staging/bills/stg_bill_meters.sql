-- Grain: one row per distinct description of what a bill line charges for.
-- `measures` is machine_time, gpu_time (GPUs billed apart from their machine), machine_part (that
-- machine's cores and memory), dedicated_host, reservation, or other.
with meters as (select distinct meter_of(line) as meter from bill_lines as line),
-- A contract's price comes from the settings, so its fee on a bill must not count again.
contract_fees as (
    select meter, min(name) as contract
    from meters join contracts on contracts.provider = meter.provider and len(billed_as) > 0 and (
        fits(meter.description, billed_as) or fits(meter.service, billed_as)
    )
    group by meter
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
                '(?:\b|_)(N[CDVG]C?\d+[a-z-]*([ _]NDR)?([ _][A-Za-z]+\d+[A-Za-z]*)?([ _]v\d)?)\b', 1
            ), ''), ' ', '_'), null),
            meter.instance_type
        ) as instance_type,
        -- Azure's own exports count single hours, even where the unit is `10 Hours`.
        if(format = 'azure', 1, coalesce(try_cast(regexp_extract(unit, '^\d+') as double), 1)) * case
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
            when contract is not null then 'reservation'
            when meter.stated_measure is not null then meter.stated_measure
            when format = 'costs' then 'machine_time'
            when meter.operation similar to '(EKS|ECS).*' then 'other'
            -- These services add a fee per hour to a machine that has a line of its own.
            when regexp_matches(meter.service, '(?i)Elastic ?MapReduce|\bEMR\b|AmazonE[KC]S')
                or regexp_matches(text, 'management-hours') then 'other'
            when provider = 'gcp' and regexp_matches(meter.description, '(?i)^commitment')
                or regexp_matches(text,
                'Unused(Box|Ded)|HeavyUsage|CapacityBlockFee|(^|-)(Reservation|DedicatedRes):'
                || '|TrainingPlanUpfrontFee|per (Unused )?Reservation|^Commitment|EC2SP:')
                then 'reservation'
            when contains(meter.usage_type, 'HostUsage:') then 'dedicated_host'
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
                || '|Premium for|GPU Premium|Autopilot .*Premium|management fee') then 'machine_part'
            when provider not in ('aws', 'azure', 'gcp') and not regexp_matches(unit, '\bgpus?\b') and (
                regexp_matches(unit, '\b([vo]?cpus?|cores?)\b')
                or regexp_matches(words(text),
                    if(hours_per_unit is null, '\b(ram|memory)\b', '[a-z]{3} (cpu|ram)$|^(v?cpu|ram|memory)$'))
                    and not regexp_matches(words(text), '\b(disk|ssd|storage)\b|\d ?[gt]i?b ram$|\b\d+ ?x\b')
            ) then 'machine_part'
            when hours_per_unit is null then 'other'
            -- A fraction of a GPU is billed with its cores and memory, by the machine-hour.
            when provider = 'gcp' and regexp_matches(text, '\b\d/\d+ vGPU') then 'machine_time'
            when regexp_matches(unit, '\bgpus?\b') or provider = 'gcp'
                and regexp_matches(meter.description,
                    '(?i)\b(nvidia|gpu|rtx)\b.*\b(running|attached|in)\b|Pod GPU Requests')
                then 'gpu_time'
            -- Google puts the machine type on all of a machine's lines, even its IP address.
            when format = 'gcp' then 'other'
            else 'machine_time'
        end as measures
    from typed left join contract_fees using (meter)
)
select
    meter, instance_type, measures, hours_per_unit, list_price, contract,
    -- No line says which Dedicated Host a machine is on, so they meet by region and family.
    nullif(regexp_replace(
        regexp_extract(meter.usage_type, '^([\w-]+-)?Host(Box)?Usage:[\w-]+'), 'Host(Box)?', 'Host'
    ), '') as dedicated_family,
    coalesce(in_catalogue.gpu_model, described_models.gpu_model) as gpu_model,
    coalesce(
        in_catalogue.gpu_count,
        1 / try_cast(regexp_extract(text, '\b1/([1-9]\d*) vGPU', 1) as double),
        if(described_models.gpu_model is null, null,
            try_cast(regexp_extract(words(text), '\b(\d+) ?x\b', 1) as double))
    ) as gpu_count,
    -- A GPU family that is not in the catalogue yet still counts as GPU spend.
    contract is null and coalesce(
        meter.stated_measure in ('gpu_time', 'machine_time'),
        in_catalogue.gpu_count is not null
        or described_models.gpu_model is not null
        or measures = 'gpu_time' or provider = 'gcp' and measures = 'machine_time' and text like '%vGPU%'
        or provider = 'gcp' and measures in ('machine_part', 'reservation')
            and regexp_matches(text, '(?i)\b(A[2-9]|G[2-9])[a-z]*\b|\b(nvidia|gpu)\b')
        or regexp_matches(text, '(EC2SP|HostUsage):(p|g|gr)\d')
        or regexp_matches(instance_type, '^(ml\.)?(p|g|gr)\d[\w-]*\.|^Standard_N[CDVG]'),
        false
    ) as names_a_gpu,
    case
        when regexp_matches(text, '(?i)\btrn\d|trainium') then 'Trainium'
        when regexp_matches(text, '(?i)\binf\d\w*\.|inferentia') then 'Inferentia'
        when regexp_matches(concat_ws(' ', text, meter.service), '(?i)\btpu') then 'TPU'
        when regexp_matches(text, '(?i)\bdl1\.|\bgaudi') then 'Gaudi'
        when regexp_matches(text, '\bdl2q\.') then 'Qualcomm AI 100'
    end as other_accelerator,
    -- Fees on top of a GPU machine, such as licences, are known not to be its compute.
    contract is null and not regexp_matches(
        concat_ws(' ', text, meter.service),
        '(?i)licen[cs]|SoftwareUsage|management.(hours|fee)|-EC2-\w+-Hours|\bEBS|storage|\bdisk|transfer'
    ) and coalesce(
        regexp_matches(words(concat_ws(' ', text, meter.service)),
            '\b(v?gpus?|nvidia|radeon|instinct|rtx|(g[bh]|[abh]|mi)[1-9][05]0x?|l40s)\b')
        or format = 'gcp' and names_a_gpu and regexp_matches(text, '(?i)\brunning in\b'),
        false
    ) as looks_like_a_gpu
from measured
left join in_catalogue using (meter)
left join described_models using (meter)
