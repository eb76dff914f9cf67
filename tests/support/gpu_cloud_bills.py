"""Made-up exports of GPU clouds, in their documented layouts."""

from support.scenario import DAY, iso

MAPPING = """
[mappings.acme]
#files = "costs*"
constants = { provider = "Acme", currency = "EUR", gpu_model = "H100", team = "platform" }
tags = { team = "Project" }
[mappings.acme.columns]
started_at = "Date"
resource_id = "VM"
description = "Product"
gpu_hours = "Quantity"
cost = "Amount"
"""
_DAY = {"Date": "2026-03-02", "VM": "vm-1", "Project": "vision"}
MAPPED_ROWS = [
    {**_DAY, "Product": "GPU", "Quantity": "48", "Amount": "120"},
    {**_DAY, "Product": "vCPU", "Quantity": "384", "Amount": "12"},
    {**_DAY, "Product": "Storage", "Quantity": "500", "Amount": "3", "Project": ""},
]

MODAL = [
    {
        "Object ID": app,
        "Description": "embed-8x",
        "Environment": "main",
        "Interval Start": "2026-03-02T00:00:00",
        "Resource": resource,
        "Cost": cost,
        "Tags": '{"team": "search"}',
    }
    for app, resource, cost in [
        ("ap-1", "H100", "90"),
        ("ap-1", "L4", "20"),
        ("ap-1", "CPU", "11"),
        ("ap-2", "Memory", "2"),
    ]
]
RUNPOD = [
    {"amount": 18, "podId": "pod1", "time": iso(0), "timeBilledMs": 21_600_000},
    {"amount": 0.5, "podId": "pod1", "time": iso(DAY), "timeBilledMs": 0},
]
RUNPOD_V2 = {
    "records": [
        {
            "podId": "pod1",
            "startTime": iso(start),
            "endTime": iso(start + DAY),
            "totalAmount": gpu + disk,
            "gpuAmount": gpu,
            "cpuAmount": 0,
            "diskAmount": disk,
        }
        for start, gpu, disk in [(0, 18, 0), (DAY, 0, 0.5)]
    ],
    "metadata": {"totals": {"totalAmount": 18.5}},
}
_TWO_DAYS = {"start": 1772409600, "end": 1772496000}
VAST = {
    "success": True,
    "next_token": None,
    "results": [
        {
            **_TWO_DAYS,
            "type": "instance",
            "source": "instance-7",
            "amount": 13.25,
            "metadata": {"label": "trainer"},
            "items": [
                {"type": "gpu", "description": "30.000 hours at $0.400/hour", "amount": 12},
                {"type": "disk", "description": "disk", "amount": 1.25},
            ],
        },
        {**_TWO_DAYS, "type": "volume", "source": "volume-9", "amount": 2.5, "items": []},
    ],
}
TOGETHER = {
    "currency": "USD",
    "data": [
        {
            "start_time": iso(0),
            "end_time": iso(DAY),
            "line_items": [
                {
                    "product_name": name,
                    "quantity": quantity,
                    "cost": cost,
                    "pricing_dimensions": {},
                    "attributes": {"project_id": "p1"},
                }
                for name, quantity, cost in [
                    ("GPU Clusters", "16", "40"),
                    ("Serverless Inference - Input Tokens", "3000000000", "1.5"),
                ]
            ],
        }
    ],
}
COST_EXPLORER = """\ufeff"Instance type","p4d.24xlarge($)","No instance type($)","Total costs($)"
"Instance type total","24","2","26"
"2026-03-02","8","2","10"
"2026-03-03","16","","16"
"""


def coreweave_line(start=0, **cells):
    """One hour of 16 H100s, in the view by location."""
    return {
        "BillingAccountId": "org",
        "ChargePeriodStart": iso(start),
        "ChargePeriodEnd": iso(start + 60),
        "ConsumedQuantity": 16,
        "PricingCategory": None,
        "PricingQuantity": 16,
        "PricingUnit": "GPU-Hours",
        "ProviderName": "CoreWeave",
        "AvailabilityZone": "us-east-04a",
        "SkuId": "gd-8xh100ib-i128",
        "x_ClusterName": "training",
        "x_ProductFamily": "GPU Compute",
        **cells,
    }
