"""From an alert to a run's evidence in a browser, and from there to an approved dispute."""

import json
import re
import shutil
from datetime import date

import pytest
from playwright.sync_api import expect

from gpuledger.models.settings.alerts import Route
from gpuledger.models.settings.disputes import APPROVED_FOLDER, PENDING_FOLDER
from gpuledger.pipelines.alerts.delivery import deliver
from gpuledger.pipelines.report import write_report
from gpuledger.pipelines.storage.fingerprint import is_up_to_date
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.document import Document
from gpuledger.reports.pages.run_evidence import RunEvidence
from gpuledger.reports.pages.team_files import team_file_stem
from gpuledger.reports.queries import evidence
from gpuledger.reports.render.html import render_html
from support.loopback import Loopback, Reply
from support.scenario import DAY, Scenario

HOSTILE = "</script><img src=x onerror=alert(1)> #a&b+c%20 <!channel>"
WORDS = ("--reason", "It waits for the simulator", "--author", "Ingrid")
SETTINGS = """
[dimensions.project]
rules = [{ user = "ingrid", value = "apollo" }]
[alerts]
min_amount = 10
base_url = "%s/gpu/"
[[alerts.routes]]
url = "json://${HOOK_HOST}/hook/teams"
[[alerts.routes]]
users = "*"
url = "json://${HOOK_HOST}/hook/{user}"
"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server():
    with Loopback() as server:
        yield server


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, server):
    fleet = Scenario(tmp_path_factory.mktemp("evidence"))
    fleet.settings(SETTINGS % server.url)
    fleet.machine(hours=24, gpus=2, host="a", team="vision")
    own = {"host": "a", "team": "vision", "gpu_indices": "0,1"}
    for start in (0, 20, 40):
        fleet.run("retry", start, start + 20, "gpu_oom", user="tobias", experiment="big", **own)
    fleet.run("fine", 60, 600, user="tobias", **own)
    fleet.run(HOSTILE, 600, DAY, user="ingrid", name=HOSTILE, experiment=HOSTILE, **own)
    for start, end, util, watts in ((0, 900, 90, 300), (900, DAY, 0, 60)):
        fleet.samples(start, end, util, (0, 1), "a", every=5, power_w=watts, mem_used_mib=2048)
    fleet.machine(hours=1, host="b", team=HOSTILE)
    fleet.run("secret-plan", 0, 60, "gpu_oom", "b", team=HOSTILE, user="eve@example.com,x")
    fleet.analyze()
    write_report(fleet.home)

    def answer(request):
        if request.path.startswith("/hook/"):
            return {}
        page = fleet.home.reports / request.path.removeprefix("/gpu/")
        return Reply(page.read_bytes(), headers={"Content-Type": "text/html"})

    server.route("*", answer)
    return fleet


@pytest.fixture(scope="module")
def messages(fleet, server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOOK_HOST", server.url.removeprefix("http://"))
        for _ in range(2):
            assert deliver(fleet.home, date(2026, 3, 2)).failure is None
    return [(each.path.split("/")[2], each.json) for each in server.requests if "hook" in each.path]


@pytest.fixture
def page(browser):
    """Any console message, dialog or request for anything but a page is a failure."""
    page, faults = browser.new_page(viewport={"width": 390, "height": 800}), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda fault: faults.append(str(fault)))
    page.on("request", lambda sent: None if sent.is_navigation_request() else faults.append(sent))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.close()
    assert faults == []


@pytest.fixture
def copy(fleet, tmp_path):
    copy = Scenario(tmp_path)
    shutil.copytree(fleet.home.folder, copy.home.folder)
    return copy


def vision_page(scenario):
    return scenario.home.reports / f"{team_file_stem('vision')}.html"


def link_in(messages, words):
    (body,) = [each["message"] for _, each in messages if words in each["title"]]
    return re.search(r"See (http\S+)", body)[1]


def test_an_alerts_link_opens_the_runs_evidence(messages, page):
    page.goto(link_in(messages, "has been idle"))

    run = page.get_by_role("dialog")
    expect(run.locator("h2")).to_have_text(f"Run {HOSTILE} ({HOSTILE})")
    expect(run.locator(".barlayer .point")).to_have_count(1)
    drawn = page.evaluate("document.querySelector('.timeline').data.map(t => [t.name, t.y, t.x])")
    assert [(name, values) for name, values, _ in drawn] == [
        ("Mean of its GPUs", [90, 90, 0, 0, None]),
        ("Idle", [100]),
        ("Memory", [2, 2, 2, 2, None]),
        ("Power", [300, 300, 60, 60, None]),
    ]
    assert drawn[1][2] == ["2026-03-02 15:00:00"]
    assert run.locator(".tiles strong").all_inner_texts() == ["$1,680.00", "$1,080.00"]
    for words in ("Rule: Under 5%", "Evidence: a GPU 0-1, 2026-03-02 15:00 to", "Release GPUs"):
        expect(run).to_contain_text(words)
    assert page.locator("img").count() == 0

    page.goto(link_in(messages, "ran out of GPU memory"))
    expect(run.locator("h2")).to_have_text("Run retry")
    expect(run.get_by_role("link", name="retry")).to_have_count(3)
    page.goto(page.url.partition("#")[0] + "#run=secret-plan")
    expect(run.locator("h2")).to_have_text("That run is not on this page")


def test_each_user_hears_once_of_their_own_waste_only(messages):
    personal = [(to, each["message"]) for to, each in messages if "your GPU" in each["title"]]
    (ingrid, hers), (tobias, his) = personal
    assert (ingrid, tobias) == ("ingrid", "tobias")
    assert hers.startswith("Your runs wasted $1,080.")
    assert "retry" not in hers
    assert "<!channel>" not in hers
    assert his.count("Run retry: $40.00") == his.count(".html#run=") == 3
    assert sum(to != "teams" for to, _ in messages) == 2


def test_a_variable_called_user_is_still_a_variable():
    assert Route(url="json://${user}@host").for_user("ann").url == "json://${user}@host"


def test_runs_are_searched_filtered_and_opened_by_keyboard(fleet, page):
    page.goto(vision_page(fleet).as_uri())
    listed = page.locator("#run-list a")
    expect(listed).to_have_text([HOSTILE, "retry", "retry", "retry", "fine"])
    for title, value, count in (
        ("User", "tobias", 4),
        ("Experiment", HOSTILE, 1),
        ("project", "apollo", 1),
        ("Kind of waste", "Idle", 1),
    ):
        choice = page.locator("#filters label", has_text=re.compile(f"^{title}")).locator("select")
        choice.select_option(value)
        expect(listed).to_have_count(count)
        choice.select_option("")

    page.get_by_label("Search").focus()
    page.keyboard.type("FINE")
    for key in ["Tab"] * 6 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#run h2")).to_have_text("Run fine")
    page.keyboard.press("Escape")
    expect(listed).to_be_focused()
    expect(page).to_have_url(vision_page(fleet).as_uri())
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_a_page_holds_its_own_teams_runs_and_the_rest_name_nobody(fleet):
    def found(path):
        names = ("tobias", "ingrid", "secret-plan", "eve@example")
        return [name for name in names if name in path.read_text()]

    reports = fleet.home.reports
    assert found(vision_page(fleet)) == ["tobias", "ingrid"]
    assert found(reports / f"{team_file_stem(HOSTILE)}.html") == ["secret-plan", "eve@example"]
    assert found(reports / "report.html") == found(reports / "index.html") == []


def test_the_index_links_months_and_teams(copy, page, tmp_path):
    write_report(copy.home, "2026-03")
    page.goto((copy.home.reports / "index.html").as_uri())
    expect(page.locator("li a")).to_have_text([f"Team {HOSTILE}", "Team vision"] * 2)
    page.locator("section", has_text="March 2026").get_by_text("Team vision").first.click()
    assert page.url.endswith(f"/2026-03/{team_file_stem('vision')}.html")

    (tmp_path / "index.html").write_text("mine")
    write_report(copy.home, folder=tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_a_full_page_keeps_the_runs_with_most_waste(fleet, monkeypatch):
    monkeypatch.setattr(evidence, "_LISTED", evidence._LISTED.replace("<= 5000", "<= 2"))
    with open_warehouse(fleet.home) as warehouse:
        data = RunEvidence(warehouse, None, {}).of_page(team_file_stem("vision"))
    assert ([run["id"] for run in data["runs"]], data["allRuns"]) == ([HOSTILE, "retry"], 5)


def test_progress_and_trackers_are_shown_and_only_web_addresses_are_linked(
    fleet, page, tmp_path, monkeypatch
):
    monkeypatch.setattr("gpuledger.reports.render.html._MOST_PLAIN_BYTES", 0)  # as on a large page
    with open_warehouse(fleet.home) as warehouse:
        warehouse.execute("""
            create temp view runs as select * replace (
                if(run_id = 'fine', 'https://tracker.example/fine', 'javascript:alert(1)')
                    as tracker_url
            ) from warehouse.main.runs;
            create temp view run_events as
            select attempt_key, if(range = 300, 'save', 'step') as kind, range as step,
                started_at + to_minutes(range) as logged_at
            from runs, range(1, 501) where run_id = 'fine'
        """)
        data = RunEvidence(warehouse, None, {}).of_page(team_file_stem("vision"))
    path = tmp_path / "page.html"
    path.write_text(render_html(Document("Team", "March", [], False, [], ""), data))

    page.goto(path.as_uri() + "#run=fine")
    tracker = page.get_by_role("link", name="in its tracker")
    expect(tracker).to_have_attribute("href", "https://tracker.example/fine")
    expect(page.locator(".legend .traces")).to_have_count(3)
    steps, saves = page.evaluate("document.querySelector('.timeline').data.slice(-2)")
    assert (saves["x"], saves["y"]) == (["2026-03-02 06:00:00"], [300])
    assert (len(steps["y"]), steps["y"][-1]) == (63, 500)
    page.goto(path.as_uri() + "#run=retry")
    expect(page.locator("#run h2")).to_have_text("Run retry")
    expect(tracker).to_have_count(0)


def test_a_dispute_from_the_page_changes_nothing_until_it_is_approved(copy, page):
    copy.build()
    before = copy.totals()
    page.goto(vision_page(copy).as_uri())
    page.locator("#section-1 a").first.click()
    reason = page.get_by_label("Why this was not waste")
    reason.fill("TODO")
    assert reason.evaluate("field => field.validationMessage") == "Write your own words."
    reason.fill(f"It waits {HOSTILE}")
    page.get_by_label("Your name").fill("研究")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    for _ in range(2):
        assert copy.command("dispute", "--file", download.value.path()).returncode == 0
    (path,) = (copy.home.folder / PENDING_FOLDER).iterdir()

    assert is_up_to_date(copy.home)
    assert "1 dispute pending" in copy.command("status").stdout
    write_report(copy.home)
    page.reload()
    expect(page.locator("#pending li")).to_contain_text(f"It waits {HOSTILE} (研究")

    assert copy.command("dispute", "--approve", path.stem, "--by", "Marguerite").returncode == 0
    assert not is_up_to_date(copy.home)
    copy.build()
    assert before.pop("idle") == 1080
    assert copy.totals() == before | {"productive": before["productive"] + 1080}
    assert copy.value("select author from overrides") == "研究, approved by Marguerite"
    finance_copy = write_report(copy.home).path.read_text()
    assert "Marguerite" not in finance_copy
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("approved by Marguerite")
    expect(page.locator("#pending li")).to_have_count(0)


def test_a_rejected_dispute_is_kept_and_has_no_effect(copy):
    name = re.search(r"--approve (\w+)", copy.command("dispute", HOSTILE, *WORDS).stdout)[1]
    assert copy.command("dispute", "--reject", name, "--by", "Marguerite").returncode == 0
    assert copy.command("dispute").stdout == "No dispute is pending.\n"
    assert not (copy.home.folder / APPROVED_FOLDER).exists()
    assert "rejected already" in copy.command("dispute", HOSTILE, *WORDS).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((HOSTILE, *WORDS, "--reason", "why the verdict is wrong"), "`reason`: it is empty or"),
        ((HOSTILE, *WORDS, "--reason", " ... "), "placeholder"),
        ((HOSTILE, *WORDS, "--author", "<your name>"), "`author`"),
        ((HOSTILE, *WORDS, "--category", "great"), "`category`"),
        ((HOSTILE,), "needs --reason and --author"),
        (("fine", *WORDS), "no waste to dispute"),
        (("retry", *WORDS), "3 attempts with waste. Name one by its key"),
        (("nobody", *WORDS), "No run is called"),
        (("--approve", "../index", "--by", "Marguerite"), "No pending dispute"),
        (("--approve", "abc"), "need --by"),
        (("--file", "exports/own.json"), "`decided_by`"),
    ],
)
def test_a_bad_dispute_is_refused(fleet, arguments, complaint):
    self_approved = {"run": HOSTILE, "reason": "It waits", "author": "Ann", "decided_by": "Ann"}
    fleet.write("own.json", json.dumps(self_approved))
    result = fleet.command("dispute", *arguments)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert not (fleet.home.folder / PENDING_FOLDER).exists()
