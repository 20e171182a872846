"""The LoRA adapter: added in place, switched off for reference scores, and merged at the end."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import Linear
from torch import Tensor
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from unteach.core.errors import BadInputError
from unteach.core.settings import Training
from unteach.models.layers import placement_of
from unteach.models.ranks.process_group import PROCESS_GROUP
from unteach.models.ranks.sharding import shard_module, whole
from unteach.models.weights import store

_NAME = "default"


class Adapter:
    """An adapter on the linear layers of a network's top blocks. It has no dropout, bias or variant."""

    def __init__(self, network: Any, training: Training) -> None:
        depth = network.config.get_text_config().num_hidden_layers
        self.frozen_layers: int = max(depth - (training.layers or depth), 0)
        targets = {
            name: module
            for name, module in network.named_modules()
            if isinstance(module, torch.nn.Linear | Conv1D)
            and (layer := re.search(r"\.(\d+)\.", name))
            and int(layer[1]) >= self.frozen_layers
            # A state-space mixer reads its output projection's weight directly, past any adapter.
            and not name.endswith(("mixer.out_proj", "mixer.dt_proj"))
        }
        if not targets:
            raise BadInputError("This model has no layers that a LoRA adapter fits. Train all its weights with --full.")
        transposed = any(isinstance(module, Conv1D) for module in targets.values())
        config = LoraConfig(
            r=training.rank, lora_alpha=2 * training.rank, target_modules=[*targets], fan_in_fan_out=transposed
        )
        inject_adapter_in_model(config, network, _NAME)
        self._network, self._layers = network, {name: network.get_submodule(name) for name in targets}
        for layer in self._layers.values():
            layer.__class__ = _FusedLoraLinear
            # Small steps would be rounded away in bfloat16.
            layer.factors = layer.lora_A[_NAME].float(), layer.lora_B[_NAME].float()
            if PROCESS_GROUP.get().is_sharded:
                layer.register_forward_hook(lambda _, __, output: output.clone())  # FSDP cannot follow a view
                shard_module(layer, placement_of(network).device, spared=layer.base_layer.parameters())

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        for layer in self._layers.values():
            layer.is_on = False
        try:
            yield
        finally:
            for layer in self._layers.values():
                layer.is_on = True

    @torch.no_grad()
    def merge(self) -> None:
        """Leaves the network as it was built, with new weights. Call it on every rank."""
        for name, layer in self._layers.items():
            (down, up), weight = layer.factors, layer.base_layer.weight
            change = whole(up.weight) * layer.scaling[_NAME] @ whole(down.weight)
            store(weight, (change.T if layer.fan_in_fan_out else change).add_(whole(weight)))
            self._network.set_submodule(name, layer.base_layer)
        vars(self._network).pop("peft_config", None)


class _FusedLoraLinear(Linear):
    """A LoRA layer that adds the adapter's product to the output in place, in the output's precision."""

    is_on = True
    base_layer: torch.nn.Linear
    factors: tuple[torch.nn.Linear, torch.nn.Linear]
    """The two small layers. Looking them up through PEFT would take as long as their products, in decoding."""

    def forward(self, x: Tensor, *_: Any, **__: Any) -> Tensor:
        rows = x.flatten(0, -2)  # autograd would copy the result if it were changed through a view
        output: Tensor = self._adapted(rows) if self.is_on else self.base_layer(rows)
        return output.view(*x.shape[:-1], output.shape[-1])

    def _adapted(self, rows: Tensor) -> Tensor:
        (down, up), base, scale = self.factors, self.base_layer, self.scaling[_NAME]
        device = rows.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else rows.dtype
        if dtype == torch.float32:  # the base layer may have a faster product
            output: Tensor = base(rows).addmm_(linear(rows, down.weight), up.weight.T, alpha=scale)
            return output
        # The sum is rounded once. Added to an output that is rounded already, a young adapter's part would vanish.
        low, weight = linear(rows, down.weight.to(dtype)) * scale, base.weight if self.fan_in_fan_out else base.weight.T
        return linear(low, up.weight.to(dtype), base.bias).addmm_(rows.to(dtype), weight.to(dtype))
