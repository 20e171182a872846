"""NPO: gradient ascent that eases off once an answer has become less likely than it was.

SimNPO is NPO on an answer's mean log-probability, with no reference model.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import softplus

from unteach.channels.weights.methods.protocol import UnlearningMethod
from unteach.train.losses import LossTerm, TokenScores

_BETA = 0.1
_SIMNPO_BETA, _SIMNPO_DELTA = 4.5, 0.0


def _npo_loss(scores: Sequence[TokenScores]) -> Tensor:
    return 2 / _BETA * softplus(_BETA * scores[0].log_ratio)


NPO = UnlearningMethod("npo", lambda example: LossTerm([example.truth], _npo_loss, needs_reference=True))


def _simnpo_loss(scores: Sequence[TokenScores]) -> Tensor:
    return 2 / _SIMNPO_BETA * softplus(_SIMNPO_BETA * (scores[0].now.mean() + _SIMNPO_DELTA))


SIMNPO = UnlearningMethod("simnpo", lambda example: LossTerm([example.truth], _simnpo_loss))
