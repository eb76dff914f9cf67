"""Sending through apprise to a webhook on loopback."""

import json
import logging
from datetime import date, timedelta

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.settings.alerts import Route
from gpuledger.pipelines.alerts import delivery, rules
from gpuledger.pipelines.alerts.delivery import deliver, preview, snooze
from gpuledger.pipelines.alerts.routing import routes_for
from gpuledger.pipelines.storage.fingerprint import is_up_to_date
from support.loopback import Loopback, Reply
from support.scenario import DAY, Scenario

IDLE, BUSY, IDLE_AGAIN = (date(2026, 3, day) for day in (2, 3, 4))
ROUTES = """
    [[alerts.routes]]
    teams = "vision"
    url = "json://${HOOK_HOST}/vision/${HOOK_TOKEN}"
    [[alerts.routes]]
    url = "json://${HOOK_HOST}/rest"
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("delivery"))
    for host, team in (("a", "vision"), ("b", "vision"), ("<!channel>", "speech")):
        scenario.machine(hours=72, host=host, team=team)
        for day, util in enumerate((0, 90, 0)):
            scenario.samples(day * DAY, (day + 1) * DAY, util, host=host, every=10)
    return scenario.analyze()


@pytest.fixture
def hook(built, monkeypatch):
    (built.home.data / "alerts.json").unlink(missing_ok=True)
    built.settings(ROUTES)
    quick = {name: rules.RULES[name] for name in ("idle_instance", "stale_data")}
    monkeypatch.setattr(rules, "RULES", quick)
    with Loopback() as server:
        server.route("*", {})
        monkeypatch.setenv("HOOK_HOST", server.url.removeprefix("http://"))
        monkeypatch.setenv("HOOK_TOKEN", "s3cret")
        monkeypatch.setattr(delivery, "today", lambda: IDLE)
        yield server


def received(hook):
    messages = sorted((each.path.split("/")[1], each.json["title"]) for each in hook.requests)
    hook.requests.clear()
    return messages


def test_each_team_hears_once_and_again_when_it_is_resolved(built, hook):
    assert deliver(built.home, IDLE).messages_sent == 2
    (body,) = [each.json["message"] for each in hook.requests if "vision" in each.path]
    assert all(word in body for word in ("$1,440", "Next: Stop the machine", "Owner: vision"))
    (rest, vision) = received(hook)
    assert vision[0] == "vision"
    assert vision[1].endswith("(and 1 more)")
    assert rest[1].startswith("speech: <")
    assert "<!channel>" not in rest[1]

    assert deliver(built.home, IDLE).messages_sent == 0
    deliver(built.home, BUSY)
    assert [title.split(".")[0] for _, title in received(hook)] == ["Resolved"] * 2
    assert deliver(built.home, IDLE_AGAIN).messages_sent == 2
    assert is_up_to_date(built.home)


def test_stale_data_resolves_nothing(built, hook):
    deliver(built.home, IDLE_AGAIN)
    hook.requests.clear()

    deliver(built.home, IDLE_AGAIN + timedelta(days=10))

    ((route, title),) = received(hook)
    assert (route, title.startswith("All teams: Nothing new in")) == ("rest", True)


def test_a_failed_delivery_is_reported_and_retried_and_shows_no_secret(built, hook, caplog):
    caplog.set_level(logging.DEBUG)
    hook.next_replies("/vision/*", Reply("s3cret is busy", 503))

    failure = deliver(built.home, IDLE).failure

    assert "alerts.routes[1]: the service answered 503" in failure
    assert "s3cret" not in failure + caplog.text + (built.home.data / "alerts.json").read_text()
    hook.requests.clear()
    assert deliver(built.home, IDLE).failure is None
    assert [route for route, _ in received(hook)] == ["vision"]


def test_a_message_waits_for_its_route_to_be_put_right(built, hook, monkeypatch):
    built.settings("")
    assert deliver(built.home, IDLE).unrouted == 3
    built.settings(ROUTES.replace("json://${HOOK_HOST}/rest", "nonsense"))
    monkeypatch.delenv("HOOK_TOKEN")

    failure = deliver(built.home, IDLE).failure

    assert "HOOK_TOKEN is not set" in failure
    assert "routes[2]: apprise does not understand its url" in failure
    built.settings(ROUTES.replace("${HOOK_TOKEN}", ""))
    assert deliver(built.home, IDLE).messages_sent == 2


def test_a_crash_while_sending_loses_nothing(built, hook, monkeypatch):
    def die(route, message):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(delivery, "send", die)
        with pytest.raises(KeyboardInterrupt):
            deliver(built.home, IDLE)

    assert deliver(built.home, IDLE).messages_sent == 2


def test_a_snooze_outlasts_an_episode_and_ends_with_a_reminder(built, hook, monkeypatch):
    (alert,) = [each for each in deliver(built.home, IDLE).alerts if each.team == "speech"]
    with pytest.raises(GpuledgerError, match="No open alert"):
        snooze(built.home, "nope", 7)
    assert snooze(built.home, alert.id, 3) == date(2026, 3, 5)
    hook.requests.clear()

    deliver(built.home, BUSY)
    deliver(built.home, IDLE_AGAIN)

    assert {route for route, _ in received(hook)} == {"vision"}
    deliver(built.home, date(2026, 3, 5))
    assert [route for route, _ in received(hook)] == ["rest"]


def test_a_digest_goes_once_a_week_to_the_routes_that_ask(built, hook):
    muted = '[alerts]\nmuted_rules = ["idle_instance", "stale_data"]'
    built.settings(muted + ROUTES.replace('"vision"', '"vision"\nweekly_digest = true'))

    deliver(built.home, BUSY)
    deliver(built.home, IDLE_AGAIN)

    (message,) = [each.json for each in hook.requests]
    assert message["title"] == "vision: GPUs in the week to 3 Mar 2026"
    assert "Used $5,760, against $0.00 the week before. Waste: $2,880 (50%)." in message["message"]
    assert "(saves $2,880 over the 3 days seen)" in message["message"]
    assert deliver(built.home, date(2026, 3, 9)).messages_sent == 1


def test_a_source_that_is_not_collected_is_stale_today_but_not_in_a_replay(built, hook):
    built.settings('[sources.lost]\ntype = "files"\npath = "nowhere"')

    assert "source lost" in [alert.subject for alert in preview(built.home)]
    assert "source lost" not in [alert.subject for alert in preview(built.home, IDLE)]


def test_routes_go_by_team_and_rule_and_hold_no_password(scenario):
    routes = {
        "all": 'teams = "*"',
        "vision": 'teams = "Vis*"\nrules = ["oom_loop"]',
        "rest": "",
    }
    scenario.settings("\n".join(f'[[alerts.routes]]\nurl = "{k}"\n{v}' for k, v in routes.items()))
    settings = load_settings(scenario.home.settings_file).alerts

    def urls(team, rule):
        return [route.url for route in routes_for(settings, team, rule)]

    assert urls("vision", "oom_loop") == ["all", "vision"]
    assert urls("vision", "budget") == urls(None, "stale_data") == ["all", "rest"]
    for url in ("mailto://relay:25?to=ops@example.com", "mailtos://me:${PASSWORD}@example.com"):
        assert Route(url=url).url == url
    scenario.settings('[[alerts.routes]]\nurl = "mailtos://me:hunter2@example.com"')
    with pytest.raises(GpuledgerError, match="keep the password in the environment") as error:
        load_settings(scenario.home.settings_file)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "cause"), [("{", "damaged"), (json.dumps({"format_version": 2}), "Upgrade")]
)
def test_unreadable_state_is_refused_and_kept(built, hook, content, cause):
    (built.home.data / "alerts.json").write_text(content)

    with pytest.raises(GpuledgerError, match=cause):
        deliver(built.home, IDLE)

    assert (built.home.data / "alerts.json").read_text() == content
