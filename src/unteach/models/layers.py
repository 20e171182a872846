"""Where a network computes and in what arithmetic, its blocks, and ways to change for a while what a module does."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from unteach.models.cpu_linear import speed_up
from unteach.models.ranks.process_group import PROCESS_GROUP

# Enough for the shapes of one pass.
_KEPT_KERNELS = 64


class DeviceAndPrecision(NamedTuple):
    """The device on which a network computes, and its arithmetic."""

    device: str
    is_mixed: bool = False
    """The weights are float32, and the arithmetic is bfloat16."""


def place(network: Any, placement: DeviceAndPrecision) -> Any:
    """Sets the network up for the placement, without moving it."""
    network.placement = placement
    # Few passes share a shape. cuDNN's attention compiles for each, and oneDNN keeps gigabytes of kernels.
    if placement.device == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)
    elif placement.device == "cpu":
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # each is read at its first use
            os.environ.setdefault(name, str(_KEPT_KERNELS))
        speed_up(network)
    return network


def placement_of(network: Any) -> DeviceAndPrecision:
    return getattr(network, "placement", None) or DeviceAndPrecision(network.device.type)


def arithmetic(network: Any) -> AbstractContextManager[Any]:
    """The network's passes go within this. It keeps the converted weights, unless that would undo the sharding."""
    device, is_mixed = placement_of(network)
    return torch.autocast(device, torch.bfloat16, is_mixed, cache_enabled=not PROCESS_GROUP.get().is_sharded)


def blocks(network: Any) -> list[torch.nn.Module]:
    """The transformer's layers."""
    lists = (each for each in network.modules() if isinstance(each, torch.nn.ModuleList))
    depth = network.config.get_text_config().num_hidden_layers
    return next((list(each) for each in lists if len(each) == depth), [])


@contextmanager
def own_forward(module: torch.nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Within the block, calling the module runs `forward`, between the module's hooks."""
    attributes = vars(module)
    earlier, attributes["forward"] = attributes.get("forward"), forward
    try:
        yield
    finally:
        del attributes["forward"]
        if earlier:
            attributes["forward"] = earlier


@contextmanager
def attention_implementation(config: Any, implementation: str) -> Iterator[str]:
    """Switches the implementation within the block, and yields the one that it replaces."""
    usual, config._attn_implementation = config._attn_implementation, implementation
    try:
        yield usual
    finally:
        config._attn_implementation = usual


@contextmanager
def recomputing(network: Any) -> Iterator[None]:
    """A pass made meanwhile keeps only each layer's input, and computes the rest again on its way back.

    The switch in transformers needs training mode, which would turn dropout on.
    """
    with ExitStack() as stack:
        for block in blocks(network):
            stack.enter_context(own_forward(block, partial(_checkpointed, network.config, block.forward)))
        yield


def _checkpointed(config: Any, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    attention = config._attn_implementation

    def compute() -> Any:
        with attention_implementation(config, attention):
            return forward(*arguments, **options)

    return checkpoint(compute, use_reentrant=False, preserve_rng_state=False)
