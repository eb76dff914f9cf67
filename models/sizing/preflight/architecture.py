"""The shapes of a transformer's matrices, from a Hugging Face config or a parameter count."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpuledger.models.errors import GpuledgerError

_ENCODERS = {
    *("bert", "roberta", "xlm-roberta", "distilbert", "electra", "camembert", "mpnet"),
    *("deberta", "deberta-v2", "modernbert"),
}
_UNGATED = (_ENCODERS - {"modernbert"}) | {
    *("gpt2", "gptj", "gpt_neo", "gpt_neox", "gpt_bigcode", "starcoder2", "codegen", "opt"),
    *("bloom", "falcon", "mpt", "phi", "persimmon", "nemotron", "t5", "bart", "mbart"),
}
_TIED_UNLESS_STATED = _ENCODERS | {
    *("gpt2", "gpt_neo", "gpt_bigcode", "starcoder2", "opt", "bloom", "falcon", "mpt"),
    *("gemma", "gemma2", "gemma3_text", "cohere", "cohere2", "t5", "bart", "mbart"),
}
_LEARNT_POSITIONS = (_ENCODERS - {"modernbert", "deberta", "deberta-v2"}) | {
    *("gpt2", "gpt_neo", "gpt_bigcode", "opt", "bart", "mbart")
}
_FOUR_NORMS = {"gemma2", "gemma3_text", "glm4"}
_QUERY_KEY_NORMS = {"qwen3", "qwen3_moe", "gemma3_text", "olmo2", "olmoe"}
# Gemma 3's configs leave out what equals the library's defaults.
_OMITTED = {
    "gemma3_text": {
        "vocab_size": 262_208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
    }
}

_LARGE_VOCABULARY = 128_256
_HEAD_WIDTH = 128
_COUNT = re.compile(r"(\d+(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmbt]?)", re.IGNORECASE)
_SCALES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}


@dataclass(frozen=True)
class Matrix:
    role: str  # q, k, v, o, gate, up, down or router
    inputs: int
    outputs: int
    copies: int = 1  # one for each expert
    uses_per_token: int = 1

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs * self.copies


@dataclass(frozen=True)
class Layers:
    """`count` layers that are alike."""

    count: int
    matrices: tuple[Matrix, ...]
    norms: int = 2
    attentions: int = 1

    @property
    def parameters_each(self) -> int:
        return sum(matrix.parameters for matrix in self.matrices)


@dataclass(frozen=True)
class Architecture:
    hidden: int
    heads: int
    vocabulary: int
    layers: tuple[Layers, ...]
    is_tied: bool
    other_parameters: int = 0  # norms, learnt positions, a vision tower
    predicts_tokens: bool = True
    has_rms_norm: bool = True
    has_query_key_norm: bool = False
    has_attention_dropout: bool = False
    caps_logits: bool = False
    longest_sequence: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def layer_parameters(self) -> int:
        return sum(layers.count * layers.parameters_each for layers in self.layers)

    @property
    def parameters(self) -> int:
        embeddings = self.vocabulary * self.hidden * (1 if self.is_tied else 2)
        return self.layer_parameters + embeddings + self.other_parameters


class _Config:
    """Looks a size up under each of its spellings."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.family = str(values.get("model_type", "")).lower()
        self.values = {**_OMITTED.get(self.family, {}), **values}

    def find(self, *spellings: str) -> int:
        """Zero if it is not given."""
        for spelling in spellings:
            value = self.values.get(spelling)
            if value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float):
                raise GpuledgerError(f"`{spelling}` should be a number, not {reprlib.repr(value)}")
            if not 0 <= value < 10**9:
                raise GpuledgerError(f"`{spelling}` cannot be {reprlib.repr(value)}")
            return int(value)
        return 0

    def entries(self, name: str) -> list[Any]:
        value = self.values.get(name) or []
        return value if isinstance(value, list) else [value]

    def need(self, *spellings: str) -> int:
        if size := self.find(*spellings):
            return size
        raise GpuledgerError(f"it gives no `{spellings[0]}`, so it is not a transformer's config")


def from_config(values: Mapping[str, Any]) -> Architecture:
    for part in ("text_config", "llm_config", "language_config"):
        if isinstance(values.get(part), dict):
            return _with_vision_tower(from_config({**values, part: None, **values[part]}), values)
    config = _Config(values)
    family = config.family
    hidden = config.need("hidden_size", "n_embd", "d_model", "n_embed", "dim")
    heads = config.need(
        "num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads"
    )
    layers = _layers(config, hidden, _attention(config, hidden, heads))
    longest = config.find("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
    is_masked_lm = any("MaskedLM" in str(name) for name in config.entries("architectures"))
    predicts_tokens = family not in _ENCODERS
    return Architecture(
        hidden,
        heads,
        config.need("vocab_size", "padded_vocab_size"),
        layers,
        is_tied=bool(values.get("tie_word_embeddings", family in _TIED_UNLESS_STATED)),
        other_parameters=hidden * (1 + sum(alike.count * alike.norms for alike in layers))
        + hidden * longest * (family in _LEARNT_POSITIONS),
        predicts_tokens=predicts_tokens,
        has_rms_norm=family == "t5" or family not in _UNGATED | _ENCODERS,
        has_query_key_norm=family in _QUERY_KEY_NORMS,
        has_attention_dropout=any(
            values.get(name, family in _ENCODERS and name == "attention_probs_dropout_prob")
            for name in ("attention_dropout", "attention_probs_dropout_prob", "attn_pdrop")
        ),
        caps_logits=bool(values.get("final_logit_softcapping")),
        longest_sequence=longest or None,
        notes=("This encoder is taken to train with a classification head.",)
        * (is_masked_lm and not predicts_tokens),
    )


def parse_parameter_count(text: str) -> int | None:
    """`7B`, `350m`, `7e9` or `7,241,732,096`."""
    match = _COUNT.fullmatch(re.sub("[,_]", "", text.strip()))
    return round(float(match[1]) * _SCALES[match[2].lower()]) if match else None


def from_parameter_count(count: int) -> Architecture:
    """A dense decoder of today's usual proportions: about 12 h² a layer, and h / 128 layers."""
    if not 10**6 <= count <= 10**14:
        raise GpuledgerError(f"{count:,} parameters is not a model's size. Give a unit, as in 7B.")
    heads = max(1, round((count * _HEAD_WIDTH / 12) ** (1 / 3) / _HEAD_WIDTH))
    hidden, depth = heads * _HEAD_WIDTH, heads
    vocabulary = min(_LARGE_VOCABULARY, count // (8 * hidden))
    key_width = max(1, heads // 4) * _HEAD_WIDTH
    attention = _projections(hidden, hidden, key_width)
    outside_mlps = 2 * vocabulary * hidden + depth * sum(one.parameters for one in attention)
    width = (count - outside_mlps) // (3 * hidden * depth)
    layers = (Layers(depth, (*attention, *_mlp(hidden, width, is_gated=True))),)
    shape = Architecture(hidden, heads, vocabulary, layers, is_tied=False)
    note = (
        f"Only the size is known, so a dense model with {depth} layers, {hidden:,} wide, and a "
        f"vocabulary of {vocabulary:,} is assumed. Its config.json gives a better estimate."
    )
    return replace(shape, other_parameters=count - shape.parameters, notes=(note,))


def _projections(hidden: int, query_width: int, key_width: int) -> tuple[Matrix, ...]:
    return (
        Matrix("q", hidden, query_width),
        Matrix("k", hidden, key_width),
        Matrix("v", hidden, key_width),
        Matrix("o", query_width, hidden),
    )


def _attention(config: _Config, hidden: int, heads: int) -> tuple[Matrix, ...]:
    if latent := config.find("kv_lora_rank"):  # DeepSeek's latent attention
        rotary, plain = config.need("qk_rope_head_dim"), config.need("qk_nope_head_dim")
        query_width, value_width = heads * (rotary + plain), heads * config.need("v_head_dim")
        query_rank = config.find("q_lora_rank")
        return (
            *([Matrix("q", hidden, query_rank)] if query_rank else []),
            Matrix("q", query_rank or hidden, query_width),
            Matrix("k", hidden, latent + rotary),
            Matrix("k", latent, heads * plain),
            Matrix("v", latent, value_width),
            Matrix("o", value_width, hidden),
        )
    head_width = config.find("head_dim", "d_kv", "kv_channels") or hidden // heads
    key_heads = config.find(
        "num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads", "multi_query_group_num"
    )
    if config.values.get("multi_query") and not config.values.get("new_decoder_architecture"):
        key_heads = 1
    return _projections(hidden, heads * head_width, (key_heads or heads) * head_width)


def _mlp(
    hidden: int, width: int, is_gated: bool, experts: int = 1, chosen: int = 1
) -> tuple[Matrix, ...]:
    return (
        *([Matrix("gate", hidden, width, experts, chosen)] if is_gated else []),
        Matrix("up", hidden, width, experts, chosen),
        Matrix("down", width, hidden, experts, chosen),
    )


def _layers(config: _Config, hidden: int, attention: tuple[Matrix, ...]) -> tuple[Layers, ...]:
    depth = config.need("num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers")
    width = config.find(
        *("intermediate_size", "n_inner", "ffn_dim", "d_ff", "ffn_hidden_size", "hidden_dim"),
        "encoder_ffn_dim",
    )
    if config.family == "qwen":  # its figure is that of the gate and up projections together
        width //= 2
    width = width or 4 * hidden
    is_gated = config.family not in _UNGATED or "gated" in str(
        config.values.get("feed_forward_proj")
    )
    norms = 4 if config.family in _FOUR_NORMS else 2
    dense = (*attention, *_mlp(hidden, config.find("intermediate_size_mlp") or width, is_gated))
    if config.values.get("is_encoder_decoder"):
        decoder_depth = config.find("num_decoder_layers", "decoder_layers") or depth
        return Layers(depth, dense), Layers(decoder_depth, (*attention, *dense), 3, attentions=2)
    experts = config.find("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
    if experts < 2:
        return (Layers(depth, dense, norms),)

    expert_width = config.find("moe_intermediate_size") or width
    chosen = config.need("num_experts_per_tok", "experts_per_token", "moe_top_k", "moe_topk")
    shared_experts = config.find("n_shared_experts") or int(config.family == "llama4_text")
    shared_width = config.find("shared_expert_intermediate_size") or shared_experts * expert_width
    sparse = (
        *attention,
        Matrix("router", hidden, experts),
        *_mlp(hidden, expert_width, is_gated, experts, chosen),
        *(_mlp(hidden, shared_width, is_gated) if shared_width else ()),
    )
    step = config.find("decoder_sparse_step", "interleave_moe_layer_step") or 1
    always_dense = config.find("first_k_dense_replace") + len(config.entries("mlp_only_layers"))
    sparse_depth = max(0, depth - always_dense) // step
    kinds = Layers(sparse_depth, sparse, norms), Layers(depth - sparse_depth, dense, norms)
    return tuple(layers for layers in kinds if layers.count)


def _with_vision_tower(text: Architecture, values: Mapping[str, Any]) -> Architecture:
    vision = values.get("vision_config")
    if not isinstance(vision, dict):
        return text
    tower = _Config(vision)
    hidden = tower.find("embed_dim", "hidden_size")
    width = tower.find("intermediate_size") or 4 * hidden
    parameters = tower.find("num_hidden_layers", "depth") * hidden * (4 * hidden + 2 * width)
    return replace(
        text,
        other_parameters=text.other_parameters + parameters,
        notes=(*text.notes, "The vision tower's weights are counted, but not its activations."),
    )
