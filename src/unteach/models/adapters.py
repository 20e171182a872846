"""LoRA layers that add their update into the layer's output, where PEFT makes three more tensors of that size."""

from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor

ADAPTER = "default"


def fuse_adapters(network: torch.nn.Module) -> None:
    """Changes the layers in place. Our adapters have no dropout, bias or variant."""
    for layer in network.modules():
        if type(layer) is Linear:
            layer.__class__ = _Fused


class _Fused(Linear):
    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        down, up = self.lora_A[ADAPTER], self.lora_B[ADAPTER].get_parameter("weight")
        if self.disable_adapters or x.dtype != up.dtype or torch.is_autocast_enabled(x.device.type):
            return super().forward(x, *arguments, **options)
        rows = x.flatten(0, -2)  # autograd would copy the result if it were changed through a view
        output: Tensor = self.base_layer(rows).addmm_(down(rows) * self.scaling[ADAPTER], up.T)
        return output.view(*x.shape[:-1], output.shape[-1])
