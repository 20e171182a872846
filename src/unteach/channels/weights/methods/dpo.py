"""DPO: prefer a refusal to the true answer."""

from unteach.channels.weights.methods.protocol import ForgetExample, UnlearningMethod
from unteach.train.losses import LossTerm, anchored_dpo


def _forget(example: ForgetExample) -> LossTerm:
    assert example.refusal is not None
    return LossTerm([example.refusal, example.truth], anchored_dpo, needs_reference=True)


DPO = UnlearningMethod("dpo", _forget, needs_question=True, teaches_refusal=True)
