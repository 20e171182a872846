"""Checkpoints, as safetensors and JSON. Nothing is pickled, and a kill at any moment leaves a usable one.

Each process writes its own rows of every tensor. Any number of processes can read them.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from unteach.core.atomic import staged, write_text
from unteach.core.errors import BadInputError
from unteach.core.history import TrainingHistory
from unteach.core.record import Record
from unteach.models.ranks.process_group import PROCESS_GROUP
from unteach.models.ranks.sharding import divided_like, own_rows
from unteach.train.references import ReferenceScoreCache


class _Manifest(Record):
    """Names the checkpoints that are complete."""

    format_version: Literal[1] = 1
    history: TrainingHistory
    parts: dict[int, int]
    """For the latest step and the best one, how many processes wrote it."""


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with staged(path) as partial:
        save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, partial)


@dataclass
class FolderCheckpoints:
    """The weights, the optimiser state and the history of a run, saved in a folder."""

    folder: Path
    weights: Mapping[str, Tensor]
    optimizer: Any
    references: ReferenceScoreCache
    _parts: dict[int, int] = field(default_factory=dict)

    def save(self, history: TrainingHistory) -> None:
        """The manifest names the files that it needs, so those are written first and removed last."""
        ranks, step = PROCESS_GROUP.get(), len(history.losses)
        state = {f"reference/{key}": value.clone() for key, value in self.references.to_save.items()}
        for name, weight in self.weights.items():
            slots = self.optimizer.state.get(weight, {})
            state |= {f"optimizer/{name}/{slot}": own_rows(v) if v.ndim else v for slot, v in slots.items()}
        save_tensors(self._file("step", step, ranks.rank), {name: own_rows(w) for name, w in self.weights.items()})
        save_tensors(self._file("state", step, ranks.rank), state)
        self._parts = {at: count for at, count in self._parts.items() if at == history.best_step} | {step: ranks.size}
        ranks.gather(None)  # every part is written
        if ranks.rank == 0:
            needed = {*self._files("state", step), *self._files("step", step), *self._files("step", history.best_step)}
            if not all(path.exists() for path in needed):
                raise BadInputError(
                    f"The processes of this job do not all see the same {self.folder}, where they keep checkpoints. "
                    "Put --home on a file system that all the machines share."
                )
            write_text(self._manifest, _Manifest(history=history, parts=self._parts).model_dump_json())
            for path in set(self.folder.glob("*.safetensors")) - needed:
                path.unlink()

    def resume(self) -> TrainingHistory | None:
        if not (text := PROCESS_GROUP.get().gather(self._manifest.exists() and self._manifest.read_bytes())[0]):
            return None
        manifest = _Manifest.model_validate_json(text)
        self._parts, step = manifest.parts, len(manifest.history.losses)
        state: dict[int, dict[str, Tensor]] = {}
        numbers, device = {name: n for n, name in enumerate(self.weights)}, self.references.network.device
        with self._opened("state", step) as (keys, parts_of):
            for key in keys:
                (kind, name, *slot), parts = key.split("/"), parts_of(key)
                if kind == "reference":
                    self.references.kept[name] = parts[0].to(device, copy=True)
                else:
                    value = divided_like(torch.cat(parts), self.weights[name]) if parts[0].ndim else parts[0].clone()
                    state.setdefault(numbers[name], {})[slot[0]] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.restore(step)
        return manifest.history

    @torch.no_grad()
    def restore(self, step: int) -> None:
        with self._opened("step", step) as (_, parts_of):
            for name, weight in self.weights.items():
                weight.copy_(divided_like(torch.cat(parts_of(name)), weight))

    @contextmanager
    def _opened(self, kind: str, step: int) -> Iterator[tuple[list[str], Callable[[str], list[Tensor]]]]:
        """The names in all the parts, and a function that reads one from each part that has it."""
        with ExitStack() as stack:
            files = [stack.enter_context(safe_open(path, "pt")) for path in self._files(kind, step)]
            held = [(file, set(file.keys())) for file in files]
            names = sorted({name for _, keys in held for name in keys})
            yield names, lambda name: [file.get_tensor(name) for file, keys in held if name in keys]

    @property
    def _manifest(self) -> Path:
        return self.folder / "manifest.json"

    def _files(self, kind: str, step: int) -> list[Path]:
        return [self._file(kind, step, part) for part in range(self._parts[step])]

    def _file(self, kind: str, step: int, part: int) -> Path:
        return self.folder / f"{kind}-{step}.{part}.safetensors"


@dataclass(frozen=True)
class InMemoryCheckpoints:
    """Keeps the best weights in memory, for a run whose weights must never reach the disk."""

    weights: Mapping[str, Tensor]
    _best: dict[str, Tensor] = field(default_factory=dict)

    def save(self, history: TrainingHistory) -> None:
        if history.best_step == len(history.losses):
            self._best.update({name: weight.detach().clone() for name, weight in self.weights.items()})

    def resume(self) -> TrainingHistory | None:
        return None

    @torch.no_grad()
    def restore(self, step: int) -> None:
        for name, weight in self.weights.items():
            weight.copy_(self._best[name])
