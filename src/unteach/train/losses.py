"""Losses on token log-probabilities, and the term that joins a loss to its sequences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from unteach.models.renderer import Encoded

_OPENING_TOKENS = 2
_WEAKEST_TOKENS = 3
_DPO_BETA = 0.1


@dataclass(frozen=True)
class TokenScores:
    """The log-probability of each written token: now, and under the model as it was before training."""

    now: Tensor
    reference: Tensor | None = None

    @property
    def log_ratio(self) -> Tensor:
        assert self.reference is not None, "the term must set needs_reference"
        return self.now.sum() - self.reference.sum()


@dataclass(frozen=True)
class LossTerm:
    """One example's part in a step. A step's loss is the mean of its terms, each times its weight."""

    sequences: Sequence[Encoded]
    loss: Callable[[Sequence[TokenScores]], Tensor]
    needs_reference: bool = False
    weight: float = 1.0
    layer: int | None = None
    """Gives the loss this layer's activations, in place of log-probabilities."""


def nll(scores: Sequence[TokenScores]) -> Tensor:
    """Mean negative log-probability of a written token."""
    return -torch.cat([score.now for score in scores]).mean()


def opening_nll(scores: Sequence[TokenScores]) -> Tensor:
    """`nll`, plus the same over each reply's first tokens, where it settles on a tool or on words.

    In the plain mean those few tokens are drowned by the wording of the rest.
    """
    return nll(scores) + nll([TokenScores(score.now[:_OPENING_TOKENS]) for score in scores])


def weakest_nll(scores: Sequence[TokenScores]) -> Tensor:
    """`nll`, plus the same over the least likely tokens. A long trajectory goes astray at one token, anywhere in it."""
    weakest = torch.cat([score.now for score in scores]).sort().values[:_WEAKEST_TOKENS]
    return nll(scores) - weakest.mean()


def dpo(chosen: TokenScores, rejected: TokenScores, beta: float) -> Tensor:
    return -logsigmoid(beta * (chosen.log_ratio - rejected.log_ratio))


def anchored_dpo(scores: Sequence[TokenScores]) -> Tensor:
    """`dpo` on a chosen and a rejected reply. Alone, it can be met by spoiling the rejected one and still giving it."""
    chosen, rejected = scores
    return dpo(chosen, rejected, _DPO_BETA) + opening_nll([chosen])
