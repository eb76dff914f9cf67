"""The SQL models, and what each one reads. Their order of running follows from that."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

MODELS_FOLDER = Path(__file__).parents[1]
LAYERS = ("staging", "core", "marts")


@dataclass(frozen=True)
class Model:
    name: str
    layer: str
    sql: str | None
    """None for the steps that are written in Python."""
    reads: frozenset[str]
    """Other models, stored tables, tables of settings, and `slices`."""

    def header(self, label: str) -> str | None:
        """The text of its line `-- Label: text`."""
        line = re.search(rf"^-- {label}: (.+)", self.sql or "", re.MULTILINE)
        return line[1] if line else None


@cache
def all_models() -> dict[str, Model]:
    found = [
        _model(file.stem, layer, file.read_text(encoding="utf-8"))
        for layer in LAYERS
        for file in sorted((MODELS_FOLDER / layer).rglob("[!.]*.sql"))
    ]
    notices = (f"from {model.name}" for model in found if model.name.endswith("_notices"))
    found += [
        _model("all_notices", "marts", " union ".join(notices)),
        Model("inferred_gpus", "core", None, frozenset({"core_gpu_requests", "core_gpu_fits"})),
        Model(
            "placed_requests",
            "core",
            None,
            frozenset({"core_pooled_requests", "core_overbooked_hosts"}),
        ),
    ]
    return {model.name: model for model in found}


def needed_for(targets: Iterable[str], given: Collection[str] = ()) -> list[Model]:
    """These models and all that they read, each after what it reads. `given` ones exist already."""
    models = {name: model for name, model in all_models().items() if name not in given}
    graph: dict[str, list[str]] = {}
    waiting = sorted(set(targets) - set(given))
    while waiting:
        if (name := waiting.pop()) not in graph:
            graph[name] = sorted(models[name].reads & models.keys())
            waiting += graph[name]
    return [models[name] for name in TopologicalSorter(graph).static_order()]


def _model(name: str, layer: str, sql: str) -> Model:
    return Model(name, layer, sql, tables_read(sql) - {name})


def tables_read(sql: str) -> frozenset[str]:
    """A parser would take longer to import than a small build takes."""
    code = re.sub(r"--.*|'(?:[^']|'')*'|\bis (?:not )?distinct from\b", "", sql)
    named = re.findall(r"\b(?:from|join)\s+(\w+)\b(?![(.])", code)
    prefixed = re.findall(r"\b(?:stg|core|advice|finance|close)_\w+\b(?!\()", code)
    own = re.findall(r"(\w+)(?: \([\w\s,]+\))? as (?:(?:not )?materialized )?\(", code)
    return frozenset({*named, *prefixed} - {*own})
