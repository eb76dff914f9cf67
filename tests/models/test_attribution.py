"""Who held the GPU, and which team pays, from files to the ledger. Figures are GPU-minutes."""

from datetime import datetime

import pytest

from support.scenario import DAY, build_fleet, cur_line, iso, moment, on


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return build_fleet(tmp_path_factory.mktemp("attribution"), globals())


def job(fleet, host, job_id, start, end, *state, **cells):
    """Each host is a cluster of its own, so that no other case's jobs speak for it."""
    fleet.job(job_id, start, end, *state, **{"nodes": host, "Cluster": host, **cells})


def rent(fleet, host, resource=None, **cells):
    line = cur_line(resource=resource or f"i-{host}", tags={"user_name": host}, **cells)
    fleet.add("cur.csv", line)


def runs_on(fleet, host, columns):
    return fleet.rows(f"select {columns} from runs where '{host}' in hosts order by all")


def add_partly_held_node(fleet):
    rent(fleet, "partly", cost="32")
    job(fleet, "partly", 1, -60, 0)
    job(fleet, "partly", 2, 0, 60, gpus=2)


def test_a_job_pays_for_its_gpus_and_the_rest_of_the_node_is_unallocated(fleet):
    assert fleet.totals("run_id, category", f"cost_basis = 'bill' and {on('partly')}") == {
        ("2", "unobserved"): 8,
        (None, "idle"): 24,
    }


def add_only_tenants(fleet):
    fleet.machine(hours=2, gpus=4, host="alone")
    fleet.run("alone", 10, 100, host="alone", gpu_indices="0")
    for first, last, util in [(0, 10, 0), (10, 100, 90), (100, 120, 0)]:
        fleet.samples(first, last, util, host="alone")
    fleet.samples(0, 120, 0, gpus=[1, 2, 3], host="alone")
    fleet.machine(hours=2, host="late")
    fleet.run("late", 45, 120, host="late")


def test_the_only_tenant_of_a_rented_machine_holds_it_all_from_its_launch(fleet):
    assert fleet.minutes("run_id, reason", on("alone")) == {
        ("alone", "no_waste_found"): 100,
        ("alone", "unused_gpu"): 300,
        (None, "unallocated"): 80,
    }
    assert runs_on(fleet, "alone", "gpu_count, cost") == [(4, 400)]


def test_a_run_that_starts_long_after_the_launch_does_not_own_the_wait(fleet):
    assert fleet.minutes("run_id", on("late")) == {"late": 75, None: 45}


def add_shared_gpus(fleet):
    fleet.machine(hours=2, host="shared")
    fleet.run("stays", 0, 120, host="shared")
    fleet.run("joins", 60, 120, host="shared")
    fleet.machine(hours=7, host="mig")
    job(fleet, "mig", 1, 0, 420, AllocTRES="gres/gpu:h200_4g.71gb=1,gres/gpu=1")
    job(fleet, "mig", 2, 0, 420, AllocTRES="gres/gpu:1g.18gb=2")


def test_runs_that_share_a_gpu_split_it(fleet):
    assert fleet.totals("run_id", on("shared")) == {"stays": 90, "joins": 30}


def test_a_mig_slice_costs_its_sevenths_of_the_gpu(fleet):
    assert fleet.totals("run_id", on("mig")) == {"1": 240, "2": 120, None: 60}


def add_gpu_counts(fleet):
    fleet.run("counted", 0, 60, host="counted", gpu_count=1)
    fleet.samples(0, 60, 96, gpus=[5], host="counted")
    fleet.samples(0, 60, 0, gpus=[0, 1, 2, 3, 4, 6, 7], host="counted")

    job(fleet, "rivals", 1, 0, 480)
    job(fleet, "rivals", 2, 60, 420)
    fleet.samples(0, 480, 0, gpus=[1, 2], host="rivals", every=2)
    for first, last, util in [(0, 60, 0), (60, 420, 90), (420, 480, 0)]:
        fleet.samples(first, last, util, host="rivals", every=2)

    job(fleet, "visited", 1, 0, 60)
    job(fleet, "visited", 2, 30.2, 30.7)
    fleet.samples(0, 60, 90, gpus=[0], host="visited")
    fleet.samples(0, 60, 0, gpus=[1], host="visited")

    job(fleet, "unlogged", 1, 0, 60, gpus=4)
    fleet.samples(0, 60, 90, host="unlogged")


def test_a_count_alone_gives_the_run_the_busier_gpus(fleet):
    assert fleet.minutes("run_id, category, confidence", on("counted")) == {
        ("counted", "productive", "estimated"): 60,
        (None, "idle", "measured"): 420,
    }


def test_an_idle_job_does_not_take_the_gpu_of_a_busy_neighbour_that_starts_later(fleet):
    assert fleet.minutes("run_id, reason", f"run_id is not null and {on('rivals')}") == {
        ("1", "held_idle"): 480,
        ("2", "no_waste_found"): 360,
    }


def test_a_neighbours_short_job_leaves_no_hole_in_a_runs_samples(fleet):
    assert fleet.minutes("run_id, reason", f"run_id is not null and {on('visited')}") == {
        ("1", "no_waste_found"): 60,
        ("2", "no_telemetry"): 0.5,
    }


def test_jobs_on_gpus_that_are_not_logged_keep_their_hours(fleet):
    assert fleet.minutes(where=on("unlogged")) == {"no_waste_found": 60, "no_telemetry": 180}


def add_nested_runs(fleet):
    fleet.machine(hours=2, host="nest")
    job(fleet, "nest", 1, 0, 120)
    fleet.run("first", 1, 21, "gpu_oom", host="nest", experiment="sft")
    fleet.run("second", 30, 119, host="nest", experiment="sft")


def test_a_run_inside_a_job_adds_its_experiment_and_outcome_but_no_cost(fleet):
    assert fleet.totals("run_id, experiment, category", on("nest")) == {
        ("1", "sft", "oom_retry"): 20,
        ("1", "sft", "unobserved"): 100,
    }
    assert runs_on(fleet, "nest", "run_id, cost, allocation_key is null") == [
        ("1", 120, True),
        ("first", None, False),
        ("second", None, False),
    ]


def add_runs_on_several_hosts_or_none(fleet):
    fleet.run("wide", 0, 60, host="a", gpu_count=8)
    fleet.run("wide", 0.1, 60, host="b", gpu_count=8)
    job(fleet, "wide", 1, 0, 60, gpus=5, nodes="n[1-2]")
    fleet.run("hostless-oom", 0, 120, "gpu_oom", host=None, gpu_count=4)
    fleet.run("hostless", 0, 120, host=None, gpu_count=4)


def test_a_run_on_several_hosts_is_one_attempt(fleet):
    assert runs_on(fleet, "n1", "run_id, gpu_count, hosts") == [("1", 5, ["n1", "n2"])]
    assert runs_on(fleet, "a", "run_id, gpu_count, hosts") == [("wide", 16, ["a", "b"])]


def test_runs_with_no_host_have_hours_and_verdicts_but_no_price(fleet):
    hostless = "run_id like 'hostless%'"
    assert fleet.minutes("run_id, category", hostless) == {
        ("hostless-oom", "oom_retry"): 240,
        ("hostless-oom", "unobserved"): 240,
        ("hostless", "unobserved"): 480,
    }
    assert fleet.totals("cost_basis, host", hostless) == {("none", None): None}


def add_running_attempts(fleet):
    fleet.run("going", 0, None, "running", host="going")
    fleet.samples(0, 91, 90, host="going")
    job(fleet, "queued", 1, 0, 45, "RUNNING")


def test_a_running_attempt_ends_where_it_was_last_observed(fleet):
    assert runs_on(fleet, "queued", "ended_at") == [(moment(45),)]
    assert runs_on(fleet, "going", "ended_at") == [(moment(90),)]
    held = f"run_id is not null and {on('going', 'queued')}"
    assert fleet.minutes("is_provisional", held) == {True: 135}


def add_host_names(fleet):
    fleet.machine(hours=2, host="vm-1")
    fleet.machine(hours=1, host="vm-2", start=60)
    fleet.add("hosts.csv", {"host": "reused", "resource_id": "vm-1", "valid_to": iso(60)})
    fleet.add("hosts.csv", {"host": "reused", "resource_id": "vm-2", "valid_from": iso(60)})
    fleet.run("reused", 0, 120, host="reused")

    rent(fleet, "GPU-1", "i-spelt", usage_type="BoxUsage:g5.xlarge")
    job(fleet, "gpu-1", 1, 0, 60)
    fleet.samples(0, 60, 90, host="gpu-1.cluster.example")

    fleet.machine(hours=1, host="vm-3")
    for name in ("gpu-2", "ip-10-0-0-1"):
        fleet.add("hosts.csv", {"host": name, "resource_id": "vm-3"})
    job(fleet, "gpu-2", 1, 0, 60)
    fleet.samples(0, 60, 90, host="ip-10-0-0-1")

    rent(fleet, "twin", "i-twin1")
    rent(fleet, "twin", "i-twin2")
    fleet.samples(0, 60, 0, host="twin")


def test_a_reused_host_name_goes_to_each_machine_for_its_dates(fleet):
    assert fleet.totals("resource_id, run_id", "resource_id in ('vm-1', 'vm-2')") == {
        ("vm-1", "reused"): 60,
        ("vm-2", "reused"): 60,
        ("vm-1", None): 60,
    }


def test_spellings_of_one_host_meet(fleet):
    assert fleet.totals("host, run_id, category", "host ilike 'gpu-1%'") == {
        ("gpu-1", "1", "productive"): 8
    }


def test_two_names_for_one_resource_are_one_host(fleet):
    assert fleet.totals("host, run_id, category", on("gpu-2", "ip-10-0-0-1", "vm-3")) == {
        ("gpu-2", "1", "productive"): 60
    }


def test_a_name_that_two_machines_bear_at_once_matches_neither(fleet):
    assert fleet.totals("cost_basis, category", "host = 'twin' or resource_id like 'i-twin_'") == {
        ("bill", "unobserved"): 16,
        ("none", "idle"): None,
    }
    assert "Several machines" in fleet.value(
        "select message from notices where subject = 'i-twin1 (twin)'"
    )


def test_attempts_are_told_apart_by_cluster_source_and_start(scenario):
    scenario.job(1, 0, 60, Cluster="east", nodes="e1")
    scenario.job(1, 0, 60, Cluster="west", nodes="w1")
    scenario.job(2, 0, 60, "REQUEUED", Cluster="east", nodes="e2")
    scenario.job(2, 60, 90, Cluster="east", nodes="e2")
    scenario.run("1", 0, 60, host="desk")
    scenario.run("quick", 0, 0.3, "failed", host="lab")
    scenario.run("quick", 0.5, 0.8, "failed", host="lab")
    scenario.ingest()
    assert scenario.model("stg_attempts", "count(*), count(distinct attempt_key)") == [(7, 7)]


def test_a_finished_record_replaces_a_running_one_in_either_order(scenario):
    header = "JobID|User|State|Start|End|ElapsedRaw|AllocTRES|NodeList\n"
    done = "1|u|FAILED|2026-03-02T00:00:00|2026-03-02T02:00:00|7200|gres/gpu=1|n\n"
    early = "1|u|RUNNING|2026-03-02T00:00:00|Unknown|600|gres/gpu=1|n\n"
    scenario.ingest(scenario.write("b.txt", header + done))
    scenario.ingest(scenario.write("a.txt", header + early))
    assert scenario.model("stg_attempts", "outcome, epoch_ms(end_ms)") == [
        ("failed", datetime(2026, 3, 2, 2))
    ]


def cost_by_team(scenario):
    scenario.ingest()
    return scenario.model("ledger", "team, team_rule, sum(cost)", "group by all order by all")


def test_the_team_is_the_runs_then_the_tag_then_unowned(scenario):
    scenario.machine(hours=2, team="platform")
    scenario.machine(hours=1, host="dark")
    scenario.run("a", 0, 30, team="CV")
    scenario.run("b", 60, 90)
    scenario.settings('[teams]\naliases = { cv = "vision" }')
    assert cost_by_team(scenario) == [
        ("platform", "tag", 90),
        ("unowned", "none", 60),
        ("vision", "run", 30),
    ]


def test_team_rules_are_ordered_and_dated(scenario):
    for day in (0, DAY):
        scenario.add("cur.csv", cur_line(day, tags={"user_team": "old", "user_Cost Centre": "A1"}))
        scenario.add("cur.csv", cur_line(day, resource="i-2", cost="1", tags={}))
    scenario.settings(
        """
        [[teams.rules]]
        team = "new"
        tag = "cost centre=a*"
        valid_from = 2026-03-03
        [[teams.rules]]
        team = "catch-all"
        account = "0123*"
        only_if_unowned = true
        """
    )
    assert cost_by_team(scenario) == [
        ("catch-all", "teams.rules[2]", 2),
        ("new", "teams.rules[1]", 8),
        ("old", "tag", 8),
    ]


def test_experiment_and_kind_come_from_the_user_and_job_name(scenario):
    for job_id, name in enumerate(["jupyter", "triton-prod", "bert"]):
        scenario.job(job_id, 0, 60, JobName=name, User="ana")
    scenario.settings('[[kind_rules]]\nkind = "inference"\njob_name = "triton-*"')
    scenario.ingest()
    assert scenario.model("core_attempts", "experiment, kind", "order by run_id") == [
        ("ana/jupyter", "interactive"),
        ("ana/triton-prod", "inference"),
        ("ana/bert", "training"),
    ]
