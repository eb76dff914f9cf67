"""Polls EC2 for GPU machines, spot interruptions and Capacity Blocks."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import TypeAdapter

from gpuledger.collectors.clients import http
from gpuledger.collectors.clients.aws import AwsAccount, as_stored_time, aws_errors
from gpuledger.collectors.clients.failures import Failures, well_formed
from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.inventory.ec2_types import gpu_types
from gpuledger.models.database import Row
from gpuledger.models.schema import Table
from gpuledger.models.settings.sources import AwsInventorySource
from gpuledger.models.stored.capacity_blocks import CAPACITY_BLOCKS
from gpuledger.models.stored.hosts import INSTANCE_RECORDS, SPOT_INTERRUPTIONS

_PURCHASE_OPTIONS = {"spot": "spot", "capacity-block": "committed"}
_INTERRUPTED = {"Server.SpotInstanceTermination", "Server.SpotInstanceShutdown"}
_TRANSITION_TIME = re.compile(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)")
_GPU_FAMILY = re.compile(r"(p|g|gr)\d")
_NEVER_BOUGHT = ("payment-failed", "failed", "cancelled")
_IDS = TypeAdapter(list[str])
_TRAIL_REACH = timedelta(days=90)
_TRAIL_DELAY = timedelta(hours=1)
_TRAIL_PAUSE_SECONDS = 0.5  # it allows two calls a second


def _pull(source: AwsInventorySource, pull: Pull) -> Iterator[Batch]:
    """The cursor holds, for each account and region, up to when CloudTrail was read."""
    cursor = dict(pull.cursor or {})
    failures = Failures()
    machines: list[Row] = []
    interruptions: list[Row] = []
    blocks: list[Row] = []
    for access in source.accounts():
        account = AwsAccount(access)
        with failures.kept():
            for region in source.regions or [account.region]:
                place = f"{region} ({access.role_arn or access.profile or 'default credentials'})"
                ec2 = account.client("ec2", region)
                with failures.kept():
                    listed, taken = _machines_in(ec2, region, place, pull.now)
                    machines += listed
                    interruptions += taken
                with failures.kept():
                    blocks += _capacity_blocks(ec2, place)
                if source.cloudtrail:
                    with failures.kept():
                        trail = account.client("cloudtrail", region)
                        interruptions += _evictions(trail, place, cursor.get(place), pull.now)
                        cursor[place] = pull.now.isoformat()
    tables: dict[Table, list[Row]] = {
        INSTANCE_RECORDS: machines,
        SPOT_INTERRUPTIONS: interruptions,
        CAPACITY_BLOCKS: blocks,
    }
    found = {table: rows for table, rows in tables.items() if rows}
    yield Batch(
        rows=Rows("aws_inventory", "AWS inventory", found) if found else None, cursor=cursor
    )
    failures.raise_any()


def _machines_in(ec2: Any, region: str, place: str, now: datetime) -> tuple[list[Row], list[Row]]:
    """The GPU machines, and the interruptions that their states show."""
    machines, interruptions = [], []
    with well_formed(f"the instances of {place}"):
        for owner, instance, gpus in _gpu_instances(ec2, place):
            machine = _machine(instance, now)
            machines.append({**machine, **gpus, "account": owner, "region": region})
            interruptions += _interruption(instance, machine)
    return machines, interruptions


def _gpu_instances(ec2: Any, place: str) -> Iterator[tuple[str, Row, Row]]:
    # EKS Auto Mode's machines may be hidden. Older versions of boto3 cannot ask for them.
    accepted = ec2.meta.service_model.operation_model("DescribeInstances").input_shape.members
    hidden = dict.fromkeys({"IncludeManagedResources"} & accepted.keys(), True)
    with aws_errors("ec2:DescribeInstances", f"the instances of {place}"):
        pages = ec2.get_paginator("describe_instances").paginate(
            **hidden, PaginationConfig={"PageSize": 1000}
        )
        listed = [
            (reservation["OwnerId"], instance)
            for reservation in pages.search("Reservations[]")
            for instance in reservation["Instances"]
        ]
    names = sorted(
        {each["InstanceType"] for _, each in listed if _GPU_FAMILY.match(each["InstanceType"])}
    )
    types = gpu_types(ec2, place, names) if names else {}
    for owner, instance in listed:
        if instance["InstanceType"] in names:
            yield owner, instance, types.get(instance["InstanceType"], {})


def _machine(instance: Row, now: datetime) -> Row:
    is_running = instance["State"]["Name"] == "running"
    stopped = _TRANSITION_TIME.search(instance.get("StateTransitionReason") or "")
    tags = {tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", [])}
    names = (instance.get("PrivateDnsName"), instance.get("PrivateIpAddress"))
    return {
        "provider": "aws",
        "resource_id": instance["InstanceId"],
        "instance_type": instance["InstanceType"],
        "purchase_option": _PURCHASE_OPTIONS.get(
            instance.get("InstanceLifecycle", ""), "on_demand"
        ),
        "host_names": [name for name in names if name],
        "tags": json.dumps(tags, sort_keys=True),
        "is_running": is_running,
        "launched_at": as_stored_time(instance["LaunchTime"]),
        "stopped_at": datetime.fromisoformat(stopped[1]) if stopped and not is_running else None,
        "observed_at": now,
    }


def _interruption(instance: Row, machine: Row) -> list[Row]:
    """Empty if the stop time is unknown, since the interruption then matches no attempt."""
    if instance.get("StateReason", {}).get("Code") in _INTERRUPTED and machine["stopped_at"]:
        return [_taken(instance["InstanceId"], machine["stopped_at"])]
    return []


def _taken(instance_id: str, moment: datetime) -> Row:
    return {"provider": "aws", "resource_id": instance_id, "interrupted_at": moment}


def _evictions(trail: Any, place: str, read_until: str | None, now: datetime) -> list[Row]:
    """EC2 lists a terminated machine for about an hour. CloudTrail remembers for 90 days."""
    start = now - _TRAIL_REACH
    if read_until:
        start = max(start, min(now, datetime.fromisoformat(read_until)) - _TRAIL_DELAY)
    with aws_errors("cloudtrail:LookupEvents", f"the spot interruptions of {place}"):
        pages = trail.get_paginator("lookup_events").paginate(
            LookupAttributes=[{"AttributeKey": "EventName", "AttributeValue": "BidEvictedEvent"}],
            StartTime=start.replace(tzinfo=UTC),
            EndTime=now.replace(tzinfo=UTC),
        )
        found = []
        for page in pages:
            for event in page.get("Events", []):
                details = json.loads(event["CloudTrailEvent"]).get("serviceEventDetails") or {}
                moment = as_stored_time(event["EventTime"])
                ids = _IDS.validate_python(details.get("instanceIdSet", []))
                found += [_taken(each, moment) for each in ids]
            if page.get("NextToken"):
                http.sleep(_TRAIL_PAUSE_SECONDS)
        return found


def _capacity_blocks(ec2: Any, place: str) -> list[Row]:
    with aws_errors("ec2:DescribeCapacityReservations", f"the Capacity Blocks of {place}"):
        pages = ec2.get_paginator("describe_capacity_reservations").paginate()
        return [
            {
                "reservation_id": block["CapacityReservationId"],
                "instance_type": block["InstanceType"],
                "instance_count": count,
                "started_at": as_stored_time(block["StartDate"]),
                "ended_at": as_stored_time(block["EndDate"]),
            }
            for block in pages.search("CapacityReservations[?ReservationType == 'capacity-block']")
            if block and (count := _block_size(block))
        ]


def _block_size(block: Row) -> int:
    """A block has no machines before it starts and after it ends, but a tag keeps its size."""
    if block.get("State") in _NEVER_BOUGHT:
        return 0
    tags = {tag["Key"]: tag.get("Value", "") for tag in block.get("Tags", [])}
    requested = tags.get("aws:ec2capacityreservation:incrementalRequestedQuantity", "")
    return block.get("TotalInstanceCount") or (int(requested) if requested.isdecimal() else 0)


COLLECTORS = (Collector(AwsInventorySource, _pull),)
