"""Labels from each source, as they are stored."""

import pytest

from gpuledger.collectors.node.labels import MAX_LABELS, kept_labels
from gpuledger.collectors.runs.kubernetes_listing import Listing
from gpuledger.collectors.runs.slurm_values import parse_labels
from gpuledger.collectors.runs.tracker_runs import TrackerRun, attempts_and_samples
from gpuledger.collectors.runs.wandb_values import take_names
from gpuledger.models.stored.kubernetes import POD_SIGHTINGS
from support.cluster import pod
from support.scenario import moment


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hub_token", "x"),
        ("wandbApiKey", "x"),
        ("DB_PASSWORD", "x"),
        ("note", "hf_" + "aB3" * 11),
        ("note", "sk-proj-" + "ab1" * 8),
        ("note", "AKIA" + "A" * 16),
        ("note", "0123abcd" * 5),
        ("note", "postgres://ann:pw@db/x"),
        ("note", "https://example.com/x?token=abc"),
        ("note", "x" * 129),
        ("note", "two\nlines=1"),
        ("note", ["a"]),
    ],
)
def test_secrets_and_what_is_no_label_are_left_out(key, value):
    assert kept_labels([(key, value), ("env", "prod")]) == ["env=prod"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("tokenizer", "gpt2"),
        ("max_tokens", 512),
        ("author", "ann"),
        ("model", "meta-llama/Meta-Llama-3.1-405B-Instruct-FP8"),
        ("model", "deepseek-ai/DeepSeek-R1-Distill-Qwen-32B"),
        ("customer", "123e4567-e89b-12d3-a456-426614174000"),
        ("project_key", "ATLAS"),
        ("项目", "图像"),
    ],
)
def test_ordinary_labels_are_kept(key, value):
    assert kept_labels([(key, value)]) == [f"{key}={value}"]


def test_their_number_is_bounded():
    assert len(kept_labels((f"k{number}", "v") for number in range(1000))) == MAX_LABELS


@pytest.mark.parametrize(
    ("comment", "wckey", "labels"),
    [
        ("project=atlas,env=prod", "", "project=atlas\nenv=prod"),
        ('{"project": "big one", "n": 2}', "*vision", "project=big one\nn=2\nwckey=vision"),
        ("project:atlas token=abc", "", "project=atlas"),
        ("atlas", "*", "comment=atlas"),
        ("", "", None),
    ],
)
def test_slurm_comments_and_wckeys(comment, wckey, labels):
    assert parse_labels(comment, wckey) == labels


def test_a_tracker_gives_tags_then_project_then_config():
    run = TrackerRun("wandb", "r", moment(0), moment(1), devices=[{}], host="node")
    take_names(run, "llm", "", "", ["project:atlas", "baseline"])
    run.config = {"lr": {"value": 0.1}, "model": {"name": "t5"}, "out": "/home/ann", "project": "x"}
    (record,), _ = attempts_and_samples(run)
    assert record["labels"].split("\n") == [
        *("project=atlas", "tag:baseline=true", "wandb_project=llm", "model.name=t5", "lr=0.1")
    ]


def test_a_pod_has_its_own_labels_and_its_namespaces():
    labelled = pod("p", labels={"example.com/project": "atlas", "api-key": "x"})
    namespace = {"metadata": {"name": "research", "labels": {"env": "prod"}}}
    listing = Listing()
    listing.add_objects({"Pod": [labelled], "Namespace": [namespace]}, moment(5))
    (row,) = listing.tables[POD_SIGHTINGS]
    assert (row["labels"], row["namespace_labels"]) == (["example.com/project=atlas"], ["env=prod"])
