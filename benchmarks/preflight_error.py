"""Scores preflight on published measurements: python benchmarks/preflight_error.py FOLDER

FOLDER holds vram_measured.csv and vram_models.csv.
"""

import csv
import statistics
import sys
from pathlib import Path

from gpuledger.models.settings.prices import Catalogue
from gpuledger.models.sizing.preflight.architecture import from_config
from gpuledger.models.sizing.preflight.job import Attention, Job, Method, Precision, Sharding
from gpuledger.models.sizing.preflight.verdict import judge


def config_of(model):
    keys = {
        "num_hidden_layers": "layers",
        "hidden_size": "hidden",
        "intermediate_size": "intermediate",
        "num_attention_heads": "heads",
        "num_key_value_heads": "kv_heads",
        "head_dim": "head_dim",
        "vocab_size": "vocab",
        "tie_word_embeddings": "tied_embeddings",
        "num_local_experts": "experts",
        "num_experts_per_tok": "experts_per_token",
    }
    family = {"BERT": "bert", "Gemma": "gemma"}.get(model["model"].split("-")[0], "llama")
    return {"model_type": family} | {key: int(model[at]) for key, at in keys.items() if model[at]}


def job_of(row):
    extras = row["extras"].split()
    is_torchtune = row["source"] == "torchtune"
    return Job(
        method=Method(row["method"]),
        precision=Precision(row["weight_precision"].replace("4bit", "bf16")),
        # torchtune's recipes ask for the fused step.
        optimizer=row["optimizer"] + "_fused" * (is_torchtune and bool(extras[1:])),
        batch_size=int(row["micro_batch"]),
        seq_len=int(row["seq_len"]),
        gradient_checkpointing=row["grad_checkpointing"] == "1",
        # BERT was measured before Transformers had fused attention.
        attention=Attention.eager if row["model"].startswith("BERT") else Attention.flash,
        lora_rank=int(row["lora_rank"] or Job.lora_rank),
        lora_targets=row["lora_targets"] or "all",
        gpus=int(row["gpus"]),
        sharding=Sharding(row["sharding"].removesuffix("_full")),
        chunks_loss="chunked_ce" in extras,
        offloads_activations="activation_offload" in extras,
        steps_in_backward="optimizer_in_backward" in extras,
        upcasts_for_qlora=not is_torchtune,
    )


def score(folder):
    """Each grade A row, with its verdict and, where a peak was measured, the relative error."""
    with (folder / "vram_models.csv").open() as file:
        models = {model["model"]: from_config(config_of(model)) for model in csv.DictReader(file)}
    with (folder / "vram_measured.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["grade"] == "A"]
    for row in rows:
        card = row["gpu_model"] + " 80GB" * (row["gpu_model"] == "A100")
        row["verdict"] = verdict = judge(models[row["model"]], job_of(row), card, Catalogue())
        is_whole_card = row["peak_metric"] == "nvml_used"
        row["gib"] = verdict.memory.required_gib if is_whole_card else verdict.memory.allocated_gib
        row["error"] = row["gib"] / float(row["peak_gib"]) - 1 if row["peak_gib"] else None
        row["is_supported"] = "compile" not in row["extras"]
    return rows


def main():
    rows = score(Path(sys.argv[1]))
    for row in rows:
        required_gib = row["verdict"].memory.required_gib
        error = "" if row["error"] is None else f"{row['error']:+.1%}"
        print(
            f"{row['id']} {row['model']:16}{row['method']:6}{row['outcome']:13}"
            f"measured {row['peak_gib']:6} estimated {row['gib']:6.1f} {error:7}"
            f"nvidia-smi {row['nvidia_smi_gib']:6} required {required_gib:6.1f}"
            f" fits {row['verdict'].fits}"
        )
    for label, is_supported in (("supported", True), ("with torch.compile", False)):
        errors = [
            abs(row["error"])
            for row in rows
            if row["error"] is not None and row["is_supported"] == is_supported
        ]
        median, worst = statistics.median(errors), max(errors)
        print(f"{label}: {len(errors)} peaks, median error {median:.1%}, worst {worst:.1%}")


if __name__ == "__main__":
    main()
