"""Each rule, on files that went through ingest and build."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest import mock

import pytest
from typer.testing import CliRunner

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings
from gpuledger.pipelines.alerts.delivery import preview
from gpuledger.pipelines.alerts.rules import RULES
from gpuledger.pipelines.alerts.situation import Situation
from gpuledger.pipelines.cli import app
from gpuledger.pipelines.storage.warehouse import open_warehouse
from support.scenario import DAY, Scenario, cur_line, iso, moment

LAST = 34


def cli(scenario, *arguments):
    done = CliRunner().invoke(app, [*arguments, "--home", str(scenario.home.folder)])
    assert done.exit_code == 0, done.exception
    return done


def on(scenario, day, rule):
    with mock.patch.dict(RULES, {rule: RULES[rule]}, clear=True):
        return preview(scenario.home, moment(day * DAY).date())


def rent(scenario, host, team, days=range(LAST + 1), cost=240, gpus=1):
    for day in days:
        times = {"started_at": iso(day * DAY), "ended_at": iso((day + 1) * DAY)}
        row = {"provider": "cloud", "resource_id": host, "cost": cost, "currency": "USD"}
        scenario.add("costs.csv", {**row, **times, "gpu_count": gpus, "team": team})


def work(scenario, host, idle_hours, days=range(LAST + 1), **cells):
    """One run a day, which begins with some idle hours."""
    for day in days:
        start, busy = day * DAY, day * DAY + 60 * idle_hours(day)
        scenario.run(f"{host}-{day}", start, start + DAY, host=host, **cells)
        scenario.samples(start, busy, 0, host=host, every=10)
        scenario.samples(busy, start + DAY, 90, host=host, every=10)


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("teams"))
    for team, idle_hours in {
        "rises": lambda day: 2 + day % 3 / 2 + 3 * (day > 27),
        "slight": lambda day: 2 + (day > 27),
        "weekends": lambda day: 20 if day % 7 > 4 else 1,
        "swings": lambda day: (2, 9, 3, 1, 8)[day // 7],
        "lapsed": lambda day: 8,
        "accused": lambda day: 0,
    }.items():
        rent(scenario, team, team)
        work(scenario, team, idle_hours)
    rent(scenario, "tiny", "tiny", cost=10)
    work(scenario, "tiny", lambda day: 1 + 10 * (day > 27))
    # These three have a busy host and an idle one throughout. Only what we know of them changes.
    for team in ("covered", "moved", "repriced"):
        rent(scenario, f"{team}-busy", team)
        work(scenario, f"{team}-busy", lambda day: 1)
    rent(scenario, "covered-idle", "covered")
    scenario.samples(28 * DAY, 35 * DAY, 0, host="covered-idle", every=10)
    rent(scenario, "handed-over", "other")
    work(scenario, "handed-over", lambda day: 20)
    rent(scenario, "repriced-idle", "repriced", range(28), cost=100)
    rent(scenario, "repriced-idle", "repriced", range(28, 35), cost=400)
    work(scenario, "repriced-idle", lambda day: 20)
    rent(scenario, "recorded", "recorded")
    for day in range(LAST + 1):
        start, outcome = day * DAY, "gpu_oom" if day > 27 else "completed"
        # No samples, and for `unpriced` no price either.
        for host, cells in (("recorded", {"run_id": "late"}), ("blind", {}), ("unpriced", {})):
            if cells and day < 28:
                continue
            shared = {"host": host, "team": host, "gpu_count": 8 if host == "unpriced" else 1}
            lost = "gpu_oom" if cells else outcome
            scenario.run(f"{host}-{day}", start, start + 240, lost, checkpoint=start, **shared)
            scenario.run(f"{host}-{day}-b", start + 240, start + DAY, **shared)
    rent(scenario, "blind", "blind")
    # The data ends in a morning, when `weekends` is always idle.
    scenario.samples(35 * DAY, 35 * DAY + 600, 0, host="weekends", every=10)
    scenario.settings("""
        alerts.dimensions = []
        dimensions.project.rules = [
            { value = "atlas", host = "rises" },
            { value = "steady", host = "slight" },
        ]
        [[teams.rules]]
        team = "moved"
        host = "handed-over"
        valid_from = 2026-03-30
        [[overrides]]
        team = "lapsed"
        reason = "kept warm"
        author = "a"
        expires = 2026-03-30
        [[overrides]]
        team = "accused"
        category = "idle"
        reason = "known to be useless"
        author = "a"
        valid_from = 2026-03-30
        expires = 2027-01-01
    """)
    return scenario.analyze()


def test_waste_may_rise_in_a_dimensions_value(teams):
    settings = Settings.model_validate({"dimensions": {"project": {}}})
    with open_warehouse(teams.home) as warehouse:
        alerts = RULES["waste_regression"](Situation(warehouse, settings, moment(35 * DAY).date()))
        (alert,) = (each for each in alerts if each.team is None)
    assert (alert.subject, alert.category) == ("project=atlas: USD", "idle")
    assert alert.title.startswith("project=atlas: Idle")
    assert alert.runs[0].startswith("rises-")


@pytest.mark.parametrize("day", [LAST, LAST + 1])
def test_only_a_real_rise_is_a_regression(teams, day):
    found = {(each.team, each.category): each for each in on(teams, day, "waste_regression")}

    assert set(found) == {("rises", "idle"), ("blind", "oom_retry"), ("unpriced", "oom_retry")}
    assert found["blind", "oom_retry"].amount == 7 * 40
    assert set(found["blind", "oom_retry"].runs) == {f"blind-{day}" for day in range(28, 35)}
    assert found["rises", "idle"].amount == pytest.approx(Decimal(7 * 30), abs=3)
    unpriced = found["unpriced", "oom_retry"]
    assert (unpriced.amount, unpriced.gpu_hours) == (None, 7 * 4 * 8)


def test_a_schedulers_idle_time_needs_no_samples_and_the_alert_outlasts_its_baseline(scenario):
    for day in range(50):
        hours = 7 if day < 28 or day > 42 else 5
        scenario.machine(hours=8, start=day * DAY + 540, team="research")
        scenario.job(str(day), day * DAY + 1020 - 60 * hours, day * DAY + 1020)
    scenario.analyze()

    def judge(day, *earlier):
        with open_warehouse(scenario.home) as warehouse:
            watched = {alert.id: alert for alert in earlier}
            now = Situation(warehouse, Settings(), moment(day * DAY).date(), watched)
            return list(RULES["waste_regression"](now))

    (alert,) = judge(34)
    assert (alert.category, alert.amount) == ("idle", pytest.approx(7 * 120, abs=20))
    assert (judge(42), judge(42, alert), judge(49, alert)) == ([], [alert], [])


def test_a_replay_knows_nothing_of_later_days_and_names_each_alert_once(teams):
    assert on(teams, 27, "waste_regression") == []

    replayed = preview(teams.home, moment(31 * DAY).date(), since=moment(29 * DAY).date())

    (alert,) = [
        each for each in replayed if (each.rule, each.team) == ("waste_regression", "blind")
    ]
    assert alert.day == moment(30 * DAY).date()
    with pytest.raises(GpuledgerError, match="is after"):
        preview(teams.home, date(2026, 3, 1), since=date(2026, 3, 2))


def test_the_command_prints_json_and_stores_nothing(teams):
    before = teams.stored_state()

    done = cli(teams, "alerts", "--as-of", "2026-04-05", "--dry-run", "--format", "json")

    rows = [
        (row["rule"], row["team"], row["category"], row["amount"])
        for row in json.loads(done.stdout)
    ]
    assert ("waste_regression", "blind", "oom_retry", 280) in rows
    assert teams.stored_state() == before


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """The bill covers days 0 to 2, and the samples day 3 too."""
    scenario = Scenario(tmp_path_factory.mktemp("fleet"))
    end = 4 * DAY
    for host, idle_from, cost in (
        ("forgotten", end - 180, 240),
        ("pausing", end - 60, 240),
        ("cheap", end - 180, 48),
        ("exempt", end - 180, 240),
        ("serving", end - 180, 240),
    ):
        rent(scenario, host, "vision", range(3), cost)
        scenario.samples(0, idle_from, 90, host=host, every=10)
        scenario.samples(idle_from, end, 0, host=host, every=10)
    scenario.run("service", 0, end, "running", "serving", kind="inference")
    rent(scenario, "half-logged", "speech", range(3), gpus=2)
    scenario.samples(0, end, 0, host="half-logged", every=10)
    rent(scenario, "stopped", "speech", range(3))
    scenario.samples(0, 3 * DAY + 300, 0, host="stopped", every=10)
    rent(scenario, "trainer", "speech", range(3))
    for position, (name, outcomes) in enumerate(
        {
            "stuck": ["gpu_oom", "failed", "gpu_oom", "gpu_oom"],
            "fixed": ["gpu_oom"] * 3 + ["completed"],
            "twice": ["gpu_oom", "completed", "gpu_oom", "gpu_oom"],
        }.items()
    ):
        for number, outcome in enumerate(outcomes):
            start = 2 * DAY + 300 * position + 60 * number
            scenario.run(f"{name}-{number}", start, start + 60, outcome, "trainer", experiment=name)
    scenario.settings("""
        [[overrides]]
        host = "exempt"
        reason = "standby"
        author = "a"
        expires = 2027-01-01
        [[finance.budgets]]
        team = "vision"
        monthly = 3500
        [[finance.budgets]]
        team = "speech"
        monthly = 900000
        [alerts]
        owners = { vision = "@vision-oncall" }
    """)
    return scenario.analyze()


def test_an_idle_machine_is_priced_before_its_bill_comes(fleet):
    (alert,) = on(fleet, 3, "idle_instance")

    assert (alert.subject, alert.team, alert.owner) == ("forgotten", "vision", "@vision-oncall")
    assert (alert.amount, alert.currency) == (30, "USD")
    assert "$240.00 a day" in alert.title
    assert [each.subject for each in on(fleet, 2, "idle_instance")] == ["stopped"]
    assert on(fleet, 20, "idle_instance") == []


def test_a_third_oom_with_no_success_since_is_a_loop(fleet):
    (alert,) = on(fleet, 2, "oom_loop")

    assert (alert.runs, alert.amount) == (("stuck-0", "stuck-2", "stuck-3"), 30)
    assert on(fleet, 1, "oom_loop") == on(fleet, 20, "oom_loop") == []


def test_a_budget_is_first_forecast_to_be_passed_and_then_passed(fleet):
    stages = [[(each.team, each.stage) for each in on(fleet, day, "budget")] for day in (0, 2, 3)]

    assert stages == [[], [("vision", "forecast 100")], [("vision", "spent 100")]]


def test_data_is_stale_after_three_empty_days(fleet):
    assert on(fleet, 5, "stale_data") == []
    (bill,) = on(fleet, 6, "stale_data")
    assert (bill.title, bill.amount) == ("Nothing new in the cloud bill for 3 days", 3 * 1728)
    assert len(on(fleet, 7, "stale_data")) == 3


def test_a_fall_in_coverage_names_the_silent_hosts(scenario):
    for host, days in (("kept", 8), ("lost", 5)):
        rent(scenario, host, "vision", range(8))
        scenario.samples(0, days * DAY, 90, host=host, every=10)

    (alert,) = on(scenario.analyze(), 7, "stale_data")

    assert alert.title == "Samples cover 50% of GPU time, down from 100%"
    assert "Mostly unsampled: lost." in alert.evidence
    assert on(scenario, 4, "stale_data") == []


def test_unused_and_expiring_commitments_and_a_changed_closed_month(scenario):
    reservation = "arn:aws:ec2:us-east-1:012345678901:reserved-instances/r-1"
    fee = cur_line(
        0,
        7 * DAY,
        "700",
        type="RIFee",
        usage_type="HeavyUsage:p4d.24xlarge",
        resource="",
        reservation_reservation_a_r_n=reservation,
        reservation_unused_recurring_fee="700",
        reservation_end_time="2026-03-25T00:00:00Z",
    )
    lines = [fee, *(cur_line(day * DAY, (day + 1) * DAY, "500") for day in range(7))]
    scenario.write("bill.csv", lines)
    scenario.analyze()

    unused, expiring = sorted(on(scenario, 6, "unused_commitment"), key=lambda each: not each.team)
    assert unused.amount == 700
    assert "Meanwhile $3,500 went on on-demand GPUs." in unused.evidence
    assert expiring.title.endswith("reservation ends on 25 Mar 2026")

    cli(scenario, "close", "2026-03")
    today = (datetime.now(UTC).date() - moment(0).date()).days + 1
    assert on(scenario, today, "closed_month_changed") == []
    scenario.write("bill.csv", [*lines, cur_line(7 * DAY, 8 * DAY, "12.50")])
    scenario.analyze(mode="replace")
    (changed,) = on(scenario, today, "closed_month_changed")
    assert changed.amount == Decimal("12.50")
    assert "the provider's bill changed" in changed.evidence[0]
    assert on(scenario, 8, "closed_month_changed") == []
