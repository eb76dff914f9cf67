"""The EC2 instance types that have GPUs."""

from typing import Any

from gpuledger.collectors.clients.aws import aws_errors
from gpuledger.models.database import Row


def gpu_types(ec2: Any, place: str, names: list[str] | None = None) -> dict[str, Row]:
    """`gpu_model` and `gpu_count` by type: of these types, or of all that the region offers."""
    # Uses a filter, since one retired name in `InstanceTypes` fails the whole call.
    wanted = {"Filters": [{"Name": "instance-type", "Values": names}]} if names else {}
    with aws_errors("ec2:DescribeInstanceTypes", f"the instance types of {place}"):
        pages = ec2.get_paginator("describe_instance_types").paginate(**wanted)
        return {
            kind["InstanceType"]: _describe(kind["GpuInfo"]["Gpus"])
            for kind in pages.search("InstanceTypes[?GpuInfo.Gpus]")
        }


def _describe(gpus: list[Row]) -> Row:
    count = sum(_count(gpu) for gpu in gpus)
    return {"gpu_model": gpus[0].get("Name"), "gpu_count": count or None}


def _count(gpu: Row) -> float:
    """EC2 gives a fractional GPU a Count of 0."""
    share = gpu.get("GpuPartitionSize") or 1
    return float(share * gpu.get("LogicalGpuCount", 1) if share < 1 else gpu.get("Count", 0))
