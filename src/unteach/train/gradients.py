"""A step's gradient. Each process makes its passes; the leader alone turns their scores into losses."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unteach.models.placing import recomputing
from unteach.models.ranks.process_group import TEAM, RankContext, deal
from unteach.models.renderer import Encoded
from unteach.train.footprint import activations_fit
from unteach.train.losses import LossTerm, TokenScores
from unteach.train.scoring import log_probs, passes
from unteach.train.tuning import Tuning

_FILLER = Encoded((0, 0), (1,))

Slopes = list[Tensor]
"""The loss's gradient with respect to each sequence's scores."""


class _Pass(NamedTuple):
    sequences: list[Encoded]
    layer: int | None


def accumulate(network: Any, tuning: Tuning, terms: Sequence[LossTerm]) -> float:
    """Adds the gradient of the terms' mean loss to the weights, in as many passes as they need, and gives that loss."""
    if tuning.can_look_back:
        tuning.score_references(terms)
    team, losses = TEAM.get(), list[float]()
    rounds = list(_rounds(network, terms, team.size))
    waiting = iter(rounds)

    def slopes_of(scored: list[list[Tensor]]) -> list[Slopes]:
        leaves = [[each.to(network.device).requires_grad_() for each in part] for part in scored]
        scores = itertools.chain(*leaves)
        parts = [term.weight * term.loss(_scores(term, scores, tuning)) for term in itertools.chain(*next(waiting))]
        loss = torch.stack(parts).sum() / len(terms)
        torch.autograd.backward(loss)
        losses.append(loss.item())
        return [[torch.zeros_like(each) if each.grad is None else each.grad for each in part] for part in leaves]

    shares = [
        [_Pass([s for term in each[rank] for s in term.sequences], each[0][0].layer) for each in rounds]
        for rank in range(team.size)
    ]
    team.run(network, partial(_learn, tuning.always_recomputes), shares, slopes_of=slopes_of)
    return sum(losses)


def _rounds(network: Any, terms: Sequence[LossTerm], size: int) -> Iterator[Sequence[Sequence[LossTerm]]]:
    """In a round each process has the terms of one pass, or none."""
    for layer in dict.fromkeys(term.layer for term in terms):
        alike = [term for term in terms if term.layer == layer]
        hands = [[alike[at] for at in hand] for hand in deal([min(s.ids for s in t.sequences) for t in alike], size)]
        cut = [[[hand[at] for at in group] for group in passes(network, [t.sequences for t in hand])] for hand in hands]
        yield from itertools.zip_longest(*sorted(cut, key=len, reverse=True), fillvalue=())


def _learn(
    always_recomputes: bool,
    seat: RankContext,
    share: Sequence[_Pass],
    slopes_of: Callable[[list[list[Tensor]]], list[Slopes]] | None = None,
) -> None:
    network = seat.network
    for sequences, layer in share:
        scored = []
        if sequences or seat.is_sharded:
            keeps = not always_recomputes and activations_fit(network, sequences)
            with nullcontext() if keeps else recomputing(network):
                scored = log_probs(network, sequences or [_FILLER], layer)
        slopes = seat.exchange([each.detach() for each in scored[: len(sequences)]], slopes_of)
        if scored:
            torch.autograd.backward(scored, [s.to(network.device) for s in slopes] or [torch.zeros_like(scored[0])])
    seat.hand_in_gradients()


def _scores(term: LossTerm, scored: Iterator[Tensor], tuning: Tuning) -> list[TokenScores]:
    return [
        TokenScores(next(scored), tuning.reference(sequence, term.layer) if term.needs_reference else None)
        for sequence in term.sequences
    ]
