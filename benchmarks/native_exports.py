"""Simulated nvidia-smi logs, AWS bills and Slurm accounting, of any size."""

import base64
import gzip
import json
import random
from datetime import UTC, datetime
from itertools import groupby, islice
from pathlib import Path

import polars as pl
from fleet import FIRST_DAY, Fleet

_START = datetime.combine(FIRST_DAY, datetime.min.time())


def write_smi_logs(fleet: Fleet, folder: Path) -> None:
    """One log for each host, as the command in docs/sources.md writes it."""
    for day in range(fleet.days):
        for (host,), samples in fleet.samples(day).group_by("host"):
            uuid = pl.format("GPU-5a1c0f3e-77b2-4d09-91e4-00{}{}", pl.lit(host), "gpu_index")
            cells = {
                "timestamp": pl.col("ts").dt.to_string("%Y/%m/%d %H:%M:%S%.3f"),
                "index": pl.col("gpu_index"),
                "uuid": uuid,
                "name": pl.lit("NVIDIA A100-SXM4-80GB"),
                "utilization.gpu [%]": pl.format("{} %", "util_pct"),
                "memory.used [MiB]": pl.format("{} MiB", "mem_used_mib"),
                "memory.total [MiB]": pl.format("{} MiB", "mem_total_mib"),
                "power.draw [W]": pl.format("{}.{} W", "power_w", pl.row_index().hash() % 90 + 10),
            }
            line = pl.concat_str(cells.values(), separator=", ").alias(", ".join(cells))
            with (folder / f"{host}.csv").open("ab") as log:
                samples.sort("ts", "gpu_index").select(line).write_csv(
                    log, include_header=day == 0, quote_style="never"
                )


def write_hourly_smi_logs(files: int, folder: Path) -> None:
    """A log for each host and hour, as from a logger that cron starts again."""
    write_smi_logs(Fleet(-(-files // 24) * 8, 1), folder)
    for log in sorted(folder.glob("*.csv")):
        header, *lines = log.read_text().splitlines(keepends=True)
        log.unlink()
        (folder / log.stem).mkdir()
        for hour, rows in islice(groupby(lines, lambda line: line[11:13]), files):
            (folder / log.stem / f"{hour}.csv").write_text(header + "".join(rows))
            files -= 1


def write_cur(lines: int, folder: Path) -> None:
    """A month of hourly lines in the columns of a legacy report. A tenth are for GPU machines."""
    row = pl.row_index().cast(pl.Int64)
    resource, hour = row // 720, row % 720
    is_gpu, is_covered = resource % 10 == 0, resource % 7 == 0
    machine = pl.when(is_gpu).then(pl.lit("p4d.24xlarge")).otherwise(pl.lit("m6i.2xlarge"))
    cost = pl.format("{}.{}", resource % 33, row.hash() % 9 * 10**9 // 7 + 10**9 + hour)
    account = (resource % 20 + 111_122_223_333).cast(pl.String)

    def at(hours: pl.Expr) -> pl.Expr:
        return (pl.lit(_START) + pl.duration(hours=hours)).dt.to_string("%Y-%m-%dT%H:%M:%SZ")

    def covered(value: pl.Expr | str, otherwise: str | None = None) -> pl.Expr:
        value = pl.lit(value) if isinstance(value, str) else value
        return pl.when(is_covered).then(value).otherwise(pl.lit(otherwise))

    cells: dict[str, pl.Expr | str | None] = {
        "identity/LineItemId": pl.format("{}{}", resource.hash(1), resource.hash(2)),
        "identity/TimeInterval": pl.format("{}/{}", at(hour), at(hour + 1)),
        "bill/InvoiceId": "2081234567",
        "bill/InvoicingEntity": "Amazon Web Services, Inc.",
        "bill/BillingEntity": "AWS",
        "bill/BillType": "Anniversary",
        "bill/PayerAccountId": "111122223333",
        "bill/BillingPeriodStartDate": "2025-03-01T00:00:00Z",
        "bill/BillingPeriodEndDate": "2025-04-01T00:00:00Z",
        "lineItem/UsageAccountId": account,
        "lineItem/LineItemType": covered("SavingsPlanCoveredUsage", "Usage"),
        "lineItem/UsageStartDate": at(hour),
        "lineItem/UsageEndDate": at(hour + 1),
        "lineItem/ProductCode": "AmazonEC2",
        "lineItem/UsageType": pl.format("BoxUsage:{}", machine),
        "lineItem/Operation": "RunInstances",
        "lineItem/AvailabilityZone": "us-east-1a",
        "lineItem/ResourceId": pl.format("i-0{}", resource + 10**15),
        "lineItem/UsageAmount": "1.0000000000",
        "lineItem/CurrencyCode": "USD",
        "lineItem/UnblendedRate": cost,
        "lineItem/UnblendedCost": cost,
        "lineItem/BlendedRate": cost,
        "lineItem/BlendedCost": cost,
        "lineItem/LineItemDescription": pl.format("On Demand Linux {} Instance Hour", machine),
        "lineItem/LegalEntity": "Amazon Web Services, Inc.",
        "product/ProductName": "Amazon Elastic Compute Cloud",
        "product/instanceType": machine,
        "product/location": "US East (N. Virginia)",
        "product/operatingSystem": "Linux",
        "product/productFamily": "Compute Instance",
        "product/region": "us-east-1",
        "product/regionCode": "us-east-1",
        "product/servicecode": "AmazonEC2",
        "product/sku": "H7NGEAC6UEHNTKSJ",
        "pricing/RateCode": "H7NGEAC6UEHNTKSJ.JRTCKXETXF.6YS6EN2CT7",
        "pricing/RateId": "98765432101",
        "pricing/publicOnDemandCost": cost,
        "pricing/publicOnDemandRate": cost,
        "pricing/term": "OnDemand",
        "pricing/unit": "Hrs",
        "savingsPlan/SavingsPlanARN": covered("arn:aws:savingsplans::111122223333:savingsplan/a"),
        "savingsPlan/SavingsPlanEffectiveCost": covered(cost),
        "resourceTags/user:team": pl.format("team{}", resource % 12),
        "resourceTags/user:Name": pl.format("node{}", resource),
    }
    empty = {
        "lineItem": "TaxType NormalizationFactor NetUnblendedCost NetUnblendedRate",
        "product": "PurchaseOption",
        "reservation": "ReservationARN EffectiveCost UnusedRecurringFee TotalReservedUnits "
        "UnusedAmortizedUpfrontFeeForBillingPeriod",
        "savingsPlan": "TotalCommitmentToDate UsedCommitment",
    }
    cells |= {f"{group}/{name}": None for group, names in empty.items() for name in names.split()}
    columns = {
        name: cell if isinstance(cell, pl.Expr) else pl.lit(cell, pl.String)
        for name, cell in cells.items()
    }
    pl.LazyFrame({"n": range(lines)}).select(**columns).sink_csv(folder / "cur.csv")


def write_slurm_jobs(jobs: int, folder: Path) -> None:
    """A month of one-node jobs, each with a Jobstats summary, as `sacct -X -P` lists them."""
    rng = random.Random(1)
    free_at_s = [int(_START.replace(tzinfo=UTC).timestamp())] * max(1, jobs // 400)
    records = []
    for number in range(jobs):
        node, gpus = number % len(free_at_s), rng.choice((1, 1, 1, 2, 4))
        user, seconds = rng.randrange(300), 120 + int(rng.expovariate(1 / 5500))
        start_s = free_at_s[node] + rng.randrange(600)
        free_at_s[node] = start_s + seconds
        records.append(
            {
                **dict.fromkeys(("JobID", "JobIDRaw"), 1000 + number),
                **{"User": f"user{user}", "Cluster": "main", "Account": f"lab{user % 25}"},
                **{"Partition": "gpu", "CPUTimeRAW": 8 * seconds, "ElapsedRaw": seconds},
                **{"TimelimitRaw": 2880, "NNodes": 1, "NCPUS": 8},
                "AllocTRES": f"billing=8,cpu=8,gres/gpu={gpus},mem=64G,node=1",
                **dict.fromkeys(("Submit", "Eligible"), start_s - 60),
                **{"Start": start_s, "End": start_s + seconds, "QOS": "normal"},
                "State": rng.choices(("COMPLETED", "FAILED", "TIMEOUT"), (85, 10, 5))[0],
                "AdminComment": _jobstats(f"node{node}", gpus, seconds, rng),
                **{"JobName": f"train{number % 40}", "NodeList": f"node{node}"},
            }
        )
    pl.DataFrame(records).write_csv(folder / "sacct.txt", separator="|", quote_style="never")


def _jobstats(host: str, gpus: int, seconds: int, rng: random.Random) -> str:
    level = rng.choices((0, 15, 55, 90), (4, 10, 26, 60))[0]
    node = {
        **{"cpus": 8, "total_time": 3.5 * seconds, "total_memory": 64 << 30},
        "used_memory": rng.randrange(64 << 30),
        "gpu_total_memory": dict.fromkeys(range(gpus), 80 << 30),
        "gpu_used_memory": {gpu: rng.randrange(80 << 30) for gpu in range(gpus)},
        "gpu_utilization": {gpu: round(level * rng.uniform(0.9, 1.1), 1) for gpu in range(gpus)},
    }
    summary = {"gpus": gpus, "nodes": {host: node}, "total_time": seconds}
    packed = gzip.compress(json.dumps(summary, separators=(",", ":")).encode())
    return f"JS1:{base64.b64encode(packed).decode()}"
