"""Whatever changes after a close, its journal and true-ups add up to a fresh close."""

import csv
import io
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pytest

from gpuledger.models.settings import Settings
from gpuledger.pipelines.alerts.finance_rules import closed_month_changed
from gpuledger.pipelines.alerts.situation import Situation
from gpuledger.pipelines.close.closing import close_month
from gpuledger.pipelines.close.snapshots import use_closed_books
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.queries.journal import journal_csv, true_up_csv
from support.scenario import DAY, Scenario, iso

MARCH, APRIL = "2026-03", datetime(2026, 4, 8, tzinfo=UTC)
TEAMS = ("vision", "speech", "search")
CURRENCIES = {"cloud": "USD", "nuage": "EUR"}
DAYS = 6


def add_usage(scenario, random):
    """Each day, teams hold some of each machine's GPUs. The others stand idle."""
    for provider in CURRENCIES:
        scenario.samples(0, DAYS * DAY, 0, gpus=[3], host=provider, every=60)
        for day in range(DAYS):
            for gpu, team in enumerate(random.sample(TEAMS, random.randint(2, 3))):
                cells = {"team": team, "kind": random.choice(["training", "inference"])}
                times = day * DAY, day * DAY + random.randint(60, DAY)
                run_id = f"{provider}-{day}-{gpu}"
                scenario.run(run_id, *times, host=provider, gpu_indices=gpu, **cells)


def restate(scenario, random, billed_days):
    """Delivers new bills, and reorganises. Returns what is owed in dollars."""
    rate, owed, lines = Decimal(random.randint(10_000, 13_000)) / 10_000, 0, []
    for provider, currency in CURRENCIES.items():
        for day in range(billed_days):
            cost = Decimal(random.randint(10**5, 10**7)) / 10**4
            owed += cost * (rate if currency == "EUR" else 1)
            times = {"started_at": iso(day * DAY), "ended_at": iso((day + 1) * DAY)}
            machine = {"provider": provider, "resource_id": provider, "gpu_count": 4, "team": "it"}
            lines.append({**machine, **times, "cost": cost, "currency": currency})
    scenario.write("bill.csv", lines)
    renamed, moved = random.sample(TEAMS, 2)
    renamed_on, moved_on = (date(2026, 3, random.randint(3, DAYS)) for _ in range(2))
    centres = ", ".join(f'{{ team = "{team}", code = "{team[:2]}" }}' for team in (*TEAMS, "it"))
    scenario.settings(f"""
        teams.rules = [{{ team = "new", from_team = "{renamed}", valid_from = {renamed_on} }}]
        [finance]
        reporting_currency = "USD"
        exchange_rates = [{{ currency = "EUR", rate = {rate} }}]
        shared_cost.unallocated = "{random.choice(["proportional", "owner"])}"
        cost_centres = [{{ team = "{moved}", code = "moved", valid_from = {moved_on} }}, {centres}]
        journal.rules = [{{ kind = "inference", account = {random.randint(5000, 5001)} }}]
    """)
    scenario.ingest(mode="replace")
    return owed


def close(scenario):
    close_month(scenario.home, MARCH, scenario.messages, now=APRIL)


def posted(scenario, write, *revision):
    """The file's balances, once it is seen to balance."""
    with open_warehouse(scenario.home) as warehouse:
        use_closed_books(warehouse, scenario.home, MARCH, *revision)
        lines = list(csv.DictReader(io.StringIO(write(warehouse, MARCH, *revision))))
    balances = Counter()
    for line in lines:
        assert line["currency"] == "USD"
        assert line["date"] == ("2026-04-30" if write is true_up_csv else "2026-03-31")
        key = line["account"], line["cost_centre"], line["vendor"]
        balances[key] += Decimal(line["debit"]) - Decimal(line["credit"])
    for provider in CURRENCIES:
        assert sum(amount for key, amount in balances.items() if key[2] == provider) == 0
    return balances


def charged(scenario, view, column):
    query = f"select team, cost_centre, currency, sum({column}) from {view} group by all"
    return Counter({row[:3]: row[3] for row in scenario.rows(query)})


def known(amounts):
    return {key: round(amount, 5) for key, amount in amounts.items() if round(amount, 5)}


@pytest.mark.parametrize("seed", [1, 2])
def test_a_close_and_its_true_ups_equal_a_fresh_close(tmp_path, seed):
    random, books = Random(seed), Scenario(tmp_path / "books")
    add_usage(books, random)
    restate(books, random, billed_days=DAYS - 2)
    close(books)
    first, charges = posted(books, journal_csv), charged(books, "chargeback", "total")
    assert first["Accrued expenses", "", "nuage"] < 0
    assert not posted(books, true_up_csv)
    journal = first.copy()
    for billed_days in (DAYS - 1, DAYS):
        owed = restate(books, random, billed_days)
        books.build()
        journal.update(posted(books, true_up_csv))
        charges.update(charged(books, "chargeback_adjustments", "difference"))
        if billed_days < DAYS:
            close(books)

    fresh = Scenario(tmp_path / "fresh")
    fresh.settings(books.home.settings_file.read_text())
    fresh.ingest(books.folder)
    close(fresh)
    assert known(journal) == known(posted(fresh, journal_csv))
    assert known(charges) == known(charged(fresh, "chargeback", "total"))
    first.update(posted(books, true_up_csv, 1))
    assert known(first) == known(journal)
    payable = sum(amount for key, amount in journal.items() if key[0] == "Accounts payable")
    assert abs(payable + owed) <= Decimal("0.01")
    assert not books.messages.has("no cost centre")


def test_the_alert_tells_a_team_what_it_is_charged_and_close_warns_of_gaps(scenario):
    def deliver(cost):
        times = {"started_at": iso(0), "ended_at": iso(240), "cost": cost, "currency": "USD"}
        machine = {"provider": "cloud", "resource_id": "node", "gpu_count": 1, "team": "platform"}
        scenario.write("bill.csv", [machine | times])
        scenario.ingest(mode="replace")

    scenario.settings('finance.shared_cost.unallocated = "proportional"')
    scenario.run("work", 0, 120, team="vision")
    scenario.samples(0, 120, 90, every=5)
    scenario.samples(120, 240, 0, every=5)
    deliver(400)
    close(scenario)
    assert scenario.messages.has("$400.00 has no cost centre, from vision")
    deliver(800)
    scenario.build()
    with open_warehouse(scenario.home) as warehouse:
        (alert,) = closed_month_changed(Situation(warehouse, Settings(), date(2026, 4, 20)))
    assert (alert.team, alert.amount) == ("vision", 400)
    assert alert.evidence == (
        "$200.00 since revision 1, because the provider's bill changed.",
        "$200.00 since revision 1, because its part of shared cost changed.",
    )
