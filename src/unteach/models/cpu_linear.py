"""Faster float32 linear layers for AMD processors. Results differ only by rounding.

With AVX-512, oneDNN uses it and MKL does not. Without it, MKL is kept, and is helped only in decoding.
"""

from functools import cache
from math import gcd
from typing import Any

import torch
from torch import Tensor

# Below this many weights, oneDNN's cost for each call outweighs its speed.
_LEAST_WEIGHTS = 100_000
# Up to this many rows, MKL takes up to twice as long if they are the left factor.
_FEW_ROWS = 128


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
    is_float32 = rows.dtype == layer.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return rows.is_cpu and is_float32 and rows.numel() > 0


def _times_transposed(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


class _OneDnnLinearFunction(torch.autograd.Function):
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
        product: Tensor = _OneDnnLinearFunction.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return product


class _WeightsFirst(torch.nn.Linear):
    """A linear layer that, for a few rows, multiplies with the weights as the left factor."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or input.numel() // self.in_features > _FEW_ROWS or not _suits(self, input):
            return super().forward(input)
        rows = input.reshape(-1, self.in_features).contiguous()
        if rows.shape[0] == 1:  # in one piece, a single row gains little from threads
            parts = gcd(self.out_features, torch.get_num_threads())
            product = torch.bmm(self.weight.unflatten(0, (parts, -1)), rows.T.expand(parts, -1, -1))
        else:
            product = torch.mm(self.weight, rows.T).T.contiguous()
        product = product.view(*input.shape[:-1], self.out_features)
        return product if self.bias is None else product.add_(self.bias)
