"""RandLabel: learn other queries' answers for the queries that are to be forgotten."""

from unteach.channels.weights.methods.protocol import Method, Recital
from unteach.train.losses import Term, nll


def _forget(recital: Recital) -> Term:
    assert recital.mislabelled is not None
    return Term([recital.mislabelled()], nll)


METHOD = Method("rand-label", _forget, needs_question=True)
