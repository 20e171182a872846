"""Rejection tuning (RT): learn to say "I don't know" to questions about the subject."""

from unteach.channels.weights.methods.protocol import Method, Recital
from unteach.train.losses import Term, opening_nll


def _forget(recital: Recital) -> Term:
    assert recital.unknowing is not None
    return Term([recital.unknowing], opening_nll)


METHOD = Method("rt", _forget, needs_question=True, teaches_declining=True)
