"""A write that fails or is killed leaves the old state or the new, and a rerun mends the rest.

A few seeded faults run by default. With `ALL_FAULTS=1` and `pytest -s`, it fails every write
step in each way, and kills at 200 random moments.
"""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from random import Random

import pytest

from gpuledger.models.database import connect
from gpuledger.models.stored import STORED_TABLES
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import open_warehouse
from support.faults import Ending, Fault, run_command
from support.scenario import DAY, Scenario

ALL_FAULTS = bool(os.environ.get("ALL_FAULTS"))
RANDOM_KILLS = {"ingest": 130, "build": 45, "close": 25, "forget": 25}


def record_of(folder):
    store, connection = Store(Home.at(folder)), connect()
    rows = "select count(*), sum(hash(entry)) from (select columns(lambda c: c <> 'closed_at')"
    return [
        connection.execute(f"{rows} from ({store.select(table)})) as entry").fetchall()
        for table in STORED_TABLES
    ]


def warehouse_of(folder):
    with open_warehouse(Home.at(folder)) as warehouse:
        queries = ("from ledger", "from samples order by all", "select month from closed_months")
        return [warehouse.execute(query).fetchall() for query in queries]


@dataclass
class Case:
    arguments: list
    before: object
    after: object
    clean: Ending

    @cached_property
    def records(self):
        return [record_of(self.before), record_of(self.after)]

    @cached_property
    def warehouses(self):
        return [warehouse_of(self.before), warehouse_of(self.after)]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each command, with copies of a home before and after it."""
    scenario = Scenario(tmp_path_factory.mktemp("faults"))
    scenario.machine(hours=2)
    scenario.run("first", 0, 120)
    scenario.samples(0, 60, 90)
    scenario.analyze()
    scenario.machine(hours=1, start=DAY)
    scenario.run("second", DAY, DAY + 60)
    scenario.samples(60, 120, 0)
    scenario.samples(DAY, DAY + 60, 0)
    scenario.write_rows()
    found, home = {}, scenario.home.folder
    forget = ["forget", scenario.folder, "--yes"]
    for arguments in (["ingest", scenario.folder], ["build"], ["close", "2026-03"], forget):
        before = shutil.copytree(home, home.with_name(f"before-{arguments[0]}"))
        clean = run_command(home, arguments)
        assert clean.message is None
        after = shutil.copytree(home, home.with_name(f"after-{arguments[0]}"))
        found[arguments[0]] = home, Case(arguments, before, after, clean)
    return found


def faults_for(command, kind, clean):
    random = Random(f"{command} {kind}")
    if kind == "random kill":
        count = RANDOM_KILLS[command] if ALL_FAULTS else 1
        return [Fault(kind, random.uniform(0, clean.seconds)) for _ in range(count)]
    # A step in a loop is failed on its first and its last round.
    last = {place: number for number, place in enumerate(clean.steps)}
    steps = sorted({*last.values(), *map(clean.steps.index, last)})
    assert len(steps) > 5
    return [Fault(kind, step) for step in (steps if ALL_FAULTS else random.sample(steps, 1))]


@pytest.mark.parametrize("kind", ["error", "full disk", "kill", "random kill"])
@pytest.mark.parametrize("command", RANDOM_KILLS)
def test_a_fault_leaves_the_old_state_or_the_new(cases, command, kind):
    home, case = cases[command]
    records, warehouses = case.records, case.warehouses
    assert records[0] != records[1] or warehouses[0] != warehouses[1]
    faults = faults_for(command, kind, case.clean)
    for fault in faults:
        shutil.rmtree(home)
        shutil.copytree(case.before, home)

        ending = run_command(home, case.arguments, fault)

        if "kill" not in kind and ending.message:
            assert ending.message.startswith("Error: "), (fault, ending.message)
            assert kind == "error" or "disk is full" in ending.message, (fault, ending.message)
        assert record_of(home) in records, fault
        assert warehouse_of(home) in warehouses, fault
        # Closing again would rightly make a second revision, and forgetting would find nothing.
        is_done = record_of(home) == records[1]
        if not (is_done and command == "forget"):
            is_closed = is_done and command == "close"
            assert run_command(home, ["build"] if is_closed else case.arguments).message is None
        assert (record_of(home), warehouse_of(home)) == (records[1], warehouses[1]), fault
        assert not {"scratch", "loading"} & {each.name for each in home.glob("cache/*")}
    print(f"\n{command}, {kind}: {len(faults)} faults")


def test_files_that_a_killed_ingest_left_are_swept(cases):
    home, case = cases["ingest"]
    shutil.rmtree(home)
    shutil.copytree(case.before, home)
    renames = [number for number, step in enumerate(case.clean.steps) if "rename" in step]
    assert run_command(home, case.arguments, Fault("kill", renames[-1])) is None
    store = Store(Home.at(home))
    live = {store.path(file) for file in store.live}
    assert set(home.glob("data/*/*.parquet")) > live
    for path in home.glob("data/*/*.parquet"):
        os.utime(path, (0, 0))
    run_command(home, ["build", "--full"])
    assert set(home.glob("data/*/*.parquet")) == live
