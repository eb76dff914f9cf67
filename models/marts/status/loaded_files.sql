select
    source_id, path, format, label, rows_read, rows_skipped, warnings,
    list_sort([
        map {
            'bill_lines': 'a bill', 'samples': 'GPU samples', 'attempt_records': 'job records',
            'log_signatures': 'job logs', 'trainings': if(format in ('wandb', 'mlflow', 'agent'), null, 'job logs'),
            'host_records': 'hosts', 'instance_records': 'hosts',
            'price_records': 'prices', 'capacity_blocks': 'prices',
            'pod_sightings': 'job records', 'pod_stops': 'job records', 'node_sightings': 'hosts',
            'node_states': 'node states', 'unit_counts': 'unit counts'
        }[name] for name in tables
    ].list_distinct()) as gives,
    not list_contains(tables, 'bill_lines') or rows_read = 0
        or source_id in (select source_id from bill_lines) as is_current
from sources
where len(tables) > 0
order by path, ingest_number
