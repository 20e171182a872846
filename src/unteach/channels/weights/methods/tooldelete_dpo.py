"""ToolDelete-DPO: prefer the tool-free answer for forgotten tools, and the recorded call for the rest."""

from dataclasses import replace

from unteach.channels.weights.methods import dpo
from unteach.channels.weights.methods.protocol import ForgetExample
from unteach.train.losses import LossTerm, anchored_dpo


def _retain_call(recital: ForgetExample) -> LossTerm:
    assert recital.unknowing is not None
    return LossTerm([recital.truth, recital.unknowing], anchored_dpo, needs_reference=True)


METHOD = replace(dpo.METHOD, name="tooldelete-dpo", has_task_arithmetic=True, retain_call=_retain_call)
