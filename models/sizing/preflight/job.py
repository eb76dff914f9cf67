"""The settings of a training job that decide its memory."""

import re
from dataclasses import dataclass
from enum import StrEnum

from gpuledger.models.errors import GpuledgerError

MAX_COUNT = 10**9


class Method(StrEnum):
    full = "full"
    lora = "lora"
    qlora = "qlora"


class Precision(StrEnum):
    bf16 = "bf16"
    fp16 = "fp16"
    fp32 = "fp32"
    mixed = "mixed"


class Attention(StrEnum):
    flash = "flash"
    sdpa = "sdpa"
    eager = "eager"


class Sharding(StrEnum):
    none = "none"
    fsdp = "fsdp"
    zero1 = "zero1"
    zero2 = "zero2"
    zero3 = "zero3"


@dataclass(frozen=True)
class Job:
    method: Method = Method.full
    precision: Precision = Precision.bf16
    optimizer: str = "adamw"
    batch_size: int = 1
    seq_len: int = 2048
    gradient_checkpointing: bool = False
    attention: Attention = Attention.flash
    lora_rank: int = 16
    lora_targets: str = "all"
    gpus: int = 1
    sharding: Sharding = Sharding.none
    # The remaining fields can only come from a training config.
    accumulates_gradients: bool | None = None
    chunks_loss: bool = False
    offloads_activations: bool = False
    steps_in_backward: bool = False
    upcasts_for_qlora: bool = True


@dataclass(frozen=True)
class Optimizer:
    states: int  # tensors as large as the parameters
    bytes_per_state: float | None  # None: of the parameters' own type
    needs_scratch: bool  # PyTorch's default, unfused, step makes one more such tensor


_STATES = {
    "adafactor": 0,
    "ademamix": 3,
    "adam": 2,
    "lamb": 2,
    "momentum": 1,
    "sgd": 0,
    "lion": 1,
    "muon": 1,
    "rmsprop": 1,
    "adagrad": 1,
}


def optimizer_named(name: str) -> Optimizer:
    """Understands the Trainer's names (`paged_adamw_8bit`) and classes (`torch.optim.AdamW`)."""
    text = name.lower()
    family = next((family for family in _STATES if family in text), None)
    if family is None:
        raise GpuledgerError(
            f"The optimiser `{name}` is not known. Give --optimizer one of: adamw, adamw_fused, "
            "adamw_8bit, adafactor, sgd, sgd_momentum, lion, muon, rmsprop, adagrad."
        )
    bits = re.search(r"(4|8|32)[_-]?bit", text)
    is_unfused = family in ("adam", "rmsprop", "adagrad") and not (bits or "fused" in text)
    return Optimizer(_STATES[family], int(bits[1]) / 8 if bits else None, is_unfused)


_ROLES = {
    "q": "q q_proj query query_proj wq q_lin q_a_proj q_b_proj",
    "k": "k k_proj key key_proj wk k_lin kv_a_proj_with_mqa",
    "v": "v v_proj value value_proj wv v_lin",
    "k v": "kv_b_proj",
    "q k v": "qkv qkv_proj query_key_value c_attn w_pack wqkv",
    "o": "o o_proj out_proj output_proj out_lin projection wo dense",
    "o down": "c_proj",
    "gate": "gate gate_proj w1 wi_0",
    "up": "up up_proj w3 fc1 fc_in c_fc dense_h_to_4h wi wi_1",
    "down": "down down_proj w2 fc2 fc_out dense_4h_to_h",
    "gate up": "gate_up_proj",
    "gate up down": "mlp",
    "router": "router",
    "head": "head lm_head output",
    "embedding": "embed_tokens wte",
    "q k v o gate up down router": "all all-linear all_linear",
}
_ROLES_OF_TARGET = {
    name: roles.split() for roles, names in _ROLES.items() for name in names.split()
}


def adapted_roles(targets: str) -> frozenset[str]:
    roles: set[str] = set()
    for target in re.findall(r"[^,\s]+", targets) or [""]:
        name = target.lower().rpartition(".")[2]
        if name not in _ROLES_OF_TARGET:
            raise GpuledgerError(
                f"The LoRA target `{target}` is not known. Give --lora-targets `all`, or some of: "
                "q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj, lm_head."
            )
        roles.update(_ROLES_OF_TARGET[name])
    return frozenset(roles)
