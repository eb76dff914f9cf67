"""Spoilt inputs give a result or a clear error, and what is stored from them can be built.

FUZZ_SEED tries other inputs, and FUZZ_SCALE that many times more.
"""

import json
import os
from contextlib import suppress
from random import Random

import pytest

from gpuledger.collectors.parsing.documents import parse_json, yaml_documents
from gpuledger.collectors.training_config import read_training_config
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.pipelines.report import write_report
from support import fuzzing, valid_inputs
from support.cluster import node, pod, save_listing, stored
from support.valid_inputs import FILE_FORMATS

SEED, SCALE = os.environ.get("FUZZ_SEED", "1"), int(os.environ.get("FUZZ_SCALE", "1"))
# A bill costs ten times as much to read as the others.
BILLS = ("aws", "focus", "gcp", "azure")


def test_the_inputs_are_valid_before_they_are_spoilt(scenario):
    for number, documents_of in enumerate(FILE_FORMATS):
        fuzzing.write_input(scenario, documents_of.__name__, documents_of(number))
    loaded = scenario.ingest()
    assert loaded.files_by_label.total() == len(FILE_FORMATS)
    assert (loaded.files_skipped, loaded.rows_skipped) == (0, 0)


@pytest.mark.parametrize("round_number", range(SCALE))
def test_spoilt_files_are_refused_or_built(scenario, round_number):
    random = Random(f"{SEED} {round_number}")
    formats = [
        each for each in FILE_FORMATS for _ in range(1 if each.__name__.startswith(BILLS) else 4)
    ]
    for number, documents_of in enumerate(formats):
        folder = f"{documents_of.__name__}_{number}"
        fuzzing.write_input(scenario, folder, documents_of(number), random)
    assert 10 < fuzzing.load_what_is_accepted(scenario) < len(formats) - 10
    scenario.build()
    write_report(scenario.home)


@pytest.mark.parametrize("round_number", range(SCALE))
def test_spoilt_mapped_tables_are_refused_or_built(scenario, round_number):
    scenario.settings(valid_inputs.MAPPINGS)
    formats = [valid_inputs.mapped_samples, valid_inputs.mapped_costs]
    for documents_of in formats:
        fuzzing.write_input(scenario, documents_of.__name__, documents_of(99))
    assert scenario.ingest().files_by_label.total() == 2
    random = Random(f"{SEED} {round_number}")
    for number, documents_of in enumerate(formats * 10):
        fuzzing.write_input(scenario, f"spoilt_{number}", documents_of(number), random)
    assert 0 < fuzzing.load_what_is_accepted(scenario) < 20
    scenario.build()


@pytest.mark.parametrize(
    ("name", "document", "read", "count"),
    [
        ("config.json", valid_inputs.MODEL_CONFIG, fuzzing.run_preflight, 30),
        ("train.yaml", valid_inputs.TRAINING_CONFIG, fuzzing.run_preflight, 30),
        ("gpuledger.toml", fuzzing.example_settings(), load_settings, 300),
    ],
    ids=["model", "training", "settings"],
)
def test_spoilt_configs_are_refused_or_read(scenario, name, document, read, count):
    read(scenario.write(name, document.as_bytes()))
    random, accepted = Random(SEED), 0
    for _ in range(count * SCALE):
        with suppress(GpuledgerError):
            read(scenario.write(name, document.mutated(random)))
            accepted += 1
    assert 0 < accepted < count * SCALE


def test_only_half_a_surrogate_pair_is_replaced():
    names = ["a\ud83d", "\ude00\ud83d\ude00", "\\ud83d", "\\\ud83d"]
    assert parse_json(json.dumps(names)) == ["a\ufffd", "\ufffd😀", "\\ud83d", "\\\ufffd"]


def test_yaml_may_have_aliases_but_not_without_end():
    assert yaml_documents("a: &a [1]\nb: [*a, *a]", "f") == [{"a": [1], "b": [[1], [1]]}]
    doubling = "- &n0 [1]\n" + "".join(f"- &n{n + 1} [*n{n}, *n{n}]\n" for n in range(40))
    for text in (doubling, "&a [*a]", "[" * 500 + "]" * 500):
        with pytest.raises(GpuledgerError, match="nested more than 100 deep, or its aliases"):
            yaml_documents(text, "f")


def test_a_training_configs_words_may_be_in_any_case(scenario):
    text = "base_model: 7B\nadapter: QLoRA\ntorch_dtype: Float16\nattn_implementation: Eager"
    job = read_training_config(scenario.write("train.yaml", text)).job
    assert (job.method, job.precision, job.attention) == ("qlora", "fp16", "eager")


def test_files_that_an_editor_or_jq_has_touched_are_still_recognised(scenario):
    ((name, listing),) = valid_inputs.kubernetes_yaml(1).items()
    scenario.write(name, b"# saved by hand\n" + listing.as_bytes().replace(b"\n", b"  # a note\n"))
    ((name, segment),) = valid_inputs.spool_segment(2).items()
    scenario.write(name, "".join(f"{json.dumps(line, sort_keys=True)}\n" for line in segment.tree))
    assert scenario.ingest().rows_by_label == {"Kubernetes listing": 3, "agent log": 4}


def test_what_longer_runs_have_found(scenario):
    ((name, segment),) = valid_inputs.spool_segment(1).items()
    segment.tree[2]["run"]["gpus"][1] = None
    scenario.write(name, segment.as_bytes())
    save_listing(
        scenario, 0, node(labels={"gpu.product": "A100-MIG-0g.5gb"}), pod("p", restarts=2**63)
    )
    assert scenario.ingest().rows_skipped == 1
    assert stored(scenario, ATTEMPT_RECORDS, "select gpu_indices") == [([0],)]
