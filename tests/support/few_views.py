"""Lets a test file build only the views that it reads, which nearly halves a small build."""

from contextlib import contextmanager

import pytest

from gpuledger.models.engine import runner
from gpuledger.models.engine.graph import all_models, needed_for
from gpuledger.models.views import MARTS
from gpuledger.pipelines.storage import warehouse

_CHECKED = ("ledger", "runs", "billing_lines", "chargeback", "core_span_totals")
_GATHER_NOTICES = {"all_notices", "notices"}


def only_views(*names):
    """A fixture for a whole file: `_views = only_views("monthly_by_team")`.

    The views that the checks read are always there, and so is `notices`, less those on finance.
    Any other view is missing from the warehouse, so a test that needs one fails.
    """

    @pytest.fixture(scope="module", autouse=True)
    def fixture():
        with building_only(*names):
            yield

    return fixture


@contextmanager
def building_only(*names):
    notices = {n for n in all_models() if n.endswith("_notices")} - {"status_finance_notices"}
    wanted = {*names, *runner._PLANS, *_CHECKED, *(notices - _GATHER_NOTICES), "loaded_files"}
    made = {model.name for model in needed_for(wanted)} | _GATHER_NOTICES

    real_create = runner.create

    def create(connection, model, kind="table"):
        if model.name in made:
            real_create(connection, model, kind)
        else:
            connection.execute(f"create table {model.name} as from ({model.sql}) limit 0")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "create", create)
        patch.setattr(warehouse, "MARTS", [mart for mart in MARTS if mart.name in made])
        yield
