"""NPO: gradient ascent that eases off once an answer has become less likely than it was."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import softplus

from unteach.channels.weights.methods.protocol import Method
from unteach.train.losses import LossTerm, TokenScores

_BETA = 0.1


def _loss(scores: Sequence[TokenScores]) -> Tensor:
    return 2 / _BETA * softplus(_BETA * scores[0].log_ratio)


METHOD = Method("npo", lambda recital: LossTerm([recital.truth], _loss, needs_reference=True))
