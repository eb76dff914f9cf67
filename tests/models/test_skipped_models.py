import pytest

from gpuledger.models.engine.graph import all_models
from gpuledger.models.engine.runner import essential_tables
from support.emptiness import is_empty_without


def test_a_model_is_skipped_only_where_it_could_have_no_rows():
    promises = [
        (model.name, table, is_empty_without(model.sql, [table]))
        for model in all_models().values()
        for table in essential_tables(model)
    ]
    assert promises
    assert [(name, table) for name, table, holds in promises if not holds] == []


@pytest.mark.parametrize(
    "sql",
    [
        "select max(x) from a",
        "select max(x) from a group by all",
        "from b left join a using (x)",
        "from b anti join a using (x)",
        "from a union all from b",
        "with a as (from b) from a",
    ],
)
def test_rows_that_need_no_rows_are_noticed(sql):
    assert not is_empty_without(sql, ["a"])
