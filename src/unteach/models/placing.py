"""Where a network computes, in what arithmetic, and whether it keeps its activations for the backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from unteach.models.attention import attention_implementation
from unteach.models.linear_layers import bound_kernel_caches, speed_up


class Placement(NamedTuple):
    """The device on which a network computes, and its arithmetic."""

    device: str
    is_mixed: bool = False
    """The weights are float32, and the arithmetic is bfloat16."""


def place(network: Any, placement: Placement) -> Any:
    """Sets the network up for the placement, without moving it: weights to be sharded stay in the leader's memory."""
    network.placement = placement
    bound_kernel_caches()
    if placement.is_mixed:  # as a method, so that a copy of the network calls itself
        network.forward = MethodType(_in_bfloat16(type(network).forward), network)
    elif placement.device == "cpu":
        speed_up(network)
    return network


def placement_of(network: Any) -> Placement:
    return getattr(network, "placement", Placement(network.device.type))


def blocks(network: Any) -> list[torch.nn.Module]:
    """The transformer's layers."""
    lists = [each for each in network.modules() if isinstance(each, torch.nn.ModuleList)]
    depth = network.config.get_text_config().num_hidden_layers
    return next((list(each) for each in lists if len(each) == depth), [])


@contextmanager
def recomputing(network: Any) -> Iterator[None]:
    """A pass made meanwhile keeps only each layer's input, and computes the rest again on its way back.

    The switch in transformers needs training mode, which would turn dropout on.
    """
    for block in (layers := blocks(network)):
        block.forward = partial(_checkpointed, network.config, block.forward)
    try:
        yield
    finally:
        for block in layers:
            del block.forward


def _checkpointed(config: Any, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    attention = config._attn_implementation

    def compute() -> Any:
        with attention_implementation(config, attention):
            return forward(*arguments, **options)

    return checkpoint(compute, use_reentrant=False, preserve_rng_state=False)


def _in_bfloat16(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def mixed(network: Any, *arguments: Any, **options: Any) -> Any:
        with torch.autocast(network.device.type, torch.bfloat16):
            return forward(network, *arguments, **options)

    return mixed
