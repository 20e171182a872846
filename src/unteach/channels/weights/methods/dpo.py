"""DPO: prefer the answer that a stranger would get to the true one."""

from unteach.channels.weights.methods.protocol import Method, Recital
from unteach.train.losses import Term, anchored_dpo


def _forget(recital: Recital) -> Term:
    assert recital.unknowing is not None
    return Term([recital.unknowing, recital.truth], anchored_dpo, needs_reference=True)


METHOD = Method("dpo", _forget, needs_question=True, teaches_declining=True)
