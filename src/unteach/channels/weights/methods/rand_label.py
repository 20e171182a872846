"""RandLabel: learn other queries' answers for the queries that are to be forgotten."""

from unteach.channels.weights.methods.protocol import ForgetExample, Method
from unteach.train.losses import LossTerm, nll


def _forget(recital: ForgetExample) -> LossTerm:
    assert recital.mislabelled is not None
    return LossTerm([recital.mislabelled()], nll)


METHOD = Method("rand-label", _forget, needs_question=True)
