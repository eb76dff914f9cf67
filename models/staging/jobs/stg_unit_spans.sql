-- Grain: one row per span of time in which a quantity is known.
-- A counter's first reading counts nothing, since the time that it covers is unknown. After a reset
-- the counter holds what was served since, which counts only if the gap is short.
with readings as (
    select series, epoch_ms(started_at) as at_ms, max(value) as value,
        min(columns('^(target|scraper|unit|experiment|run_id|host|model)$'))
    from unit_counts where series is not null
    group by all
),
paired as (
    select *, lag(at_ms) over by_time as before_ms, lag(value) over by_time as before
    from readings
    window by_time as (partition by series order by at_ms)
),
grown as (
    select *, if(value < before, value, value - before) as quantity,
        sum(quantity) over (partition by target, unit, at_ms // day_ms(), scraper) as scraped
    from paired
    where if(value < before, at_ms - before_ms <= 4 * counter_slack_ms(),
        -- A long gap does not tell which month its growth belongs to.
        at_ms - before_ms <= day_ms() or month_start_ms(at_ms) <= before_ms)
),
stated as (
    select unit, experiment, epoch_ms(started_at) as start_ms, epoch_ms(ended_at) as end_ms,
        ingest_number, source_id, sum(value) as quantity
    from unit_counts join (select source_id, ingest_number from sources) using (source_id)
    where series is null
    group by all
)
select unit, experiment, run_id, host, model, true as is_counter, before_ms as start_ms,
    at_ms as end_ms, quantity
from grown
-- A server that is scraped twice counts once, by the scraper that saw most that day.
qualify (scraped, scraper) = max((scraped, scraper)) over (partition by target, unit, at_ms // day_ms())
union all by name
-- Where files overlap, the later one counts.
select unit, experiment, false as is_counter, start_ms, end_ms, quantity
from stated
anti join stated as later on later.unit = stated.unit and later.experiment = stated.experiment
    and later.start_ms < stated.end_ms and stated.start_ms < later.end_ms
    and (later.ingest_number, later.source_id) > (stated.ingest_number, stated.source_id)
