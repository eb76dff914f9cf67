-- Grain: one row per way in which pruned days may differ from what their samples would give now.
with messages (kind, message, is_warning) as (values
    ('pruned_before_runs', 'Runs were loaded or changed after these days'' samples were pruned. '
        || 'Their time and cost are exact, but their waste is judged from slices up to an hour '
        || 'long, which may take in a neighbour''s work.', true),
    ('pruned_samples_disagree', 'Samples that were loaded later, or under another name of the '
        || 'host, disagree with what was kept of these pruned days. What was kept first counts, '
        || 'and the rest only fills its gaps.', true),
    ('pruned_with_aliases', 'Two names were one host when these days were pruned, and no longer '
        || 'are. Their merged readings all stay with the first name.', true),
    ('pruned_with_other_thresholds', 'These days were pruned under other idle, hung or stalled '
        || 'thresholds, and keep the signals that those gave.', true),
    ('pruned_with_other_power', 'A GPU''s near-idle power has changed since these days were '
        || 'pruned. Its hangs are still told by the earlier figure.', false)
)
select
    kind,
    if(count(*) = 1, min(day)::varchar, format('{} days, {} to {}', count(*), min(day), max(day)))
        as subject,
    message || ' To judge them anew, load the original files into a new home.' as message,
    is_warning
from status_pruned_days join messages using (kind)
group by kind, message, is_warning
