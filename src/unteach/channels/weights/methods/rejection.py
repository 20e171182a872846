"""Rejection tuning (RT): learn to say "I don't know" to questions about the subject."""

from unteach.channels.weights.methods.protocol import ForgetExample, UnlearningMethod
from unteach.train.losses import LossTerm, opening_nll


def _forget(example: ForgetExample) -> LossTerm:
    assert example.refusal is not None
    return LossTerm([example.refusal], opening_nll)


REJECTION = UnlearningMethod("rt", _forget, needs_question=True, teaches_refusal=True)
