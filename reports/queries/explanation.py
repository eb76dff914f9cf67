"""The rows behind `explain`."""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.models.database import Connection, Row, fetch_rows, fetch_value

_MAX_RUNS = 10


def read_attempts(warehouse: Connection, name: str, month: str | None) -> list[Row]:
    return fetch_rows(
        warehouse,
        "from runs where $name in (run_id, attempt_key) and ($month is null or $month between "
        "strftime(started_at, '%Y-%m') and strftime(ended_at, '%Y-%m')) order by started_at",
        {"name": name, "month": month},
    )


def read_attempt(warehouse: Connection, key: str) -> Row:
    (attempt,) = fetch_rows(warehouse, "from runs where attempt_key = ?", [key])
    return attempt


def read_attempt_spans(warehouse: Connection, key: str) -> list[Row]:
    query = "from gpu_timeline where attempt_key = ? order by host, gpu_index, started_at"
    return fetch_rows(warehouse, query, [key])


def read_events(warehouse: Connection, key: str) -> list[Row]:
    return fetch_rows(warehouse, "from run_events where attempt_key = ? order by logged_at", [key])


def read_right_sizing(warehouse: Connection, key: str) -> list[Row]:
    return fetch_rows(warehouse, "from right_sizing where attempt_key = ?", [key])


def read_next_start(warehouse: Connection, attempt: Row) -> datetime | None:
    """When the attempt's experiment next ran."""
    start: datetime | None = fetch_value(
        warehouse,
        "select min(started_at) from runs where experiment = ? and started_at >= ?",
        [attempt["experiment"], attempt["ended_at"]],
    )
    return start


def read_thresholds(warehouse: Connection) -> dict[str, float]:
    return dict(warehouse.execute("select name, value from thresholds").fetchall())


def read_override(warehouse: Connection, number: int) -> Row:
    (entry,) = fetch_rows(warehouse, "from overrides where override_number = ? limit 1", [number])
    return entry


def read_similar_names(warehouse: Connection, name: str) -> list[str]:
    rows = warehouse.execute(
        """
        select known, jaro_winkler_similarity(known, $name) as similarity
        from (
            select distinct unnest([run_id, experiment, name]) as known from runs
            union select unnest([resource_id, host]) from monthly_by_instance
        )
        where similarity > 0.85 and known <> $name order by similarity desc, known limit 3
        """,
        {"name": name},
    ).fetchall()
    return [known for known, _ in rows]


@dataclass(frozen=True)
class LedgerRows:
    """The ledger rows of one attempt or one machine."""

    warehouse: Connection
    where: str
    values: Row

    @classmethod
    def of_attempt(cls, warehouse: Connection, key: str) -> "LedgerRows":
        return cls(warehouse, "attempt_key = $key", {"key": key})

    @classmethod
    def of_machine(cls, warehouse: Connection, name: str, month: str | None) -> "LedgerRows":
        where = (
            "lower($name) in (lower(resource_id), lower(split_part(resource_id, '/', -1)), "
            "lower(host)) and ($month is null or month = $month)"
        )
        return cls(warehouse, where, {"name": name, "month": month})

    def overview(self) -> Row:
        """`first_day` and `last_day`, and the lists `resource_ids`, `hosts` and `teams`."""
        (row,) = self._fetch(
            "select min(day) as first_day, max(day) as last_day, "
            "list_sort(list_distinct(list(columns('^(resource_id|host|team)$')))) as '\\1s' "
            f"from ledger where {self.where}"
        )
        return row

    def verdicts(self) -> list[Row]:
        return self._fetch(
            f"""
            select
                category, reason, is_waste, confidence, currency, override_number,
                sum(gpu_hours) as gpu_hours, sum(cost) as cost,
                list_sort(list_distinct(list(found_category))) as found_categories
            from ledger where {self.where}
            group by all
            order by is_waste desc, cost desc, gpu_hours desc, category, reason
            """
        )

    def spans(self, start: datetime, end: datetime) -> list[Row]:
        # A host name may pass from one machine to the next, so take only these rows' days.
        return self._fetch(
            f"""
            select span.* replace (greatest(started_at, $start) as started_at,
                least(ended_at, $end) as ended_at)
            from gpu_timeline as span
            semi join (from ledger where {self.where}) as entry on entry.host = span.host
                and entry.attempt_key is not distinct from span.attempt_key
                and entry.day between started_at::date and ended_at::date
            where started_at < $end and ended_at > $start
            order by host, gpu_index, started_at
            """,
            start=start,
            end=end,
        )

    def wasteful_runs(self) -> list[Row]:
        return self._fetch(
            f"""
            select run_id, team, outcome, sum(gpu_hours) as gpu_hours, sum(cost) as cost, currency
            from ledger where {self.where} and is_waste and attempt_key is not null
            group by attempt_key, run_id, team, outcome, currency
            order by cost desc, gpu_hours desc, attempt_key limit {_MAX_RUNS}
            """
        )

    def bill_items(self, start: datetime, end: datetime) -> list[Row]:
        """The GPU bill lines of these rows' machines between two moments, summed by item."""
        return self._fetch(
            f"""
            select
                resource_id, coalesce(usage_type, description, instance_type) as item, charge_type,
                currency, count(*) as lines, sum(effective_cost) as cost
            from billing_lines
            where is_gpu and started_at < $end and ended_at > $start and resource_id in (
                select resource_id from ledger where cost_basis = 'bill' and {self.where}
            )
            group by all order by cost desc, resource_id, item
            """,
            start=start,
            end=end,
        )

    def costs_by_basis(self) -> list[Row]:
        return self._fetch(
            f"""
            select cost_basis, currency, sum(cost) as cost, sum(gpu_hours) as gpu_hours
            from ledger where {self.where} and category not in ('overhead', 'non_gpu')
            group by all order by all
            """
        )

    def _fetch(self, query: str, **more_values: object) -> list[Row]:
        return fetch_rows(self.warehouse, query, self.values | more_values)
