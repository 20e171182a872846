"""Reads and changes a network's weights directly, on every process and whether or not they are sharded."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from unteach.models.ranks.process_group import PROCESS_GROUP, on_every_rank
from unteach.models.ranks.sharding import divided_like, is_sharded, whole

_LEVELS, _GROUP = 15, 64
_DROPPED_BITS = 0xFFFF
_SEED_VALUES = 1024


class WeightSet(dict[str, Tensor]):
    """A tensor for each of some weights, by name, and sharded like them: a copy of them, a gradient or a mask."""


def weight_set(tensors: Iterable[tuple[str, Tensor]]) -> WeightSet:
    """Call it on every rank."""
    return PROCESS_GROUP.get().mirror(WeightSet(tensors))


@on_every_rank
def snapshot(network: Any, chosen: Callable[[str], bool] = bool) -> WeightSet:
    """A copy of the weights whose names are chosen; by default all. Unless it is sharded, it is kept off the device."""
    weights = ((name, weight.detach()) for name, weight in network.named_parameters() if chosen(name))
    return weight_set((name, each.clone() if is_sharded(each) else each.to("cpu", copy=True)) for name, each in weights)


@on_every_rank
def transformed(tensors: WeightSet, change: Callable[[Tensor], Tensor]) -> WeightSet:
    """`change` is given one whole tensor at a time, and keeps its shape. It must seed any random numbers."""
    return weight_set((name, divided_like(change(whole(tensor)), tensor)) for name, tensor in tensors.items())


@on_every_rank
def summaries(tensors: WeightSet, summarise: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """Something small of each whole tensor, such as its norm."""
    return [summarise(whole(tensor)).to("cpu", copy=True) for tensor in tensors.values()]


@on_every_rank
def assign(network: Any, *parts: tuple[float, WeightSet]) -> None:
    """Sets each weight of the first set to the sum of the sets, each times its factor."""
    weights = dict(network.named_parameters())
    for name in parts[0][1]:
        first, *others = (factor * tensors[name].to(network.device).float() for factor, tensors in parts)
        store(weights[name], whole(sum(others, first)))


@torch.no_grad()
def store(weight: Tensor, value: Tensor) -> None:
    """Writes a whole float32 value into a weight.

    Most of an update can be under half a step of bfloat16, so rounding to the nearest would undo it. Rounding up with
    a chance in proportion keeps it on average, and leaves an unchanged weight as it is.
    """
    if weight.dtype == torch.bfloat16:
        bits = value.contiguous().view(torch.int32)
        value = (bits + _dither(bits)).bitwise_and_(~_DROPPED_BITS).view(torch.float32)
    weight.copy_(divided_like(value, weight))


def _dither(bits: Tensor) -> Tensor:
    """Seeded by the values, so that a run repeats, and the errors of successive updates do not line up."""
    generator = torch.Generator(bits.device).manual_seed(abs(int(bits.flatten()[:_SEED_VALUES].sum())))
    words = bits.new_empty(bits.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None, generator=generator)
    return (words.view(torch.int16)[: bits.numel()].int() & _DROPPED_BITS).view(bits.shape)


@on_every_rank
@torch.no_grad()
def round_to_four_bits(network: torch.nn.Module, *, spared: str | None = None) -> None:
    """In place: each run of 64 inputs of a linear layer goes to the nearest of 16 even steps over its range."""
    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.Linear | Conv1D) and name != spared:
            weight = whole(layer.weight).clone()
            for group in (weight.T if isinstance(layer, Conv1D) else weight).split(_GROUP, dim=1):
                low, high = group.float().aminmax(dim=1, keepdim=True)
                step = ((high - low) / _LEVELS).clamp(min=1e-12)
                group.copy_(((group - low) / step).round() * step + low)
            layer.weight.copy_(divided_like(weight, layer.weight))


def name_of_head(network: Any) -> str | None:
    head = network.get_output_embeddings()
    return next((name for name, module in network.named_modules() if module is head), None)
