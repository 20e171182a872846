"""GradAscent lowers the log-probability of what is to be forgotten. GradDiff also raises that of what is retained."""

from unteach.channels.weights.methods.protocol import Method, Recital
from unteach.train.losses import Term, nll


def _forget(recital: Recital) -> Term:
    return Term([recital.truth], lambda scores: -nll(scores))


ASCENT = Method("grad-ascent", _forget, retain=lambda _term, _layer: None)
DIFFERENCE = Method("grad-diff", _forget)
