"""ToolDelete-SFT on requests that press for a tool as well as on plain ones, which also unlearns the tool's name.

Declining alone leaves the name in place behind the decline, where brief relearning finds it.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unteach.channels.weights.methods import tooldelete_sft
from unteach.channels.weights.methods.protocol import Recital
from unteach.train.losses import Scores, Term, opening_nll

_WEIGHT, _GUESSES = 0.03, 5


def _loss(scores: Sequence[Scores]) -> Tensor:
    declining, call, *guesses = scores
    shared = len(guesses[0].now) - 1
    # Retained calls open with the same tokens, so only the name is lowered.
    likelihood = call.now[:shared].sum().detach() + call.now[shared:].sum()
    # A call that is far less likely than a guess gives its tool away too.
    by_chance = torch.stack([guess.now[-1] for guess in guesses]).median().detach()
    return opening_nll([declining]) + _WEIGHT * (likelihood - by_chance).relu()


def _forget(recital: Recital) -> Term:
    assert recital.unknowing is not None and recital.guess is not None
    return Term([recital.unknowing, recital.telling, *(recital.guess() for _ in range(_GUESSES))], _loss)


METHOD = replace(tooldelete_sft.METHOD, name="tooldelete-hardened", forget=_forget, rehearses_attacks=True)
