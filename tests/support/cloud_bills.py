"""Made-up lines of Google Cloud's and Azure's exports, in their documented layouts."""

import json

from support.scenario import moment

A100 = "Nvidia Tesla A100 GPU running in Americas"
AZURE_VMS = "/subscriptions/s1/resourceGroups/ml/providers/Microsoft.Compute/virtualMachines"


def gcp_time(minute):
    return f"{moment(minute)} UTC"


def pairs(values):
    return [{"key": key, "value": value} for key, value in values.items()]


def gcp_line(start=0, sku=A100, cost=6, amount=2, vm="node", credits=None, system=None, **cells):
    """One hour of the two GPUs of an a2-highgpu-2g, unless told otherwise."""
    system = {"machine_spec": "a2-highgpu-2g", **(system or {})} if vm else {}
    path = "//compute.googleapis.com/projects/1/zones/us-central1-a/instances"
    return {
        "billing_account_id": "000000-AAAAAA-000000",
        "service": {"description": "Compute Engine"},
        "sku": {"description": sku},
        "usage_start_time": gcp_time(start),
        "usage_end_time": gcp_time(start + 60),
        "export_time": gcp_time(start + 300),
        "project": {"id": "ml", "labels": pairs({"team": "platform"})},
        "labels": [],
        "system_labels": pairs({f"compute.googleapis.com/{k}": v for k, v in system.items()}),
        "location": {"region": "us-central1"},
        "resource": {"name": vm, "global_name": vm and f"{path}/id-{vm}"},
        "cost": cost,
        "currency": "USD",
        "usage": {"amount_in_pricing_units": amount, "pricing_unit": cells.pop("unit", "hour")},
        "credits": [{"type": name, "amount": value} for name, value in (credits or {}).items()],
        "invoice": {"month": cells.pop("month", "202603")},
        "cost_type": "regular",
        **cells,
    }


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def azure_line(cost="48", **cells):
    """One day of a machine with one A100, unless told otherwise."""
    return {
        "BillingAccountId": "1",
        "SubscriptionId": "s1",
        "Date": "03/02/2026",
        "MeterCategory": "Virtual Machines",
        "MeterName": "NC24ads A100 v4",
        "ResourceId": f"{AZURE_VMS}/node",
        "AdditionalInfo": '{"ServiceType": "Standard_NC24ads_A100_v4"}',
        "ChargeType": "Usage",
        "PricingModel": "OnDemand",
        "Quantity": 24,
        "UnitOfMeasure": "1 Hour",
        "BillingCurrency": "EUR",
        "Cost": cost,
        **cells,
    }
