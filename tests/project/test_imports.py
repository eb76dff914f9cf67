"""Which packages may import which."""

import ast
import re
import sys
from functools import cache
from importlib.util import resolve_name

import pytest

from support.manual import ROOT

# Each part may import itself and the tiers after its own.
TIERS = {
    "gpuledger": [{"pipelines"}, {"collectors", "reports"}, {"models"}],
    "gpuledger.pipelines": [
        {"definitions"},
        {"cli", "orchestration"},
        {"deliveries"},
        {"report"},
        {"close"},
        {"ingest", "transform", "alerts", "disputes", "demo", "export"},
        {"quality"},
        {"executors"},
        {"storage"},
        {"progress"},
    ],
    "gpuledger.collectors": [
        {"registry"},
        {"near_misses"},
        {"billing", "inventory", "runs", "telemetry"},
        {"clients"},
        {"collector", "training_config"},
        {"parsing"},
        {"node"},
    ],
}
# The sources may share code with each other, apart from the pair that a test below forbids.
SIDEWAYS = {"billing", "inventory", "runs", "telemetry"}


@cache
def imports():
    """Each module with each name that it imports, also inside functions."""
    pairs = set()
    for path in (
        p for tier in TIERS["gpuledger"] for top in tier for p in (ROOT / top).rglob("*.py")
    ):
        parts = ("gpuledger", *path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                pairs |= {(".".join(parts), f"{base}.{alias.name}") for alias in node.names}
            elif isinstance(node, ast.Import):
                pairs |= {(".".join(parts), alias.name) for alias in node.names}
    return sorted(pairs)


def part_of(package, name):
    return (
        name.removeprefix(f"{package}.").split(".")[0] if name.startswith(f"{package}.") else None
    )


def imported_by(package):
    return {name for module, name in imports() if part_of(package, module)}


@pytest.mark.parametrize("package", TIERS)
def test_imports_only_go_downwards(package):
    rank = {part: number for number, tier in enumerate(TIERS[package]) for part in tier}
    crossings = [
        (importer, imported, module, name)
        for module, name in imports()
        if (importer := part_of(package, module))
        and (imported := part_of(package, name))
        and importer != imported
    ]

    assert crossings
    assert [
        f"{module} imports {name}"
        for importer, imported, module, name in crossings
        if rank[importer] >= rank[imported] and not {importer, imported} <= SIDEWAYS
    ] == []


def test_telemetry_does_not_import_runs():
    imported = imported_by("gpuledger.collectors.telemetry")
    assert imported
    assert [name for name in imported if f"{name}.".startswith("gpuledger.collectors.runs.")] == []


def test_the_node_agent_needs_only_the_standard_library_and_pynvml():
    node = "gpuledger.collectors.node"
    outside = {name.split(".")[0] for name in imported_by(node) if not part_of(node, name)}
    assert outside - sys.stdlib_module_names == {"pynvml"}


def test_in_reports_only_queries_runs_sql():
    runs_sql = re.compile(r"\b(fetch_rows|fetch_value|run_fixed|column_names)\(|\.(execute|sql)\(")
    folders = {
        path.relative_to(ROOT / "reports").parts[0]
        for path in (ROOT / "reports").rglob("*.py")
        if runs_sql.search(path.read_text())
    }
    assert folders == {"queries"}
