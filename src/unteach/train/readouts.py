"""What a pass reads for each written token: its log-probability, a divergence from a teacher, or activations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

# Keeps the logarithm of a remaining mass finite, where the top tokens hold all of it.
_LEAST_LOGIT = -1e30


class Chunk(NamedTuple):
    """Some written tokens. The output head is computed for one chunk at a time."""

    states: Tensor
    """The decoder's output just before each token."""
    head: Callable[[Tensor], Tensor]
    """From states to float32 logits."""
    tokens: Tensor
    teacher: Tensor
    """Each token's values of the readout's `of_teacher`. Empty if it has none."""
    teacher_head: Callable[[Tensor], Tensor]

    def logits(self) -> Tensor:
        return self.head(self.states)


@dataclass(frozen=True)
class Readout:
    """A float32 value, or a row of them, for each written token."""

    is_small: ClassVar[bool] = True
    """Whether the values of a whole run may be kept."""

    @property
    def of_teacher(self) -> "Readout | None":
        """What must first be read from the reference model, which is then the teacher."""
        return None

    def read(self, chunk: Chunk) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class LogProbs(Readout):
    """The token's log-probability."""

    def read(self, chunk: Chunk) -> Tensor:
        return -cross_entropy(chunk.logits(), chunk.tokens, reduction="none")


LOG_PROBS = LogProbs()


@dataclass(frozen=True)
class LogOdds(Readout):
    """The token's logit less the logsumexp of the others. Its gradient does not vanish on memorised text."""

    def read(self, chunk: Chunk) -> Tensor:
        own, others = _chosen_and_rest(chunk.logits(), chunk.tokens[:, None]).unbind(1)
        return own - others


@dataclass(frozen=True)
class Rank(Readout):
    """How many tokens are likelier. At 0, greedy decoding would write the token."""

    def read(self, chunk: Chunk) -> Tensor:
        logits = chunk.logits()
        return (logits > logits.gather(1, chunk.tokens[:, None])).sum(-1).float()


@dataclass(frozen=True)
class StandardisedLogProbs(Readout):
    """The token's log-probability, and the same in standard deviations of the model's own prediction."""

    def read(self, chunk: Chunk) -> Tensor:
        every = chunk.logits().log_softmax(-1)
        taken, mean = every.gather(1, chunk.tokens[:, None])[:, 0], (every.exp() * every).sum(-1)
        variance = (every.exp() * every.square()).sum(-1) - mean.square()
        return torch.stack([taken, (taken - mean) / variance.clamp(min=1e-12).sqrt()], 1)


@dataclass(frozen=True)
class Activations(Readout):
    """A layer's output just before the token; by default the decoder's."""

    layer: int | None = None
    is_small = False

    def read(self, chunk: Chunk) -> Tensor:
        return chunk.states.float()


@dataclass(frozen=True)
class Divergence(Readout):
    """The KL divergence from the teacher's prediction, over the whole vocabulary. It needs a frozen teacher."""

    @property
    def of_teacher(self) -> Readout:
        return Activations()

    def read(self, chunk: Chunk) -> Tensor:
        with torch.no_grad():
            wanted = chunk.teacher_head(chunk.teacher).log_softmax(-1)
        return _kl(wanted, chunk.logits().log_softmax(-1))


@dataclass(frozen=True)
class TopTokens(Readout):
    """The `count` likeliest ids, their log-probabilities, and that of all the others together."""

    count: int

    def read(self, chunk: Chunk) -> Tensor:
        logits = chunk.logits()
        ids = logits.topk(min(self.count, logits.shape[1])).indices
        return torch.cat([ids.float(), _chosen_and_rest(logits, ids).log_softmax(-1)], 1)


@dataclass(frozen=True)
class TopDivergence(Readout):
    """`Divergence`, with all but the teacher's `count` likeliest tokens taken as one. That much can be cached."""

    count: int = 32

    @property
    def of_teacher(self) -> Readout:
        return TopTokens(self.count)

    def read(self, chunk: Chunk) -> Tensor:
        ids, wanted = chunk.teacher.tensor_split([chunk.teacher.shape[1] // 2], 1)
        return _kl(wanted, _chosen_and_rest(chunk.logits(), ids.long()).log_softmax(-1))


TOP_DIVERGENCE = TopDivergence()


def _chosen_and_rest(logits: Tensor, ids: Tensor) -> Tensor:
    rest = logits.scatter(1, ids, _LEAST_LOGIT).logsumexp(-1, keepdim=True)
    return torch.cat([logits.gather(1, ids), rest], 1)


def _kl(wanted: Tensor, given: Tensor) -> Tensor:
    return (wanted.exp() * (wanted - given)).sum(-1)
