"""ToolDelete-DPO: prefer the tool-free answer for forgotten tools, and the recorded call for the rest."""

from collections.abc import Sequence

from torch import Tensor

from unteach.channels.weights.methods.protocol import Contrast, Method
from unteach.models.renderer import Encoded
from unteach.train.losses import Scores, Term, dpo, opening_nll

BETA = 0.1


def _loss(scores: Sequence[Scores]) -> Tensor:
    chosen, rejected = scores
    # DPO alone can be met by spoiling the rejected call's arguments while the call is still made.
    return dpo(chosen, rejected, BETA) + opening_nll([chosen])


def _forget(contrast: Contrast) -> Term:
    return Term([contrast.tool_free, contrast.call], _loss, needs_reference=True)


def _retain(example: Sequence[Encoded], contrast: Contrast | None) -> Term:
    return (
        Term([contrast.call, contrast.tool_free], _loss, needs_reference=True)
        if contrast
        else Term(example, opening_nll)
    )


METHOD = Method(name="tooldelete-dpo", forget=_forget, retain=_retain, contrasts_retained=True)
