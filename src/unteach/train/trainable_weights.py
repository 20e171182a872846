"""Which weights train, LoRA or all, and the scores of the model as it was before they moved."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from unteach.core.errors import BadInputError
from unteach.core.record import digest
from unteach.core.settings import Training
from unteach.models.layers import fuse_adapters
from unteach.models.renderer import EncodedSequence
from unteach.train.losses import LossTerm
from unteach.train.scoring import measure


def learning_rate(config: Any, training: Training) -> float:
    """Adam's best rate falls with width. For a 7B model this gives 1.2e-4 with LoRA and 1.2e-5 without."""
    width = config.get_text_config().hidden_size
    return training.learning_rate or float((0.05 if training.full else 0.5) / width)


def lower_layer(config: Any, training: Training) -> int:
    """A quarter of the way up the layers that train."""
    depth: int = config.get_text_config().num_hidden_layers
    trained = depth if training.full else min(training.layers or depth, depth)
    return depth - trained + math.ceil(trained / 4) - 1


class TrainableWeights:
    """The trainable weights of a network, and its reference scores. It adds an adapter in place; `finish` merges it."""

    def __init__(self, network: Any, training: Training, frozen: Any = None) -> None:
        self._network, self._frozen = network.requires_grad_(True), frozen
        self._adapter = None if training.full else _add_adapter(network, training)
        self.weights: dict[str, Tensor] = {
            n: weight for n, weight in network.named_parameters() if weight.requires_grad
        }
        self.references: dict[str, Tensor] = {}
        self.always_recomputes = training.recompute

    @property
    def has_reference_model(self) -> bool:
        """Whether the starting model is at hand, behind an adapter or as a copy. If not, it is scored up front."""
        return self._adapter is not None or self._frozen is not None

    @property
    def references_to_save(self) -> dict[str, Tensor]:
        """Only the scores that cannot be computed again, since their keys would confirm a guess at the text."""
        return {} if self.has_reference_model else self.references

    def score_references(self, terms: Sequence[LossTerm]) -> None:
        """Each sequence is scored once, whatever the number of steps that use it."""
        # Activations are too large to pile up.
        self.references = {key: value for key, value in self.references.items() if value.ndim == 1}
        for layer in {term.layer for term in terms}:
            needed = (s for term in terms if term.needs_reference and term.layer == layer for s in term.sequences)
            if new := {key: s for s in needed if (key := _key(s, layer)) not in self.references}:
                self.references.update(zip(new, self._reference_scores(list(new.values()), layer), strict=True))

    def reference(self, sequence: EncodedSequence, layer: int | None = None) -> Tensor:
        return self.references[_key(sequence, layer)].to(self._network.device)

    def finish(self) -> None:
        # An adapter could be switched off, which would bring everything back.
        if self._adapter is not None:
            self._adapter.merge_and_unload()
            vars(self._network).pop("peft_config", None)
        self._network.requires_grad_(False)

    def _reference_scores(self, sequences: Sequence[EncodedSequence], layer: int | None) -> list[Tensor]:
        if self._frozen is not None or self._adapter is None:
            return measure(self._network if self._frozen is None else self._frozen, sequences, layer)
        with self._adapter.disable_adapter():
            return measure(self._network, sequences, layer)


def _key(sequence: EncodedSequence, layer: int | None) -> str:
    return digest(sequence.ids, sequence.written, layer)


def _add_adapter(network: Any, training: Training) -> Any:
    depth = network.config.get_text_config().num_hidden_layers
    lowest = depth - (training.layers or depth)
    targets = {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and (layer := re.search(r"\.(\d+)\.", name))
        and int(layer[1]) >= lowest
        # A state-space mixer reads its output projection's weight directly, past any adapter.
        and not name.endswith(("mixer.out_proj", "mixer.dt_proj"))
    }
    if not targets:
        raise BadInputError("This model has no layers that a LoRA adapter fits. Train all its weights with --full.")
    transposed = any(isinstance(module, Conv1D) for module in targets.values())
    config = LoraConfig(
        r=training.rank, lora_alpha=2 * training.rank, target_modules=[*targets], fan_in_fan_out=transposed
    )
    adapter = get_peft_model(network, config)
    fuse_adapters(network)
    return adapter
