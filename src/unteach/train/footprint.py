"""How much memory training needs, from the model's shape alone, and whether it fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from transformers import AutoModelForCausalLM

from unteach.core.errors import BadInputError
from unteach.core.settings import Training
from unteach.models import capacity
from unteach.models.attention import can_pack
from unteach.models.capacity import (
    CEILINGS,
    SAFE_SHARE,
    BatchLimits,
    arithmetic_width,
    capacity_of,
    own_free_bytes,
    shortages,
    token_bytes,
)
from unteach.models.layers import blocks
from unteach.models.local import load_config, pick_device, pick_precision
from unteach.models.protocol import Model
from unteach.models.ranks.process_group import PROCESS_GROUP
from unteach.models.renderer import EncodedSequence
from unteach.models.tree import tree_size

_FLOAT32 = 4
_GB = 1e9
_USUAL_PASS = 1536
_SHORTAGES_BEFORE_RECOMPUTING = 2


@dataclass(frozen=True)
class MemoryFootprint:
    """The memory that training needs, in bytes on the busiest device."""

    held: float
    """The weights, their gradients and the optimiser's state."""
    kept: float
    """The activations of one pass."""
    recomputed: float
    """The same, if they are recomputed."""

    @classmethod
    def of(
        cls,
        config: Any,
        training: Training,
        precision: torch.dtype,
        most: BatchLimits,
        *,
        copies: int = 1,
        shards: int = 1,
    ) -> Self:
        """`copies` counts a frozen reference."""
        with torch.device("meta"):
            network = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        count, layers = sum(each.numel() for each in network.parameters()), blocks(network)
        trained_layers = layers if training.full else layers[-(training.layers or len(layers)) :]
        matrices = [each for layer in trained_layers for each in layer.parameters() if each.ndim == 2]
        adapter = 0 if training.full else training.rank * sum(sum(each.shape) for each in matrices)
        width = _FLOAT32 if training.full else precision.itemsize
        state = (adapter or count) * _FLOAT32 * (4 if adapter else 3)
        # With shards, the embeddings, the head and two layers at a time are whole.
        whole = 0 if shards == 1 else count - sum(p.numel() for layer in layers[2:] for p in layer.parameters())
        one_layer, inputs = (_USUAL_PASS * each for each in token_bytes(config.get_text_config(), precision.itemsize))
        depth = len(trained_layers) or config.get_text_config().num_hidden_layers
        held = (copies * count * width + state) / shards + whole * width
        return cls(held, depth * one_layer + most.head_bytes, depth * inputs + one_layer + most.head_bytes)


class _MemoryNeed(NamedTuple):
    """The estimated bytes for a run on this machine, and whether they fit."""

    total: float
    is_recomputed: bool
    short_of: str | None
    """The device that has too little."""


def memory_notes(model: Model, training: Training, *, copies: int = 1) -> tuple[str, tuple[str, ...]]:
    """The estimate as a sentence, and advice if it will not fit."""
    need = _need(model, training, copies)
    gigabytes = max(need.total / _GB, 0.1)
    how = ", recomputing activations" if need.is_recomputed else ""
    estimate = f"Training needs about {gigabytes:,.1f} GB of memory{how}."
    if not (device := need.short_of):
        return estimate, ()
    remedies = _settings_that_fit(model, training, copies)
    if device == "cuda":
        remedies.append("shard it over more devices (torchrun, with UNTEACH_FSDP=1)")
    else:
        if pick_device(model) == "cpu" and PROCESS_GROUP.get().local_size > 1:
            remedies.append("start fewer processes")
        remedies.append("use a larger machine")
    free = capacity.free_bytes(device) / _GB
    return estimate, (
        f"Only {free:,.1f} GB of memory are free ({device}), too little for training. "
        f"To make it fit: {', or '.join(remedies)}.",
    )


def fits_with_room(model: Model, training: Training) -> bool:
    """Whether the run fits without recomputing activations, and so with a margin."""
    return not _need(model, training.model_copy(update={"recompute": False}), 1).is_recomputed


def _settings_that_fit(model: Model, training: Training, copies: int) -> list[str]:
    def fits(model: Model, training: Training) -> bool:
        try:
            return not _need(model, training, copies).short_of
        except BadInputError:  # the processor has no bfloat16
            return False

    halved, adapter = model.model_copy(update={"precision": "bfloat16"}), training.model_copy(update={"full": False})
    changes = {"drop --full": (model, adapter), "give --precision bfloat16": (halved, training)}
    enough = [name for name, changed in changes.items() if fits(*changed)]
    return enough or ([" and ".join(changes)] if fits(halved, adapter) else [])


def _need(model: Model, training: Training, copies: int) -> _MemoryNeed:
    device, ranks, config = pick_device(model), PROCESS_GROUP.get(), load_config(model)
    precision, shards = pick_precision(model, device), ranks.size if ranks.is_sharded else 1
    needs = MemoryFootprint.of(config, training, precision, CEILINGS[device], copies=copies, shards=shards)
    sharers, free = ranks.local_size if device == "cpu" else 1, capacity.free_bytes(device)
    is_recomputed = training.recompute or sharers * (needs.held + needs.kept) > SAFE_SHARE * free
    total = sharers * (needs.held + (needs.recomputed if is_recomputed else needs.kept))
    return _MemoryNeed(total, is_recomputed, device if total > free else None)


def activations_fit(network: Any, sequences: Sequence[EncodedSequence]) -> bool:
    if shortages(network) >= _SHORTAGES_BEFORE_RECOMPUTING:
        return False
    ids, config = [sequence.ids for sequence in sequences], network.config
    tokens = tree_size(ids) if can_pack(config) else len(ids) * max(map(len, ids), default=0)
    depth = sum(any(each.requires_grad for each in block.parameters()) for block in blocks(network))
    needed = depth * tokens * token_bytes(config.get_text_config(), arithmetic_width(network)).kept
    return needed + capacity_of(network).head_bytes <= SAFE_SHARE * own_free_bytes(network.device.type)
