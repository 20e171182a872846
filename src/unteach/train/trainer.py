"""One process's part in a training run: its weights, its optimiser and its share of the checkpoints."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unteach.core.history import TrainingHistory
from unteach.core.settings import Training
from unteach.models.attention import can_pack
from unteach.models.ranks.process_group import PROCESS_GROUP, on_every_rank
from unteach.models.ranks.sharding import whole
from unteach.models.weights import WeightSet
from unteach.train.adapter import Adapter
from unteach.train.checkpoint import FolderCheckpoints, InMemoryCheckpoints
from unteach.train.frozen_layers import FrozenLayers
from unteach.train.gradients import Backpropagation, gradient_or_zeros, own_share
from unteach.train.losses import LossTerm
from unteach.train.references import ReferenceScoreCache

OptimizerFactory = Callable[[Iterable[Tensor], float], torch.optim.Optimizer]

_MAX_NORM = 1.0


class Trainer:
    """Moves all of a network's weights, or an adapter, which it adds in place and `finish` merges."""

    def __init__(
        self,
        network: Any,
        training: Training,
        optimizer: OptimizerFactory,
        reference: Any,
        mask: WeightSet | None,
        folder: Path | None,
    ) -> None:
        # Dropout stays off, so that the model starts equal to its reference and a resumed run repeats exactly.
        self._network, self._mask = network.requires_grad_(True), mask
        self._adapter = adapter = None if training.full else Adapter(network, training)
        network.eval()
        # With shards, every process must run the same layers in each pass.
        if adapter and adapter.frozen_layers and can_pack(network.config) and not PROCESS_GROUP.get().is_sharded:
            network.frozen_layers = FrozenLayers(network, adapter.frozen_layers)
        self.weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self.references = ReferenceScoreCache(network, adapter, reference)
        self.optimizer = optimizer(self.weights.values(), 0.0)
        self.backpropagate = Backpropagation(network, self.references, always_recomputes=training.recompute)
        self._checkpoints = (
            FolderCheckpoints(folder, self.weights, self.optimizer, self.references)
            if folder
            else InMemoryCheckpoints(self.weights)
        )

    @on_every_rank
    def score_references(self, terms: Sequence[LossTerm]) -> None:
        self.references.compute(terms, own_share(terms))

    @on_every_rank
    def step(self, terms: Sequence[LossTerm], rate: float) -> tuple[float, float]:
        """Gives the loss and the gradient's norm. Unless both are finite, no weight moves."""
        loss = self.backpropagate(terms)
        for name, weight in self.weights.items():
            weight.grad = gradient_or_zeros(weight)  # as on several processes
            if self._mask:
                weight.grad *= self._mask[name].to(weight.device) if name in self._mask else 0
        norm = whole(torch.nn.utils.clip_grad_norm_(self.weights.values(), _MAX_NORM))
        figures = float(loss), float(norm)
        if all(map(math.isfinite, figures)):
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.step()
        self.optimizer.zero_grad()
        return figures

    @on_every_rank
    def save(self, history: TrainingHistory) -> None:
        self._checkpoints.save(history)

    @on_every_rank
    def resume(self) -> TrainingHistory | None:
        return self._checkpoints.resume()

    @on_every_rank
    def finish(self, history: TrainingHistory) -> None:
        """Goes back to the best step."""
        if history.best_step != len(history.losses):
            self._checkpoints.restore(history.best_step)
        # An adapter could be switched off, which would bring everything back.
        if self._adapter:
            self._adapter.merge()
        self._network.requires_grad_(False).frozen_layers = None
        del self.backpropagate  # DDP's hooks go with it


@on_every_rank
def start_trainer(seed: int, *arguments: Any) -> Trainer:
    torch.manual_seed(seed)
    return PROCESS_GROUP.get().mirror(Trainer(*arguments))
