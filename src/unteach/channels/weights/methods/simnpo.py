"""SimNPO: NPO on an answer's mean log-probability, with no reference model."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import softplus

from unteach.channels.weights.methods.protocol import Method
from unteach.train.losses import LossTerm, TokenScores

_BETA, _DELTA = 4.5, 0.0


def _loss(scores: Sequence[TokenScores]) -> Tensor:
    return 2 / _BETA * softplus(_BETA * (scores[0].now.mean() + _DELTA))


METHOD = Method("simnpo", lambda recital: LossTerm([recital.truth], _loss))
