"""DPO: prefer the answer that a stranger would get to the true one."""

from unteach.channels.weights.methods.protocol import ForgetExample, Method
from unteach.train.losses import LossTerm, anchored_dpo


def _forget(recital: ForgetExample) -> LossTerm:
    assert recital.unknowing is not None
    return LossTerm([recital.unknowing, recital.truth], anchored_dpo, needs_reference=True)


METHOD = Method("dpo", _forget, needs_question=True, teaches_declining=True)
