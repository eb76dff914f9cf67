-- Grain: one row per action against a kind of waste that runs and samples show.
with wasted as (
    select
        * replace (if(is_stuck_with_machine, false, is_cash) as is_cash),
        -- The machine to move to may have GPUs to spare as well.
        times(if(is_stuck_with_machine, cost, avoidable_cost), if(kind = 'right_size' and size.is_moved and size.has_machine_to_itself,
            least(1, (size.held_gpus - size.cost_in_gpus)
                / (size.held_gpus - size.working_gpus * (1 - size.saved_share))), 1)) as saving
    from (
        select *, coalesce(kind = 'right_size' and size.has_machine_to_itself and size.is_priced
            and not size.is_moved, false) as is_stuck_with_machine
        from advice_spend
    )
    where kind in ('right_size', 'idle_machine', 'idle_notebook', 'idle_run', 'hung_run',
        'starved_input', 'repeated_oom')
),
by_workload as (
    select
        month, kind, subject, team, provider, currency, is_cash, attempt_id,
        if(attempt_id is null, machine, null) as workload_machine,
        arg_max({
            'run_id': run_id, 'resource_id': resource_id, 'host': host, 'size': size,
            'machine_type': machine_type, 'is_scheduled': is_scheduled, 'oom': last_failure,
            'is_owned': provider is null, 'is_service': run_kind = 'inference'
        }, (gpu_us, machine, resource_id, reason)) as example,
        max(failures) as failures, min(scheduler) as scheduler,
        sum(gpu_us) as gpu_us, sum(cost) as cost, sum(saving) as saving
    from wasted group by all
),
actions as (
    select
        month, kind, subject, team, provider, currency, is_cash,
        arg_max(example, (gpu_us, attempt_id, workload_machine)) as worst,
        count(attempt_id) as runs, count(*) - count(attempt_id) as machines,
        count(distinct example.oom.chain) as chains, sum(failures) as failures,
        min(scheduler) as cluster_scheduler,
        sum(gpu_us) as gpu_us, sum(cost) as cost, sum(saving) as saving
    from by_workload group by all
),
phrases as (
    select
        *,
        worst.size as size, worst.oom.failed as failed, worst.oom.fitted as fitted,
        spend_text(cost, currency, gpu_us) as spent,
        -- One action must not say to fill the machines that another says to stop.
        coalesce(bool_or(is_cash) over (partition by month, kind, provider, worst.machine_type), false)
            as has_machines_to_stop,
        concat_ws(' and ', if(runs > 0, counted(runs, 'run'), null),
            if(machines > 0, counted(machines, worst.machine_type || ' machine'), null)) as who
    from actions
),
worded as (
    select *, case kind
        when 'right_size' then [
            case
                when size.is_moved
                    then concat('Move work from ', worst.machine_type, ' to ', size.new_instance_type)
                when size.has_machine_to_itself
                    then concat('Use the spare GPUs of ', worst.machine_type, ' machines')
                else concat('Ask for fewer GPUs on ', worst.machine_type, ' nodes')
            end,
            concat(who, ' held ', spent, ' more than the work needed.',
                if(runs + machines > 1, ' The costliest', ' It'),
                if(size.used_gpus > size.working_gpus, ' needed ', ' used ') || size.working_gpus
                || ' of ' || gpus_text(size.held_gpus, size.gpu_model),
                ', with a peak of ' || figure(size.peak_memory_mib / 1024) || ' GiB', '.'),
            case
                when size.is_moved then concat('Rent ', size.new_machine_text, ' instead',
                    if(size.slowdown >= 1.05,
                        ', where the work takes about ' || figure(size.slowdown) || ' times as long',
                        ''),
                    '. Check that its CPUs and host memory are enough',
                    if(size.loses_bf16, ', and that the job can do without bf16.', '.'))
                when size.used_gpus > size.working_gpus then concat('Run it on ',
                    counted(size.working_gpus, 'GPU'), ', with a larger batch on each.',
                    if(size.has_machine_to_itself, ' Share the machine, or rent a smaller one.', ''),
                    ' If it was only waiting for input, feed it faster.')
                when size.has_machine_to_itself and size.is_priced then 'The provider rents no '
                    || 'cheaper shape that fits. Spread the job over all the GPUs, or run several.'
                when size.has_machine_to_itself then concat('Rent a machine with ',
                    counted(size.working_gpus, 'GPU'), ', or spread the job over all of them. ',
                    'No machine is named, since the catalogue has no list price for this one.')
                else concat('Request only the GPUs that the job uses',
                    ' (' || size.working_gpus || ' for the costliest)',
                    ', or start one process per GPU, as `torchrun` does.')
            end,
            if(size.saved_share > 0 or size.used_gpus > size.working_gpus
                or size.has_machine_to_itself and not size.is_moved,
                'medium', 'high')
        ]
        when 'idle_machine' then [
            case
                when worst.is_scheduled and is_cash
                    then concat('Scale down idle ', worst.machine_type, ' nodes')
                when not is_cash and has_machines_to_stop
                    then concat('Fill the ', worst.machine_type, ' capacity that must stay paid for')
                when not coalesce(is_cash, false)
                    then concat('Put idle ', worst.machine_type, ' capacity to work')
                when machines = 1 then concat('Stop an idle ', worst.machine_type, ' machine')
                else concat('Stop ', worst.machine_type, ' machines when their work ends')
            end,
            concat(who, ' stood idle for ', spent, ', held by no run.'),
            case
                when not is_cash and has_machines_to_stop then 'Stopping idle machines does not '
                    || 'save this part, which is prepaid or lies beside running jobs. Open it to '
                    || 'low-priority jobs.'
                when not coalesce(is_cash, false) then 'It is paid for anyway. Open it to '
                    || 'low-priority jobs, and move on-demand work onto it.'
                when worst.is_scheduled then 'Pack jobs onto fewer nodes, and ' || case cluster_scheduler
                    when 'slurm' then 'let Slurm power off the empty ones (`SuspendTime`).'
                    when 'kubernetes' then 'let the node autoscaler remove the empty ones.'
                    else 'power off the empty ones.'
                end
                else 'Shut it down when its job exits, or after 30 idle minutes. If nobody needs '
                    || 'it, delete it.'
            end,
            if(worst.is_scheduled, 'medium', 'high')
        ]
        when 'idle_notebook' then [
            'End notebooks and shells that sit idle',
            concat(counted(runs, 'interactive session'), ' held ', spent, ' with no work.'),
            'Cull idle sessions (`MappingKernelManager.cull_idle_timeout` in Jupyter), shorten '
                || 'their time limit, or run `gpuledger janitor`.',
            'high'
        ]
        when 'idle_run' then [
            if(worst.is_service, 'Retire services that do no work', 'Release GPUs that runs hold idle'),
            concat(who, ' held ', spent, ' with no work.'),
            if(worst.is_service, 'Delete the service, or let it scale to zero.',
                'Download and prepare data in a job with no GPU, and exit when the work ends.'),
            'medium'
        ]
        when 'hung_run' then [
            'End hung runs sooner',
            concat(who, ' read as fully busy, with no sign of work, for ', spent, '.'),
            'Give `init_process_group` a short `timeout`, and end a job that logs no step for '
                || 'some minutes.',
            'medium'
        ]
        when 'starved_input' then [
            'Feed GPUs that wait for input',
            concat(who, ' ran at low utilisation, with no kernel running for ', spent,
                '. Samples cannot prove that input is the cause.'),
            'Profile one run. Usually: more `num_workers` and CPUs per GPU, `pin_memory`, and data '
                || 'prepared ahead on a local disk.',
            'low'
        ]
        when 'repeated_oom' then [
            if(subject = 'gpu_oom', 'Check GPU memory before launching',
                'Give jobs the host memory that they need'),
            concat(counted(failures, 'attempt'), ' of ', counted(chains, 'experiment'),
                ' ran out of ', if(subject = 'gpu_oom', 'GPU', 'host'), ' memory and lost ', spent,
                '. The costliest failed on ', gpus_text(failed.gpu_count, failed.gpu_model),
                if(fitted is null, ' and has not completed since', concat(
                    ' and finally fitted on ',
                    if((fitted.gpu_count, fitted.gpu_model) is not distinct from
                        (failed.gpu_count, failed.gpu_model),
                        'the same', gpus_text(fitted.gpu_count, fitted.gpu_model)),
                    ', with a GPU peak of ' || figure(fitted.peak_mib / 1024) || ' GiB'
                )), '.'),
            concat(if(fitted is null, '', 'Start from the settings of the run that fitted. '),
                if(subject = 'gpu_oom', 'Guard launch scripts with `gpuledger preflight --gpu`.',
                    'Request more host memory, or use fewer loader workers.')),
            'medium'
        ]
    end as words
    from phrases
)
select
    month, kind, subject, team, provider, currency, is_cash,
    worst.run_id, worst.resource_id, worst.host,
    if(kind = 'repeated_oom', fitted.run_id, null) as example_run_id,
    words[1] as title, words[2] || if(saving > cost, ' On-demand work would take their discount over, '
        || 'so the saving is at on-demand prices.', '') as evidence,
    words[4] as confidence,
    words[3] || if(worst.is_scheduled and is_cash and kind <> 'idle_machine',
        ' The cash comes once emptied nodes are powered off.', '') as fix,
    saving, cost as waste_cost, true as is_worth_saying
from worded
