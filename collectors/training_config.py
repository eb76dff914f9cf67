"""Reads a model's config.json, and the training configs of the common fine-tuning tools."""

import os
import re
import reprlib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gpuledger.collectors.parsing.documents import parse_json, yaml_documents
from gpuledger.collectors.parsing.text import decode_head
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.sizing.preflight import architecture
from gpuledger.models.sizing.preflight.architecture import Architecture
from gpuledger.models.sizing.preflight.job import MAX_COUNT, Job

_LARGEST_CONFIG_BYTES = 10**7
_MODEL_KEYS = ("base_model", "model_name_or_path", "checkpointer.checkpoint_dir", "model")
_SPELLINGS = {
    "batch_size": ("micro_batch_size", "per_device_train_batch_size", "batch_size"),
    "seq_len": (
        *("sequence_len", "cutoff_len", "max_seq_length", "max_length"),
        *("tokenizer.max_seq_len", "seq_len"),
    ),
    "lora_rank": ("lora_r", "lora_rank", "model.lora_rank"),
    "gpus": ("gpus", "num_processes"),
    "steps_in_backward": ("optimizer_in_bwd",),
}
_CHUNKED_LOSS_KEYS = (
    *("liger_fused_linear_cross_entropy", "cut_cross_entropy", "chunked_cross_entropy"),
    *("enable_liger_kernel", "use_liger_kernel", "use_liger"),
)


@dataclass(frozen=True)
class TrainingConfig:
    path: Path
    model_names: tuple[str, ...]
    job: Job
    states_seq_len: bool
    notes: tuple[str, ...]

    def read_model(self) -> Architecture:
        """From the model's config.json if that is on this machine, else from a size in its name."""
        for name in self.model_names:
            if found := find_model(name) or find_model(str(self.path.parent / name)):
                return found
        for name in self.model_names:
            size = re.search(r"(?<![a-z\d.])\d+(\.\d+)?b(?![a-z\d])", name.lower())
            # The name of a mixture of experts may give the size of one, or of the active part.
            if size and not re.search(r"\dx\d|\d_\db|moe|\de\b", name.lower()):
                return read_model(size[0])
        raise GpuledgerError(
            f"{self.path}: the config.json of {next(iter(self.model_names), 'its model')} is not "
            "on this machine. Give --model its path, or a parameter count such as 7B."
        )


def read_model(name: str) -> Architecture:
    if found := find_model(name):
        return found
    raise GpuledgerError(
        f"--model {name}: there is no config.json there, nor in the Hugging Face cache. Give a "
        "config.json, its folder, or a parameter count such as 7B. Nothing is downloaded."
    )


def find_model(name: str) -> Architecture | None:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)
    for candidate in (path, path / "config.json", *_cached_configs(name)):
        if _is_file(candidate):
            values = _read_mapping(candidate)
            try:
                return architecture.from_config(values)
            except GpuledgerError as error:
                raise GpuledgerError(
                    f"{candidate}: {error}. Give --model a Hugging Face config.json or a "
                    "parameter count such as 7B; a training config goes with --config."
                ) from None
    count = architecture.parse_parameter_count(name)
    return None if count is None else architecture.from_parameter_count(count)


def _cached_configs(model_id: str) -> list[Path]:
    home = Path(os.environ.get("HF_HOME") or Path.home() / ".cache" / "huggingface")
    cache = Path(os.environ.get("HF_HUB_CACHE") or home / "hub")
    snapshots = cache / f"models--{model_id.replace('/', '--')}" / "snapshots"
    return sorted(snapshots.glob("*/config.json")) if os.path.isdir(snapshots) else []  # noqa: PTH112


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path's own raises for a name that is too long)


def read_training_config(path: Path) -> TrainingConfig:
    keys = _flatten(_read_mapping(path))
    stated = {
        name: value
        for name, spellings in _SPELLINGS.items()
        if (value := _first(keys, *spellings)) is not None
    }
    names = tuple(str(keys[key]) for key in (*_MODEL_KEYS, "model._component_") if key in keys)
    if not stated and not names:
        raise GpuledgerError(
            f"{path} names no model, batch size or sequence length. --config reads the YAML or "
            "JSON of Axolotl, LLaMA-Factory, torchtune and TRL; a config.json goes with --model."
        )
    method = _method(keys)
    is_trainer = "model_name_or_path" in keys
    values = {
        "batch_size": 8 if is_trainer else 1,  # the Trainer's default
        "lora_rank": 8 if _is_llama_factory(keys) else Job.lora_rank,
        **stated,
        "method": method,
        "precision": _precision(keys, method),
        "optimizer": _optimizer(keys),
        "gradient_checkpointing": _checkpoints(keys),
        "attention": _attention(keys),
        "lora_targets": _lora_targets(keys),
        "sharding": _sharding(keys, path),
        "accumulates_gradients": str(keys.get("gradient_accumulation_steps", 1)) != "1",
        "chunks_loss": any(keys.get(key) for key in _CHUNKED_LOSS_KEYS)
        or bool(re.search("Chunked|LinearCross", str(keys.get("loss._component_")))),
        "offloads_activations": keys.get("gradient_checkpointing") in ("unsloth", "offload")
        or bool(_first(keys, "enable_activation_offloading", "activation_offloading")),
        "upcasts_for_qlora": is_trainer and not _is_llama_factory(keys),
    }
    try:
        job = TypeAdapter(Job).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise GpuledgerError(
            f"{path}: {reprlib.repr(problem['input'])} cannot be the {problem['loc'][0]}. "
            f"{problem['msg']}."
        ) from None
    counts = job.batch_size, job.seq_len, job.gpus, 1 if method == "full" else job.lora_rank
    if not all(1 <= count <= MAX_COUNT for count in counts):
        raise GpuledgerError(
            f"{path}: batch size, length, rank and GPUs must be from 1 to {MAX_COUNT:,}."
        )
    return TrainingConfig(path, names, job, "seq_len" in stated, _not_counted(keys))


def _read_mapping(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(_LARGEST_CONFIG_BYTES)
    text = decode_head(content)
    is_json = re.match(r'\s*\{\s*"', text)
    try:
        values, *others = [parse_json(text)] if is_json else yaml_documents(text, path) or [None]
    except ValueError as error:
        line = getattr(error, "lineno", 1)
        raise GpuledgerError(f"{path} is not valid JSON or YAML, at line {line}.") from None
    if any(others) or not isinstance(values, dict):
        raise GpuledgerError(f"{path} holds no settings. It should be one JSON or YAML mapping.")
    return values


def _flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """The top two levels, as `tokenizer.max_seq_len`, without the keys that are left empty."""
    keys: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).replace("-", "_")
        if isinstance(value, dict):
            keys |= {f"{name}.{inner}": held for inner, held in value.items()}
        else:
            keys[name] = value
    return {key: value for key, value in keys.items() if value not in (None, "", [])}


def _first(keys: Mapping[str, Any], *spellings: str) -> Any:
    return next((keys[key] for key in spellings if key in keys), None)


def _word(keys: Mapping[str, Any], *spellings: str) -> str:
    """Normalises case, so that `QLoRA` is not taken as unknown and replaced by the default."""
    return unicodedata.normalize("NFKC", str(_first(keys, *spellings) or "")).strip().lower()


def _is_llama_factory(keys: Mapping[str, Any]) -> bool:
    return any(key in keys for key in ("finetuning_type", "stage", "cutoff_len"))


def _method(keys: Mapping[str, Any]) -> str:
    named = _word(keys, "method", "adapter", "finetuning_type", "model._component_")
    is_adapted = "lora" in named or keys.get("use_peft") or (_is_llama_factory(keys) and not named)
    is_4bit = keys.get("load_in_4bit") or str(keys.get("quantization_bit")) == "4"
    if "qlora" in named or (is_adapted and (is_4bit or keys.get("model.quantize_base"))):
        return "qlora"
    return "lora" if is_adapted else "full"


def _precision(keys: Mapping[str, Any], method: str) -> str:
    if "precision" in keys:
        return _word(keys, "precision")
    loaded = _word(keys, "dtype", "torch_dtype", "model_init_kwargs.torch_dtype")
    half = "bf16" if keys.get("bf16") else "fp16" if keys.get("fp16") else None
    if loaded in ("bf16", "bfloat16", "auto") or keys.get("pure_bf16"):
        return "bf16"
    if loaded in ("fp16", "float16"):
        return "fp16"
    if "base_model" in keys:  # Axolotl loads the weights in the type that it trains in
        return half or ("fp32" if keys.get("bf16") is False else "bf16")
    if _is_llama_factory(keys) and method != "full":  # it keeps fp32 only for what is trained
        return half or "bf16"
    if "model_name_or_path" in keys or loaded in ("fp32", "float32"):
        return "mixed" if half else "fp32"
    return half or "bf16"


def _optimizer(keys: Mapping[str, Any]) -> str:
    name = str(_first(keys, "optim", "optimizer", "optimizer._component_") or Job.optimizer)
    fused = "_fused" if keys.get("optimizer.fused") else ""
    return name + fused + ("_momentum" if keys.get("optimizer.momentum") else "")


def _checkpoints(keys: Mapping[str, Any]) -> bool:
    if _is_llama_factory(keys):
        return not keys.get("disable_gradient_checkpointing")
    return any(
        keys.get(key)
        for key in (
            *("gradient_checkpointing", "enable_activation_checkpointing"),
            *("fsdp_config.activation_checkpointing", "fsdp_config.fsdp_activation_checkpointing"),
        )
    )


def _attention(keys: Mapping[str, Any]) -> str:
    named = _word(keys, "attention", "attn_implementation", "flash_attn")
    if named in ("eager", "disabled") or keys.get("eager_attention"):
        return "eager"
    return "sdpa" if named in ("sdpa", "auto") or keys.get("sdp_attention") else "flash"


def _lora_targets(keys: Mapping[str, Any]) -> str:
    spellings = "lora_target_modules", "lora_target", "lora_targets", "model.lora_attn_modules"
    named = _first(keys, *spellings)
    if keys.get("lora_target_linear") or named is None:
        return "all"
    targets = [str(name) for name in named] if isinstance(named, list) else [str(named)]
    targets += ["mlp"] * bool(keys.get("model.apply_lora_to_mlp"))
    return ",".join(targets + ["lm_head"] * bool(keys.get("model.apply_lora_to_output")))


def _sharding(keys: Mapping[str, Any], path: Path) -> str:
    if "sharding" in keys:
        return _word(keys, "sharding")
    if keys.get("fsdp") or any(key.startswith("fsdp_config.") for key in keys):
        return "fsdp"
    stage = _first(keys, "deepspeed_config.zero_stage", "deepspeed.zero_optimization")
    if isinstance(named := keys.get("deepspeed"), str):
        found = [file for file in (Path(named), path.parent / named) if _is_file(file)]
        in_name = re.search(r"z(?:ero)?_?([0-3])", Path(named).name)
        if not found and not in_name:
            raise GpuledgerError(
                f"{path}: its DeepSpeed config, {named}, was not found, so the ZeRO stage is "
                "unknown. Run preflight from the folder that the job starts in."
            )
        stage = (
            _read_mapping(found[0]).get("zero_optimization") if found else in_name and in_name[1]
        )
    stage = stage.get("stage") if isinstance(stage, dict) else stage
    return f"zero{stage}" if str(stage) in ("1", "2", "3") else "none"


def _not_counted(keys: Mapping[str, Any]) -> tuple[str, ...]:
    too_low = {
        "the paired sequences or second model of preference and reinforcement training": (
            keys.get("rl") or "beta" in keys or keys.get("stage", "sft") not in ("sft", "pt")
        ),
        "modules that are trained whole beside the adapters": (
            _first(keys, "lora_modules_to_save", "additional_target")
        ),
    }
    too_high = {
        "8-bit weights": keys.get("load_in_8bit") or str(keys.get("quantization_bit")) == "8",
        "frozen layers": "unfrozen_parameters" in keys or keys.get("finetuning_type") == "freeze",
        "offloading to the host": any(
            key.startswith(("fsdp", "deepspeed")) and "offload" in f"{key} {value}"
            for key, value in keys.items()
            if value not in (False, "none")
        ),
    }
    return tuple(
        f"The estimate is too {way}: it does not allow for {what}."
        for way, caveats in (("low", too_low), ("high", too_high))
        for what, applies in caveats.items()
        if applies
    )
