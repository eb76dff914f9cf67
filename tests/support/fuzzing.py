"""Runs spoilt inputs through the product. Anything but a result or a GpuledgerError is raised."""

import json
import re
import shutil
import tomllib
from datetime import date

from gpuledger.collectors.training_config import read_model, read_training_config
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.prices import Catalogue
from gpuledger.models.sizing.preflight.job import Job
from gpuledger.models.sizing.preflight.verdict import judge
from gpuledger.pipelines.cli import init
from gpuledger.reports.text import preflight
from support.mutation import Document


def write_input(scenario, folder, documents, random=None):
    """With `random`, one of its documents is spoilt."""
    names = [name for name, each in documents.items() if isinstance(each, Document)]
    spoilt = random and random.choice(names)
    for name, each in documents.items():
        if name in names:
            each = each.mutated(random) if name == spoilt else each.as_bytes()
        scenario.write(f"{folder}/{name}", each)


def load_what_is_accepted(scenario):
    """Takes out the folders that a refusal names, until the rest load. Returns how many it took."""
    refused = 0
    while any(scenario.folder.iterdir()):
        try:
            scenario.ingest()
            break
        except GpuledgerError as error:
            named = set(re.findall(rf"{re.escape(str(scenario.folder))}/(\w+)/", str(error)))
            if not named:
                raise
        for folder in named:
            shutil.rmtree(scenario.folder / folder)
        refused += len(named)
    return refused


def run_preflight(path):
    if path.suffix == ".json":
        model, job = read_model(str(path)), Job()
    else:
        config = read_training_config(path)
        model, job = config.read_model(), config.job
    verdict = judge(model, job, "L4", Catalogue())
    json.dumps(preflight.as_json(verdict), allow_nan=False)
    preflight.as_text(verdict).encode()


def _toml_value(value):
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(key)} = {_toml_value(value[key])}' for key in value)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return str(value) if isinstance(value, float | date) else json.dumps(value, ensure_ascii=False)


def example_settings():
    """Every example that `init` writes, with its # taken off."""
    text = re.sub(r"(?m)^#(?! |$)", "", init.settings_template())
    return Document(
        tomllib.loads(text) | {"thresholds": {"idle_minutes": 15, "lost_work_minutes": 60}},
        lambda tree: "".join(f"{key} = {_toml_value(value)}\n" for key, value in tree.items()),
    )
