"""Memory before a launch: against published measurements, known sizes and hand arithmetic."""

import json
import runpy
import statistics
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpuledger.collectors.training_config import read_training_config
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.prices import Catalogue
from gpuledger.models.sizing.machines import cheapest_rentals, find_gpu, known_gpus
from gpuledger.models.sizing.preflight.architecture import from_config, from_parameter_count
from gpuledger.models.sizing.preflight.job import Job
from gpuledger.models.sizing.preflight.memory import estimate, largest_batch
from gpuledger.pipelines.cli import app
from support.manual import ROOT


def config(family, layers, hidden, width, heads, key_heads, vocabulary, **more):
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
        **more,
    }


MISTRAL = config("mistral", 32, 4096, 14336, 32, 8, 32000)
PARAMETERS = 7_241_732_096


@pytest.fixture
def preflight(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    (tmp_path / "mistral").mkdir()
    (tmp_path / "mistral/config.json").write_text(json.dumps(MISTRAL))
    return lambda line: CliRunner().invoke(
        app, ["preflight", *line.split()], catch_exceptions=False
    )


def test_published_peaks_are_met_and_no_oom_is_called_a_fit(samples):
    benchmark = runpy.run_path(ROOT / "benchmarks/preflight_error.py")
    rows = benchmark["score"](samples / "traces")
    errors = [abs(row["error"]) for row in rows if row["is_supported"] and row["peak_gib"]]
    assert len(errors) == 11
    assert statistics.median(errors) < 0.05
    assert [row["verdict"].fits for row in rows] == [row["outcome"] == "ok" for row in rows]


@pytest.mark.parametrize(
    ("values", "published"),
    [
        (MISTRAL, PARAMETERS),
        (MISTRAL | {"num_local_experts": 8, "num_experts_per_tok": 2}, 46_702_792_704),
        (config("gemma2", 42, 3584, 14336, 16, 8, 256000, head_dim=256), 9_241_705_984),
        (config("qwen", 32, 4096, 22016, 32, None, 151936), 7_721_324_544),
        (
            config("qwen3_moe", 48, 2048, 6144, 32, 4, 151936, head_dim=128, num_experts=128)
            | {"moe_intermediate_size": 768, "num_experts_per_tok": 8},
            30.5e9,
        ),
        (
            config("deepseek_v3", 61, 7168, 18432, 128, 128, 129280, first_k_dense_replace=3)
            | {"n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8}
            | {"moe_intermediate_size": 2048, "q_lora_rank": 1536, "kv_lora_rank": 512}
            | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128},
            671e9,
        ),
        (
            {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "n_inner": None}
            | {"vocab_size": 50257, "n_positions": 1024},
            124.4e6,
        ),
        (config("falcon", 32, 4544, None, 71, None, 65024, multi_query=True), 6.92e9),
        (
            {"model_type": "t5", "num_layers": 12, "d_model": 768, "d_ff": 3072, "num_heads": 12}
            | {"d_kv": 64, "vocab_size": 32128, "is_encoder_decoder": True},
            222.9e6,
        ),
        ({"model_type": "llava", "text_config": MISTRAL}, PARAMETERS),
    ],
)
def test_a_config_gives_the_models_size(values, published):
    assert from_config(values).parameters == pytest.approx(published, rel=0.003)


@pytest.mark.parametrize("count", [10**6, 125 * 10**6, 7 * 10**9, 405 * 10**9])
def test_a_bare_count_gives_a_model_of_that_size(count):
    model = from_parameter_count(count)
    assert model.parameters == count
    assert 0 <= model.other_parameters < count / 100


@pytest.mark.parametrize(
    ("changes", "weights", "gradients", "optimizer"),
    [
        ({}, 2, 2, 6),
        ({"optimizer": "adamw_torch_fused"}, 2, 2, 4),
        ({"optimizer": "paged_adamw_8bit"}, 2, 2, 2),
        ({"optimizer": "sgd"}, 2, 2, 0),
        ({"precision": "fp32"}, 4, 4, 12),
        ({"gpus": 4}, 2, 4, 6),
        ({"gpus": 4, "sharding": "zero1"}, 2, 2.14, 4),
        ({"gpus": 4, "sharding": "zero2"}, 2, 0.64, 4),
        ({"gpus": 4, "sharding": "zero3"}, 0.69, 0.64, 3.55),
    ],
)
def test_bytes_per_parameter(changes, weights, gradients, optimizer):
    parts = estimate(from_config(MISTRAL), Job(**changes)).largest
    assert [size / PARAMETERS for size in (parts.weights, parts.gradients, parts.optimizer)] == (
        pytest.approx([weights, gradients, optimizer], abs=0.01)
    )


def test_adapters_and_attention_follow_their_shapes():
    model, job = from_config(MISTRAL), Job(method="lora", lora_targets="q_proj, v_proj")
    assert estimate(model, job).trainable_parameters == 32 * 16 * (2 * 4096 + 4096 + 1024)
    eager, fused = (
        estimate(model, replace(job, attention=kind)).peak.activations for kind in ("eager", "sdpa")
    )
    assert eager - fused >= 32 * 32 * 2048**2 * 6


def test_the_largest_batch_fits_and_the_next_does_not():
    model, job = from_config(MISTRAL), Job(method="qlora", gradient_checkpointing=True)
    batch = largest_batch(model, job, 24)
    fitting, next_up = (estimate(model, replace(job, batch_size=n)) for n in (batch, batch + 1))
    assert fitting.required_gib <= 24 < next_up.required_gib


def test_it_guards_a_launch_and_says_what_would_fit(preflight):
    job = "--model mistral --method lora --batch-size 4 --seq-len 4096 --gradient-checkpointing"
    fits = preflight(f"{job} --gpu A100-40GB --format json")
    answer = json.loads(fits.stdout)
    assert (fits.exit_code, answer["fits"], answer["machines"][0]["gpu_model"]) == (0, True, "L40S")
    assert answer["allocated_gib"] == pytest.approx(sum(answer["at_peak_gib"].values()), abs=0.03)
    assert answer["allocated_gib"] < answer["required_gib"] < 40
    too_small = preflight(f"{job} --gpu l4")
    assert too_small.exit_code == 3
    assert "Does NOT fit the L4" in too_small.stdout
    assert "It would with --batch-size 1 (" in too_small.stdout


@pytest.mark.parametrize(
    ("text", "job"),
    [
        (
            "base_model: mistral\nadapter: qlora\nload_in_4bit: true\nsequence_len: 4096\n"
            "micro_batch_size: 2\nlora_r: 32\nlora_target_linear: true\nlora_target_modules:\n"
            "bf16: auto\ngradient_checkpointing: true\ngradient_accumulation_steps: 4\n"
            "optimizer: paged_adamw_8bit\ndeepspeed: deepspeed_configs/zero2.json\nfsdp:\n",
            Job("qlora", "bf16", "paged_adamw_8bit", 2, 4096, True, "flash", 32, "all", 1, "zero2"),
        ),
        (
            "model_name_or_path: mistral\nstage: sft\nfinetuning_type: full\ncutoff_len: 1024\n"
            "per_device_train_batch_size: 1\nbf16: true\ndeepspeed: ds_z3_config.json\n",
            Job("full", "mixed", "adamw", 1, 1024, True, "flash", 8, "all", 1, "zero3"),
        ),
        (
            "model:\n  _component_: torchtune.models.mistral.lora_mistral_7b\n  lora_rank: 64\n"
            "  lora_attn_modules: [q_proj, v_proj]\n  apply_lora_to_mlp: True\nbatch_size: 4\n"
            "tokenizer: {max_seq_len: 512}\ncheckpointer: {checkpoint_dir: mistral}\ndtype: bf16\n"
            "optimizer: {_component_: torch.optim.AdamW, fused: True}\n",
            replace(
                Job("lora", "bf16", "torch.optim.AdamW_fused", 4, 512, lora_rank=64),
                lora_targets="q_proj,v_proj,mlp",
            ),
        ),
        (
            '{"model_name_or_path": "mistral", "use_peft": true, "torch_dtype": "bfloat16",\n'
            '\t"max_length": 256, "attn_implementation": "eager", "lora_target_modules": ["wq"]}',
            Job("lora", "bf16", "adamw", 8, 256, False, "eager", 16, "wq"),
        ),
    ],
    ids=["axolotl", "llama-factory", "torchtune", "trl"],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_training_config_gives_the_job(preflight, text, job, encoding):
    Path("train.yaml").write_text(text, encoding=encoding, newline="\r\n")
    read = read_training_config(Path("train.yaml"))
    assert replace(read.job, accumulates_gradients=None, upcasts_for_qlora=True) == job
    assert read.job.accumulates_gradients == ("accumulation" in text)
    assert read.read_model().parameters == PARAMETERS


def test_a_hub_name_is_found_in_the_cache_or_sized_by_its_name(preflight):
    Path("train.yaml").write_text("base_model: lab/Model-13B-chat\nmicro_batch_size: 2\nrl: dpo")
    guessed = preflight("--config train.yaml --batch-size 3")
    assert "13.00B parameters" in guessed.stdout
    assert "Batch of 3 x 2,048" in guessed.stdout
    assert "The estimate is too low" in guessed.stderr
    Path("hub/models--lab--Model-13B-chat/snapshots").mkdir(parents=True)
    Path("mistral").rename("hub/models--lab--Model-13B-chat/snapshots/abc")
    assert "7.24B parameters" in preflight("--config train.yaml").stdout


@pytest.mark.parametrize(
    ("line", "content", "message"),
    [
        ("", "", "Give --model"),
        ("--model llama-7b", "", "no config.json there"),
        ("--model 7", "", "Give a unit"),
        ("--model f", '{"hidden_size": "wide"}', "`hidden_size` should be a number"),
        ("--model f", '{"model_type": "mamba", "d_model": 8}', "no `num_attention_heads`"),
        ("--model f", '{"hidden_size": 8,\n', "not valid JSON or YAML, at line 2"),
        ("--config f", "", "holds no settings"),
        ("--config f", "base_model: lab/Mixtral-8x7B", "Give --model its path"),
        ("--config f", "base_model: 7B\nmicro_batch_size: auto", "'auto' cannot be the batch_size"),
        ("--config f", "base_model: 7B\ndeepspeed: ds.json", "ZeRO stage is unknown"),
        ("--model 7B --gpu Z9", "", "not in the catalogue"),
        ("--model 7B --optimizer shampoo", "", "`shampoo` is not known"),
        ("--model 7B --method lora --lora-targets q_prj", "", "`q_prj` is not known"),
    ],
)
def test_bad_input_is_explained(preflight, line, content, message):
    Path("f").write_text(content)
    with pytest.raises(GpuledgerError, match=message):
        preflight(line)


def test_each_gpu_is_found_by_its_own_name_and_the_drivers():
    gpus = known_gpus(Catalogue())
    assert [find_gpu(gpu.name, Catalogue()) for gpu in gpus] == gpus
    assert find_gpu("NVIDIA A100-PCIE-80GB", Catalogue()).memory_gib == 80


def test_rentals_have_the_memory_and_the_count():
    def cheapest(gib, count, instances=(), **options):
        rental = cheapest_rentals(gib, count, Catalogue(instances=instances), "aws", **options)[0]
        return rental.machine_count, rental.instance_type

    assert cheapest(14, 1) == (1, "g4dn.xlarge")
    assert cheapest(14, 1, needs_bf16=True) == (1, "g6.xlarge")
    assert cheapest(23, 1) == (1, "g6e.xlarge")  # a "24 GB" card has 22.4 GiB
    assert cheapest(20, 3) == (1, "g6.12xlarge")
    assert cheapest(70, 16) == (2, "p4de.24xlarge")
    own = {"provider": "AWS", "instance_type": "x", "gpu_model": "L4", "gpu_count": 1}
    assert cheapest(14, 1, [own | {"list_price_per_hour": "0.1"}]) == (1, "x")
