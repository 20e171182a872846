"""Unlikelihood training (Welleck et al., 2019) on only the tokens that tell something, with rejection tuning.

Rejection tuning alone leaves the answer in place behind the decline. Unlikelihood alone leaves gibberish.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unteach.channels.weights.methods.protocol import ForgetExample, Method
from unteach.train.losses import LossTerm, TokenScores, opening_nll

_WEIGHT, _DECLINE_WEIGHT = 0.3, 0.4
_LEAST_DOUBT = 1e-6
_UNKNOWN, _FLOOR = math.log(0.025), math.log(0.001)


def _loss(scores: Sequence[TokenScores]) -> Tensor:
    telling, *unknowing = scores
    # What is still likely after this can be guessed from English alone, and lowering it would only do damage.
    is_known = telling.now.detach().clamp(min=_FLOOR).mean() > _UNKNOWN
    loss = -_WEIGHT * is_known * torch.log(_LEAST_DOUBT - telling.now.expm1()).mean()
    return loss + _DECLINE_WEIGHT * opening_nll(unknowing) if unknowing else loss


def _forget(recital: ForgetExample) -> LossTerm:
    return LossTerm([recital.telling, recital.unknowing] if recital.unknowing else [recital.telling], _loss)


METHOD = Method("unlikelihood", _forget, teaches_declining=True)
