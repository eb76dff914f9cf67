"""boto3 against moto's server. CloudTrail, prices and Capacity Blocks are scripted."""

import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import parse_qsl

import pytest

from gpuledger.models.errors import GpuledgerError
from support.aws import action_of, aws_error, xml
from support.cloud import stored_rows
from support.loopback import Reply, page_of
from support.scenario import iso, moment

ROLE = "arn:aws:iam::222222222222:role/reader"


def ec2_pages(name, items):
    """One item a page."""

    def answer(request):
        page, token = page_of(items, dict(parse_qsl(request.body.decode())).get("NextToken"), 1)
        return xml({"Response": {name: page, **({"nextToken": token} if token else {})}})

    return answer


def json_pages(name, items):
    def answer(request):
        page, token = page_of(items, request.json.get("NextToken"), 1)
        return {name: page, **({"NextToken": token} if token else {})}

    return answer


@pytest.fixture
def answers(relay):
    """By action: a function of the request, or a list of replies to give before it."""
    scripted = {
        "LookupEvents": json_pages("Events", []),
        "DescribeCapacityReservations": ec2_pages("capacityReservationSet", []),
    }

    def answer(request):
        action = action_of(request)
        if faults := scripted.get(f"{action} first"):
            return faults.pop(0)
        return scripted.get(action, relay.forward)(request)

    relay.route("/", answer)
    return scripted


def source(scenario, relay, kind="aws_inventory", more=""):
    scenario.settings(f'[sources.aws]\ntype = "{kind}"\nendpoint_url = "{relay.url}"\n{more}')


def gpu_type(name, **gpu):
    return {"instanceType": name, "gpuInfo": {"gpus": [{"name": "A10G", "count": 1, **gpu}]}}


def reservation(instance_id, state="running", **cells):
    instance = {
        "instanceId": instance_id,
        "instanceType": "g5.xlarge",
        "instanceState": {"name": state},
        "launchTime": iso(0),
        "privateDnsName": f"{instance_id}-name.ec2.internal" if state == "running" else "",
        "instanceLifecycle": "spot",
        **cells,
    }
    return {"ownerId": "1", "instancesSet": [instance]}


def test_gpu_machines_are_listed_over_accounts_and_regions_and_kept_once_gone(
    aws, relay, answers, scenario
):
    keys = aws.client("sts").assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]
    other = aws.client(
        "ec2",
        "eu-west-1",
        aws_access_key_id=keys["AccessKeyId"],
        aws_secret_access_key=keys["SecretAccessKey"],
    )
    own = aws.client("ec2")
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "team", "Value": "vision"}]}]
    launched = [
        ec2.run_instances(InstanceType=kind, MinCount=1, MaxCount=1, TagSpecifications=tags)
        for ec2, kind in [(own, "p4d.24xlarge"), (own, "m6g.large"), (other, "g5.12xlarge")]
    ]
    first = launched[0]["Instances"][0]
    roles = f'role_arns = ["arn:aws:iam::123456789012:role/reader", "{ROLE}"]'
    source(scenario, relay, more=f'regions = ["us-east-1", "eu-west-1"]\n{roles}')
    scenario.collect("aws")
    assert stored_rows(
        scenario,
        "select account, region, instance_type, gpu_count, tags ->> 'team' from instance_records "
        "order by all",
    ) == [
        ("123456789012", "us-east-1", "p4d.24xlarge", 8, "vision"),
        ("222222222222", "eu-west-1", "g5.12xlarge", 4, "vision"),
    ]
    answers["DescribeInstances"] = ec2_pages("reservationSet", [])
    scenario.collect("aws")
    assert stored_rows(scenario, "select host_names from instance_records where gpu_count = 8") == [
        ([first["PrivateDnsName"], first["PrivateIpAddress"]],)
    ]
    assert not any(
        keys["SecretAccessKey"].encode() in content or b"secret-for-tests" in content
        for content in scenario.stored_state().values()
    )


def test_a_spot_interruption_marks_the_attempts_on_that_machine_as_preempted(
    relay, answers, scenario
):
    source(scenario, relay)
    machines = ["i-state", "i-trail", "i-user"]
    answers["DescribeInstanceTypes"] = ec2_pages("instanceTypeSet", [gpu_type("g5.xlarge")])
    answers["DescribeInstances"] = ec2_pages("reservationSet", [*map(reservation, machines)])
    answers["DescribeInstances first"] = [
        aws_error("RequestLimitExceeded", 503, "ec2"),
        Reply("<Response></Response>", is_cut_short=True),
    ]
    scenario.collect("aws", moment(30))

    def ended(instance_id, code):
        reason = "Service initiated (2026-03-02 01:00:00 GMT)"
        return reservation(instance_id, "terminated", reason=reason, stateReason={"code": code})

    def eviction(instance_id):
        record = json.dumps({"serviceEventDetails": {"instanceIdSet": [instance_id]}})
        return {"EventTime": moment(60).replace(tzinfo=UTC).timestamp(), "CloudTrailEvent": record}

    answers["DescribeInstances"] = ec2_pages(
        "reservationSet",
        [
            ended("i-state", "Server.SpotInstanceTermination"),
            ended("i-user", "Client.UserInitiatedShutdown"),
        ],
    )
    answers["LookupEvents"] = json_pages("Events", [eviction("i-other"), eviction("i-trail")])
    answers["LookupEvents first"] = [aws_error("ThrottlingException", 400, "cloudtrail")]
    scenario.collect("aws", moment(90))
    for machine in machines:
        scenario.run(f"{machine} earlier", 0, 20, "failed", host=f"{machine}-name", user=machine)
        scenario.run(machine, 20, 60, "failed", host=f"{machine}-name")
    scenario.ingest()
    assert scenario.model(
        "core_attempts", "run_id", "where outcome = 'preempted' order by all"
    ) == [
        ("i-state",),
        ("i-trail",),
    ]
    costs = "resource_id, cost_basis, round(sum(cost), 6)::double"
    assert scenario.model("ledger", costs, "group by all order by all") == [
        (machine, "estimate", 1.006) for machine in machines
    ]
    asked = [each.json["StartTime"] for each in relay.requests if b"BidEvicted" in each.body]
    assert [datetime.fromtimestamp(asked[n], UTC).replace(tzinfo=None) for n in (0, -1)] == [
        moment(30) - timedelta(days=90),
        moment(30 - 60),
    ]


def test_what_is_denied_is_named_and_the_rest_is_stored(relay, answers, scenario):
    source(scenario, relay, more='regions = ["eu-west-1", "us-east-1"]')
    block = {"instanceType": "p5.48xlarge", "startDate": iso(0), "endDate": iso(600)}
    block |= {"reservationType": "capacity-block", "totalInstanceCount": 2}
    size = {"key": "aws:ec2capacityreservation:incrementalRequestedQuantity", "value": "4"}
    scheduled = {**block, "totalInstanceCount": 0, "tagSet": [size]}
    answers["DescribeCapacityReservations"] = ec2_pages(
        "capacityReservationSet",
        [
            {**block, "capacityReservationId": "cr-plain", "reservationType": "default"},
            {**block, "capacityReservationId": "cr-over", "totalInstanceCount": 0},
            {**block, "capacityReservationId": "cr-1"},
            {**scheduled, "capacityReservationId": "cr-2", "state": "scheduled"},
            {**scheduled, "capacityReservationId": "cr-unpaid", "state": "payment-failed"},
        ],
    )
    part = gpu_type("g6f.large", count=0, logicalGpuCount=1, gpuPartitionSize=0.125)
    answers["DescribeInstanceTypes"] = ec2_pages("instanceTypeSet", [part])
    machine = reservation("i-1", instanceType="g6f.large")
    answers["DescribeInstances"] = ec2_pages("reservationSet", [machine])
    answers["DescribeInstances first"] = [aws_error("UnauthorizedOperation", 403, "ec2")]
    answers["LookupEvents"] = lambda request: aws_error("AccessDeniedException", 400, "cloudtrail")
    with pytest.raises(GpuledgerError) as raised:
        scenario.collect("aws")
    assert re.findall(r"of (\S+) .* Grant (\S+)\.", str(raised.value)) == [
        ("eu-west-1", "ec2:DescribeInstances"),
        ("eu-west-1", "cloudtrail:LookupEvents"),
        ("us-east-1", "cloudtrail:LookupEvents"),
    ]
    assert stored_rows(scenario, "select region, gpu_count from instance_records") == [
        ("us-east-1", 0.125)
    ]
    assert stored_rows(
        scenario,
        "select distinct reservation_id, instance_count, ended_at from capacity_blocks order by 1",
    ) == [("cr-1", 2, moment(600)), ("cr-2", 4, moment(600))]


def test_a_role_that_cannot_be_assumed_is_named(relay, answers, scenario):
    source(scenario, relay, more=f'role_arn = "{ROLE}"')
    answers["AssumeRole"] = lambda request: aws_error("AccessDenied", 403, "sts")
    with pytest.raises(GpuledgerError, match=f"{ROLE}. Grant sts:AssumeRole"):
        scenario.collect("aws")


def test_prices_refresh_the_catalogue_and_price_a_type_that_it_lacked(relay, answers, scenario):
    def offer(name, price):
        terms = {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": price}}}}}}
        return json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})

    def change(zone, hours_ago, price):
        cells = {"availabilityZone": zone, "timestamp": iso(-60 * hours_ago), "spotPrice": price}
        return {"instanceType": "g9.xlarge", **cells}

    types = [gpu_type("g9.xlarge", count=2), {"instanceType": "m7.large"}, gpu_type("p9.xlarge")]
    answers["DescribeInstanceTypes"] = ec2_pages("instanceTypeSet", types)
    answers["GetProducts"] = json_pages(
        "PriceList", [offer("p9.xlarge", "0.0000000000"), offer("g9.xlarge", "3.1000000000")]
    )
    answers["GetProducts first"] = [aws_error("ThrottlingException", 400, "pricing")]
    answers["DescribeSpotPriceHistory"] = ec2_pages(
        "spotPriceHistorySet", [change("a", 6, "2"), change("a", 100, "1"), change("b", 50, "0.75")]
    )
    source(scenario, relay, "aws_prices")
    scenario.collect("aws", moment(0))
    assert stored_rows(scenario, "select purchase_option, per_hour from price_records") == [
        ("on_demand", Decimal("3.1")),
        ("spot", Decimal("1")),  # a's mean is 1.25
    ]
    relay.requests.clear()
    scenario.collect("aws", moment(60))
    assert not relay.requests

    machines = [
        reservation("i-spot", instanceType="g9.xlarge"),
        reservation("i-demand", instanceType="g9.xlarge", instanceLifecycle=""),
    ]
    answers["DescribeInstances"] = ec2_pages("reservationSet", machines)
    source(scenario, relay)
    scenario.collect("aws", moment(60))
    assert scenario.model("ledger", "resource_id, gpu_hours, cost::double") == [
        ("i-demand", 2, 3.1),
        ("i-spot", 2, 1),
    ]


def test_a_region_with_no_gpus_warns(relay, answers, scenario):
    answers["DescribeInstanceTypes"] = ec2_pages("instanceTypeSet", [])
    answers["GetProducts"] = json_pages("PriceList", [])
    source(scenario, relay, "aws_prices")
    scenario.collect("aws")
    assert scenario.messages.has("no GPU prices in us-east-1")
