"""How far each kind of data goes. The freshness check, the alerts and `status` all read this.

It is a query on the published views, not a model, because alerts ask about past days too.
"""

from datetime import datetime, timedelta

from gpuledger.models.database import Connection, Row, fetch_rows

BILL, SAMPLES, RECORDS = "bill", "samples", "records"
RETIRED_AFTER = timedelta(days=35)
"""A source this far behind the others was switched off on purpose, so it is not called stale."""


def watermarks_query(cutoff: datetime = datetime.max) -> str:
    """One row for each provider's bill, the samples and the job records, as known at `cutoff`.

    `until` is where the data ends. Fees and taxes are dated in advance, so only usage counts.
    """
    return f"""
        select kind, provider, label, least(max(ended_at), timestamp '{cutoff}') as until
        from (
            select '{BILL}' as kind, provider, 'the ' || provider || ' bill' as label,
                started_at, ended_at
            from billing_lines where line_kind = 'usage'
            union all
            select '{SAMPLES}', null, 'GPU samples', started_at, ended_at
            from gpu_timeline where signal <> 'job_mean'
            union all
            select '{RECORDS}', null, 'job records', started_at, ended_at from runs
        )
        where started_at < timestamp '{cutoff}'
        group by all order by all
    """


def read_watermarks(warehouse: Connection, cutoff: datetime = datetime.max) -> list[Row]:
    return fetch_rows(warehouse, watermarks_query(cutoff))
