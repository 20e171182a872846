"""GradAscent lowers the log-probability of what is to be forgotten. GradDiff also raises that of what is retained."""

from unteach.channels.weights.methods.protocol import ForgetExample, Method
from unteach.train.losses import LossTerm, nll


def _forget(recital: ForgetExample) -> LossTerm:
    return LossTerm([recital.truth], lambda scores: -nll(scores))


ASCENT = Method("grad-ascent", _forget, retain=lambda _term, _layer: None)
DIFFERENCE = Method("grad-diff", _forget)
