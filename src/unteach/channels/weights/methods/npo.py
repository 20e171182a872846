"""NPO: gradient ascent that eases off once an answer has become less likely than it was."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import softplus

from unteach.channels.weights.methods.protocol import SubjectMethod
from unteach.train.losses import Scores, Term

_BETA = 0.1


def _loss(scores: Sequence[Scores]) -> Tensor:
    return 2 / _BETA * softplus(_BETA * scores[0].log_ratio)


# The loss is of a sum over tokens and the retained one of a mean. Unweighted, it would be some thirty times as steep.
METHOD = SubjectMethod("npo", lambda recital: Term([recital.truth], _loss, needs_reference=True, weight=_BETA))
