"""ToolDelete-SFT: learn the tool-free answer for forgotten tools, and the recorded one for the rest."""

from unteach.channels.weights.methods.protocol import Method
from unteach.train.losses import Term, opening_nll

METHOD = Method(
    name="tooldelete-sft",
    forget=lambda contrast: Term([contrast.tool_free], opening_nll),
    retain=lambda example, _: Term(example, opening_nll),
)
