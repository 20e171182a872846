"""GradAscent lowers the log-probability of what is to be forgotten. GradDiff also raises that of what is retained.

SOUL-GradDiff (Jia et al., 2024) is GradDiff under the Sophia optimiser.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from unteach.channels.weights.methods.protocol import ForgetExample, UnlearningMethod
from unteach.train.losses import LossTerm, nll

_MOMENTUM, _CURVATURE, _RHO, _TOKENS = 0.965, 0.99, 0.04, 5120


def _forget(example: ForgetExample) -> LossTerm:
    return LossTerm([example.truth], lambda scores: -nll(scores))


ASCENT = UnlearningMethod("grad-ascent", _forget, retain=lambda _term, _layer: None)
DIFFERENCE = UnlearningMethod("grad-diff", _forget)


class SophiaOptimizer(torch.optim.Optimizer):
    """An optimiser that divides each step by an estimate of the curvature, and clips it."""

    def __init__(self, weights: Iterable[Tensor], rate: float) -> None:
        super().__init__(weights, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight]
                state.update(state or {"m": torch.zeros_like(weight), "h": torch.zeros_like(weight)})
                m, h = state["m"].lerp_(weight.grad, 1 - _MOMENTUM), state["h"].lerp_(weight.grad**2, 1 - _CURVATURE)
                weight.sub_((m / (_RHO * _TOKENS * h + 1e-15)).clamp_(-1, 1), alpha=group["lr"])


SOUL = replace(
    DIFFERENCE,
    name="soul-grad-diff",
    train=lambda run: replace(run, spec=replace(run.spec, optimizer=SophiaOptimizer)).train(),
)
