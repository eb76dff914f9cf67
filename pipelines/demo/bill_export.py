"""A simulated fleet's bills: AWS CUR 2.0 files, and a plain costs file in euros."""

import csv
import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from gpuledger.pipelines.demo.run_exports import write_csv
from gpuledger.pipelines.demo.world import DAY, HOUR, PLAN_RATE, Fleet, Machine, hours_of

_ACCOUNT = "012345678901"
_PLAN = f"arn:aws:savingsplans::{_ACCOUNT}:savingsplan/simulated"
_COLUMNS = {
    "period": "bill_billing_period_start_date",
    "payer": "bill_payer_account_id",
    "account": "line_item_usage_account_id",
    "type": "line_item_line_item_type",
    "start": "line_item_usage_start_date",
    "end": "line_item_usage_end_date",
    "product": "line_item_product_code",
    "usage_type": "line_item_usage_type",
    "resource": "line_item_resource_id",
    "amount": "line_item_usage_amount",
    "unit": "pricing_unit",
    "currency": "line_item_currency_code",
    "cost": "line_item_unblended_cost",
    "region": "product_region_code",
    "tags": "resource_tags",
    "plan": "savings_plan_savings_plan_a_r_n",
    "plan_cost": "savings_plan_savings_plan_effective_cost",
    "commitment": "savings_plan_total_commitment_to_date",
    "used": "savings_plan_used_commitment",
    "plan_ends": "savings_plan_end_time",
}
_PLAN_DAYS_LEFT = 45
_TEN_PLACES = Decimal("1e-10")

_Line = tuple[int, int, dict[str, object], Decimal]
"""Start, length, cells, and the line's true effective cost."""


def write_bill(fleet: Fleet, folder: Path) -> Decimal:
    """Returns the bill's true effective cost."""
    by_month = defaultdict(list)
    effective_total = Decimal(0)
    for start, length, cells, effective in _lines(fleet):
        began, ended = fleet.moment(start), fleet.moment(start + length)
        effective_total += effective
        by_month[f"{began:%Y-%m}"].append(
            {
                "period": f"{began:%Y-%m}-01T00:00:00.000Z",
                "payer": _ACCOUNT,
                "account": _ACCOUNT,
                "start": f"{began.isoformat()}.000Z",
                "end": f"{ended.isoformat()}.000Z",
                "product": "AmazonEC2",
                "type": "Usage",
                "currency": "USD",
                "region": "us-east-1",
                **cells,
            }
        )
    folder.mkdir(parents=True)
    for month, rows in by_month.items():
        with gzip.open(folder / f"cur-{month}.csv.gz", "wt", compresslevel=1, newline="") as file:
            writer = csv.DictWriter(file, list(_COLUMNS))
            writer.writerow(_COLUMNS)
            writer.writerows(rows)
    return effective_total


def write_plain_costs(fleet: Fleet, path: Path) -> None:
    """A row for each machine and day at the second provider, which rents by the whole day."""
    rows = [
        {
            "provider": machine.provider,
            "resource_id": machine.resource_id,
            "started_at": f"{fleet.moment(day).isoformat()}Z",
            "ended_at": f"{fleet.moment(day + DAY).isoformat()}Z",
            "cost": 24 * machine.hardware.list_price,
            "currency": "EUR",
            "gpu_count": machine.hardware.gpu_count,
            "gpu_model": machine.hardware.gpu_name,
            "team": machine.team or "",
            "purchase_option": "on-demand",
        }
        for machine in fleet.machines
        if machine.provider != "aws"
        for start, end in machine.up
        for day in range(start, end, DAY)
    ]
    write_csv(path, rows)


def _lines(fleet: Fleet) -> Iterator[_Line]:
    used_by_hour: defaultdict[int, Decimal] = defaultdict(Decimal)
    plan_ends = f"{fleet.moment(fleet.length + _PLAN_DAYS_LEFT * DAY).isoformat()}.000Z"
    for machine in (machine for machine in fleet.machines if machine.provider == "aws"):
        for hour, seconds in (hour for span in machine.up for hour in hours_of(span)):
            for line in _machine_lines(machine, hour, seconds):
                if line[2].get("plan_cost"):
                    used_by_hour[hour] += line[3]
                yield line
    for hour in range(fleet.length // HOUR):
        fee = fleet.plan_per_hour
        used = min(fee, used_by_hour[hour])
        cells = {
            "type": "SavingsPlanRecurringFee",
            "usage_type": "EC2SP:p4de.1yrNoUpfront",
            "plan_ends": plan_ends,
        }
        yield (
            hour * HOUR,
            HOUR,
            {**cells, "plan": _PLAN, "cost": fee, "commitment": fee, "used": used},
            fee - used,
        )
    for day in range(0, fleet.length, DAY):
        for product, usage_type, unit, cost in (
            ("AmazonS3", "TimedStorage-ByteHrs", "GB-Mo", Decimal("184.20")),
            ("AmazonEC2", "BoxUsage:m6g.4xlarge", "Hrs", Decimal("14.784")),
        ):
            cells = {"product": product, "usage_type": usage_type, "unit": unit}
            yield day, DAY, {**cells, "amount": 24, "cost": cost}, cost
        if day == 0 or fleet.moment(day).day == 1:
            for line_type, cost in (("Tax", Decimal("1250.40")), ("Credit", Decimal(-500))):
                yield day, DAY, {"type": line_type, "cost": cost}, cost


def _machine_lines(machine: Machine, hour: int, seconds: int) -> Iterator[_Line]:
    tags = {"user_name": machine.host if machine.has_name_tag else None, "user_team": machine.team}
    common: dict[str, object] = {
        "resource": machine.resource_id,
        "tags": json.dumps({key: value for key, value in tags.items() if value}),
    }
    hours = (Decimal(seconds) / HOUR).quantize(Decimal("1e-6"))
    on_plan = (hours * machine.plan_share_by_hour.get(hour, 0)).quantize(Decimal("1e-6"))
    meter = "SpotUsage" if machine.purchase == "spot" else "BoxUsage"
    compute = {"usage_type": f"{meter}:{machine.hardware.instance_type}", "unit": "Hrs"}
    start = hour * HOUR
    if on_plan:
        on_demand = machine.hardware.list_price * on_plan
        effective = (on_demand * PLAN_RATE).quantize(_TEN_PLACES)
        plan = {**compute, "amount": on_plan, "plan": _PLAN}
        covered = {"type": "SavingsPlanCoveredUsage", "cost": on_demand, "plan_cost": effective}
        yield start, HOUR, {**common, **plan, **covered}, effective
        yield start, HOUR, {**plan, "type": "SavingsPlanNegation", "cost": -on_demand}, Decimal(0)
    if rest := hours - on_plan:
        price = machine.hardware.list_price if on_plan else machine.price_by_hour[hour]
        cost = (price * rest).quantize(_TEN_PLACES)
        yield start, HOUR, {**common, **compute, "amount": rest, "cost": cost}, cost
    gigabytes = 3 * machine.hardware.gpu_count
    transfer = {"usage_type": "DataTransfer-Regional-Bytes", "amount": gigabytes, "unit": "GB"}
    cost = gigabytes * Decimal("0.01")
    yield start, HOUR, {**common, **transfer, "cost": cost}, cost
