-- Formatting of numbers for the text of the advice.

create macro counted(number, noun) as
    format('{:,} {}', number::bigint, noun) || if(number = 1, '', 's');

create macro figure(number) as
    if(abs(number) < 10, format('{:.1f}', number::double), format('{:,.0f}', number::double));

create macro percent(share) as format('{:.0f}%', 100 * share::double);

create macro money_text(amount, currency) as concat(
    case currency when 'USD' then '$' when 'EUR' then '€' when 'GBP' then '£' else currency || ' ' end,
    format(if(abs(amount) < 1000, '{:.2f}', '{:,.0f}'), amount::double)
);

create macro spend_text(cost, currency, gpu_us) as
    concat(figure(gpu_us / hour_us()), ' GPU-hours',
        if(cost is null, '', ' (' || money_text(cost, currency) || ')'));

create macro gpus_text(gpu_count, gpu_model) as
    coalesce(gpu_count::bigint || ' x ' || gpu_model, counted(gpu_count, 'GPU'), 'its GPUs');
