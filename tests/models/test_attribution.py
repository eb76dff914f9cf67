"""Who held the GPU, and which team pays. Figures are GPU-minutes."""

from datetime import datetime

from support.scenario import DAY, cur_line, iso, moment


def test_a_job_pays_for_its_gpus_and_the_rest_of_the_node_is_unallocated(case):
    case.add("cur.csv", cur_line(cost="32"))
    case.job(1, -60, 0)
    case.job(2, 0, 60, gpus=2)
    assert case.analyze().totals("run_id, category", "cost_basis = 'bill'") == {
        ("2", "unobserved"): 8,
        (None, "idle"): 24,
    }


def test_the_only_tenant_of_a_rented_machine_holds_it_all_from_its_launch(case):
    case.machine(hours=2, gpus=4)
    case.run("r", 10, 100, gpu_indices="0")
    case.samples(0, 10, 0, gpus=[0])
    case.samples(10, 100, 90, gpus=[0])
    case.samples(100, 120, 0, gpus=[0])
    case.samples(0, 120, 0, gpus=[1, 2, 3])
    assert case.analyze().minutes("run_id, reason") == {
        ("r", "no_waste_found"): 100,
        ("r", "unused_gpu"): 300,
        (None, "unallocated"): 80,
    }
    assert case.rows("select gpu_count, cost from runs") == [(4, 400)]


def test_a_run_that_starts_long_after_the_launch_does_not_own_the_wait(case):
    case.machine(hours=2)
    case.run("r", 45, 120)
    assert case.analyze().minutes("run_id") == {"r": 75, None: 45}


def test_runs_that_share_a_gpu_split_it(case):
    case.machine(hours=2)
    case.run("a", 0, 120)
    case.run("b", 60, 120)
    assert case.analyze().totals("run_id") == {"a": 90, "b": 30}


def test_a_mig_slice_costs_its_sevenths_of_the_gpu(case):
    case.machine(hours=7)
    case.job(1, 0, 420, AllocTRES="gres/gpu:h200_4g.71gb=1,gres/gpu=1")
    case.job(2, 0, 420, AllocTRES="gres/gpu:1g.18gb=2")
    assert case.analyze().totals("run_id") == {"1": 240, "2": 120, None: 60}


def test_a_count_alone_gives_the_run_the_busier_gpus(case):
    case.run("r", 0, 60, gpu_count=1)
    case.samples(0, 60, 96, gpus=[5])
    case.samples(0, 60, 0, gpus=[0, 1, 2, 3, 4, 6, 7])
    assert case.analyze().minutes("run_id, category, confidence") == {
        ("r", "productive", "estimated"): 60,
        (None, "idle", "measured"): 420,
    }


def test_an_idle_job_does_not_take_the_gpu_of_a_busy_neighbour_that_starts_later(case):
    case.job(1, 0, 480)
    case.job(2, 60, 420)
    case.samples(0, 480, 0, gpus=[1, 2], every=2)
    for first, last, util in [(0, 60, 0), (60, 420, 90), (420, 480, 0)]:
        case.samples(first, last, util, gpus=[0], every=2)
    assert case.analyze().minutes("run_id, reason", "run_id is not null") == {
        ("1", "held_idle"): 480,
        ("2", "no_waste_found"): 360,
    }


def test_a_neighbours_short_job_leaves_no_hole_in_a_runs_samples(case):
    case.job(1, 0, 60)
    case.job(2, 30.2, 30.7)
    case.samples(0, 60, 90, gpus=[0])
    case.samples(0, 60, 0, gpus=[1])
    assert case.analyze().minutes("run_id, reason", "run_id is not null") == {
        ("1", "no_waste_found"): 60,
        ("2", "no_telemetry"): 0.5,
    }


def test_jobs_on_gpus_that_are_not_logged_keep_their_hours(case):
    case.job(1, 0, 60, gpus=4)
    case.samples(0, 60, 90)
    assert case.analyze().minutes() == {"no_waste_found": 60, "no_telemetry": 180}


def test_a_run_inside_a_job_adds_its_experiment_and_outcome_but_no_cost(case):
    case.machine(hours=2)
    case.job(1, 0, 120)
    case.run("first", 1, 21, "gpu_oom", experiment="sft")
    case.run("second", 30, 119, experiment="sft")
    case.analyze()
    assert case.totals("run_id, experiment, category") == {
        ("1", "sft", "oom_retry"): 20,
        ("1", "sft", "unobserved"): 100,
    }
    assert case.rows("select run_id, cost, allocation_key is null from runs order by 1") == [
        ("1", 120, True),
        ("first", None, False),
        ("second", None, False),
    ]


def test_attempts_are_told_apart_by_cluster_source_and_start(scenario):
    scenario.job(1, 0, 60, Cluster="east", nodes="e1")
    scenario.job(1, 0, 60, Cluster="west", nodes="w1")
    scenario.job(2, 0, 60, "REQUEUED", Cluster="east", nodes="e2")
    scenario.job(2, 60, 90, Cluster="east", nodes="e2")
    scenario.run("1", 0, 60, host="desk")
    scenario.run("quick", 0, 0.3, "failed", host="lab")
    scenario.run("quick", 0.5, 0.8, "failed", host="lab")
    assert scenario.analyze().rows("select count(*), count(distinct attempt_key) from runs") == [
        (7, 7)
    ]


def test_a_run_on_several_hosts_is_one_attempt(case):
    case.run("r", 0, 60, host="a", gpu_count=8)
    case.run("r", 0.1, 60, host="b", gpu_count=8)
    case.job(1, 0, 60, gpus=5, nodes="n[1-2]")
    case.analyze()
    assert case.rows("select run_id, gpu_count, hosts from runs order by 1") == [
        ("1", 5, ["n1", "n2"]),
        ("r", 16, ["a", "b"]),
    ]


def test_runs_with_no_host_have_hours_and_verdicts_but_no_price(case):
    case.run("a", 0, 120, "gpu_oom", host=None, gpu_count=4)
    case.run("b", 0, 120, host=None, gpu_count=4)
    case.analyze()
    assert case.minutes("run_id, category") == {
        ("a", "oom_retry"): 240,
        ("a", "unobserved"): 240,
        ("b", "unobserved"): 480,
    }
    assert case.totals("cost_basis, host") == {("none", None): None}


def test_a_running_attempt_ends_where_it_was_last_observed(case):
    case.run("r", 0, None, "running")
    case.samples(0, 91, 90)
    case.job(1, 0, 45, "RUNNING", nodes="n1")
    case.analyze()
    assert case.rows("select run_id, ended_at from runs order by 1") == [
        ("1", moment(45)),
        ("r", moment(90)),
    ]
    assert case.minutes("is_provisional", "run_id is not null") == {True: 135}


def test_a_finished_record_replaces_a_running_one_in_either_order(scenario):
    header = "JobID|User|State|Start|End|ElapsedRaw|AllocTRES|NodeList\n"
    done = scenario.write(
        "b.txt", header + "1|u|FAILED|2026-03-02T00:00:00|2026-03-02T02:00:00|7200|gres/gpu=1|n\n"
    )
    early = scenario.write(
        "a.txt", header + "1|u|RUNNING|2026-03-02T00:00:00|Unknown|600|gres/gpu=1|n\n"
    )
    scenario.ingest(done)
    assert scenario.analyze(early).rows("select outcome, ended_at from runs") == [
        ("failed", datetime(2026, 3, 2, 2))
    ]


def test_a_reused_host_name_goes_to_each_machine_for_its_dates(case):
    case.machine(hours=1, host="vm-1")
    case.machine(hours=1, host="vm-2", start=60)
    case.machine(hours=1, host="vm-1", start=60)
    case.add("hosts.csv", {"host": "node", "resource_id": "vm-1", "valid_to": iso(60)})
    case.add("hosts.csv", {"host": "node", "resource_id": "vm-2", "valid_from": iso(60)})
    case.run("r", 0, 120)
    assert case.analyze().totals("resource_id, run_id") == {
        ("vm-1", "r"): 60,
        ("vm-2", "r"): 60,
        ("vm-1", None): 60,
    }


def test_spellings_of_one_host_meet(case):
    case.add("cur.csv", cur_line(usage_type="BoxUsage:g5.xlarge", tags={"user_name": "GPU-1"}))
    case.job(1, 0, 60, nodes="gpu-1")
    case.samples(0, 60, 90, host="gpu-1.cluster.example")
    assert case.analyze().totals("host, run_id, category") == {("gpu-1", "1", "productive"): 8}


def test_two_names_for_one_resource_are_one_host(case):
    case.machine(hours=1, host="vm-1")
    case.add(
        "hosts.csv", *({"host": name, "resource_id": "vm-1"} for name in ("gpu-1", "ip-10-0-0-1"))
    )
    case.job(1, 0, 60, nodes="gpu-1")
    case.samples(0, 60, 90, host="ip-10-0-0-1")
    assert case.analyze().totals("host, run_id, category") == {("gpu-1", "1", "productive"): 60}


def test_a_name_that_two_machines_bear_at_once_matches_neither(scenario):
    scenario.add("cur.csv", cur_line(resource="i-1"), cur_line(resource="i-2"))
    scenario.samples(0, 60, 0)
    scenario.analyze()
    assert scenario.totals("cost_basis, category") == {
        ("bill", "unobserved"): 16,
        ("none", "idle"): None,
    }
    assert "Several machines" in scenario.value(
        "select message from notices where subject = 'i-1 (node)'"
    )


def test_the_team_is_the_runs_then_the_tag_then_unowned(scenario):
    scenario.machine(hours=2, team="platform")
    scenario.machine(hours=1, host="dark")
    scenario.run("a", 0, 30, team="CV")
    scenario.run("b", 60, 90)
    scenario.settings('[teams]\naliases = { cv = "vision" }')
    assert scenario.analyze().totals("team, team_rule") == {
        ("vision", "run"): 30,
        ("platform", "tag"): 90,
        ("unowned", "none"): 60,
    }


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
    assert scenario.analyze().totals("team, team_rule") == {
        ("old", "tag"): 8,
        ("new", "teams.rules[1]"): 8,
        ("catch-all", "teams.rules[2]"): 2,
    }


def test_experiment_and_kind_come_from_the_user_and_job_name(scenario):
    for job_id, name in enumerate(["jupyter", "triton-prod", "bert"]):
        scenario.job(job_id, 0, 60, JobName=name, User="ana")
    scenario.settings('[[kind_rules]]\nkind = "inference"\njob_name = "triton-*"')
    assert scenario.analyze().rows("select experiment, kind from runs order by run_id") == [
        ("ana/jupyter", "interactive"),
        ("ana/triton-prod", "inference"),
        ("ana/bert", "training"),
    ]
