"""GRPO: each trajectory is pushed up or down by how it compares with the others sampled for its prompt."""

import statistics
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from unteach.core.trace import Trace
from unteach.models.renderer import Encoded, Renderer
from unteach.train.losses import LossTerm, TokenScores

KL_WEIGHT = 0.02
_CLIP = 0.2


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


def as_sampled(renderer: Renderer, trace: Trace) -> list[Encoded]:
    """Each reply's own ids, behind the prompt that it was sampled from. Tool results are only ever prompt."""
    turns = [at for at, message in enumerate(trace.messages) if message.role == "assistant"]
    prompts = [renderer.prompt(trace.prompt.followed_by(*trace.messages[:at])) for at in turns]
    return [Encoded.continuing(prompt, ids) for prompt, ids in zip(prompts, trace.token_ids, strict=True)]


def group_terms(renderer: Renderer, traces: Sequence[Trace], rewards: Sequence[float]) -> list[LossTerm]:
    return [
        LossTerm(as_sampled(renderer, trace), partial(_loss, advantage), needs_reference=True)
        for trace, advantage in zip(traces, advantages(rewards), strict=True)
    ]


def _loss(advantage: float, scores: Sequence[TokenScores]) -> Tensor:
    now = torch.cat([score.now for score in scores])
    reference = torch.cat([score.reference for score in scores if score.reference is not None])
    # Each batch is sampled afresh and used for one step, so the sampling policy is the present one.
    return grpo_loss(now, now.detach(), reference, advantage)
