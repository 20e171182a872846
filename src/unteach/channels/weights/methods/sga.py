"""SGA (Barbulescu and Triantafillou, 2024): gradient ascent on only the examples that are still known by heart.

TAU, from the same paper, then subtracts the task vector of a fine-tune on what is to be forgotten.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from unteach.channels.weights.methods import gradient
from unteach.channels.weights.methods.protocol import MethodRun
from unteach.core.history import TrainingHistory
from unteach.models.weights import assign, snapshot
from unteach.train.loop import fine_tune, with_check
from unteach.train.losses import LossTerm, TokenScores, nll

_MEMORISED_SHARE = 1 / 3
_STEPS, _MOST_EXAMPLES = 16, 128
_SCALES = (1.0, 0.5, 0.25)


def _loss(scores: Sequence[TokenScores]) -> Tensor:
    """A token is known if it is likelier than all others together."""
    known = (scores[0].now.detach() > math.log(0.5)).float().mean()
    weight = 1.0 if known > _MEMORISED_SHARE else 0.0
    return -weight * nll(scores)


SGA = replace(gradient.ASCENT, name="sga", forget=lambda example: LossTerm([example.truth], _loss))


def _train_tau(run: MethodRun) -> TrainingHistory:
    """Takes the largest scale that does better than SGA alone, within the budget."""
    history = run.train()
    start = snapshot(run.network)
    tuned = fine_tune(run.network, run.some_truths(_MOST_EXAMPLES), _STEPS, run.training, run.seed)
    longer = history.model_copy(update={"losses": history.losses + tuned.losses})
    relearnt = snapshot(run.network)
    for scale in _SCALES:
        assign(run.network, (1 + scale, start), (-scale, relearnt))
        tried = with_check(longer, run.spec.check(), len(longer.losses), min_steps=run.spec.min_steps)
        if tried.best_step == len(longer.losses) > len(history.losses):
            return tried
    assign(run.network, (1, start))
    return history


TAU = replace(SGA, name="tau", train=_train_tau)
