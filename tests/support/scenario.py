"""Writes a small case as ordinary files, and runs them through ingest and build.

Times are minutes after midnight UTC on 2 March 2026.
"""

import csv
import io
import json
import subprocess
import sys
from collections import defaultdict
from contextlib import chdir, redirect_stderr, redirect_stdout
from datetime import datetime, timedelta
from unittest.mock import patch

import pytest

from gpuledger.collectors.collector import Batch, Rows
from gpuledger.collectors.parsing.reader import ReadOptions
from gpuledger.models.settings import load_settings
from gpuledger.models.stored import STORED_TABLES
from gpuledger.pipelines.cli import main
from gpuledger.pipelines.ingest.collect import collect
from gpuledger.pipelines.ingest.load import ingest, store_batch
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.pipelines.transform.build import build
from support.model_runs import model_runner

DAY = 24 * 60


def moment(minute):
    return datetime(2026, 3, 2) + timedelta(minutes=minute)


def iso(minute):
    return None if minute is None else f"{moment(minute).isoformat()}Z"


def as_csv(rows, **dialect):
    out = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(out, columns, **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def cur_line(start=0, end=None, cost="8", tags=None, **cells):
    """One hour of an 8-GPU machine in CUR 2.0, unless told otherwise."""
    short_names = {
        "type": "line_item_line_item_type",
        "usage_type": "line_item_usage_type",
        "resource": "line_item_resource_id",
        "amount": "line_item_usage_amount",
        "payer": "bill_payer_account_id",
        "invoice": "bill_invoice_id",
        "period": "bill_billing_period_start_date",
    }
    end = start + 60 if end is None else end
    cells = {
        "period": "2026-03-01T00:00:00Z",
        "payer": "012345678901",
        "type": "Usage",
        "usage_type": "BoxUsage:p4d.24xlarge",
        "resource": "i-1",
        "amount": (end - start) / 60,
        **cells,
    }
    return {
        "line_item_usage_start_date": iso(start),
        "line_item_usage_end_date": iso(end),
        "line_item_currency_code": "USD",
        "line_item_unblended_cost": cost,
        "resource_tags": json.dumps({"user_name": "node"} if tags is None else tags),
        **{short_names.get(name, name): value for name, value in cells.items()},
    }


def focus_line(start=0, end=60, **cells):
    return {
        "BillingPeriodStart": "2026-03-01T00:00:00Z",
        "ChargePeriodStart": iso(start),
        "ChargePeriodEnd": iso(end),
        "ProviderName": "AWS",
        "ChargeCategory": "Usage",
        "ChargeDescription": "$1.006 per On Demand Linux g5.xlarge Instance Hour",
        "ResourceId": "i-1",
        "ConsumedQuantity": (end - start) / 60,
        "ConsumedUnit": "Hours",
        "BillingCurrency": "USD",
        "BilledCost": "1.006",
        "EffectiveCost": "1.006",
        **cells,
    }


class Messages(Progress):
    def __init__(self):
        self.notes, self.warnings = [], []

    def note(self, message):
        self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)

    def has(self, text):
        return any(text in message for message in self.notes + self.warnings)


class Inputs:
    """Rows for the files that are to be written."""

    def __init__(self):
        self._rows = defaultdict(list)

    def add(self, file_name, *rows):
        self._rows[file_name] += rows

    def machine(self, hours, gpus=1, host="node", start=0, **cells):
        """Billed at 60 per GPU-hour, so that a cost reads as GPU-minutes."""
        for begin in range(start, start + 60 * hours, 60):
            row = {"provider": "cloud", "resource_id": host, "cost": 60 * gpus, "currency": "USD"}
            times = {"started_at": iso(begin), "ended_at": iso(begin + 60)}
            self.add("costs.csv", {**row, **times, "gpu_count": gpus, **cells})

    def run(self, run_id, start, end, outcome="completed", host="node", checkpoint=None, **cells):
        if "gpu_count" not in cells:
            cells.setdefault("gpu_indices", "0")
        row = {"run_id": run_id, "host": host, "started_at": iso(start), "ended_at": iso(end)}
        self.add(
            "runs.csv", {**row, "outcome": outcome, "last_checkpoint_at": iso(checkpoint), **cells}
        )

    def job(self, job_id, start, end, state="COMPLETED", gpus=1, nodes="node", **cells):
        self.add(
            "sacct.txt",
            {
                "JobID": job_id,
                "User": f"user{job_id}",
                "Account": "research",
                "State": state,
                "Start": moment(start).isoformat(),
                "End": "Unknown" if state == "RUNNING" else moment(end).isoformat(),
                "ElapsedRaw": round((end - start) * 60),
                "AllocTRES": f"cpu=8,gres/gpu={gpus}",
                "NodeList": nodes,
                "JobName": "train",
                **cells,
            },
        )

    def samples(self, start, end, util, gpus=(0,), host="node", every=1, **cells):
        minute = start
        while minute < end:
            for gpu in gpus:
                row = {"ts": iso(minute), "host": host, "gpu_index": gpu, "util_pct": util}
                self.add("samples.csv", {**row, **cells})
            minute += every


class Queries:
    """Short ways to ask, for a class that has `rows`."""

    def value(self, query):
        ((value,),) = self.rows(query)
        return value

    def totals(self, by="category", where="true", of="cost"):
        """Sums from the ledger, to six places, keyed by one column or a tuple of them."""
        rows = self.rows(f"select {by}, sum({of}) from ledger where {where} group by all")
        return {
            (row[0] if len(row) == 2 else row[:-1]): None
            if row[-1] is None
            else round(float(row[-1]), 6)
            for row in rows
        }

    def minutes(self, by="reason", where="true"):
        return self.totals(by, where, of="gpu_hours * 60")


class Scenario(Inputs, Queries):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder / "exports"
        self.folder.mkdir(parents=True)
        self.home = Home.at(folder / "home")
        self.messages = Messages()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = as_csv(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def settings(self, text):
        self.home.folder.mkdir(exist_ok=True)
        self.home.own_settings_file.write_text(text)

    def write_rows(self):
        for name, rows in self._rows.items():
            self.write(name, as_csv(rows, delimiter="|" if name.endswith(".txt") else ","))

    def ingest(self, *paths, mode="auto", **options):
        self.write_rows()
        return ingest(
            self.home, paths or [self.folder], ReadOptions(**options), mode, self.messages
        )

    def collect(self, name, now=None):
        """Pulls one source of the settings, and raises what made it fail."""
        source = load_settings(self.home.settings_file).sources[name]
        outcome = collect(self.home, name, source, self.messages, now)
        if outcome.error:
            raise outcome.error
        return outcome.loaded

    def store(self, source_format, **tables):
        """Typed rows, as a collector gives them, under their tables' names."""
        rows = {table: tables[table.name] for table in STORED_TABLES if table.name in tables}
        batch = Batch(rows=Rows(source_format, source_format, rows))
        store_batch(self.home, batch, self.messages, {})

    def build(self, full=False):
        return build(self.home, self.messages, full)

    def analyze(self, *paths, **options):
        self.ingest(*paths, **options)
        self.build()
        return self

    def rows(self, query):
        with open_warehouse(self.home) as warehouse:
            return warehouse.execute(query).fetchall()

    def model(self, name, columns, rest="order by all"):
        """A model's rows from what is stored, with no build. Samples are not sliced."""
        return model_runner()(name, columns, rest, home=self.home)

    def stored_state(self):
        files = [*self.home.data.rglob("*.*"), *self.home.folder.glob("*.duckdb")]
        return {path: path.read_bytes() for path in files}

    def command(self, *arguments):
        """As `cli`, but in this process, which saves seconds of imports."""
        self.write_rows()
        argv = ["gpuledger", *map(str, arguments), "--home", str(self.home.folder)]
        with (
            patch.object(sys, "argv", argv),
            patch.object(sys, "excepthook"),  # typer replaces it
            chdir(self.folder.parent),
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            pytest.raises(SystemExit) as ending,
        ):
            main()
        code = ending.value.code or 0
        if isinstance(code, str):
            print(code, file=stderr)
            code = 1
        return subprocess.CompletedProcess(argv, code, stdout.getvalue(), stderr.getvalue())

    def cli(self, *arguments, **options):
        self.write_rows()
        command = [sys.executable, "-m", "gpuledger.pipelines.cli", *map(str, arguments)]
        return subprocess.run(
            [*command, "--home", str(self.home.folder)],
            capture_output=True,
            text=True,
            cwd=self.folder.parent,
            timeout=300,
            **options,
        )


def build_fleet(folder, module):
    """One build of many cases: those that the module's `add_*` functions add, each on own hosts."""
    fleet = Scenario(folder)
    for name, add in module.items():
        if name.startswith("add_"):
            add(fleet)
    return fleet.analyze()


def on(*hosts):
    """A condition on the ledger."""
    return f"host in {list(hosts)}"
