"""One build for all the tests of a module that take the `case` fixture in place of `scenario`.

Each such test is first run up to its `analyze()`, to gather its rows. They are written to files of
its own, with its mark on every name, and all are built together. The test then runs in full, and
sees only its own rows of the warehouse, with the mark taken off.

A test takes `scenario` if it needs settings, messages, other views or a second build, or is about
the exact form of a name. To tell a fault from a clash between cases, use `--own-homes`.
"""

import json
import re

import pytest

from gpuledger.models.database import identifier
from gpuledger.pipelines.storage.warehouse import open_warehouse
from support.scenario import Inputs, Queries, Scenario

_VIEWS = ("ledger", "runs", "billing_lines", "samples")
_NAMES = {
    *("host", "resource_id", "run_id", "experiment", "sweep", "user", "NodeList", "User"),
    *("bill_payer_account_id", "ResourceName"),
    *("reservation_reservation_a_r_n", "savings_plan_savings_plan_a_r_n"),
}
# The start of these tells what they are, as in `vol-1`, so they are marked at the end.
_CLOUD_IDS = {"line_item_resource_id", "ResourceId"}
# A scheduler's export speaks for its whole cluster, and a bill for its whole account.
_SCOPES = {"JobID": "Cluster", "BilledCost": "BillingAccountId"}
_MARK = r"case\d+-"


class _RowsGathered(Exception):
    pass


class _Rehearsal(Inputs):
    def analyze(self):
        raise _RowsGathered


class Case(Inputs, Queries):
    def __init__(self, home, test):
        super().__init__()
        self._home, self._test = home, test

    def analyze(self):
        assert self._rows == self._home.rows_of[self._test], "other rows were built"
        self._home.show_only(self._test)
        return self

    def rows(self, query):
        return self.analyze()._home.warehouse.execute(query).fetchall()


class SharedHome:
    def __init__(self, folder, tests):
        self.rows_of = {test: _rows_of(test) for test in tests}
        self._marks = {test: f"case{number}-" for number, test in enumerate(tests)}
        scenario = Scenario(folder)
        for test, mark in self._marks.items():
            for name, rows in self.rows_of[test].items():
                scenario.add(mark + name, *(_marked(row, mark) for row in rows))
        self.warehouse = open_warehouse(scenario.analyze(mode="add").home)
        for view in _VIEWS:
            self.warehouse.execute(f"create temp table all_{view} as from {view}")
            for row in self.warehouse.execute(f"from {view}").fetchall():
                cases = set(re.findall(_MARK, str(row)))
                assert len(cases) == 1, f"a row of {view} is not one case's: {row}"
        self.warehouse.execute("use memory")  # which puts the other views out of reach

    def show_only(self, test):
        mark = self._marks[test]
        for view in _VIEWS:
            columns = self.warehouse.execute(f"from all_{view} limit 0").description
            stripped = ", ".join(
                _stripped(identifier(name), str(kind), mark) for name, kind, *_ in columns
            )
            self.warehouse.execute(
                f"create or replace view {view} as select {stripped} from all_{view} as entry "
                f"where contains(entry::varchar, '{mark}')"
            )


def _rows_of(test):
    rehearsal = _Rehearsal()
    parameters = test.callspec.params if hasattr(test, "callspec") else {}
    with pytest.raises(_RowsGathered):
        test.function(case=rehearsal, **parameters)
    return rehearsal._rows


def _marked(row, mark):
    filled = {column for column, cell in row.items() if cell not in (None, "")}
    row = {
        **row,
        **{column: f"{mark}{row[column]}" for column in filled & _NAMES},
        **{column: f"{row[column]}{mark}" for column in filled & _CLOUD_IDS},
    }
    for sign, column in _SCOPES.items():
        if sign in row:
            row[column] = mark + row.get(column, "only")
    if "user_name" in (tags := json.loads(row.get("resource_tags", "{}"))):
        row["resource_tags"] = json.dumps({**tags, "user_name": mark + tags["user_name"]})
    return row


def _stripped(column, kind, mark):
    if kind == "VARCHAR":
        return f"replace({column}, '{mark}', '') as {column}"
    if kind == "VARCHAR[]":
        return f"[replace(item, '{mark}', '') for item in {column}] as {column}"
    return column


def pytest_addoption(parser):
    parser.addoption("--own-homes", action="store_true", help="Build each `case` on its own.")


@pytest.fixture(scope="module")
def shared_home(request, tmp_path_factory):
    tests = [
        test
        for test in request.session.items
        if test.module is request.module and "case" in test.fixturenames
    ]
    home = SharedHome(tmp_path_factory.mktemp("shared"), tests)
    yield home
    home.warehouse.close()


@pytest.fixture
def case(request):
    if request.config.getoption("own_homes"):
        return request.getfixturevalue("scenario")
    return Case(request.getfixturevalue("shared_home"), request.node)
