"""Rejection tuning (RT): learn to say "I don't know" to questions about the subject."""

from unteach.channels.weights.methods.protocol import ForgetExample, Method
from unteach.train.losses import LossTerm, opening_nll


def _forget(recital: ForgetExample) -> LossTerm:
    assert recital.unknowing is not None
    return LossTerm([recital.unknowing], opening_nll)


METHOD = Method("rt", _forget, needs_question=True, teaches_declining=True)
