"""Counts the tensors that are alive at each peak of a training step, on one GPU.

It follows PyTorch's autograd and the Transformers and PEFT modules. Sizes are in bytes.
"""

from bisect import bisect_right
from dataclasses import astuple, dataclass, replace

from gpuledger.models.sizing.preflight.architecture import Architecture, Layers
from gpuledger.models.sizing.preflight.job import (
    Attention,
    Job,
    Method,
    Precision,
    Sharding,
    adapted_roles,
    optimizer_named,
)

GIB = 2**30
LARGEST_BATCH_TRIED = 65_536

_FP32, _HALF = 4, 2
_NF4 = 0.5 + _FP32 / 64  # four bits, and a scale for each block of 64
_LOSS_CHUNKS = 8
_DEEPSPEED_BUCKET_ELEMENTS = 5 * 10**8
_DEEPSPEED_SUBGROUP_ELEMENTS = 10**9
# Beyond the tensors: gaps in the caching allocator, the CUDA context, and NCCL's buffers.
_FRAGMENTATION_RATIO = 0.10
_CONTEXT_GIB = 1.0
_COMMUNICATION_GIB = 1.0


@dataclass(frozen=True)
class Parts:
    weights: float
    gradients: float
    optimizer: float
    activations: float = 0
    logits: float = 0

    @property
    def total(self) -> float:
        return float(sum(astuple(self)))


@dataclass(frozen=True)
class Estimate:
    trainable_parameters: int
    largest: Parts  # each part at its own peak
    peak: Parts
    peak_moment: str
    required_gib: float

    @property
    def allocated_gib(self) -> float:
        return self.peak.total / GIB


def estimate(model: Architecture, job: Job) -> Estimate:
    step = _Step(model, job)
    moments = step.moments(keeps_gradients=bool(job.accumulates_gradients))
    peak_moment = max(moments, key=lambda name: moments[name].total)
    # The allowance must also cover gradient accumulation, if it is unknown whether it is on.
    cautious = step.moments(keeps_gradients=job.accumulates_gradients is not False)
    reserved = max(
        moments[peak_moment].total * (1 + _FRAGMENTATION_RATIO),
        *(parts.total for parts in cautious.values()),
    )
    return Estimate(
        step.trainable,
        Parts(*map(max, zip(*map(astuple, moments.values()), strict=True))),
        moments[peak_moment],
        peak_moment,
        reserved / GIB + _CONTEXT_GIB + _COMMUNICATION_GIB * (job.gpus > 1),
    )


def largest_batch(model: Architecture, job: Job, usable_gib: float) -> int:
    """Zero if even one sequence does not fit."""
    return bisect_right(
        range(1, LARGEST_BATCH_TRIED + 1),
        usable_gib,
        key=lambda size: estimate(model, replace(job, batch_size=size)).required_gib,
    )


class _Step:
    def __init__(self, model: Architecture, job: Job) -> None:
        self.model, self.job = model, job
        self.tokens = job.batch_size * job.seq_len
        self.is_full = job.method == Method.full
        self.adapted = frozenset() if self.is_full else adapted_roles(job.lora_targets)
        self.trainable = model.parameters if self.is_full else self._adapter_parameters()

        self.is_deepspeed = job.sharding in (Sharding.zero1, Sharding.zero2, Sharding.zero3)
        self.gathers = job.gpus > 1 and job.sharding in (Sharding.fsdp, Sharding.zero3)
        self.compute_bytes = _FP32 if job.precision == Precision.fp32 else _HALF
        # DeepSpeed's mixed precision keeps its fp32 copy in the optimiser instead.
        keeps_fp32 = job.precision == Precision.mixed and not self.is_deepspeed
        # PEFT prepares a quantised model by casting the rest to fp32, unless it is to be sharded.
        upcasts = job.method == Method.qlora and job.upcasts_for_qlora
        self.weight_bytes = (
            _FP32
            if keeps_fp32 or (upcasts and not self.gathers and not self.is_deepspeed)
            else self.compute_bytes
        )
        self.stream_bytes = self.compute_bytes if self.gathers else self.weight_bytes
        # A quantised matrix returns the type of its input, whatever type it computes in.
        self.mlp_bytes = self.stream_bytes if job.method == Method.qlora else self.compute_bytes
        self.trainable_bytes = self.weight_bytes if self.is_full or self.is_deepspeed else _FP32

    def moments(self, keeps_gradients: bool) -> dict[str, Parts]:
        weights, gradients, states = self._weights(), self._gradients(), self._optimizer_states()
        waiting = gradients if keeps_gradients or self.is_deepspeed else self._gradient_buckets()
        working = weights + self._working_copies()
        saved, in_flight = self._saved_activations(), self._layer_in_flight()
        return {
            "loss": Parts(working, waiting, states, saved, self._logits()),
            "start of the backward pass": Parts(working, waiting, states, saved + in_flight),
            "end of the backward pass": Parts(
                weights + self._gathered_weights(),
                gradients + self._unreduced_gradients(),
                states,
                in_flight,
            ),
            "optimiser step": Parts(weights, gradients, states + self._optimizer_scratch()),
        }

    def _adapter_parameters(self) -> int:
        in_layers = sum(
            layers.count * matrix.copies * (matrix.inputs + matrix.outputs)
            for layers in self.model.layers
            for matrix in layers.matrices
            if matrix.role in self.adapted
        )
        at_the_ends = len(self.adapted & {"head", "embedding"})
        return self.job.lora_rank * (
            in_layers + at_the_ends * (self.model.hidden + self.model.vocabulary)
        )

    @property
    def _outside_layers(self) -> int:
        return self.model.parameters - self.model.layer_parameters

    @property
    def _largest_layer(self) -> int:
        return max(layers.parameters_each for layers in self.model.layers)

    def _weights(self) -> float:
        layer_bytes = _NF4 if self.job.method == Method.qlora else self.weight_bytes
        total = self.model.layer_parameters * layer_bytes + self._outside_layers * self.weight_bytes
        total += 0 if self.is_full else self.trainable * self.trainable_bytes
        return total / self.job.gpus if self.gathers else total

    def _gathered_weights(self) -> float:
        """The embeddings, the layer that is running, and the one fetched ahead."""
        if not self.gathers:
            return 0
        layer_bytes = _NF4 if self.job.method == Method.qlora else self.compute_bytes
        return self._outside_layers * self.compute_bytes + 2 * self._largest_layer * layer_bytes

    def _working_copies(self) -> float:
        """Weights in the type that is computed with, which the backward pass needs again."""
        if self.gathers or self.weight_bytes == self.compute_bytes:
            return self._gathered_weights()
        head = self.model.vocabulary * self.model.hidden * self.model.predicts_tokens
        # Autocast keeps its copy of a trainable weight until the forward pass ends.
        keeps_all = self.is_full or not self.job.gradient_checkpointing
        in_layers = self.model.layer_parameters * (keeps_all and self.job.method != Method.qlora)
        return (head + in_layers) * self.compute_bytes

    def _gradient_buckets(self) -> float:
        """DistributedDataParallel keeps a second copy of the gradients, to send."""
        is_replicated = self.job.gpus > 1 and self.job.sharding == Sharding.none
        return self.trainable * self.trainable_bytes * is_replicated

    def _gradients(self) -> float:
        if self.job.steps_in_backward:
            return 0
        is_split = self.job.sharding in (Sharding.fsdp, Sharding.zero2, Sharding.zero3)
        own = self.trainable * self.trainable_bytes / (self.job.gpus if is_split else 1)
        return own + self._gradient_buckets()

    def _unreduced_gradients(self) -> float:
        if self.is_deepspeed:
            return min(self.trainable, _DEEPSPEED_BUCKET_ELEMENTS) * self.trainable_bytes
        if self.is_full and (self.gathers or self.job.steps_in_backward):
            return max(self._largest_layer, self._outside_layers) * self.compute_bytes
        return 0

    @property
    def _optimised_here(self) -> float:
        return self.trainable / (1 if self.job.sharding == Sharding.none else self.job.gpus)

    def _optimizer_states(self) -> float:
        optimizer = optimizer_named(self.job.optimizer)
        own_bytes = _FP32 if self.is_deepspeed else self.trainable_bytes
        master_copy = _FP32 * self.is_deepspeed
        return self._optimised_here * (
            master_copy + optimizer.states * (optimizer.bytes_per_state or own_bytes)
        )

    def _optimizer_scratch(self) -> float:
        if self.is_deepspeed:  # its step is fused, but works on gradients cast to fp32
            most = _DEEPSPEED_SUBGROUP_ELEMENTS if self.gathers else self.trainable
            return min(self._optimised_here, most) * _FP32
        if self.job.steps_in_backward or not optimizer_named(self.job.optimizer).needs_scratch:
            return 0
        return self._optimised_here * self.trainable_bytes

    def _norm_per_token(self, width: int, is_output_kept: bool) -> float:
        """RMSNorm works in fp32, and keeps the normalised values if its scale is trained."""
        if not self.model.has_rms_norm:
            return width * (self.stream_bytes + self.compute_bytes * is_output_kept)
        return width * (
            _FP32 + self.stream_bytes * self.is_full + self.compute_bytes * is_output_kept
        )

    def _attention_per_token(self, layers: Layers) -> float:
        """Queries, keys, values and the result; and every score, unless the kernel is fused."""
        job, size = self.job, self.compute_bytes
        widths = {
            role: max(one.outputs for one in layers.matrices if one.role == role) for role in "qkv"
        }
        # Only FlashAttention reads grouped keys and values without repeating them for each head.
        kept = widths["k"] + widths["v"] if job.attention == Attention.flash else 2 * widths["q"]
        total: float = (2 * widths["q"] + kept) * size
        if self.model.has_query_key_norm:
            total += self._norm_per_token(widths["q"] + widths["k"], is_output_kept=False)
        if job.attention == Attention.eager:
            if self.model.has_attention_dropout:
                per_score = _FP32 + 1 + size  # the softmax, the mask, and what it leaves
            else:
                per_score = _FP32 + (size if size < _FP32 else 0)
            total += self.model.heads * job.seq_len * per_score
        return total * layers.attentions

    def _layer_per_token(self, layers: Layers) -> float:
        """A frozen matrix keeps nothing for the backward pass; a trained one keeps its input."""
        total = layers.norms * self._norm_per_token(self.model.hidden, self.is_full)
        total += self._attention_per_token(layers)
        for matrix in layers.matrices:
            values = 0
            if matrix.role == "gate":  # before and after the activation function
                values += 2 * matrix.outputs
            elif matrix.role == "up":
                values += matrix.outputs
            elif matrix.role == "down":
                values += matrix.inputs * self.is_full
                values += 2 * matrix.outputs * (matrix.copies > 1)  # an expert's input and output
            for_adapter = (matrix.inputs + self.job.lora_rank) * (matrix.role in self.adapted)
            size = values * self.mlp_bytes + for_adapter * self.compute_bytes
            total += size * matrix.uses_per_token
        return total

    def _saved_activations(self) -> float:
        per_token = self._norm_per_token(self.model.hidden, self.is_full)
        for layers in self.model.layers:
            if not self.job.gradient_checkpointing:
                per_token += layers.count * self._layer_per_token(layers)
            elif not self.job.offloads_activations:
                per_token += layers.count * self.model.hidden * self.stream_bytes
        return per_token * self.tokens

    def _layer_in_flight(self) -> float:
        """A layer's backward pass: what it recomputes, and two gradients of its widest tensor."""

        def per_token(layers: Layers) -> float:
            widest = max(matrix.outputs for matrix in layers.matrices) * self.mlp_bytes
            if self.job.attention == Attention.eager:
                widest = max(widest, self.model.heads * self.job.seq_len * _FP32)
            return 2 * widest + self._layer_per_token(layers) * self.job.gradient_checkpointing

        return max(map(per_token, self.model.layers)) * self.tokens

    def _logits(self) -> float:
        """The logits, and three fp32 tensors as large: a cast, the log-softmax and a gradient."""
        if not self.model.predicts_tokens:
            return 0
        as_computed = self.compute_bytes * (1 + self.model.caps_logits)
        in_fp32 = 3 * _FP32 / (_LOSS_CHUNKS if self.job.chunks_loss else 1)
        return self.tokens * self.model.vocabulary * (as_computed + in_fp32)
