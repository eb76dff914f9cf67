"""The order of the SQL models rests on a quick scan of their text. DuckDB must agree with it."""

import json
import shutil
from datetime import date

from gpuledger.models.database import connect, fetch_value
from gpuledger.models.engine import graph
from gpuledger.models.engine.graph import all_models, needed_for
from gpuledger.models.settings import Settings
from gpuledger.pipelines.quality.suites import advisory_checks, built_in_checks


def nodes(tree):
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from nodes(child)


def parsed_inputs(connection, sql):
    tree = json.loads(fetch_value(connection, "select json_serialize_sql(?)", [sql]))
    assert not tree["error"], tree
    tables = {node["table_name"] for node in nodes(tree) if node.get("type") == "BASE_TABLE"}
    own = {each["key"] for node in nodes(tree) for each in node.get("cte_map", {}).get("map", ())}
    return tables - own


def test_each_models_and_checks_inputs_are_those_that_duckdb_parses():
    checks = [*built_in_checks(), *advisory_checks(Settings(), date.min)]
    queries = [(each.name, each.sql, each.reads) for each in all_models().values() if each.sql]
    queries += [(each.name, each.query, each.reads) for each in checks]
    with connect() as connection:
        differences = {
            name: (parsed_inputs(connection, sql) - {name}) ^ reads for name, sql, reads in queries
        }
    assert {name: wrong for name, wrong in differences.items() if wrong} == {}


def test_staging_and_core_never_read_a_mart():
    below = [name for name, model in all_models().items() if model.layer != "marts"]
    assert [model.name for model in needed_for(below) if model.layer == "marts"] == []


def test_only_sql_files_are_models(tmp_path, monkeypatch):
    names = set(all_models())
    for layer in graph.LAYERS:
        shutil.copytree(graph.MODELS_FOLDER / layer, tmp_path / layer)
    (tmp_path / "core/notes").mkdir()
    (tmp_path / "core/README.md").write_text("# Core")
    (tmp_path / "core/._core_ledger.sql").write_bytes(b"\xff")  # as macOS leaves them
    monkeypatch.setattr(graph, "MODELS_FOLDER", tmp_path)

    assert set(all_models.__wrapped__()) == names
