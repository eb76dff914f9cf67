"""Bills, cluster records and readings that are sparse, or that meet across sources.

Every machine costs 60 a GPU-hour, so a cost reads as GPU-minutes.
"""

import json
from datetime import UTC

import pytest

from support.scenario import DAY, Scenario, cur_line, iso, moment

HOUR = range(61)
RERATED = [(60, 1), (-60, -1), (45, 1)]
ENDPOINT = "arn:aws:sagemaker:us-east-1:012345678901:endpoint/"
SCALE_SET = "/subscriptions/s/providers/Microsoft.Compute/virtualMachineScaleSets/pool"


def epoch(minute):
    return int(moment(minute).replace(tzinfo=UTC).timestamp())


def machine(host, gpus=1):
    usage_type = "BoxUsage:" + {1: "g5.xlarge", 4: "g5.12xlarge"}[gpus]
    tags = {"user_name": host}
    return cur_line(cost=60 * gpus, tags=tags, usage_type=usage_type, resource=f"i-{host}")


def node(name, replicas=1):
    labels = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.replicas": str(replicas)}
    return {
        "kind": "Node",
        "metadata": {"name": name, "creationTimestamp": iso(0), "labels": labels},
        "spec": {"providerID": f"aws:///us-east-1a/i-{name}"},
        "status": {"capacity": {"nvidia.com/gpu": str(replicas)}},
    }


def pod(name, host):
    ended = {"startedAt": iso(0), "finishedAt": iso(60), "exitCode": 0}
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "ml", "uid": f"uid-{name}"},
        "spec": {"nodeName": host, "containers": [container]},
        "status": {
            "phase": "Succeeded",
            "startTime": iso(0),
            "containerStatuses": [{"name": "main", "state": {"terminated": ended}}],
        },
    }


def quiet_gpu(host, **labels):
    metric = {"__name__": "DCGM_FI_DEV_GPU_UTIL", "Hostname": host, "gpu": "0", **labels}
    return {"metric": metric, "values": [[epoch(minute), "0"] for minute in range(60)]}


def wandb_run(case, host, utils, **metadata):
    """Its process touches GPU 0."""
    folder = f"wandb/run-20260302_000000-{host}"
    metadata = {"host": host, "startedAt": iso(0), "gpu_count": len(utils), **metadata}
    case.write(f"{folder}/wandb-metadata.json", json.dumps(metadata))
    readings = {f"system.gpu.{gpu}.gpu": util for gpu, util in enumerate(utils)}
    readings["system.gpu.process.0.gpu"] = utils[0]
    rows = [json.dumps({"_timestamp": epoch(minute), **readings}) for minute in HOUR]
    case.write(f"{folder}/system.jsonl", "\n".join(rows))


def unnamed_plan():
    """Of 10, 2 is unused. Of the 8 that is used, GPUs take 6: one empty reservation's 2 too."""
    covered = [("BoxUsage:g5.xlarge", 4), ("UnusedBox:g5.xlarge", 2), ("BoxUsage:m6g.large", 2)]
    fee = {"savings_plan_total_commitment_to_date": 10, "savings_plan_used_commitment": 8}
    return [
        cur_line(cost=10, type="SavingsPlanRecurringFee", usage_type="", resource="plan", **fee),
        *(
            cur_line(
                type="SavingsPlanCoveredUsage",
                usage_type=usage_type,
                resource=usage_type,
                savings_plan_savings_plan_effective_cost=cost,
            )
            for usage_type, cost in covered
        ),
    ]


def add_endpoints(case):
    """Each works for half an hour and then waits. Only one has a record."""
    case.run("service", 0, 60, "running", host="recorded")
    for host in ("recorded", "bare"):
        case.samples(0, 30, 50, host=host)
        case.samples(30, 60, 0, host=host)
    return [
        cur_line(cost=60, usage_type="USE1-Host:ml.g5.xlarge", resource=ENDPOINT + host, tags={})
        for host in ("recorded", "bare")
    ]


def add_block_paid_in_february(case):
    fee = {"type": "Fee", "usage_type": "CapacityBlockFee:p5.48xlarge", "resource": "cr-1"}
    case.write("february.csv", [cur_line(-9 * DAY, cost=480, period="2026-02-01T00:00:00Z", **fee)])
    return [cur_line(cost=0, usage_type="BoxUsage:p5.48xlarge", resource="i-block", tags={})]


def azure_line(day, resource_id, cost, quantity=1, **info):
    return {
        "Date": f"2026-03-{day:02}",
        "ResourceId": resource_id,
        "ResourceLocation": {2: "US East 2", 3: "EU West"}[day],
        "CostInBillingCurrency": cost,
        "BillingCurrency": "USD",
        "Quantity": quantity,
        "UnitOfMeasure": "1 Hour" if info else "1 GB",
        "AdditionalInfo": json.dumps(info),
    }


def add_cluster(case):
    objects = [
        *(node(name) for name in ("byid", "byexporter", "free")),
        node("sliced", replicas=4),
        *(pod(f"on-{host}", host) for host in ("byid", "byexporter", "sliced")),
    ]
    case.write("pods.json", json.dumps({"kind": "List", "items": objects}))
    series = [
        quiet_gpu("i-byid", pod="on-byid", namespace="ml"),
        quiet_gpu("nvidia-dcgm-exporter-x7k2p", pod="on-byexporter", namespace="ml"),
        quiet_gpu("i-free"),
        quiet_gpu("sliced"),
    ]
    answer = {"status": "success", "data": {"resultType": "matrix", "result": series}}
    case.write("metrics.json", json.dumps(answer))
    return [machine(host) for host in ("byid", "byexporter", "free", "sliced")]


def add_slurm(case):
    for job_id, host, utils in [(1, "oneused", [90, 0, 0, 0]), (2, "allused", [90] * 4)]:
        case.job(job_id, 0, 60, gpus=4, nodes=host)
        wandb_run(case, host, utils, slurm={"job_id": str(job_id)})
    case.job(3, 0, 60, nodes="shared")
    wandb_run(case, "shared", [0, 95, 0, 0])
    case.job(4, 0, 60, nodes="zero", TRESUsageInTot="gres/gpuutil=0")
    case.job(5, 0, 60, nodes="busy", TRESUsageInTot="gres/gpuutil=90")
    trimmed = {
        "job_id": 6,
        "nodes": "trimmed",
        "state": {"current": ["OUT_OF_MEMORY"]},
        "time": {"start": epoch(0), "end": epoch(60)},
        "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 1}]},
    }
    case.write("sacct.json", json.dumps({"jobs": [trimmed]}))
    return [
        *(machine(host, 4) for host in ("oneused", "allused", "shared")),
        *(machine(host) for host in ("zero", "busy", "trimmed")),
    ]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    case = Scenario(tmp_path_factory.mktemp("sources"))
    dedicated_host = cur_line(cost=5, usage_type="HostUsage:g4dn", resource="h-1")
    lines = [dedicated_host, *unnamed_plan()]
    lines += [
        cur_line(cost=cost, amount=hours, usage_type="BoxUsage:g5.xlarge", resource="rerated-ec2")
        for cost, hours in RERATED
    ]
    for add in (add_cluster, add_slurm, add_endpoints, add_block_paid_in_february):
        lines += add(case)
    case.write("cur.csv", lines)
    size = {"ServiceType": "Standard_NC24ads_A100_v4", "VMName": "pool_0"}
    azure = [
        azure_line(2, SCALE_SET, 60, **size),
        azure_line(3, SCALE_SET.upper(), 60, **size),
        azure_line(2, SCALE_SET, 3),
    ]
    azure += [azure_line(2, "rerated", *line, **size) for line in RERATED]
    case.write("azure.csv", azure)
    return case.analyze()


@pytest.mark.parametrize(
    ("resource_id", "costs"),
    [
        ("plan", {"unused_commitment": 1.5, "non_gpu": 0.5}),
        ("h-1", {"unused_commitment": 5}),  # a Dedicated Host with no machine on it
        (f"{SCALE_SET}/virtualMachines/0", {"no_telemetry": 120}),
        (SCALE_SET, {"overhead": 3}),
        ("i-byid", {"held_idle": 60}),
        ("i-byexporter", {"held_idle": 60}),
        ("i-free", {"unallocated": 60}),
        ("i-sliced", {"held_idle": 15, "unallocated": 45}),
        ("i-oneused", {"no_waste_found": 60, "unused_gpu": 180}),
        ("i-allused", {"no_waste_found": 240}),
        ("i-shared", {"held_idle": 60, "untracked": 60, "unallocated": 120}),
        ("i-zero", {"low_job_mean": 60}),
        ("i-trimmed", {"host_oom": 60}),
    ],
)
def test_cost_by_reason(case, resource_id, costs):
    assert case.totals("reason", f"resource_id = '{resource_id}'") == costs


def test_a_node_with_two_names_has_its_hours_once(case):
    assert case.value("select count(*) from ledger where cost_basis <> 'bill'") == 0


def test_an_unnamed_plan_shows_its_gpu_share(case):
    assert case.value("select gpu_share from commitments where kind = 'savings_plan'") == 0.75


@pytest.mark.parametrize("host", ["recorded", "bare"])
def test_a_sagemaker_endpoint_that_waits_is_headroom(case, host):
    assert case.totals(where=f"host = '{host}'") == {"productive": 30, "headroom": 30}


def test_a_month_that_only_prepaid_is_in_the_ledger(case):
    assert case.totals(where="month = '2026-02'") == {"non_gpu": 0}


@pytest.mark.parametrize("resource_id", ["rerated", "rerated-ec2"])
def test_an_hour_that_is_billed_again_counts_once(case, resource_id):
    totals = f"select sum(cost), sum(gpu_hours) from ledger where resource_id = '{resource_id}'"
    assert case.rows(totals) == [(45, 1)]


def test_azures_older_region_names_meet_the_catalogues(case):
    regions = case.rows("select distinct region from billing_lines where provider = 'azure'")
    assert sorted(regions) == [("eastus2",), ("westeurope",)]
