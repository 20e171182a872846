"""A whitened gradient edit of the MLP weights, after RepSelect (arXiv 2606.17168).

The gradient's large singular components are what all text shares. Without them, a step against it removes the given
text and little else. The direction is also damped where it would move retained text. It and the original weights are
kept in files, so that the device holds one model.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from unteach.core import progress
from unteach.core.errors import BadInputError
from unteach.models.capacity import SAFE_SHARE, own_free_bytes
from unteach.models.ranks.process_group import PROCESS_GROUP, on_every_rank
from unteach.models.ranks.sharding import whole
from unteach.models.renderer import EncodedSequence
from unteach.models.tree import tree_size
from unteach.models.weights import WeightSet, store, weight_set
from unteach.train.checkpoint import save_tensors
from unteach.train.gradients import gradient_of
from unteach.train.losses import LossTerm, TokenScores
from unteach.train.readouts import LogOdds

_LAYER, _MLP = re.compile(r"\.(\d+)\."), re.compile(r"\.(?:mlp|feed_forward|ffn|block_sparse_moe|fc[12])\.")
# With too few components the edit harms all similar text. With nearly as many as tokens, the smallest is noise.
_TOKENS_PER_COMPONENT, _FEWEST_COMPONENTS, _MOST_COMPONENTS, _MOST_OF_A_SIDE = 8, 32, 512, 0.9
# For each weight: its float32 gradient, the copies that are saved, and as much again for the activations.
_BYTES_PER_WEIGHT = 20
# In a narrow model, sparing would take most of the direction away.
_SPARED_COMPONENTS, _NARROWEST_SPARING = 128, 512
_ZERO = 1e-6
_FIRST_STEP, _WIDENING, _MOST_TRIALS, _TOLERANCE = 0.024, 2.0, 16, 1.1


class RetainSequences(NamedTuple):
    """Retained text that an edit should leave alone. In one gradient, either kind would drown the other."""

    similar: Sequence[EncodedSequence] = ()
    """Like the text to remove, but about others. The edit ignores the inputs that it gives each matrix."""
    general: Sequence[EncodedSequence] = ()
    """General knowledge. The edit avoids the outputs that its answers depend on."""


@dataclass(frozen=True)
class WeightEdit:
    """A direction in which the weights lose some text."""

    network: Any
    files: Sequence[Path]
    scale: float
    """Makes the direction as long as the weights that it changes."""

    @classmethod
    def against(
        cls, network: Any, texts: Sequence[EncodedSequence], spared: RetainSequences, layers: int | None, folder: Path
    ) -> Self:
        """With `layers`, only that many of the top layers change. The network is left as it is."""
        tokens = sum(len(text.written) for text in texts)
        components = _components(texts, min(max(tokens // _TOKENS_PER_COMPONENT, _FEWEST_COMPONENTS), _MOST_COMPONENTS))
        groups = _groups_that_fit(network, layers)
        files, squares = [folder.absolute() / f"{number}.safetensors" for number in range(len(groups))], torch.zeros(2)
        for number, (names, file) in enumerate(zip(groups, files, strict=True), 1):
            inputs = _sparing(network, spared.similar, names, of_inputs=True)
            outputs = _sparing(network, spared.general, names, of_inputs=False)
            squares += _save_direction(network, _gradient(network, texts, names), components, inputs, outputs, file)
            progress.advance("Parts of the edit", number, len(groups))
        of_weights, of_direction = squares.sqrt().tolist()
        return cls(network, files, of_weights / of_direction if of_direction else 0.0)

    def set_step(self, step: float) -> None:
        """Always from the original weights. The step is a share of their norm."""
        _move(self.network, self.files, step * self.scale)


def smallest_step(is_enough: Callable[[float], bool]) -> tuple[float, float]:
    """Two close steps, of which the first is too small and the second enough. It bisects on a log scale."""
    low, high, step = 0.0, math.inf, _FIRST_STEP
    for _ in range(_MOST_TRIALS):
        low, high = (low, step) if is_enough(step) else (step, high)
        if high <= low * _TOLERANCE:
            break
        step = high / _WIDENING if not low else low * _WIDENING if high == math.inf else math.sqrt(low * high)
    return low, high


def whitened(gradient: Tensor, components: int) -> Tensor:
    """Shrinks each of the top singular values `S` to `min(S)² / S`: once for the inputs, and once for the outputs."""
    return _damped(gradient, _damping(gradient, components))


def _damping(gradient: Tensor, components: int) -> Tensor:
    """The top left singular vectors, each scaled by the root of the share of it that is to go."""
    count = max(min(components, int(_MOST_OF_A_SIDE * min(gradient.shape[-2:]))), 1)
    with torch.random.fork_rng([gradient.device] if gradient.is_cuda else []):
        torch.manual_seed(0)  # every process must get the same result
        left, values, _ = torch.svd_lowrank(gradient, count)
    rank = (values > _ZERO * values[..., :1]).sum(-1, keepdim=True)  # an expert may have seen only a few tokens
    least = values.gather(-1, torch.where(rank < count, rank // 2, count - 1))
    vectors: Tensor = left * (1 - (least / values).square()).nan_to_num(0).clamp(min=0).sqrt().unsqueeze(-2)
    return vectors


def _damped(matrix: Tensor, damping: Tensor) -> Tensor:
    return matrix - damping @ (damping.mT @ matrix)


def _as_linear(network: Any, name: str, matrix: Tensor) -> Tensor:
    """To outputs by inputs, or back. GPT-2's layers and some experts are stored the other way round."""
    module = network.get_submodule(name.rpartition(".")[0])
    return matrix.mT if isinstance(module, Conv1D) or getattr(module, "is_transposed", False) else matrix


def _components(texts: Sequence[EncodedSequence], wanted: int) -> int:
    return min(wanted, tree_size([text.ids for text in texts]) // 2)


def _gradient(network: Any, texts: Sequence[EncodedSequence], names: frozenset[str]) -> WeightSet:
    terms = [LossTerm([text], _total, readout=LogOdds()) for text in texts]
    return gradient_of(network, terms, partial(operator.contains, names))


def _total(scores: Sequence[TokenScores]) -> Tensor:
    return scores[0].now.sum()


def _groups_that_fit(network: Any, layers: int | None) -> list[frozenset[str]]:
    """The names of the MLP matrices or, in a model without any, of all the layers' matrices.

    Each group costs a pass over the text, so they are as few as memory allows.
    """
    depth = network.config.get_text_config().num_hidden_layers
    sizes = {
        name: weight.numel()
        for name, weight in network.named_parameters()
        if weight.ndim > 1 and (found := _LAYER.search(name)) and int(found[1]) >= depth - (layers or depth)
    }
    sizes = {name: size for name, size in sizes.items() if _MLP.search(name)} or sizes
    if not sizes:
        raise BadInputError("This model has no layers to edit. Choose another method, with --method unlikelihood.")
    most = SAFE_SHARE * own_free_bytes(network.device.type) / _BYTES_PER_WEIGHT
    names, count = list(sizes), min(math.ceil(sum(sizes.values()) / max(most, 1)), len(sizes))
    return [frozenset(names[at * len(names) // count : (at + 1) * len(names) // count]) for at in range(count)]


def _sparing(
    network: Any, texts: Sequence[EncodedSequence], names: frozenset[str], *, of_inputs: bool
) -> WeightSet | None:
    """For each matrix, the damping of the inputs or outputs that weigh most in the texts' gradient."""
    if not texts or network.config.get_text_config().hidden_size < _NARROWEST_SPARING:
        return None
    count = _components(texts, _SPARED_COMPONENTS)
    return _damping_by_matrix(network, _gradient(network, texts, names), count, of_inputs)


@on_every_rank
def _damping_by_matrix(network: Any, gradient: WeightSet, components: int, of_inputs: bool) -> WeightSet:
    matrices = ((name, _as_linear(network, name, whole(gradient.pop(name)))) for name in list(gradient))
    return weight_set((name, _damping(each.mT if of_inputs else each, components)) for name, each in matrices)


@on_every_rank
def _save_direction(
    network: Any, gradient: WeightSet, components: int, inputs: WeightSet | None, outputs: WeightSet | None, file: Path
) -> Tensor:
    """Gives the squared norms of the weights and of the direction."""
    ranks, weights = PROCESS_GROUP.get(), dict(network.named_parameters())
    tensors, squares = dict[str, Tensor](), torch.zeros(2)
    for name in list(gradient):
        start, raw = whole(weights[name].detach()), whole(gradient.pop(name))
        if ranks.rank == 0:
            direction = _as_linear(network, name, whitened(raw, components))
            direction = _damped(direction, outputs[name]) if outputs else direction
            direction = _damped(direction.mT, inputs[name]).mT if inputs else direction
            direction = _as_linear(network, name, direction).contiguous()
            squares += torch.stack([start.float().square().sum(), direction.square().sum()]).cpu()
            tensors |= {f"start/{name}": start.cpu(), f"direction/{name}": direction.bfloat16().cpu()}
    if ranks.rank == 0:
        save_tensors(file, tensors)
    ranks.gather(None)  # the file is written
    return squares


@on_every_rank
def _move(network: Any, files: Sequence[Path], factor: float) -> None:
    weights = dict(network.named_parameters())
    for file in files:
        with safe_open(file, "pt") as saved:
            for name in sorted({key.partition("/")[2] for key in saved.keys()}):  # noqa: SIM118
                start, direction = (saved.get_tensor(f"{k}/{name}").to(network.device) for k in ("start", "direction"))
                store(weights[name], torch.add(start.float(), direction, alpha=-factor))
