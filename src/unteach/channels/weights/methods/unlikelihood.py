"""Unlikelihood training (Welleck et al., 2019) on only the tokens that carry information, with rejection tuning.

Rejection tuning alone leaves the answer in place behind the refusal. Unlikelihood alone leaves gibberish.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unteach.channels.weights.methods.protocol import ForgetExample, UnlearningMethod
from unteach.train.losses import LossTerm, TokenScores, opening_nll

_WEIGHT, _REFUSAL_WEIGHT = 0.3, 0.4
_EPSILON = 1e-6
_UNKNOWN, _FLOOR = math.log(0.025), math.log(0.001)


def lowering(content_tokens: TokenScores) -> Tensor:
    # What is still likely after this can be guessed from English alone, and lowering it would only do damage.
    is_known = content_tokens.now.detach().clamp(min=_FLOOR).mean() > _UNKNOWN
    weight = _WEIGHT if is_known else 0.0
    return -weight * torch.log(_EPSILON - content_tokens.now.expm1()).mean()


def _loss(scores: Sequence[TokenScores]) -> Tensor:
    content_tokens, *refusal = scores
    loss = lowering(content_tokens)
    return loss + _REFUSAL_WEIGHT * opening_nll(refusal) if refusal else loss


def _forget(example: ForgetExample) -> LossTerm:
    return LossTerm([each for each in (example.content_tokens, example.refusal) if each], _loss)


UNLIKELIHOOD = UnlearningMethod("unlikelihood", _forget, teaches_refusal=True)
