"""What `status` shows beyond the report's figures."""

from datetime import date, datetime, timedelta

from gpuledger.models.database import Connection, Row, fetch_rows, fetch_value
from gpuledger.models.freshness import RECORDS, SAMPLES, read_watermarks


def read_latest_by_source(warehouse: Connection) -> dict[str, date | datetime]:
    """Keyed as `loaded_files.gives` names the sources."""
    until = {row["kind"]: row["until"] for row in read_watermarks(warehouse)}
    latest = {
        # Not the bill's watermark: `status` shows how far the GPU lines go, of any kind.
        "a bill": fetch_value(
            warehouse,
            "select coalesce(max(ended_at) filter (is_gpu), max(started_at)) from billing_lines",
        ),
        "job records": until.get(RECORDS),
        "GPU samples": SAMPLES in until and (until[SAMPLES] - timedelta(milliseconds=1)).date(),
    }
    return {source: moment for source, moment in latest.items() if moment}


def read_scheduler_ties(warehouse: Connection) -> list[Row]:
    """Each cluster's last three periods. A warehouse of release 0.1.0 has none."""
    query = """
        from scheduler_reconciliation
        qualify row_number() over (partition by cluster order by started_at desc) <= 3
        order by cluster, started_at
    """
    return fetch_rows(warehouse, query) if has_view(warehouse, "scheduler_reconciliation") else []


def read_label_keys(warehouse: Connection, most: int = 10) -> list[Row]:
    """Those on most of the GPU spend in its main currency, or of the GPU time if none is priced."""
    query = """
        with main as (
            select currency, sum(cost) is not null as is_money,
                coalesce(sum(cost), sum(gpu_hours)) as whole
            from monthly_by_team group by all
            order by is_money desc, sum(gpu_hours) desc, currency limit 1
        )
        select source, key, is_money, max(value_count) as value_count,
            sum(if(is_money, cost, gpu_hours)) / min(whole) as share
        from label_keys join main on label_keys.currency is not distinct from main.currency
        where whole > 0
        group by all having share > 0
        -- Of two keys on the same spend, one with a value for each pod or machine is of less use.
        order by round(share, 2) desc, value_count, key, source limit ?
    """
    return fetch_rows(warehouse, query, [most]) if has_view(warehouse, "label_keys") else []


def has_view(warehouse: Connection, view: str) -> bool:
    return bool(
        fetch_rows(warehouse, "from information_schema.tables where table_name = ?", [view])
    )
