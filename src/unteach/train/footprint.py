"""How much memory training needs, from the model's shape alone, and how much there is."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil
import torch
from transformers import AutoModelForCausalLM

from unteach.core.errors import BadInputError
from unteach.core.settings import Training
from unteach.models.attention import can_pack
from unteach.models.layers import blocks, placement_of
from unteach.models.local import load_config, pick_device, pick_precision
from unteach.models.protocol import Model
from unteach.models.ranks.process_group import PROCESS_GROUP
from unteach.models.renderer import EncodedSequence
from unteach.models.tree import tree_size
from unteach.train.scoring import PASS_TOKENS

_FLOAT32 = 4
_GB = 1e9
_SAFE_SHARE = 0.8
_USUAL_PASS, _USUAL_WRITTEN = 2 * PASS_TOKENS, PASS_TOKENS // 2
_CGROUP = Path("/sys/fs/cgroup")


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
    def of(cls, config: Any, training: Training, precision: torch.dtype, *, copies: int = 1, shards: int = 1) -> Self:
        """`copies` counts a frozen reference."""
        with torch.device("meta"):
            network = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        count, layers = sum(each.numel() for each in network.parameters()), blocks(network)
        trained_layers = layers if training.full else layers[-(training.layers or len(layers)) :]
        matrices = [each for layer in trained_layers for each in layer.parameters() if each.ndim == 2]
        adapter = 0 if training.full else training.rank * sum(sum(each.shape) for each in matrices)
        width = _FLOAT32 if training.full else precision.itemsize
        # With shards, the optimiser is in the leader's main memory, and two layers at a time are whole.
        state = (adapter or count) * _FLOAT32 * ((3 if shards == 1 else 1) + bool(adapter))
        whole = 0 if shards == 1 else count - sum(p.numel() for layer in layers[2:] for p in layer.parameters())
        one_layer, inputs, head = _pass_bytes(config, _USUAL_PASS, _USUAL_WRITTEN, precision.itemsize)
        depth = len(trained_layers) or config.get_text_config().num_hidden_layers
        held = (copies * count * width + state) / shards + whole * width
        return cls(held, depth * one_layer + head, depth * inputs + one_layer + head)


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
    free = free_bytes(device) / _GB
    return estimate, (
        f"Only {free:,.1f} GB of memory are free ({device}), too little for training. "
        f"To make it fit: {', or '.join(remedies)}.",
    )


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
    if (named := pick_precision(model, device)) != "auto":
        precision = getattr(torch, named)
    else:
        precision = torch.float32 if training.full else config.dtype or torch.float32
    alone = needs = MemoryFootprint.of(config, training, precision, copies=copies)
    if ranks.is_sharded:
        needs = MemoryFootprint.of(config, training, precision, copies=copies, shards=ranks.size)
    leaders = alone.held if ranks.is_sharded else 0  # in main memory, beside its shard
    sharers, beside = (ranks.local_size, leaders) if device == "cpu" else (1, 0)
    free = free_bytes(device)
    is_recomputed = training.recompute or beside + sharers * (needs.held + needs.kept) > _SAFE_SHARE * free
    total = beside + sharers * (needs.held + (needs.recomputed if is_recomputed else needs.kept))
    return _MemoryNeed(total, is_recomputed, device if total > free else "cpu" if leaders > free_bytes("cpu") else None)


def activations_fit(network: Any, sequences: Sequence[EncodedSequence]) -> bool:
    ids = [sequence.ids for sequence in sequences]
    tokens = tree_size(ids) if can_pack(network.config) else len(ids) * max(map(len, ids), default=0)
    written = sum(len(sequence.written) for sequence in sequences)
    width = 2 if placement_of(network).is_mixed else network.dtype.itemsize
    one_layer, _, head = _pass_bytes(network.config, tokens, written, width)
    depth = sum(any(each.requires_grad for each in block.parameters()) for block in blocks(network))
    return depth * one_layer + head <= _SAFE_SHARE * free_bytes(network.device.type)


def free_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, against which only what cannot be dropped counts
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines()).get("anon", 0)
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used))
    return free


def _pass_bytes(config: Any, tokens: int, written: int, width: int) -> tuple[int, int, int]:
    """What a pass keeps for one layer, that layer's input alone, and the output head's scores with their gradient."""
    text = config.get_text_config()
    inner = getattr(text, "intermediate_size", None) or 4 * text.hidden_size
    values = 10 * text.hidden_size + 4 * inner
    return tokens * values * width, tokens * text.hidden_size * width, 3 * written * text.vocab_size * _FLOAT32
