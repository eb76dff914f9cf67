"""The report's files, read as a browser, a PDF viewer and a spreadsheet would."""

import csv
import re
import shutil
import subprocess
import tomllib
from contextlib import contextmanager
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Decimal

import duckdb
import pytest
from pypdf import PdfReader

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.close.closing import close_month
from gpuledger.pipelines.report import write_report
from gpuledger.reports.categories import outcome_label, reason_label
from gpuledger.reports.explanation.rules import Rules
from gpuledger.reports.pages.team_files import team_file_stem
from gpuledger.reports.pages.teams import as_rule
from support.scenario import DAY, Messages, Scenario, cur_line

LONG_TEAM = "MultimodalFoundationModelPretrainingAndEvaluation" * 2
LATIN_TEAMS = [
    "=1+1",
    "<b>R&D #1",
    "</script><img src=x onerror=alert(1)>",
    '#panic("x") $a$ *b* `c` {{7*7}}',
    "../../up",
    LONG_TEAM,
]
TEAMS = [*LATIN_TEAMS, "研究"]
PEOPLE = ["ingrid", "okonkwo", "marguerite", "tobias"]
FEBRUARY = -10 * DAY
SETTINGS = """
[[finance.invoices]]
month = "2026-03"
provider = "aws"
total = 112.35

[[finance.budgets]]
team = "=1+1"
monthly = 50

[[finance.cost_centres]]
team = "=1+1"
code = "CC-7"

[[overrides]]
run_id = "kept"
reason = "Held for a demo by Ingrid"
author = "tobias"
expires = 2027-01-01
"""


@contextmanager
def phone(browser):
    """Gives a function that opens a file. Any console message or network request is a failure."""
    page, faults = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on(
        "request",
        lambda request: None if request.url.startswith("file:") else faults.append(request.url),
    )

    def show(path):
        page.goto(path.as_uri())
        assert page.locator(".chart .barlayer").count() == page.locator(".chart").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        return page

    yield show
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two months of awkward names and of amounts that do not round evenly."""
    fleet = Scenario(tmp_path_factory.mktemp("fleet"))
    fleet.settings(SETTINGS)
    for number, team in enumerate(TEAMS):
        host = f"ingrid-box{number}"
        fleet.machine(hours=1, host=host, start=FEBRUARY, team=team)
        fleet.machine(hours=3, host=host, team=team, cost=f"{number + 1}1.3337")
        names = {"user": "ingrid", "team": team, "experiment": "okonkwo/tune"}
        fleet.run(f"okonkwo-{number}", 0, 110, "gpu_oom", host, checkpoint=70, **names)
        fleet.samples(0, 110, 90, host=host, every=5)
        fleet.samples(110, 180, 0, host=host, every=5)
    fleet.run("kept", 120, 180, host="ingrid-box0", team=TEAMS[0])
    fleet.add(
        "cur.csv",
        cur_line(cost="100.004", tags={"user_name": "marguerite-dev"}),
        cur_line(cost="12.344", type="Tax", usage_type="", resource=""),
    )
    fleet.analyze()
    fleet.report = write_report(fleet.home, "2026-03").path
    return fleet


@pytest.fixture
def show(browser):
    with phone(browser) as show:
        yield show


@pytest.fixture(scope="module")
def page(browser, fleet):
    with phone(browser) as show:
        yield show(fleet.report)


def dollars(amount):
    return f"${amount.quantize(Decimal('0.01'), ROUND_HALF_UP):,}"


def squeezed(text):
    return "".join(text.split()).lower()


def pdf_pages(html_path):
    return [page.extract_text() for page in PdfReader(html_path.with_suffix(".pdf")).pages]


def pdf_text(html_path):
    return squeezed("".join(pdf_pages(html_path)))


def team_page(report, team):
    return report.parent / f"{team_file_stem(team)}.html"


def lines_of(page, title):
    """The table that has this column, as each line's cells by title, under its first cell."""
    table = page.locator("table", has=page.locator("th").get_by_text(title, exact=True)).first
    titles, *lines = table.evaluate(
        "table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    )
    return {line[0]: dict(zip(titles, line, strict=True)) for line in lines}


def tile(page, label):
    return page.locator(".tiles div", has=page.locator("dt", has_text=label)).locator("strong")


def number(text):
    return Decimal(re.sub("[$,]", "", text).replace("\N{MINUS SIGN}", "-"))


def test_the_totals_are_the_warehouses(fleet, page, show):
    def ledger(where):
        query = f"select sum(cost) from ledger where month = '2026-03' and {where}"
        return dollars(fleet.value(query))

    spend, waste = ledger("category <> 'non_gpu'"), ledger("is_waste")
    assert tile(page, "GPU spend").inner_text() == spend
    assert tile(page, "Waste").inner_text() == waste
    categories = lines_of(page, "What it is")
    assert categories["Total"]["Spend"] == spend
    assert categories["All waste"]["Spend"] == waste
    for label, name in (
        ("Idle", "idle"),
        ("Out of memory", "oom_retry"),
        ("Standby capacity", "headroom"),
    ):
        assert categories[label]["Spend"] == ledger(f"category = '{name}'")
    teams = lines_of(page, "Team")
    assert teams.keys() == {*TEAMS, "unowned", "Total"}
    for team in TEAMS:
        assert teams[team]["Spend"] == ledger(f"team = '{team}'")
        assert teams[team]["Of which waste"] == ledger(f"team = '{team}' and is_waste")
    assert lines_of(page, "Per day")["Feb 2026"]["Spend"] == "$420.00"
    page = show(team_page(fleet.report, TEAMS[1]))
    assert tile(page, "GPU spend").inner_text() == ledger(f"team = '{TEAMS[1]}'")


def test_the_chargeback_on_the_page_is_the_csvs_and_adds_up_to_the_bill(fleet, page):
    with (fleet.report.parent / "chargeback.csv").open(encoding="utf-8-sig") as file:
        owed = {row["team"]: Decimal(row["total"]) for row in csv.DictReader(file)}
    bill = fleet.value("select sum(effective_cost) from billing_lines where month = '2026-03'")
    assert dollars(sum(owed.values())) == dollars(bill)
    assert "=1+1" not in owed
    lines = lines_of(page, "Share of the bill")
    assert lines.pop("Total")["Share of the bill"] == dollars(bill)
    assert {team: number(line["Share of the bill"]) for team, line in lines.items()} == {
        team.removeprefix("'"): total for team, total in owed.items()
    }
    assert lines["=1+1"]["Cost centre"] == "CC-7"


def test_the_reconciliation_adds_up_by_hand(page):
    rows = page.locator("table", has_text="Billed for GPUs").locator("tbody tr").all()
    running, labels = None, []
    for row in rows:
        label, amount = (text.strip() for text in row.locator("td").all_text_contents())
        labels.append(label)
        if row.get_attribute("class") == "sum":
            assert running in (None, number(amount))
            running = number(amount)
        else:
            running += number(amount)
    assert {"Invoiced", "Less tax"} <= set(labels)
    assert running == number(tile(page, "GPU spend").inner_text())
    assert tile(page, "Invoice").inner_text() == "1 of 2 tied"


def test_the_summary_gives_the_three_largest_savings(fleet, page):
    best = fleet.rows(
        "select team, monthly_saving from recommendations where month = '2026-03' "
        "order by monthly_saving desc limit 3"
    )
    *lines, rest = (
        page.locator("table", has_text="Cash off the bill")
        .first.locator("tbody tr")
        .all_text_contents()
    )
    assert "smaller action" in rest
    assert len(best) == 3
    for (team, saving), line in zip(best, lines, strict=True):
        assert team in line
        assert dollars(saving) in line


def test_a_suggested_rule_can_be_pasted_into_the_settings():
    rule = as_rule({"condition": "tag", "pattern": 'project="é"'})
    assert tomllib.loads(rule) == {"tag": 'project="é"'}


def test_a_rule_is_not_described_with_thresholds_that_a_closed_month_never_had():
    with duckdb.connect() as closed:
        closed.execute(
            "create table thresholds as select 'idle_util_pct' as name, 5.0::double as value"
        )
        assert Rules(closed).describe("idle", "hung") is None
        assert "under 5%" in Rules(closed).describe("idle", "unallocated")


def test_a_reason_or_outcome_that_is_new_reads_as_its_name():
    assert reason_label("new_rule") == outcome_label("new_rule") == "new rule"


@pytest.mark.parametrize("team", [None, LATIN_TEAMS[3]])
def test_the_pdf_says_all_that_the_html_says(fleet, show, team):
    path = team_page(fleet.report, team) if team else fleet.report
    printed = pdf_text(path)
    parts = "h2, h3, dd, section > p, li, section > .scroll tbody tr"
    texts = show(path).locator(f":is({parts}):not(#runs *)").all_text_contents()
    assert len(texts) > 10
    # Whether this machine can draw Chinese is the matter of another test.
    assert [text for text in texts if "研" not in text and squeezed(text) not in printed] == []


def test_names_stay_text(fleet, page, show):
    assert page.locator("img, b").count() == 0
    assert {"=1+1", "<b>R&D #1", "研究"} <= set(page.locator(".ytick").all_text_contents())
    for team in TEAMS[1:4]:
        assert show(team_page(fleet.report, team)).locator("h1").inner_text() == f"Team {team}"
    assert all(squeezed(team) in pdf_text(fleet.report) for team in LATIN_TEAMS[:-1])


def test_nothing_runs_over_the_pdfs_margin(fleet, need):
    need(shutil.which("pdftotext"), "pdftotext")
    for path in (fleet.report, team_page(fleet.report, LONG_TEAM)):
        command = ["pdftotext", "-bbox", path.with_suffix(".pdf"), "-"]
        boxes = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert 500 < max(map(float, re.findall(r'xMax="([\d.]+)"', boxes))) < 548


def test_every_page_says_what_its_figures_are(fleet):
    pages = pdf_pages(fleet.report) + pdf_pages(team_page(fleet.report, TEAMS[0]))
    for words in ("March 2026", "USD", "effective cost", "Draft, no revision", "cut-off 2 Mar"):
        assert all(squeezed(words) in squeezed(page) for page in pages)


def test_only_a_teams_own_page_names_people(fleet):
    html = fleet.report.read_text().partition("</footer>")[0].lower()
    for finance_copy in (html, pdf_text(fleet.report)):
        assert [name for name in PEOPLE if name in finance_copy] == []
    assert "held for a demo by [name]" in html
    own = team_page(fleet.report, TEAMS[0]).read_text()
    assert all(words in own for words in ("ingrid", "okonkwo-0", "tobias"))
    assert "okonkwo-1" not in own
    assert "marguerite-dev" in team_page(fleet.report, "unowned").read_text()


def test_the_printed_finance_copy_has_no_code_or_ids(fleet):
    text = pdf_text(fleet.report)
    assert [code for code in ("[[", ".toml", "i-1", "threshold", "sacct") if code in text] == []


def test_three_pages_come_before_the_appendices(fleet):
    first, second, third, fourth, *_ = map(squeezed, pdf_pages(fleet.report))
    kinds = ("idle", "over-provisioning", "outofmemory", "discardedtrials")
    assert [first.index(kind) for kind in kinds] == sorted(first.index(kind) for kind in kinds)
    assert "thebillscometo" in first
    assert "whatmoved" in second
    assert "pergpu" in third
    assert "appendix1:reconciliation" in fourth


def test_only_the_report_of_all_months_is_not_for_posting(fleet, tmp_path):
    assert "notforposting" not in pdf_text(fleet.report)
    pages = pdf_pages(write_report(fleet.home, folder=tmp_path).path)
    assert all("notforposting" in squeezed(page) for page in pages)


def test_the_finance_copy_shows_machines_and_runs_by_impersonal_ids_only(fleet):
    text = squeezed(fleet.report.read_text().partition("</footer>")[0])
    assert "byinstance" in text
    assert "i-1·p4d.24xlarge" in text
    assert "machine2" in text
    assert re.search(r"7runshold\d+%ofthewaste", text)


def test_a_table_sorts_by_amount_and_keeps_its_total_last(page):
    table = page.locator("table", has=page.locator("th").get_by_text("Team", exact=True)).first
    for is_descending in (True, False):
        table.get_by_role("button", name="Spend").click()
        lines = lines_of(page, "Team")
        *amounts, _ = (number(line["Spend"]) for line in lines.values())
        assert amounts == sorted(amounts, reverse=is_descending)
        assert list(lines)[-1] == "Total"


def test_a_phone_shows_the_minor_columns_on_request(page):
    title = page.locator("th", has_text="Result")
    assert not title.is_visible()
    page.locator("section", has=title).get_by_label("All columns").check()
    assert title.is_visible()


def test_team_files_have_safe_names_that_never_clash():
    names = [*TEAMS, "Vision", "vision", "vision ", "视觉", "CON", ".", "x" * 500]
    stems = {team_file_stem(name) for name in names}
    assert len(stems) == len(names)
    assert all(re.fullmatch("team-pages/[a-z0-9][a-z0-9-]{8,50}", stem) for stem in stems)


@pytest.fixture(scope="module")
def bill_alone(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("bill"))
    scenario.machine(hours=1, team="研究")
    return scenario.analyze()


def test_a_bill_alone_says_what_is_missing_and_never_zero(bill_alone, show):
    text = show(write_report(bill_alone.home).path).locator("main").inner_text()
    for words in ("waste is not measured yet", "needs GPU samples", "needs job records"):
        assert words in text
    assert "$0.00" not in text


def test_job_records_alone_give_hours_and_no_money(scenario, show):
    scenario.job(1, 0, 120, "OUT_OF_MEMORY")
    scenario.job(2, 120, 240, "CANCELLED")
    page = show(write_report(scenario.analyze().home).path)
    text = page.locator("main").inner_text()
    assert tile(page, "GPU-hours").inner_text() == "4.00"
    assert "This needs a bill" in text
    assert "$" not in text
    assert "user1" not in text


def test_currencies_are_added_only_at_the_rate_given(scenario, show):
    scenario.machine(hours=2, host="a")
    scenario.machine(hours=1, host="b", currency="SEK")
    scenario.machine(hours=1, host="c", currency="CHF")
    scenario.run("r", 0, 30, host=None)
    scenario.settings(
        'finance = {reporting_currency = "USD", exchange_rates = [{currency = "SEK", rate = 0.1}]}'
    )
    page = show(write_report(scenario.analyze().home).path)
    assert tile(page, re.compile("GPU")).all_inner_texts() == ["$126.00", "CHF 60.00", "0.50"]


def test_what_moved_is_named_in_one_currency_at_each_months_rate(scenario, show):
    for month, start, days in (("2026-02", "2026-02-01", 28), ("2026-03", "2026-03-01", 31)):
        rows = [("aws", "a", "1000", "USD", "H100", "vision")]
        rows.append(("acme", "b", "500" if days == 28 else "300", "EUR", "L4", "speech"))
        rows += [("aws", "c", "4000", "USD", "B200", "language")] * (days == 31)
        end = date.fromisoformat(start) + timedelta(days)
        scenario.write(
            f"costs-{month}.csv",
            "provider,resource_id,cost,currency,gpu_model,team,gpu_count,started_at,ended_at\n"
            + "".join(f"{','.join(row)},1,{start}T00:00Z,{end}T00:00Z\n" for row in rows),
        )
    scenario.settings("""
        [finance]
        reporting_currency = "USD"
        exchange_rates = [
            {currency = "EUR", rate = 1.2, month = "2026-02"},
            {currency = "EUR", rate = 1.1, month = "2026-03"},
        ]
    """)
    report = write_report(scenario.analyze().home, "2026-03").path
    page = show(report)
    text = page.locator("main").inner_text()
    for words in (
        "GPUs cost $5,330,",
        "GPU spend rose by $3,730 in March 2026, led by team language",
        "Team language is new, at $4,000. Team speech fell by $270, to $330.",
        "Spend on B200 machines at AWS is new, at $4,000",
        "$5,000 went to AWS, $330 went to Acme",
        "From $1,600.00 in Feb 2026 (28 days) to $5,330.00",
        "€300.00",
    ):
        assert words in text
    assert lines_of(page, "Per GPU-hour")["Acme"]["Per GPU-hour"] == "$0.44"
    page.get_by_role("link", name="speech").click()
    assert page.locator("h1").inner_text() == "Team speech"
    assert "l4machinesatacmefellby$270" in pdf_text(team_page(report, "speech"))


def test_a_team_whose_cost_is_all_shared_is_not_told_that_it_spent(scenario):
    scenario.machine(hours=1, team="platform")
    scenario.samples(0, 60, 0, every=5)
    scenario.settings('[finance.shared_cost]\nunallocated = "central"')
    report = write_report(scenario.analyze().home).path
    assert "theteamischargednothing" in pdf_text(team_page(report, "platform"))
    assert "theteamischarged$60.00" in pdf_text(team_page(report, "central"))


def test_files_with_no_gpu_time_still_give_a_page(scenario, show):
    scenario.write("hosts.csv", "host,resource_id\na,i-1\n")
    page = show(write_report(scenario.analyze().home).path)
    assert "no GPU time" in page.locator("h2").first.inner_text()


def test_free_gpus_refunds_and_bills_that_net_to_nothing_are_reported(scenario):
    scenario.machine(hours=1, host="free", cost=0, currency="GBP")
    scenario.samples(0, 60, 0, host="free", every=10)
    scenario.machine(hours=1, host="a", start=FEBRUARY, currency="EUR")
    scenario.machine(hours=1, host="b", cost=-5, team="refunded")
    scenario.machine(hours=1, host="b", start=FEBRUARY)
    tax = {"type": "Tax", "usage_type": "", "line_item_currency_code": "CHF"}
    scenario.add("cur.csv", cur_line(cost="1", **tax), cur_line(60, cost="-1", **tax))
    report = write_report(scenario.analyze().home).path
    assert "nogpuspendwasfound" in pdf_text(report)
    assert "gpuscost\N{MINUS SIGN}$5.00" in pdf_text(team_page(report, "refunded"))


def test_a_restated_bill_leaves_a_closed_months_figures_alone(scenario, show):
    def written(**options):
        path = write_report(scenario.home, "2026-03", **options).path
        sections = show(path).locator("section").all_text_contents()
        return sections, (path.parent / "chargeback.csv").read_text(), pdf_text(path)

    scenario.analyze(scenario.write("first.csv", [cur_line(cost="80")]))
    close_month(scenario.home, "2026-03", Messages(), True)
    closed, closed_csv, closed_pdf = written()
    assert "closed,revision1·" in closed_pdf
    scenario.analyze(scenario.write("second.csv", [cur_line(cost="95")]), mode="replace")
    restated, restated_csv, restated_pdf = written()
    assert restated_csv == closed_csv
    summary, listing = (now for now, then in zip(restated, closed, strict=True) if now != then)
    assert "GPUs cost $80.00" in summary
    assert "March 2026 has changed by +$15.00" in summary
    assert all(words in listing for words in ("The provider's bill", "$80.00", "$95.00"))
    assert "revision1,restated" in restated_pdf
    close_month(scenario.home, "2026-03", Messages(), True)
    assert "GPUs cost $95.00" in written()[0][0]
    _, old_csv, old_pdf = written(revision=1)
    assert old_csv == closed_csv
    assert "supersededbyrevision2" in old_pdf


def test_a_character_with_no_font_is_warned_of_until_one_is_named(bill_alone, need, tmp_path):
    def warnings(settings):
        bill_alone.settings(f"[report]\nuse_system_fonts = false\n{settings}")
        try:
            write_report(bill_alone.home, folder=tmp_path, progress=(messages := Messages()))
        finally:
            bill_alone.settings("")
        return messages.warnings

    (warning,) = warnings("")
    assert re.search("of 研究, so .* font_folders", warning)
    with pytest.raises(GpuledgerError, match="not a folder"):
        warnings('font_folders = ["missing"]')
    need(shutil.which("fc-list"), "fontconfig")
    command = ["fc-list", "--format=%{file|dirname}\n", ":lang=zh"]
    folders = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n")
    need(folders[0], "a Chinese font, such as Debian's fonts-noto-cjk")
    assert warnings(f'font_folders = ["{folders[0]}"]') == []
    assert "研究" in pdf_text(tmp_path / "report.html")


def test_a_report_that_cannot_be_finished_changes_no_file(bill_alone, tmp_path):
    (tmp_path / "chargeback.csv").write_text("last month's")
    (tmp_path / "report.pdf").mkdir()
    with pytest.raises(GpuledgerError, match=r"Cannot write .*report\.pdf"):
        write_report(bill_alone.home, folder=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["chargeback.csv", "report.pdf"]
    assert (tmp_path / "chargeback.csv").read_text() == "last month's"


def test_only_the_pages_of_teams_that_are_gone_are_removed(bill_alone, tmp_path):
    gone = tmp_path / f"{team_file_stem('renamed')}.pdf"
    gone.parent.mkdir()
    for path in (gone, notes := gone.with_name("notes.pdf")):
        path.touch()
    write_report(bill_alone.home, folder=tmp_path)
    assert notes.exists()
    assert not gone.exists()
