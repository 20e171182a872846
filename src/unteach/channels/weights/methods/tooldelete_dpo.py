"""ToolDelete-DPO: prefer the tool-free answer for forgotten tools, and the recorded call for the rest."""

from collections.abc import Sequence

from unteach.channels.weights.methods.protocol import Contrast, Method
from unteach.models.renderer import Encoded
from unteach.train.losses import Term, anchored_dpo, opening_nll


def _forget(contrast: Contrast) -> Term:
    return Term([contrast.tool_free, contrast.call], anchored_dpo, needs_reference=True)


def _retain(example: Sequence[Encoded], contrast: Contrast | None) -> Term:
    return (
        Term([contrast.call, contrast.tool_free], anchored_dpo, needs_reference=True)
        if contrast
        else Term(example, opening_nll)
    )


METHOD = Method(name="tooldelete-dpo", forget=_forget, retain=_retain, contrasts_retained=True)
