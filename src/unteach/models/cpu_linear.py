"""Linear layers on AMD processors with AVX-512, which oneDNN uses there and torch's default library (MKL) does not.

Without it, MKL is the faster. The arithmetic is float32 in both, so results differ only by rounding.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

# Below this many weights, oneDNN's cost for each call outweighs its speed.
_LEAST_WEIGHTS = 100_000


def speed_up(network: torch.nn.Module) -> None:
    """Changes the layers in place, and only where it pays."""
    for layer in network.modules() if _pays() else ():
        if type(layer) is torch.nn.Linear and layer.weight.numel() >= _LEAST_WEIGHTS:
            layer.__class__ = _Linear


@cache
def _pays() -> bool:
    processor = torch.cpu.get_capabilities()
    suits = str(processor.get("cpu_name")).startswith("AMD") and bool(processor.get("avx512_f"))
    return suits and torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _times_transposed(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


class _Product(torch.autograd.Function):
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


class _Linear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and input.dtype == self.weight.dtype == torch.float32 and input.numel()):
            return super().forward(input)
        if not torch.is_grad_enabled():
            return _times_transposed(input, self.weight, self.bias)
        product: Tensor = _Product.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return product
