"""Each kind of action, in one fleet with a team per case. Costs are worked out by hand."""

import io
import json
import math
from datetime import date
from decimal import Decimal

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings
from gpuledger.pipelines.alerts.digest import digests
from gpuledger.pipelines.alerts.situation import Situation
from gpuledger.pipelines.cli.advise import write_advice
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.pages import actions
from support.scenario import DAY, Scenario, cur_line

APRIL = 30 * DAY
MONTH_SCALE = 31 / 30  # the data begins on 2 March
SETTINGS = """
[advice]
commitment_discount_pct = 30
[[catalogue.instances]]
provider = "aws"
instance_type = "g6.xlarge"
gpu_model = "L4"
gpu_count = 1
region = "us-west-2"
list_price_per_hour = 0.60
"""


def rent(scenario, name, instance_type, per_hour, hours, start=0, option="Box", **cells):
    """Billed by the day, to the team that has the machine's name."""
    for begin in range(start, start + 60 * hours, DAY):
        end = min(begin + DAY, start + 60 * hours)
        line = cur_line(
            begin,
            end,
            cost=str(Decimal(str(per_hour)) * (end - begin) / 60),
            tags={"user_name": name, "user_team": name},
            resource=f"i-{name}",
            usage_type=f"{option}Usage:{instance_type}",
            period="2026-03-01T00:00:00Z" if begin < APRIL else "2026-04-01T00:00:00Z",
            product_region_code="us-east-1",
            **cells,
        )
        scenario.add("cur.csv", line)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("advice"))
    scenario.settings(SETTINGS)

    def run(name, start, end, *arguments, util=90, every=5, mib=22_000, **cells):
        run_id = cells.pop("run_id", f"{name}-{start}")
        scenario.run(run_id, start, end, *arguments, host=name, user="alice", **cells)
        scenario.samples(start, end, util, host=name, every=every, mem_used_mib=mib)

    rent(scenario, "small", "p4d.24xlarge", 80, 2)
    run("small", 0, 120, util=40, mib=14_000)
    scenario.samples(0, 120, 0, range(1, 8), "small", every=5)

    rent(scenario, "three", "g5.48xlarge", 16, 2)
    scenario.run("three", 0, 120, host="three")
    scenario.samples(0, 120, 90, range(3), "three", every=5, mem_used_mib=22_000)
    scenario.samples(0, 120, 0, range(3, 8), "three", every=5)

    for name, april_util in (("fixed", 90), ("unfixed", 0), ("dark", None)):
        rent(scenario, name, "g5.2xlarge", 1, 72)
        scenario.samples(0, 3 * DAY, 0, host=name, every=10)
        rent(scenario, name, "g5.2xlarge", 1, 24, APRIL + 9 * DAY)
        if april_util is not None:
            scenario.samples(APRIL + 9 * DAY, APRIL + 10 * DAY, april_util, host=name, every=10)
    run("fixed", APRIL + 9 * DAY, APRIL + 10 * DAY, every=10)

    for name, util, kind in (("notebook", 0, "interactive"), ("starved", 10, "training")):
        rent(scenario, name, "g4dn.xlarge", 60, 2)
        run(name, 0, 120, util=util, kind=kind)

    rent(scenario, "oom", "g4dn.xlarge", 60, 5)
    run("oom", 0, 90, run_id="earlier", experiment="sft")
    run("oom", 90, 110, "gpu_oom", experiment="sft")
    run("oom", 110, 140, "gpu_oom", experiment="sft")
    run("oom", 140, 280, run_id="fitted", experiment="sft", mib=12_288)
    run("oom", 280, 300, "gpu_oom", experiment="once")

    rent(scenario, "spot", "g5.xlarge", 0.4, 12, option="Spot")
    for start in (0, 360):
        run("spot", start, start + 360, "preempted", checkpoint=start + 240)
    for name, instance_type in (("movable", "g5.xlarge"), ("unquoted", "g6e.xlarge")):
        rent(scenario, name, instance_type, 1, 10)
        run(name, 0, 600, checkpoint=590, mib=44_000)

    rent(scenario, "steady", "g6.xlarge", 1, 30 * 24)
    scenario.run("service", 0, APRIL, host="steady", kind="inference")
    volume = {"usage_type": "EBS:VolumeUsage.gp3", "resource": "vol-1"}
    tags = {"user_name": "steady", "user_team": "steady"}
    scenario.add("cur.csv", cur_line(cost="300", tags=tags, **volume))

    for name, gpus, minutes in (("narrow", 1, 360), ("wide", 4, 120)):
        scenario.machine(minutes // 60, gpus, name, team="scaling")
        scenario.run(name, 0, minutes, host=name, gpu_count=gpus, experiment="bert")

    unused = {"usage_type": "UnusedBox:p4d.24xlarge", "resource": "cr-1"}
    scenario.add("cur.csv", cur_line(cost="50", tags={"user_team": "buyer"}, **unused))
    scenario.run("lab", 0, 120, host="lab", team="lab", kind="interactive")
    scenario.samples(0, 120, 0, host="lab", every=5)
    return scenario.analyze()


def advise(fleet, output_format, month="2026-03", team=None):
    out = io.StringIO()
    write_advice(fleet.home, month, team, output_format, out)
    return out.getvalue()


@pytest.fixture(scope="module")
def action(fleet):
    rows = json.loads(advise(fleet, "json"))

    def only(team, kind):
        (row,) = (row for row in rows if (row["team"], row["kind"]) == (team, kind))
        return row

    return only


REGION_SHARE = 1 - 0.60 / 0.8048


@pytest.mark.parametrize(
    ("team", "kind", "saving", "words"),
    [
        ("small", "right_size", 160 * (1 - 0.8048 * 2.15236 / 21.957642), "Rent g6.xlarge (1 x L4"),
        ("three", "right_size", 20, "Rent g5.12xlarge"),
        ("unfixed", "idle_machine", 72, "Stop an idle g5.2xlarge machine"),
        ("notebook", "idle_notebook", 120, "1 interactive session held 2.0 GPU-hours ($120.00)"),
        ("starved", "starved_input", 108, "num_workers"),
        ("oom", "repeated_oom", 50, "fitted on the same, with a GPU peak of 12 GiB"),
        # Two hours are lost in six. At the best interval, 38 minutes, saving and redoing are equal.
        (
            "spot",
            "checkpoint_interval",
            1.6 - 4.8 * (2 * 2 / math.sqrt(2 * 2 * 360) - 2 / 240),
            "Checkpoint spot runs every 38 minutes",
        ),
        ("movable", "use_spot", 10 - 4 / (1 - 1 / 3), "allows for 33% of the work being lost"),
        ("steady", "cheaper_region", 720 * REGION_SHARE, "Rent g6.xlarge in us-west-2"),
        ("steady", "commit", 720 * 0.3 * (1 - REGION_SHARE), "Commit to 1 g6.xlarge machine"),
        ("steady", "storage_and_transfer", 300 - 0.15 * 720, "cost $300.00, beside $720.00"),
        ("buyer", "unused_commitment", 50, "bought nothing"),
    ],
)
def test_an_action_has_its_saving_and_its_fix(action, team, kind, saving, words):
    row = action(team, kind)
    assert row["monthly_saving"] == pytest.approx(saving * MONTH_SCALE, rel=1e-4)
    assert words in " ".join(row[column] for column in ("title", "evidence", "fix"))
    assert row["evidence"].endswith("scaled up from 30 days.")
    assert row["is_cash"] == (kind != "unused_commitment")


def test_an_oom_chain_points_to_the_run_that_then_fitted(action):
    assert action("oom", "repeated_oom")["example_run_id"] == "fitted"


def test_spot_is_credited_with_what_it_saved_after_lost_work(action):
    assert action("spot", "spot_result")["realised_saving"] == pytest.approx(8 * 1.006 - 4.8)


def test_scaling_prices_the_time_saved_and_one_day_is_not_made_a_month(action):
    row = action("scaling", "scaling")
    assert (row["monthly_saving"], row["run_id"], row["example_run_id"]) == (120, "wide", "narrow")
    assert "Each hour saved costs 0.5 GPU-hours ($30.00)" in row["evidence"]
    assert "too few to scale" in row["evidence"]


def test_the_report_does_not_call_one_days_saving_a_months(action):
    brief, whole = (
        row | {"monthly_saving": Decimal(120)}
        for row in (action("scaling", "scaling"), action("oom", "repeated_oom"))
    )
    assert actions.finding([brief]) == "1 action would save $120.00 in cash over the 1 day seen"
    assert actions.finding([whole]) == "1 action would save $120.00 in cash a month"
    assert [actions.saving(row).note for row in (brief, whole)] == ["cash, in 1 day", "cash"]


def test_a_digest_does_not_list_what_spot_saved_as_an_action(fleet):
    with open_warehouse(fleet.home) as warehouse:
        now = Situation(warehouse, Settings(), date(2026, 3, 3))
        (body,) = (message.body for message in digests(now, []) if message.team == "spot")
    assert "1. Checkpoint spot runs" in body
    assert "$0.00 a month" not in body


def test_a_missing_input_is_named_and_not_guessed(fleet, action):
    assert "spot price of g6e.xlarge" in action("unquoted", "use_spot")["missing_input"]
    assert "rate_card" in action("lab", "idle_notebook")["missing_input"]
    assert fleet.rows(
        "select distinct monthly_saving is null, missing_input is not null from recommendations "
        "order by 1"
    ) == [(False, False), (True, True)]
    assert ("regional prices",) in fleet.rows("select missing_input from recommendations")


def test_next_month_shows_whether_the_waste_fell_unless_it_went_unseen(action):
    later = {
        team: action(team, "idle_machine")["next_month_waste_cost"]
        for team in ("fixed", "unfixed", "dark")
    }
    assert later == {"fixed": 0, "unfixed": 24 * 30 / 10, "dark": None}


def test_no_team_is_promised_more_than_it_spends_and_nobody_is_named(fleet):
    spent = fleet.totals("team", "month = '2026-03'")
    promised = fleet.rows(
        "select team, sum(monthly_saving) from recommendations "
        "where month = '2026-03' and monthly_saving > 0 group by team"
    )
    assert [
        team for team, saving in promised if saving > 1.000001 * MONTH_SCALE * spent[team]
    ] == []
    assert not fleet.rows("from recommendations where concat(title, evidence, fix) like '%alice%'")


def test_the_command_ranks_actions_and_reports_on_last_months(fleet):
    march = advise(fleet, "table")
    assert march.index(" 1. Trim the storage") < march.index("Move work from p4d.24xlarge")
    assert "in cash and free $51.67 of capacity a month" in march
    assert "$120.00 in cash over the 1 day seen" in march
    assert "Needs: regional prices" in march
    april = advise(fleet, "table", "2026-04", "FIXED")
    assert "$72.00      $0.00  fell  Stop an idle g5.2xlarge machine (fixed)" in april
    assert "(unfixed)" not in april
    assert fleet.command("advise", "--format", "csv").stdout.startswith("month,kind,team")
    with pytest.raises(GpuledgerError, match="There are: 2026-03, 2026-04"):
        advise(fleet, "table", "March")
