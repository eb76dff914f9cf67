"""GPU spend that a bill states in an unusual way. Each class has one build."""

import json

import pytest

from support.cloud_bills import azure_line, gcp_line, json_lines, pairs
from support.gpu_cloud_bills import COST_EXPLORER, MAPPED_ROWS, MAPPING, MODAL, RUNPOD
from support.scenario import DAY, Scenario, cur_line, focus_line, iso

SAGEMAKER = "arn:aws:sagemaker:us-east-1:1"


def built(tmp_path_factory, fill):
    scenario = Scenario(tmp_path_factory.mktemp("bill"))
    fill(scenario)
    return scenario.analyze()


def notices(scenario, kind):
    return dict(scenario.rows(f"select subject, message from notices where kind = '{kind}'"))


def nebius_line(part, quantity, unit, cost, resource="vm"):
    return focus_line(
        ProviderName="Nebius",
        ResourceId=resource,
        ChargeDescription=f"NVIDIA L40S PCIe with Intel Ice Lake. {part}",
        ConsumedQuantity=quantity,
        ConsumedUnit=unit,
        BilledCost=cost,
        EffectiveCost=cost,
    )


@pytest.fixture(scope="module")
def clouds(tmp_path_factory):
    def fill(scenario):
        scenario.settings(MAPPING)
        scenario.write("acme.csv", MAPPED_ROWS)
        scenario.write("modal.csv", MODAL)
        scenario.write("runpod.json", json.dumps(RUNPOD))
        scenario.samples(0, 360, 0, gpus=(0, 1), host="pod1", every=5)
        scenario.write("explorer.csv", COST_EXPLORER)
        parts = [("GPU", 1, "GPU hour", 4), ("CPU", 16, "vCPU hour", 2), ("RAM", 64, "GiB hour", 1)]
        rows = [nebius_line(*part, resource) for part in parts for resource in ("vm", "")]
        scenario.write("nebius.csv", [*rows, nebius_line("SSD disk", 90, "GiB hour", 3)])
        scenario.write("azure.csv", [azure_line(UnitOfMeasure="10 Hours")])

    return built(tmp_path_factory, fill)


@pytest.mark.parametrize(
    ("provider", "costs", "gpu_hours"),
    [
        ("acme", {"unobserved": 132, "overhead": 3}, 48),
        ("modal", {"unobserved": 121, "non_gpu": 2}, None),
        ("runpod", {"idle": 18, "overhead": 0.5}, 12),
        ("aws", {"unobserved": 24, "non_gpu": 2}, None),
        ("nebius", {"unobserved": 14, "overhead": 3}, 2),
        ("azure", {"unobserved": 48}, 24),
    ],
)
def test_a_machines_whole_compute_cost_goes_to_its_gpus(clouds, provider, costs, gpu_hours):
    assert clouds.totals(where=f"provider = '{provider}'") == costs
    is_gpu_time = f"provider = '{provider}' and category not in ('overhead', 'non_gpu')"
    assert clouds.totals("provider", is_gpu_time, "gpu_hours") == {provider: gpu_hours}


def test_an_apps_cores_follow_its_gpus_and_its_tags(clouds):
    assert clouds.totals("team, gpu_model", "provider = 'modal' and category <> 'non_gpu'") == {
        ("search", "H100"): 95.5,
        ("search", "L4"): 25.5,
    }


def test_a_coarse_bill_says_what_a_finer_one_would_add(clouds):
    assert notices(clouds, "no_gpu_hours").keys() == {"aws", "modal"}
    assert "Cost and Usage Report" in notices(clouds, "no_gpu_hours")["aws"]
    assert notices(clouds, "unknown_gpu_type") == {}
    assert notices(clouds, "gpu_like_line") == {}


def gke_line(namespace, gpus, cost, vm, **cells):
    labels = {"k8s-namespace": namespace, **cells.pop("labels", {})}
    return gcp_line(amount=gpus, cost=cost, vm=vm, labels=pairs(labels), project={}, **cells)


@pytest.fixture(scope="module")
def google(tmp_path_factory):
    def fill(scenario):
        scenario.settings('[teams]\ntag_keys = ["team", "k8s-namespace"]')
        cores = "A2 Instance Core running in Americas"
        pod = "Autopilot NVIDIA A100 Pod {} Requests (us-central1)"
        eighth = {"machine_spec": "g4-standard-6"}
        rows = [
            gke_line("vision", 1, 50, "split"),
            gke_line("asr", 0.5, 20, "split", labels={"k8s-label/team": "speech"}),
            gke_line("kube:unallocated", 0.5, 10, "split"),
            gke_line("vision", 12, 3, "split", sku=cores),
            gke_line("vision", 1, 30, "node"),
            gke_line("kube:unallocated", 1, 30, "node"),
            gke_line("llm", 1, 4, None, sku=pod.format("GPU")),
            gke_line("llm", 9000, 1, None, sku=pod.format("mCPU")),
            gcp_line(sku="1/8 vGPU no lssd running in Iowa", amount=1, vm="g4", system=eighth),
            gcp_line(sku="TpuV5e running in Americas", cost=700, vm=None),
            gcp_line(sku="Nvidia Vera Rubin superchip time", cost=90, vm=None, unit="count"),
        ]
        scenario.write("bill.jsonl", json_lines(rows))
        scenario.job(1, 0, 60, Account="vision")

    return built(tmp_path_factory, fill)


def test_gkes_cost_allocation_splits_a_node_as_the_bill_does(google):
    where = "resource_id like '%id-split'"
    assert google.totals("team", where) == {"vision": 53, "speech": 20, "unowned": 10}
    assert google.totals("team", where, "gpu_hours") == {"vision": 1, "speech": 0.5, "unowned": 0.5}


def test_a_team_does_not_pay_for_a_split_nodes_gpus_that_its_runs_left_free(google):
    assert google.totals("team", "host = 'node'") == {"vision": 30, "unowned": 30}


def test_autopilot_pods_and_fractional_gpus_are_gpu_spend(google):
    assert google.rows("select sum(gpu_hours), sum(cost) from ledger where team = 'llm'") == [
        (1, 5)
    ]
    assert google.totals("gpu_model", "resource_id like '%id-g4'", "gpu_hours") == {
        "RTX PRO 6000": 0.125
    }


def test_accelerators_that_count_as_non_gpu_are_named_with_their_amount(google, aws):
    assert google.totals(where="category = 'non_gpu'") == {"non_gpu": 790}
    assert "700.00" in notices(google, "other_accelerator")["gcp TPU 2026-03"]
    ((subject, message),) = notices(google, "gpu_like_line").items()
    assert "Vera Rubin" in subject
    assert "90.00" in message
    assert notices(aws, "other_accelerator").keys() == {
        "aws Trainium 2026-03",
        "aws Inferentia 2026-03",
    }
    assert notices(aws, "gpu_like_line") == {}


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    def fill(scenario):
        scenario.settings('[teams]\ntag_keys = ["team", "CostCenter"]')

        def line(usage_type, resource, cost, start=0, **cells):
            tags = cells.pop("tags", {})
            row = cur_line(start, cost=cost, usage_type=usage_type, resource=resource, **cells)
            return {**row, "resource_tags": json.dumps(tags)}

        job, cluster = f"{SAGEMAKER}:training-job", f"{SAGEMAKER}:cluster/abc123"
        rows = [
            line("HostUsage:p3", "h-1", 24),
            line("HostUsage:p3", "h-1", 24, start=60),
            line("HostBoxUsage:p3.8xlarge", "i-large", 0),
            line("HostBoxUsage:p3.2xlarge", "i-small", 0, amount=0.8),
            line("Train:ml.g5.xlarge", f"{job}/whole", 3, amount=3),
            line("Train:ml.g5.xlarge", f"{job}/short", 2, amount=1),
            line("Cluster:ml.g6.xlarge", cluster, 4, amount=2),
            line("BoxUsage:g5.xlarge", "i-camel", 1, tags={"user_cost_center": "camel"}),
            line("BoxUsage:g5.xlarge", "i-own", 1, tags={"user_team": "own"}),
            line("BoxUsage:g5.xlarge", "i-account", 1),
            line("BoxUsage:trn2.48xlarge", "i-trn", 35),
            line("Host:ml.inf2.xlarge", "i-inf", 1),
            line("DataTransfer-Premium", "arn:aws:globalaccelerator::1:accelerator/a", 1),
            line("TrainingPlanUpfrontFee:ml.p5.48xlarge", "", 400, type="Fee"),
            line("Train:ml.p5.48xlarge", f"{job}/planned", 0, start=DAY),
        ]
        for row in rows[8:10]:
            row["tags"] = json.dumps({"accountTag/team": "account"})
        scenario.write("cur.csv", rows)
        plan = {"reservation_id": "training-plan/a", "instance_type": "ml.p5.48xlarge"}
        dates = {"started_at": iso(DAY), "ended_at": iso(DAY + 60)}
        scenario.write("plans.csv", [{**plan, "instance_count": 2, **dates}])
        node = "aws:///use1-az4/sagemaker/cluster/hyperpod-abc123-i-"
        hosts = {
            **dict.fromkeys(["algo-1", "algo-2"], f"{job}/whole"),
            **dict.fromkeys(["brief-1", "brief-2"], f"{job}/short"),
            **{f"pod-{number}": f"{node}0{number}" for number in (1, 2)},
        }
        scenario.write("hosts.csv", [{"host": h, "resource_id": r} for h, r in hosts.items()])
        for host in hosts:
            minutes = 30 if host.startswith("brief") else 60
            scenario.samples(0, minutes, 90 * host.endswith("2"), host=host)

    return built(tmp_path_factory, fill)


def test_a_dedicated_hosts_cost_goes_to_the_gpus_on_it_or_is_unused(aws):
    assert aws.totals("resource_id, category", "resource_id similar to 'h-1|i-large|i-small'") == {
        ("i-large", "unobserved"): 20,
        ("i-small", "unobserved"): 4,
        ("h-1", "unused_commitment"): 24,
    }


def test_each_machine_behind_one_billed_resource_gets_its_share(aws):
    where = "cost_basis = 'bill' and resource_id similar to '.*(whole|short|abc123)'"
    assert aws.totals("host, category", where) == {
        ("algo-1", "idle"): 1,
        ("algo-2", "productive"): 1,
        (None, "unobserved"): 1,
        ("brief-1", "idle"): 1,
        ("brief-2", "productive"): 1,
        ("pod-1", "idle"): 2,
        ("pod-2", "productive"): 2,
    }
    assert aws.totals("cost_basis", where, "gpu_hours") == {"bill": 6}


def test_a_tag_is_found_under_each_of_its_spellings(aws):
    assert aws.totals("resource_id, team", "team <> 'unowned'") == {
        ("i-camel", "camel"): 1,
        ("i-own", "own"): 1,
        ("i-account", "account"): 1,
    }


def test_a_training_plans_fee_is_spread_over_its_hours(aws):
    assert aws.totals(where="day = '2026-03-03'") == {"unobserved": 200, "unused_commitment": 200}
