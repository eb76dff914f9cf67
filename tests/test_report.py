"""The report, as a browser shows it."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from gpuledger.pipelines.report import write_report

ODD_TEAMS = ["<b>R&D #1</b>", "</script><img src=x onerror=alert(1)>", "研究 {{7*7}}"]
QUIET_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser(need):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium")
    with sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET_FLAGS, chromium_sandbox=not is_root
        )


@pytest.fixture
def show(browser):
    page, faults = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "console", lambda message: faults.append(message.text) if message.type == "error" else None
    )
    page.on(
        "request",
        lambda request: None if request.url.startswith("file:") else faults.append(request.url),
    )

    def show(scenario):
        page.goto(write_report(scenario.analyze().home).path.as_uri())
        assert page.locator(".chart .barlayer").count() == page.locator(".chart").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert faults == []
        return page

    yield show
    page.close()


def test_the_figures_are_the_ledgers_and_names_stay_text(scenario, show):
    for number, team in enumerate(ODD_TEAMS):
        scenario.machine(hours=2, host=f"n{number}")
        scenario.run(team, 0, 120, "gpu_oom", host=f"n{number}", team=team, checkpoint=100)
        scenario.samples(0, 120, 90, host=f"n{number}")
    page = show(scenario)
    assert page.locator("[data-figure=total]").inner_text() == "$360.00"
    assert page.locator("[data-figure=waste]").inner_text() == "$60.00"
    assert page.locator("[data-category=productive]").inner_text() == "$300.00"
    assert page.locator(".chart").count() == 5
    assert set(ODD_TEAMS) <= set(page.locator("td").all_inner_texts())
    assert ODD_TEAMS[0] in page.locator(".ytick").all_text_contents()
    assert page.locator("img, b").count() == 0


def test_a_bill_alone_says_what_is_missing_and_never_zero_waste(scenario, show):
    scenario.machine(hours=1)
    text = show(scenario).locator("main").inner_text()
    assert "waste is not measured yet" in text
    assert "needs GPU samples" in text
    assert "needs job records" in text


def test_currencies_and_hours_with_no_price_each_get_their_own_part(scenario, show):
    scenario.machine(hours=2, host="a")
    scenario.machine(hours=1, host="b", currency="SEK")
    scenario.run("r", 0, 30, host=None)
    assert show(scenario).locator("[data-figure=total]").all_inner_texts() == [
        "$120.00",
        "SEK 60.00",
        "0.50",
    ]


def test_files_with_no_gpu_time_still_give_a_page(scenario, show):
    scenario.write("hosts.csv", "host,resource_id\na,i-1\n")
    assert "no GPU time" in show(scenario).locator("h2").inner_text()
