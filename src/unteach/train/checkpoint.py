"""Checkpoints, as safetensors and JSON. Nothing is pickled, and a kill at any moment leaves a usable one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from unteach.core.atomic import staged
from unteach.core.history import TrainingHistory
from unteach.train.trainable_weights import TrainableWeights


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with staged(path) as partial:
        save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, partial, metadata)


@torch.no_grad()
def load_into(weights: Mapping[str, Tensor], path: Path) -> None:
    with safe_open(path, "pt") as file:
        for name, weight in weights.items():
            weight.copy_(file.get_tensor(name))


@dataclass(frozen=True)
class FolderCheckpoints:
    """The weights, the optimiser state and the history of a run, saved in a folder."""

    folder: Path
    tuning: TrainableWeights
    optimizer: Any

    def save(self, history: TrainingHistory) -> None:
        """The state file names the weights that it needs, so those are written first and removed last."""
        step = len(history.losses)
        save_tensors(self._weights(step), self.tuning.weights)
        state = self.optimizer.state_dict()["state"]
        tensors = {f"optimizer/{index}/{key}": value for index, slots in state.items() for key, value in slots.items()}
        tensors |= {f"reference/{key}": value.clone() for key, value in self.tuning.references_to_save.items()}
        save_tensors(self._state, tensors, {"history": history.model_dump_json()})
        for path in set(self.folder.glob("step-*")) - {self._weights(step), self._weights(history.best_step)}:
            path.unlink()

    def resume(self) -> TrainingHistory | None:
        if not self._state.exists():
            return None
        state: dict[int, dict[str, Tensor]] = {}
        with safe_open(self._state, "pt") as file:
            history = TrainingHistory.model_validate_json(file.metadata()["history"])
            for name in file.keys():  # noqa: SIM118 - not a dict
                kind, key, *slot = name.split("/")
                if kind == "reference":
                    self.tuning.references[key] = file.get_tensor(name).clone()
                else:
                    state.setdefault(int(key), {})[slot[0]] = file.get_tensor(name).clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.restore(len(history.losses))
        return history

    def restore(self, step: int) -> None:
        load_into(self.tuning.weights, self._weights(step))

    @property
    def _state(self) -> Path:
        return self.folder / "state.safetensors"

    def _weights(self, step: int) -> Path:
        return self.folder / f"step-{step}.safetensors"


@dataclass(frozen=True)
class InMemoryCheckpoints:
    """Keeps the best weights in memory, for a run whose weights must never reach the disk."""

    tuning: TrainableWeights
    _best: dict[str, Tensor] = field(default_factory=dict)

    def save(self, history: TrainingHistory) -> None:
        if history.best_step == len(history.losses):
            self._best.update({name: weight.detach().clone() for name, weight in self.tuning.weights.items()})

    def resume(self) -> TrainingHistory | None:
        return None

    @torch.no_grad()
    def restore(self, step: int) -> None:
        for name, weight in self.tuning.weights.items():
            weight.copy_(self._best[name])
