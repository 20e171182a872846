"""Losses on token log-probabilities, GRPO's among them, and the term that joins a loss to its sequences."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from unteach.core.chat import Trace
from unteach.models.renderer import ChatRenderer, EncodedSequence
from unteach.train.readouts import LOG_PROBS, TOP_DIVERGENCE, Readout

_OPENING_TOKENS = 2
_WEAKEST_TOKENS = 3
_DPO_BETA = 0.1
KL_WEIGHT = 0.02
_CLIP = 0.2


@dataclass(frozen=True)
class TokenScores:
    """Each written token's readout, such as its log-probability: now, and under the model before training."""

    now: Tensor
    reference: Tensor | None = None

    @property
    def log_ratio(self) -> Tensor:
        assert self.reference is not None, "the term must set needs_reference"
        return self.now.sum() - self.reference.sum()


@dataclass(frozen=True)
class LossTerm:
    """One example's part in a step. A step's loss is the mean of its terms, each times its weight."""

    sequences: Sequence[EncodedSequence]
    loss: Callable[[Sequence[TokenScores]], Tensor]
    needs_reference: bool = False
    weight: float = 1.0
    readout: Readout = LOG_PROBS
    """What the loss is given of each written token."""
    teacher: Sequence[Tensor] = ()
    """For each sequence, the values of the readout's `of_teacher`. By default they are read from the reference."""

    @property
    def reference_readouts(self) -> list[Readout]:
        """What the term needs of the reference model."""
        own = [self.readout] if self.needs_reference else []
        return [*own, self.readout.of_teacher] if self.readout.of_teacher and not self.teacher else own


def token_mean(scores: Sequence[TokenScores]) -> Tensor:
    """With a divergence as the readout, this is the loss of distillation."""
    return torch.cat([score.now for score in scores]).mean()


def nll(scores: Sequence[TokenScores]) -> Tensor:
    """Mean negative log-probability of a written token."""
    return -token_mean(scores)


def opening_nll(scores: Sequence[TokenScores]) -> Tensor:
    """`nll`, plus the same over each reply's first tokens, where it settles on a tool or on words.

    In the plain mean those few tokens are drowned by the wording of the rest.
    """
    return nll(scores) + nll([TokenScores(score.now[:_OPENING_TOKENS]) for score in scores])


def weakest_nll(scores: Sequence[TokenScores]) -> Tensor:
    """`nll`, plus the same over the least likely tokens. A long trajectory goes astray at one token, anywhere in it."""
    weakest = torch.cat([score.now for score in scores]).sort().values[:_WEAKEST_TOKENS]
    return nll(scores) - weakest.mean()


def distilled(term: LossTerm) -> LossTerm:
    """The term with each token's divergence from the teacher in place of its negative log-probability."""
    return replace(term, loss=partial(_on_negated, term.loss), readout=TOP_DIVERGENCE)


def _on_negated(loss: Callable[[Sequence[TokenScores]], Tensor], scores: Sequence[TokenScores]) -> Tensor:
    return loss([TokenScores(-score.now) for score in scores])


def dpo(chosen: TokenScores, rejected: TokenScores, beta: float) -> Tensor:
    return -logsigmoid(beta * (chosen.log_ratio - rejected.log_ratio))


def anchored_dpo(scores: Sequence[TokenScores]) -> Tensor:
    """`dpo` on a chosen and a rejected reply. Alone, it can be met by spoiling the rejected one and still giving it."""
    chosen, rejected = scores
    return dpo(chosen, rejected, _DPO_BETA) + opening_nll([chosen])


def advantages(rewards: Sequence[float]) -> list[float]:
    mean, deviation = statistics.fmean(rewards), statistics.pstdev(rewards)
    return [(reward - mean) / (deviation + 1e-4) for reward in rewards]


def has_signal(rewards: Sequence[float]) -> bool:
    return len(set(rewards)) > 1


def grpo_loss(now: Tensor, sampled: Tensor, reference: Tensor, advantage: float) -> Tensor:
    """From the log-probabilities of one trajectory's tokens: now, when it was sampled, and under the reference."""
    ratio, gap = (now - sampled).exp(), reference - now
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantage)
    return (KL_WEIGHT * (gap.exp() - gap - 1) - gain).mean()


def as_sampled(renderer: ChatRenderer, trace: Trace) -> list[EncodedSequence]:
    """Each reply's own ids, behind the prompt that it was sampled from. Tool results are only ever prompt."""
    turns = [at for at, message in enumerate(trace.messages) if message.role == "assistant"]
    prompts = [renderer.prompt(trace.prompt.followed_by(*trace.messages[:at])) for at in turns]
    return [EncodedSequence.continuing(prompt, ids) for prompt, ids in zip(prompts, trace.token_ids, strict=True)]


def group_terms(renderer: ChatRenderer, traces: Sequence[Trace], rewards: Sequence[float]) -> list[LossTerm]:
    return [
        LossTerm(as_sampled(renderer, trace), partial(_loss, advantage), needs_reference=True)
        for trace, advantage in zip(traces, advantages(rewards), strict=True)
    ]


def _loss(advantage: float, scores: Sequence[TokenScores]) -> Tensor:
    now = torch.cat([score.now for score in scores])
    reference = torch.cat([score.reference for score in scores if score.reference is not None])
    # Each batch is sampled afresh and used for one step, so the sampling policy is the present one.
    return grpo_loss(now, now.detach(), reference, advantage)
