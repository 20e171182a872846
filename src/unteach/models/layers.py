"""How a network's layers compute: the device and arithmetic, recomputation, faster kernels and 4-bit rounding.

The faster kernels are for AMD processors. With AVX-512, oneDNN uses it and MKL does not. Without it, MKL is kept, and
is helped only in decoding. Their arithmetic is float32 throughout, so results differ only by rounding.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from math import gcd
from types import MethodType
from typing import Any, NamedTuple

import torch
from peft.tuners.lora import Linear
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.pytorch_utils import Conv1D

from unteach.models.attention import attention_implementation

# Below this many weights, oneDNN's cost for each call outweighs its speed.
_LEAST_WEIGHTS = 100_000
# Up to this many rows, MKL takes up to twice as long if they are the left factor.
_FEW_ROWS = 8
# Enough for the shapes of one pass.
_KEPT_KERNELS = 64
ADAPTER = "default"
_LEVELS, _GROUP = 15, 64


def bound_kernel_caches() -> None:
    """oneDNN and torch keep a kernel for each shape. Few passes share one, so their defaults cost gigabytes."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # each is read at its first use
        os.environ.setdefault(name, str(_KEPT_KERNELS))


def speed_up(network: torch.nn.Module) -> None:
    """Changes the layers in place, and only where it pays."""
    if (quicker := _quicker_layer()) is None:
        return
    for layer in network.modules():
        if type(layer) is torch.nn.Linear and layer.weight.numel() >= _LEAST_WEIGHTS:
            layer.__class__ = quicker


@cache
def _quicker_layer() -> type[torch.nn.Linear] | None:
    processor = torch.cpu.get_capabilities()
    if not str(processor.get("cpu_name")).startswith("AMD"):
        return None
    has_onednn = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return _OneDnn if processor.get("avx512_f") and has_onednn else _WeightsFirst


def _suits(layer: torch.nn.Linear, rows: Tensor) -> bool:
    return rows.is_cpu and rows.dtype == layer.weight.dtype == torch.float32 and rows.numel() > 0


def _times_transposed(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


class _Product(torch.autograd.Function):
    """oneDNN's linear operator, with its gradient."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows if context.needs_input_grad[1] else None, weight)
        return _times_transposed(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias = context.needs_input_grad
        flat = gradient.reshape(-1, gradient.shape[-1])
        return (
            _times_transposed(gradient, weight.T) if for_rows else None,
            _times_transposed(flat.T, rows.reshape(-1, rows.shape[-1]).T) if for_weight else None,
            flat.sum(0) if for_bias else None,
        )


class _OneDnn(torch.nn.Linear):
    """A linear layer that computes through oneDNN."""

    def forward(self, input: Tensor) -> Tensor:
        if not _suits(self, input):
            return super().forward(input)
        if not torch.is_grad_enabled():
            return _times_transposed(input, self.weight, self.bias)
        product: Tensor = _Product.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return product


class _WeightsFirst(torch.nn.Linear):
    """A linear layer that, for a few rows, multiplies with the weights as the left factor."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or input.numel() // self.in_features > _FEW_ROWS or not _suits(self, input):
            return super().forward(input)
        parts = gcd(self.out_features, torch.get_num_threads())  # in one piece, a single row gains little from threads
        columns = input.reshape(-1, self.in_features).contiguous().T.expand(parts, -1, -1)
        product = torch.bmm(self.weight.unflatten(0, (parts, -1)), columns).flatten(0, 1)
        product = product.T.contiguous().view(*input.shape[:-1], self.out_features)
        return product if self.bias is None else product.add_(self.bias)


def fuse_adapters(network: torch.nn.Module) -> None:
    """Changes the layers in place. Our adapters have no dropout, bias or variant."""
    for layer in network.modules():
        if type(layer) is Linear:
            layer.__class__ = _Fused


class _Fused(Linear):
    """A LoRA layer that adds the adapter's product to the output in place."""

    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        down, up = self.lora_A[ADAPTER], self.lora_B[ADAPTER].get_parameter("weight")
        if self.disable_adapters or x.dtype != up.dtype or torch.is_autocast_enabled(x.device.type):
            return super().forward(x, *arguments, **options)
        rows = x.flatten(0, -2)  # autograd would copy the result if it were changed through a view
        output: Tensor = self.base_layer(rows).addmm_(down(rows) * self.scaling[ADAPTER], up.T)
        return output.view(*x.shape[:-1], output.shape[-1])


@torch.no_grad()
def round_to_four_bits(network: torch.nn.Module, *, spared: torch.nn.Module | None) -> None:
    """In place: each run of 64 inputs of a linear layer goes to the nearest of 16 even steps over its range."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer is not spared:
            rows = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            for group in rows.split(_GROUP, dim=1):
                low, high = group.float().aminmax(dim=1, keepdim=True)
                step = ((high - low) / _LEVELS).clamp(min=1e-12)
                group.copy_(((group - low) / step).round() * step + low)


class DeviceAndPrecision(NamedTuple):
    """The device on which a network computes, and its arithmetic."""

    device: str
    is_mixed: bool = False
    """The weights are float32, and the arithmetic is bfloat16."""


def place(network: Any, placement: DeviceAndPrecision) -> Any:
    """Sets the network up for the placement, without moving it: weights to be sharded stay in the leader's memory."""
    network.placement = placement
    bound_kernel_caches()
    if placement.is_mixed:  # as a method, so that a copy of the network calls itself
        network.forward = MethodType(_in_bfloat16(type(network).forward), network)
    elif placement.device == "cpu":
        speed_up(network)
    return network


def placement_of(network: Any) -> DeviceAndPrecision:
    return getattr(network, "placement", DeviceAndPrecision(network.device.type))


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
