"""A stand-in for BigQuery's REST API. It runs the queries that it is sent, in DuckDB."""

import json
import re
from datetime import datetime, timedelta

import sqlglot

from gpuledger.models.database import connect, literal
from support.loopback import Reply, page_of

_PAIRS = "struct(key text, value text)[]"
_COLUMNS = f"""
    billing_account_id text, invoice struct(month text), cost_type text,
    service struct(description text), sku struct(id text, description text),
    usage_start_time timestamp, usage_end_time timestamp, export_time timestamp,
    project struct(id text, labels {_PAIRS}), labels {_PAIRS}, tags {_PAIRS},
    resource struct(name text, global_name text), cost double, currency text,
    usage struct(amount_in_pricing_units double, pricing_unit text),
    credits struct(type text, amount double)[], _PARTITIONTIME timestamp
"""
_TYPES = {"varchar": "STRING", "double": "FLOAT", "bigint": "INTEGER"}
BYTES_PER_QUERY = 2**30


def google_error(status, reason, message="No"):
    details = {"code": status, "message": message, "errors": [{"reason": reason}]}
    return Reply({"error": details}, status)


def _field(name, kind):
    if kind.id == "list":
        return {**_field(name, kind.child), "mode": "REPEATED"}
    if kind.id == "struct":
        return {"name": name, "type": "RECORD", "fields": [_field(*each) for each in kind.children]}
    return {"name": name, "type": _TYPES.get(kind.id, kind.id.upper())}


def _cell(value):
    if isinstance(value, dict):
        return {"v": _row(value.values())}
    if isinstance(value, list):
        return {"v": [_cell(each) for each in value]}
    if isinstance(value, datetime):
        value = (value - datetime(1970, 1, 1)) // timedelta(microseconds=1)
    return {"v": None if value is None else str(value)}


def _row(values):
    return {"f": [_cell(value) for value in values]}


class BigQuery:
    """One table, partitioned by the day of writing. Results come two rows a page."""

    def __init__(self, server):
        self.queries = []
        self._jobs, self._results = {}, {}
        self._database = connect()
        self._database.execute(f"create table export ({_COLUMNS})")
        root = "/bigquery/v2/projects/*"
        server.route(f"{root}/tables/*", self._describe_table)
        server.route(f"{root}/jobs", self._insert_job)
        server.route(f"{root}/jobs/*", lambda request: self._jobs[request.path.split("/")[-1]])
        server.route(f"{root}/queries/*", self.page)

    def insert(self, **row):
        cells = ", ".join(
            f"{literal(json.dumps(value))}::json as {name}"
            if isinstance(value, dict | list)
            else f"{literal(value)} as {name}"
            for name, value in row.items()
        )
        day = f"{literal(row['export_time'])}::timestamp::date"
        self._database.execute(
            f"insert into export by name select {cells}, {day} as _PARTITIONTIME"
        )

    def _run(self, query):
        cursor = self._database.execute(query)
        schema = {"fields": [_field(*column[:2]) for column in cursor.description]}
        return schema, [_row(values) for values in cursor.fetchall()]

    def _describe_table(self, request):
        schema, _ = self._run("select * exclude (_PARTITIONTIME) from export")
        names = dict(
            zip(["projectId", "datasetId", "tableId"], request.path.split("/")[4::2], strict=True)
        )
        return {"tableReference": names, "schema": schema, "timePartitioning": {"type": "DAY"}}

    def _insert_job(self, request):
        job = {**request.json, "status": {"state": "DONE"}}
        job_id, config = job["jobReference"]["jobId"], job["configuration"]["query"]
        self._jobs[job_id] = job
        if int(config["maximumBytesBilled"]) < BYTES_PER_QUERY:
            error = {"reason": "bytesBilledLimitExceeded", "message": "Query exceeded limit"}
            job["status"] |= {"errorResult": error, "errors": [error]}
            return job
        query = re.sub(r"from `.*`", "from export", config["query"])
        values = {
            each["name"]: each["parameterValue"]["value"] for each in config["queryParameters"]
        }
        for name, value in values.items():
            query = query.replace(f"@{name}", literal(value))
        self.queries.append(query)
        self._results[job_id] = self._run(sqlglot.transpile(query, "bigquery", "duckdb")[0])
        job["statistics"] = {"query": {"totalBytesBilled": str(BYTES_PER_QUERY)}}
        return job

    def page(self, request):
        job_id = request.path.split("/")[-1]
        schema, rows = self._results[job_id]
        reply = {"jobReference": self._jobs[job_id]["jobReference"], "jobComplete": True}
        reply |= {"schema": schema, "totalRows": str(len(rows))}
        if request.query.get("maxResults") == "0":
            return reply
        page, token = page_of(rows, request.query.get("pageToken"), 2)
        return {**reply, "rows": page, **({"pageToken": token} if token else {})}
