"""Rounds a network's weights to 4 bits, as the simplest quantisers do."""

import torch
from transformers.pytorch_utils import Conv1D

_LEVELS, _GROUP = 15, 64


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
