"""Refuse and distil: learn to answer without the forgotten tools, and keep all else by distillation.

A model tells a tool from its near twins only if it is shown the same request with each. Without that contrast it
learns to refuse the whole kind of request.
"""

from dataclasses import replace

from unteach.channels.weights.methods.tooldelete import TOOLDELETE_HARDENED
from unteach.train.losses import LossTerm, distilled


def _distil(term: LossTerm, _layer: int) -> LossTerm:
    return distilled(term)


REFUSE_AND_DISTIL = replace(
    TOOLDELETE_HARDENED,
    name="refuse-and-distil",
    retain=_distil,
    forget_weight=1,
    rate_factor=1,
    contrasts_twins=True,
    has_task_arithmetic=False,
    version="",
)
