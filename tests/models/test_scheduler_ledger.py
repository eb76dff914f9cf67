"""Coverage, downtime, shares of a card and conservation of allocated time.

Each case has a cluster of its own, whose hosts begin with its name and have four GPUs.
"""

from random import Random

import pytest

from gpuledger.collectors.parsing.gpu_shares import share_of
from gpuledger.models.algorithms.placement import Request, place
from support.scenario import DAY, Scenario, moment

APRIL = 30 * DAY
SETTINGS = """
    [[rate_card]]
    qos = "urgent"
    per_gpu_hour = 180
    [[rate_card]]
    partition = "big*"
    per_gpu_hour = 120
    [[rate_card]]
    hosts = ["state*", "late*", "uneven*", "full*", "ghost*", "unread*", "open*"]
    gpu_count = 4
    per_gpu_hour = 60
    [[rate_card]]
    hosts = ["listed*", "tree*", "tie*"]
    per_gpu_hour = 60

    [teams]
    account_depth = 1
    [[teams.rules]]
    team = "students"
    partition = "teach"
    qos = "low"
    [[teams.rules]]
    team = "space"
    under_account = "astro"
"""
MIG_SHARES = {
    "1g.10gb": 1 / 7,
    "nvidia_h100_80gb_hbm3_3g.40gb": 3 / 7,
    "2g.12gb": 2 / 4,
    "NVIDIA A30 1g.6gb": 1 / 4,
    "nvidia.com/mig-1g.24gb": 1 / 4,
    "4g.96gb": 1,
    "NVIDIA H20 1g.24gb": 1 / 7,
    "NVIDIA-GH200-96GB mig-1g.24gb": 1 / 7,
    "NVIDIA RTX PRO 5000 Blackwell 1g.24gb": 1 / 2,
    "1g.16gb": 1 / 2,
}


def span(start, end):
    return {"started_at": moment(start), "ended_at": end and moment(end)}


def listing(host, start, end, **cells):
    times = {"valid_from": moment(start), "valid_to": moment(end), "is_observed": True}
    return {"host": host, "origin": "slurm", "cluster": "listed", "gpu_count": 4, **times, **cells}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet = Scenario(tmp_path_factory.mktemp("fleet"))
    fleet.settings(SETTINGS)
    windows, states = [], []

    def job(job_id, host, start, end, state="COMPLETED", gpus=1, **cells):
        cluster = host.rstrip("0123456789[-]")
        cells = {"Cluster": cluster, "User": "ana", "Submit": moment(start).isoformat(), **cells}
        fleet.job(job_id, start, end, state, gpus, host, **cells)

    def state(host, name, start, end, **cells):
        states.append(
            {"cluster": host[:-1], "host": host, "state": name, **span(start, end), **cells}
        )

    def cover(cluster, start, end):
        windows.append({"cluster": cluster, **span(start, end)})

    cover("state", 0, 100)
    job(1, "state1", 0, 20, gpus=3)
    state("state1", "drained", 10, 40)
    state("state1", "node_down", 30, 50)
    state("state1", "reserved", 45, 60, team="nlp")
    state("state2", "node_down", APRIL - 10, APRIL + 20)
    job(2, "open1", 0, 10, gpus=4)
    state("open1", "drained", 10, None)
    job(3, "open1", 70, 80, gpus=4)
    fleet.machine(1, gpus=2, host="billed1")
    job(4, "billed1", 0, 10, gpus=2)
    for start, team in ((10, "art"), (30, "law")):
        state("billed1", "reserved", start, start + 20, team=team)

    cover("late", 0, 100)
    job(5, "late1", 60, 70, gpus=4)
    cover("listed", 0, 100)
    job(6, "listed1", 0, 100, AllocTRES="gres/shard=6")
    job(7, "listed1", 0, 100, AllocTRES="gres/mps=50")
    hosts = [listing("listed1", 0, 100, shard_count=16, mps_count=800)]
    hosts += [listing("listed2", 0, 100), listing("listed3", 0, 40)]
    cover("unread", 0, 100)
    job(8, "unread1", 0, 30, AllocTRES="gres/shard=6")
    job(9, "unread1", 30, 50, AllocTRES="gres/mps=50")

    # Job 11 fits only if job 12 moves too: 1 + 3, and 1 + 3.
    job(10, "uneven1", 0, 60, gpus=3)
    job(11, "uneven[1-2]", 0, 60, gpus=4)
    job(12, "uneven[2-3]", 0, 60, gpus=4)
    job(13, "full1", 0, 60, gpus=4)
    job(14, "full1", 0, 60, gpus=2)
    job(15, "ghost1", 0, 600, "RUNNING", gpus=4)
    job(16, "ghost1", 100, 200, gpus=4)
    job(17, "boot1", 0, 6, "RUNNING")

    job(18, "priced1", 0, 10, Partition="big", QOS="urgent")
    job(19, "priced1", 10, 20, Partition="big", QOS="normal")
    state("priced1", "drained", 20, 30)
    hosts.append(listing("priced1", 0, 30, cluster="priced", gpu_count=1))
    lineages = [["eng", "nlp"], ["science", "astro", "stars"], ["eng", "moved"]]
    for number, account in enumerate(("nlp", "stars", "moved", "unlisted")):
        job(20 + number, "tree1", 0, 10, Account=account)
    job(24, "tree1", 200, 210, Account="moved")
    job(25, "tree1", 20, 30, Account="nlp", Partition="teach", QOS="low")
    accounts = [{"account": x[-1], "lineage": x, "seen_at": moment(50)} for x in lineages]
    accounts.append({"account": "moved", "lineage": ["ops", "moved"], "seen_at": moment(100)})

    job(26, "tie1", -60, 60, gpus=2)
    job(27, "tie1", 0, 60, AllocTRES="gres/gpu=1,gres/gpu:1g.6gb=1")
    job(28, "tie1", 0, 60, ElapsedRaw=1800, Suspended="00:30:00")
    totals = [
        {"cluster": "tie", **span(0, end), "gpu_hours": n} for end, n in ((60, 1), (120, 4.5))
    ]

    fleet.ingest()
    boot = {"origin": "slurm", "cluster": "boot", "run_id": "17", "host": "boot1", "gpu_count": 1}
    boot |= {"submitted_at": moment(0), **span(12, 72), "outcome": "completed", "gpu_share": 1}
    fleet.store(
        "sacctmgr",
        **{"scheduler_windows": windows, "node_states": states, "host_records": hosts},
        **{"account_records": accounts, "scheduler_totals": totals, "attempt_records": [boot]},
    )
    fleet.build()
    return fleet


def free_minutes(fleet, host, by="reason"):
    return fleet.minutes(by, f"host = '{host}' and run_id is null")


def run_minutes(fleet, *job_ids):
    minutes = dict(fleet.rows("select run_id, round(gpu_hours * 60, 3) from runs"))
    return [minutes[str(job_id)] for job_id in job_ids]


def notice(fleet, kind, subject):
    where = f"kind = '{kind}' and subject = '{subject}' and is_warning"
    return fleet.value(f"select max(message) from notices where {where}")


def test_down_comes_before_drained_and_reserved_and_a_job_before_all(fleet):
    assert free_minutes(fleet, "state1", "category, reason, team") == {
        ("downtime", "drained", "unowned"): 10 + 4 * 10,
        ("downtime", "node_down", "unowned"): 4 * 20,
        ("idle", "reserved", "eng"): 4 * 10,
        ("idle", "unallocated", "unowned"): 10 + 4 * 40,
    }


def test_a_node_known_only_from_its_downtime_is_booked_in_each_month(fleet):
    assert free_minutes(fleet, "state2", "month, reason") == {
        ("2026-03", "node_down"): 4 * 10,
        ("2026-04", "node_down"): 4 * 20,
    }


def test_an_event_with_no_end_lasts_until_the_next_job(fleet):
    assert free_minutes(fleet, "open1") == {"drained": 4 * 60}


def test_each_team_pays_for_its_own_reservation_of_a_billed_node(fleet):
    assert fleet.totals("team, team_rule", "host = 'billed1' and reason = 'reserved'") == {
        ("art", "reservation"): 40,
        ("law", "reservation"): 40,
    }


def test_a_host_is_covered_from_its_first_evidence_until_a_listing_lacks_it(fleet):
    assert free_minutes(fleet, "late1") == {"unallocated": 4 * 30}
    assert free_minutes(fleet, "listed2") == {"unallocated": 4 * 100}
    assert free_minutes(fleet, "listed3") == {"unallocated": 4 * 40}


def test_shards_and_mps_are_shares_of_the_nodes_counts(fleet):
    assert run_minutes(fleet, 6, 7) == [150, 25]
    assert free_minutes(fleet, "listed1") == {"unallocated": 400 - 175}


def test_with_no_node_list_the_rest_of_the_node_is_unobserved(fleet):
    assert run_minutes(fleet, 8, 9) == [None, 10]
    assert free_minutes(fleet, "unread1") == {"no_telemetry": 4 * 50 - 10, "unallocated": 4 * 50}
    assert "such as 8 on unread1" in notice(fleet, "unread_request", "gres/shard")


def test_a_total_over_several_hosts_is_placed_where_there_was_room(fleet):
    assert run_minutes(fleet, 10, 11, 12) == [180, 240, 240]
    assert notice(fleet, "unplaced_time", "uneven") is None


def test_time_that_cannot_be_placed_warns_and_is_still_published(fleet):
    assert sum(run_minutes(fleet, 13, 14)) == 4 * 60
    assert notice(fleet, "unplaced_time", "full").startswith("2.0 GPU-hours of its jobs in 2026-03")


def test_a_job_left_running_gives_way_to_later_jobs(fleet):
    assert run_minutes(fleet, 15, 16) == [400, 400]
    assert notice(fleet, "unplaced_time", "ghost")


def test_a_start_that_moved_while_the_node_booted_is_one_attempt(fleet):
    assert fleet.rows("select outcome, gpu_hours from runs where run_id = '17'") == [
        ("completed", 1)
    ]


def test_partition_and_qos_choose_the_rate(fleet):
    assert fleet.totals("run_id", "host = 'priced1'") == {"18": 30, "19": 20, None: 20}


def test_the_team_comes_from_the_rules_or_the_account_tree_as_it_then_was(fleet):
    teams = "select team from runs where cluster = 'tree' order by run_id"
    assert [team for (team,) in fleet.rows(teams)] == [
        *("eng", "space", "eng", "unlisted", "ops", "students"),
    ]


def test_status_explains_the_difference_from_sreport(fleet):
    assert fleet.rows("select * exclude (started_at, ended_at) from scheduler_reconciliation") == [
        ("tie", 3.25, 0, 0.75, 0.5, 4.5)
    ]
    status = " ".join(fleet.command("status").stdout.split())
    assert "Cluster tie DIFFERS FROM sreport, 2026-03-02 00:00 to 2026-03-02 02:00 UTC" in status
    assert "whole GPUs +0.75 Not explained +0.50 sreport's 4.50 Jobs may be missing" in status


def test_a_run_that_nothing_has_shown_for_90_days_is_cut_short(scenario):
    scenario.run("lost", -400 * DAY, None, "running")
    scenario.run("going", -10 * DAY, None, "running")
    scenario.samples(0, 61, 90, every=30)
    scenario.job(1, -400 * DAY, 0, "RUNNING", nodes="other", ElapsedRaw="")
    scenario.job(2, 0, 10, nodes="other")
    scenario.ingest()
    days = "run_id, (last_seen_ms - epoch_ms(started_at)) // day_ms()"
    assert scenario.model("stg_dated_records", days, "where ended_at is null order by 1") == [
        ("1", 90),
        ("going", 10),
        ("lost", 0),
    ]
    assert scenario.model("status_request_notices", "subject") == [("1",), ("lost",)]


def test_a_mig_slice_is_a_share_of_its_own_cards_units(run_model):
    assert {text: share_of(text) for text in MIG_SHARES} == MIG_SHARES
    texts = ", ".join(f"mig_share('{text}')" for text in MIG_SHARES)
    rows = run_model("stg_use_spans", f"count(*), {texts}", "")
    assert rows == [(0, *MIG_SHARES.values())]


def test_placement_finds_room_for_nearly_all_that_a_scheduler_could_have_done():
    """A simulated scheduler fills six nodes unevenly. Its records give only each job's total."""
    random, requests, totals, running = Random(1), [], {}, []
    for job, start in enumerate(range(0, 3000, 5)):
        running = [each for each in running if each[2] > start]
        free = {host: 4 - sum(n for on, n, _ in running if on == host) for host in range(6)}
        with_room = [host for host, count in free.items() if count]
        hosts = sorted(random.sample(with_room, min(len(with_room), random.choice([1, 1, 2, 3]))))
        end = start + random.randint(5, 60)
        running += [(host, random.randint(1, free[host]), end) for host in hosts]
        totals[job] = sum(count for _, count, _ in running[len(running) - len(hosts) :])
        for position, host in enumerate(hosts):
            count = totals[job] // len(hosts) + (position < totals[job] % len(hosts))
            requests.append(Request(0, job, host, 4, start, end, count, 1, len(hosts) > 1, False))

    def excess():
        held = (
            sum(r.gpu_count for r in requests if r.host_id == host and r.start_ms <= at < r.end_ms)
            for host in range(6)
            for at in range(0, 3000, 15)
        )
        return sum(max(0, count - 4) for count in held)

    before = excess()
    place(sorted(requests, key=lambda each: (each.host_id, each.start_ms)))
    assert before > 100
    assert excess() <= before / 50
    for job, total in totals.items():
        assert sum(each.gpu_count for each in requests if each.attempt_id == job) == total


def test_a_job_on_two_hosts_is_given_the_gpus_that_worked(scenario):
    scenario.job(1, 0, 60, gpus=4, nodes="n[1-2]")
    for host, busy in {"n1": 3, "n2": 1}.items():
        scenario.samples(0, 60, 90, gpus=range(busy), host=host)
        scenario.samples(0, 60, 0, gpus=range(busy, 4), host=host)
    scenario.ingest()
    scenario.build()
    held = "select host, category, sum(gpu_hours) from ledger where run_id = '1' group by all"
    assert sorted(scenario.rows(held)) == [("n1", "productive", 3), ("n2", "productive", 1)]
