"""One whole, valid exchange with each cloud source, for a test to spoil.

Each function gives a source's settings, its replies by name, and the name that a request asks for.
No reply holds a full address, so no spoilt one leads off the stand-in.
"""

import json

from support.aws import action_of, xml
from support.mutation import Document
from support.scenario import as_csv, cur_line, iso

_ROLE = "arn:aws:iam::222222222222:role/reader"
_SECONDS = 1772409600


def _json(tree):
    return Document(tree, json.dumps)


def _ec2(**tree):
    return Document(tree, lambda tree: xml({"Response": tree}))


def _with_json_texts(tree, name, within=None):
    """AWS sends some documents as strings inside its JSON."""

    def as_text(item):
        if within and isinstance(item, dict) and isinstance(item.get(within), dict):
            return {**item, within: json.dumps(item[within])}
        return json.dumps(item) if not within and isinstance(item, dict) else item

    def encode(tree):
        items = tree.get(name)
        return json.dumps({name: [*map(as_text, items)]} if isinstance(items, list) else tree)

    return Document(tree, encode)


def _instance_types():
    gpus = {"gpus": [{"name": "A10G", "count": 1}]}
    return _ec2(instanceTypeSet=[{"instanceType": "g5.xlarge", "gpuInfo": gpus}])


def role_keys(key="ASIAFIRST", expires="2199-01-01T00:00:00Z"):
    keys = {"AccessKeyId": key, "SecretAccessKey": "secret", "SessionToken": "secret"}
    return Document(
        {"AssumeRoleResult": {"Credentials": {**keys, "Expiration": expires}}},
        lambda tree: xml({"AssumeRoleResponse": tree}),
    )


def aws_inventory():
    machine = {
        **{"instanceId": "i-1", "instanceType": "g5.xlarge", "launchTime": iso(0)},
        **{"instanceState": {"name": "terminated"}, "instanceLifecycle": "spot"},
        **{"privateDnsName": "node", "tagSet": [{"key": "team", "value": "ml"}]},
        "reason": "Service initiated (2026-03-02 01:00:00 GMT)",
        "stateReason": {"code": "Server.SpotInstanceTermination"},
    }
    block = {
        **{"capacityReservationId": "cr-1", "instanceType": "p5.48xlarge"},
        **{"startDate": iso(0), "endDate": iso(600)},
        **{"reservationType": "capacity-block", "totalInstanceCount": 2},
    }
    details = {"serviceEventDetails": {"instanceIdSet": ["i-2"]}}
    events = {"Events": [{"EventTime": _SECONDS, "CloudTrailEvent": details}]}
    replies = {
        "AssumeRole": role_keys(),
        "DescribeInstances": _ec2(reservationSet=[{"ownerId": "1", "instancesSet": [machine]}]),
        "DescribeInstanceTypes": _instance_types(),
        "DescribeCapacityReservations": _ec2(capacityReservationSet=[block]),
        "LookupEvents": _with_json_texts(events, "Events", "CloudTrailEvent"),
    }
    return f'role_arn = "{_ROLE}"', replies, action_of


def aws_prices():
    terms = {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": "1.006"}}}}}}
    offer = {"product": {"attributes": {"instanceType": "g5.xlarge"}}, "terms": terms}
    change = {"instanceType": "g5.xlarge", "availabilityZone": "a", "timestamp": iso(0)}
    replies = {
        "DescribeInstanceTypes": _instance_types(),
        "GetProducts": _with_json_texts({"PriceList": [offer]}, "PriceList"),
        "DescribeSpotPriceHistory": _ec2(spotPriceHistorySet=[{**change, "spotPrice": "0.5"}]),
    }
    return "", replies, action_of


def aws_bills():
    """March and February, with two lines each."""
    replies = {}
    for month in ("2026-03", "2026-02"):
        parts = {
            f"data/BILLING_PERIOD={month}/cur-{n}.csv": as_csv(
                [cur_line(resource=f"i-{n}", period=f"{month}-01T00:00:00Z")]
            ).encode()
            for n in (1, 2)
        }
        manifest = _json({"dataFiles": [f"cur/{key}" for key in parts]})
        replies |= {**parts, f"metadata/BILLING_PERIOD={month}/cur-Manifest.json": manifest}

    def listing(tree):
        sized = (
            {**entry, "Size": len(as_sent(replies[key]))}
            if isinstance(entry, dict) and entry.get("Size") == 1 and key in replies
            else entry
            for key, entry in tree.items()
        )
        return f"<List>{''.join(xml({'Contents': entry}) for entry in sized)}</List>"

    entries = {
        key: {"Key": f"cur/{key}", "Size": 1, "ETag": "1", "LastModified": iso(0)}
        for key in replies
    }
    replies["/bills"] = Document(entries, listing)
    return 'path = "s3://bills/cur"', replies, lambda got: got.path.removeprefix("/bills/cur/")


def gcp_bills():
    """March, with two lines."""

    def schema(**types):
        month = {"fields": [{"name": "month", "type": "STRING"}]}
        return {
            "fields": [
                {"name": name, "type": kind, **(month if kind == "RECORD" else {})}
                for name, kind in types.items()
            ]
        }

    def row(*values):
        return {"f": [{"v": value} for value in values]}

    at = str(_SECONDS * 10**6)
    columns = schema(
        invoice="RECORD", cost="FLOAT", usage_start_time="TIMESTAMP", export_time="TIMESTAMP"
    )
    results = {
        "count": (
            schema(month="STRING", day="DATE", row_count="INTEGER", exported_at="TIMESTAMP"),
            [row("202603", "2026-03-02", "2", at)],
        ),
        "month": (columns, [row(row("202603"), cost, at, at) for cost in ("1.5", "2")]),
    }
    names = {"projectId": "p", "datasetId": "d", "tableId": "t"}
    trees = {"t": {"tableReference": names, "schema": columns, "timePartitioning": {"type": "DAY"}}}
    for name, (fields, rows) in results.items():
        job = {"jobReference": {"projectId": "p", "jobId": name}}
        trees[name] = {**job, "jobComplete": True, "schema": fields, "rows": rows}
        trees[name]["totalRows"] = str(len(rows))
        trees[f"{name} job"] = {
            **job,
            "status": {"state": "DONE"},
            "configuration": {"query": {"query": "select"}},
            "statistics": {"query": {"totalBytesBilled": "1"}},
        }

    def name_of(got):
        if got.method == "POST":
            return "count job" if b"count(*)" in got.body else "month job"
        return got.path.rpartition("/")[2] + " job" * ("/jobs/" in got.path)

    replies = {name: _json(json.loads(json.dumps(tree))) for name, tree in trees.items()}
    return 'table = "p.d.t"', replies, name_of


def gcp_prices():
    rates = [{"unitPrice": {"units": "8", "nanos": 5}}]
    sku = {
        "description": "A4 Nvidia B200 (1 gpu slice) running in Americas",
        "category": {"usageType": "OnDemand"},
        "serviceRegions": ["us-central1"],
        "pricingInfo": [{"pricingExpression": {"usageUnit": "h", "tieredRates": rates}}],
    }
    return "", {"skus": _json({"skus": [sku], "nextPageToken": ""})}, lambda got: "skus"


def as_sent(reply):
    return reply if isinstance(reply, bytes) else reply.as_bytes()


SOURCES = (aws_inventory, aws_prices, aws_bills, gcp_bills, gcp_prices)
