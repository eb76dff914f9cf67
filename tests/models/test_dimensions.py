"""Dimensions, from labels in files through to the views."""

import json

import pytest

from support.cluster import pod, terminated
from support.scenario import DAY, build_fleet, cur_line, on

SETTINGS = """
[dimensions.project]
keys = ["project", "wckey"]
aliases = { "Atlas-V2" = "atlas" }

[[dimensions.project.rules]]
value = "renamed"
from_value = "old"
valid_from = 2026-03-03

[[dimensions.project.rules]]
value = "fallback"
job_name = "misc-*"
only_if_unlabelled = true

[dimensions.centre]
keys = "user:CostCenter"

[dimensions.env]

[[teams.rules]]
team = "customers"
label = "customer=ac*"
"""


def add_settings(fleet):
    fleet.settings(SETTINGS)


def add_run_and_machine(fleet):
    tags = {"user_name": "tagged", "user_project": "base", "user_cost_center": "cc-1"}
    fleet.add("cur.csv", cur_line(tags=tags, cost="480"))
    fleet.add("cur.csv", cur_line(resource="db", usage_type="InstanceUsage:db.t3", cost="7"))
    fleet.run("labelled", 0, 30, host="tagged", Project="ATLAS-v2", env="prod", customer="Acme")
    fleet.run("bare", 30, 40, host="tagged")


def add_rules(fleet):
    fleet.machine(1, host="dated")
    fleet.machine(1, host="dated", start=DAY)
    fleet.run("before", 0, 60, host="dated", Project="old")
    fleet.run("after", DAY, DAY + 20, host="dated", Project="old")
    fleet.run("misc", DAY + 20, DAY + 40, host="dated", name="misc-1")
    fleet.run("kept", DAY + 40, DAY + 60, host="dated", name="misc-2", Project="own")


def add_nested_runs(fleet):
    fleet.machine(2, host="gpu1")
    fleet.job(1, 0, 60, nodes="gpu1", WCKey="*hpc", Comment="env=dev")
    fleet.job(2, 60, 120, nodes="gpu1", WCKey="", Comment="")
    fleet.run("inner", 1, 59, host="gpu1", Project="nested")
    fleet.run("one", 61, 80, host="gpu1", Project="a", env="test")
    fleet.run("other", 81, 119, host="gpu1", Project="b", env="test")


def add_pods(fleet):
    served = pod(
        "served", state=terminated(0, 20), node="kube", labels={"example.com/project": "pod"}
    )
    metadata = {"name": "research", "labels": {"project": "namespace", "env": "staging"}}
    items = [served, {"kind": "Namespace", "metadata": metadata}]
    fleet.write("pods.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return build_fleet(tmp_path_factory.mktemp("dimensions"), globals())


def test_a_value_comes_from_the_run_and_else_from_the_machine(fleet):
    by = "run_id, dimensions['project'], dimensions['centre'], dimensions['env']"
    assert fleet.totals(by, on("tagged")) == {
        ("labelled", "atlas", "cc-1", "prod"): 240,
        ("bare", "base", "cc-1", None): 80,
        (None, "base", "cc-1", None): 160,
    }


def test_rules_are_dated_and_may_fill_only_gaps(fleet):
    assert fleet.totals("run_id, dimensions['project']", on("dated")) == {
        ("before", "old"): 60,
        ("after", "renamed"): 20,
        ("misc", "fallback"): 20,
        ("kept", "own"): 20,
    }


def test_a_job_takes_the_labels_that_the_runs_inside_it_agree_on(fleet):
    rows = fleet.rows("select run_id, dimensions from runs where hosts = ['gpu1']")
    assert dict(rows) == {
        "1": {"project": "nested", "env": "dev"},
        "inner": {"project": "nested", "env": "dev"},
        "2": {"env": "test"},
        "one": {"project": "a", "env": "test"},
        "other": {"project": "b", "env": "test"},
    }


def test_a_pod_takes_its_labels_then_its_namespaces(fleet):
    dimensions = fleet.value("select dimensions from runs where run_id = 'served'")
    assert dimensions == {"project": "pod", "env": "staging"}


def test_a_team_rule_matches_a_label(fleet):
    assert fleet.totals("run_id", "team = 'customers'") == {"labelled": 240}


def test_each_dimension_adds_up_to_the_ledger(fleet):
    total = fleet.value("select sum(cost) from ledger")
    rows = fleet.rows(
        "select dimension, sum(cost), sum(non_gpu_cost) from monthly_by_dimension "
        "group by all order by all"
    )
    assert rows == [(name, total, 7) for name in ("centre", "env", "project")]
    unlabelled = (
        "select sum(cost) from monthly_by_dimension where dimension = 'env' and value is null"
    )
    assert fleet.value(unlabelled) == total - 360


def test_label_keys_show_what_could_be_declared(fleet):
    rows = fleet.rows("select source, key, cost from label_keys where key ilike 'c%' order by all")
    assert rows == [("machine", "cost_center", 480), ("run", "customer", 240)]
