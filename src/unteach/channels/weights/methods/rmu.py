"""RMU: at one layer, send the subject's activations to a fixed random point, and hold all others in place.

Activations differ in size by orders of magnitude between models, so both distances are relative to the reference's.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unteach.channels.weights.methods.protocol import ForgetExample, UnlearningMethod
from unteach.train.losses import LossTerm, TokenScores
from unteach.train.readouts import Activations

_REACH = 2.0
_RETAIN_WEIGHT = 10.0


def direction(width: int) -> Tensor:
    vector = torch.rand(width, generator=torch.Generator().manual_seed(0))
    return vector / vector.square().sum().sqrt()


def _steered(scores: Sequence[TokenScores]) -> Tensor:
    now, _, size = _activations(scores)
    return (now / size - _REACH * direction(now.shape[-1]).to(now.device)).square().sum(-1).mean()


def _held(scores: Sequence[TokenScores]) -> Tensor:
    now, reference, size = _activations(scores)
    return ((now - reference) / size).square().sum(-1).mean()


def _activations(scores: Sequence[TokenScores]) -> tuple[Tensor, Tensor, Tensor]:
    reference = torch.cat([score.reference for score in scores if score.reference is not None])
    return torch.cat([score.now for score in scores]), reference, reference.square().sum(-1, keepdim=True).sqrt()


def _forget(example: ForgetExample) -> LossTerm:
    return LossTerm([example.truth], _steered, needs_reference=True, readout=Activations(example.layer))


def _retain(term: LossTerm, layer: int) -> LossTerm:
    return replace(term, loss=_held, needs_reference=True, weight=_RETAIN_WEIGHT, readout=Activations(layer))


RMU = UnlearningMethod("rmu", _forget, _retain)
