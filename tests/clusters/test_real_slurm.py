"""Runs a mix of jobs on a real Slurm, and holds the ledger to what was submitted.

Times come from the controller and from this test's own clock, never from sacct.
"""

import json
import re
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS
from support import real_slurm
from support.namespace import wait_for
from support.real_slurm import GPUS, GPUS_PER_NODE, SHARDS
from support.scenario import Scenario
from support.stored_rows import stored

OOM = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB' >&2; exit 1"
HOLD = "until [ -e release ]; do sleep 0.5; done; sleep 2"
FOR_EVER = "sleep 3600"
# By name: user, script, options, GPUs held, outcome.
JOBS = {
    "neighbour": ("ana", HOLD, "--gpus=3 -w gpu01", 3, "completed"),
    "uneven": ("bo", HOLD, "--gpus=5 --nodes=2 -w gpu[01-02] --qos=urgent", 5, "completed"),
    "shards": ("cy", HOLD, "--gres=shard:2", 2 / (SHARDS / GPUS_PER_NODE), "completed"),
    "timeout": ("cy", FOR_EVER, "--gpus=1 -w gpu03", 1, "timeout"),
    "cancelled": ("bo", FOR_EVER, "--gpus=1 -w gpu03", 1, "cancelled"),
    "crash": ("ana", "sleep 2; exit 3", "--gpus=1 -w gpu03", 1, "failed"),
    "oom": ("ana", f"sleep 2; {OOM}", "--gpus=1 -w gpu03", 1, "gpu_oom"),
    "oom | own log": ("bo", f"sleep 2; {OOM}", "--gpus=1 -w gpu03 -e why-%u.txt", 1, "gpu_oom"),
    "preempted": ("cy", FOR_EVER, "--gpus=4 -w gpu04 -p spot", 4, "preempted"),
    "preemptor": ("ana", "sleep 2", "--gpus=4 -w gpu04", 4, "completed"),
    "in the outage": ("cy", "sleep 2", "--gpus=2 -w gpu02", 2, "completed"),
}
REQUEUES_ITSELF = (
    '[ "$SLURM_RESTART_COUNT" ] || { sleep 2; scontrol requeue $SLURM_JOB_ID; sleep 60; }'
)
PRIVATE = "PrivateData=jobs\nMaxQueryTimeRange=1-12:00:00\n"


def home_of(slurm, folder, user=None, more="history_days = 1"):
    scenario = Scenario(folder)
    variables = (f"SLURM_CONF={slurm.folder}/slurm.conf", "TZ=UTC", "SLURM_TIME_FORMAT=%s")
    command = slurm.namespace.command("env", *variables, "sacct", user=user)
    scenario.settings(
        "[[rate_card]]\nper_gpu_hour = 3600\nqos = 'urgent'\n"
        "[[rate_card]]\nper_gpu_hour = 1800\n"
        "[teams]\naccount_depth = 1\n"
        f"[sources.hpc]\ntype = 'slurm'\ncommand = {json.dumps(command)}\n{more}"
    )
    return scenario


class Story:
    def __init__(self, slurm):
        self.slurm, self.ids = slurm, {}

    def submit(self, name, is_started=True):
        user, script, options, *_ = JOBS[name]
        self.ids[name] = self.slurm.submit(user, name, script, *options.split())
        if is_started:
            wait_for(lambda: self.job(name)["JobState"] != "PENDING", f"{name} to start")

    def job(self, name):
        shown = self.slurm.run(
            "env", "SLURM_TIME_FORMAT=%s", "scontrol", "show", "job", self.ids[name]
        )
        return dict(re.findall(r"(\w+)=(\S*)", shown.stdout))

    def seconds(self, name):
        job = self.job(name)
        return int(job["EndTime"]) - int(job["StartTime"])

    def wait_for_ends(self, *names):
        jobs = ",".join(self.ids[name] for name in names)
        wait_for(lambda: not self.slurm.run("squeue", "-h", "-j", jobs).stdout, f"{names} to end")

    def wait_for_the_database(self):
        def is_sent():
            return "DBD Agent queue size: 0" in self.slurm.run("sdiag").stdout

        wait_for(is_sent, "the controller to send its records")

    @contextmanager
    def lasting(self, begin, end):
        """Makes a change and undoes it. Gives the least and the most seconds that it lasted."""
        bounds, before = [], time.time()
        self.slurm.run("scontrol", *begin.split())
        begun = time.time()
        yield bounds
        wait_for(lambda: time.time() > begun + 4, "the clock")
        ending = time.time()
        self.slurm.run("scontrol", *end.split())
        bounds += [ending - begun - 1, time.time() - before + 1]


def failed_pull(scenario):
    """The error, and whether the home is as it was."""
    before = scenario.stored_state()
    with pytest.raises(GpuledgerError) as caught:
        scenario.collect("hpc")
    return caught.value, scenario.stored_state() == before


@pytest.fixture(scope="module")
def cluster(need, tmp_path_factory):
    need(real_slurm.is_installed(), f"Slurm, MUNGE and MariaDB: {', '.join(real_slurm.PROGRAMS)}")
    with real_slurm.real_slurm() as slurm:
        story, home = Story(slurm), home_of(slurm, tmp_path_factory.mktemp("operator"))
        seen = SimpleNamespace(slurm=slurm, story=story, home=home)
        for name in ("timeout", "neighbour", "uneven", "shards", "cancelled", "preempted"):
            story.submit(name)
        # The least time limit is a minute, but an end time can be nearer.
        slurm.run("scontrol", "update", f"JobId={story.ids['timeout']}", "EndTime=now+5")
        for name in ("crash", "oom", "oom | own log"):
            story.submit(name, is_started=False)
        story.wait_for_the_database()
        home.collect("hpc")

        story.submit("preemptor")
        story.ids["requeue"] = slurm.submit("bo", "requeue", REQUEUES_ITSELF, "--gpus=1", "-wgpu03")
        slurm.run("scancel", story.ids["cancelled"])
        story.wait_for_ends("preempted", "preemptor")
        with story.lasting(
            "update NodeName=gpu04 State=drain Reason=ECC", "update NodeName=gpu04 State=resume"
        ) as seen.drained_seconds:
            (slurm.work / "release").touch()
        with story.lasting(
            "create Reservation=paper Accounts=physics Nodes=gpu04 StartTime=now Duration=60",
            "delete Reservation=paper",
        ) as seen.reserved_seconds:
            story.wait_for_ends("neighbour", "uneven", "shards")

        slurm.namespace.stop("slurmdbd")
        story.submit("in the outage")
        seen.when_down = failed_pull(home)
        story.wait_for_ends("in the outage")
        slurm.start_accounting(PRIVATE)
        # Slurm holds a requeued job back until its old credential has expired.
        slurm.run(
            "scontrol", "update", f"JobId={story.ids['requeue']}", "StartTime=now", check=False
        )
        story.wait_for_ends(*story.ids)
        story.wait_for_the_database()
        home.collect("hpc")
        home.build()
        yield seen


def gpu_seconds(home, where):
    return home.value(f"select coalesce(sum(gpu_hours), 0) * 3600 from ledger where {where}")


@pytest.mark.parametrize("name", JOBS)
def test_each_job_has_its_gpu_seconds_and_outcome(cluster, name):
    user, _, _, gpus, outcome = JOBS[name]
    seconds = cluster.story.seconds(name)
    assert seconds > 0
    assert cluster.home.rows(
        'select name, "user", outcome, round(gpu_hours * 3600, 2) from runs '
        f"where run_id = '{cluster.story.ids[name]}'"
    ) == [(name, user, outcome, gpus * seconds)]


def test_a_job_that_requeues_itself_loses_no_work(cluster):
    attempts = "select outcome from runs where name = 'requeue' order by started_at"
    assert cluster.home.rows(attempts) == [("requeued",), ("completed",)]
    assert gpu_seconds(cluster.home, f"run_id = '{cluster.story.ids['requeue']}' and is_waste") == 0


def test_qos_sets_the_price_and_the_account_tree_the_team(cluster):
    assert cluster.home.rows(
        'select "partition", qos, team, round(cost / gpu_hours) from runs '
        "where name in ('uneven', 'preempted') order by all"
    ) == [("gpu", "urgent", "eng", 3600), ("spot", "normal", "science", 1800)]


def test_drained_time_is_downtime_and_a_team_pays_for_its_reservation(cluster):
    for where, (least, most) in {
        "category = 'downtime'": cluster.drained_seconds,
        "reason = 'drained' and host = 'gpu04'": cluster.drained_seconds,
        "reason = 'reserved' and team = 'science'": cluster.reserved_seconds,
    }.items():
        assert least <= gpu_seconds(cluster.home, where) / GPUS_PER_NODE <= most, where


def test_every_gpu_second_since_the_first_job_is_booked_with_no_count_typed(cluster):
    first_start = int(cluster.story.job("timeout")["StartTime"])
    ((start, end),) = stored(
        cluster.home, SCHEDULER_WINDOWS, "epoch(min(started_at)), epoch(max(ended_at))"
    )
    assert start == first_start
    assert end >= max(int(cluster.story.job(name)["EndTime"]) for name in cluster.story.ids)
    assert cluster.home.minutes("host") == {
        host: pytest.approx(GPUS_PER_NODE * (end - start) / 60, abs=1e-4) for host in GPUS
    }
    assert gpu_seconds(cluster.home, "run_id is null and category = 'unobserved'") == 0
    assert cluster.home.messages.warnings == []


def test_a_database_that_is_down_changes_nothing(cluster):
    error, is_unchanged = cluster.when_down
    assert isinstance(error, TransientError)
    assert "Connection refused" in str(error)
    assert is_unchanged


def test_a_database_that_hangs_changes_nothing(cluster, tmp_path):
    home = home_of(cluster.slurm, tmp_path, more="history_days = 1\ntimeout_seconds = 2")
    with cluster.slurm.namespace.paused("slurmdbd"):
        error, is_unchanged = failed_pull(home)
    assert "did not finish in 2 seconds" in str(error)
    assert is_unchanged


def test_a_denied_query_changes_nothing(cluster, tmp_path):
    error, is_unchanged = failed_pull(home_of(cluster.slurm, tmp_path, "cy", "history_days = 2"))
    assert "Too wide of a date range" in str(error)
    assert is_unchanged


def test_a_coordinator_covers_nothing_until_made_an_operator(cluster, tmp_path):
    run, home = cluster.slurm.run, home_of(cluster.slurm, tmp_path, "ana")
    run("sacctmgr", "-i", "add", "coordinator", "account=vision,nlp", "names=ana")
    home.collect("hpc")
    assert stored(home, ATTEMPT_RECORDS, 'distinct "user"') == [("ana",), ("bo",)]
    assert stored(home, SCHEDULER_WINDOWS, "count(*)") == [(0,)]
    assert home.messages.has("PrivateData=jobs")

    run("sacctmgr", "-i", "modify", "user", "ana", "set", "AdminLevel=Operator")
    home.collect("hpc")
    home.build()
    runs = "select run_id, started_at, gpu_hours from runs order by all"
    assert home.messages.has("history is read again")
    assert home.rows(runs) == cluster.home.rows(runs)
    assert gpu_seconds(home, "reason = 'unallocated'") > 0


def test_the_hours_tie_to_sreport(cluster, tmp_path):
    """sreport has an hour only once it has passed, so this moves the records into the past."""
    slurm, home = cluster.slurm, home_of(cluster.slurm, tmp_path)
    for table, times in {
        "job": ("submit", "eligible", "start", "end"),
        "event": ("start", "end"),
        "resv": ("start", "end"),
    }.items():
        moves = (f"time_{name} = if(time_{name}, time_{name} - 3 * 3600, 0)" for name in times)
        slurm.sql(f"update slurm_acct_db.uni_{table}_table set {', '.join(moves)}")
    slurm.run("sacctmgr", "-i", "rollup", "now-2days", "now")
    home.collect("hpc")
    home.build()
    whole_gpu_seconds = gpu_seconds(home, f"run_id <> '{cluster.story.ids['shards']}'")
    assert home.rows(
        "select sum(scheduler_gpu_hours) * 3600, sum(share_gpu_hours) * 3600, "
        "sum(unexplained_gpu_hours) from scheduler_reconciliation"
    ) == [pytest.approx((whole_gpu_seconds, cluster.story.seconds("shards") / 2, 0), abs=1e-3)]
    assert "sreport" in home.command("status").stdout
