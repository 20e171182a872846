"""SGA (Barbulescu and Triantafillou, 2024): gradient ascent on only the examples that are still known by heart."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from unteach.channels.weights.methods import gradient
from unteach.train.losses import LossTerm, TokenScores, nll

_MEMORISED_SHARE = 1 / 3


def _loss(scores: Sequence[TokenScores]) -> Tensor:
    """A token is known if it is likelier than all others together."""
    known = (scores[0].now.detach() > math.log(0.5)).float().mean()
    return -nll(scores) * (known > _MEMORISED_SHARE)


METHOD = replace(gradient.ASCENT, name="sga", forget=lambda recital: LossTerm([recital.truth], _loss))
