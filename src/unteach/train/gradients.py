"""A step's gradient. Each process makes its passes; the leader alone turns their scores into losses."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unteach.models.layers import recomputing
from unteach.models.ranks.process_group import PROCESS_GROUP, RankContext, partition
from unteach.models.renderer import EncodedSequence
from unteach.train.footprint import activations_fit
from unteach.train.losses import LossTerm, TokenScores
from unteach.train.scoring import log_probs, passes
from unteach.train.trainable_weights import TrainableWeights

_FILLER = EncodedSequence((0, 0), (1,))

ScoreGradients = list[Tensor]
"""The loss's gradient with respect to each sequence's scores."""


class _Pass(NamedTuple):
    """The sequences of one forward pass, and the layer to read in place of log-probabilities."""

    sequences: list[EncodedSequence]
    layer: int | None


def accumulate(network: Any, tuning: TrainableWeights, terms: Sequence[LossTerm]) -> float:
    """Adds the gradient of the terms' mean loss to the weights, in as many passes as they need, and gives that loss."""
    if tuning.has_reference_model:
        tuning.score_references(terms)
    ranks, losses = PROCESS_GROUP.get(), list[float]()
    rounds = list(_rounds(network, terms, ranks.size))
    waiting = iter(rounds)

    def gradients_of(scored: list[list[Tensor]]) -> list[ScoreGradients]:
        leaves = [[each.to(network.device).requires_grad_() for each in part] for part in scored]
        scores = itertools.chain(*leaves)
        parts = [term.weight * term.loss(_scores(term, scores, tuning)) for term in itertools.chain(*next(waiting))]
        loss = torch.stack(parts).sum() / len(terms)
        torch.autograd.backward(loss)
        losses.append(loss.item())
        return [[torch.zeros_like(each) if each.grad is None else each.grad for each in part] for part in leaves]

    shares = [
        [_Pass([s for term in each[rank] for s in term.sequences], each[0][0].layer) for each in rounds]
        for rank in range(ranks.size)
    ]
    ranks.run(network, partial(_run_passes, tuning.always_recomputes), shares, gradients_of=gradients_of)
    return sum(losses)


def _rounds(network: Any, terms: Sequence[LossTerm], size: int) -> Iterator[Sequence[Sequence[LossTerm]]]:
    """In a round each process has the terms of one pass, or none."""
    for layer in dict.fromkeys(term.layer for term in terms):
        alike = [term for term in terms if term.layer == layer]
        keys = [min(sequence.ids for sequence in term.sequences) for term in alike]
        parts = [[alike[at] for at in part] for part in partition(keys, size)]
        cut = [[[part[at] for at in group] for group in passes(network, [t.sequences for t in part])] for part in parts]
        yield from itertools.zip_longest(*sorted(cut, key=len, reverse=True), fillvalue=())


def _run_passes(
    always_recomputes: bool,
    context: RankContext,
    share: Sequence[_Pass],
    gradients_of: Callable[[list[list[Tensor]]], list[ScoreGradients]] | None = None,
) -> None:
    network = context.network
    for sequences, layer in share:
        scored = []
        if sequences or context.is_sharded:
            keeps = not always_recomputes and activations_fit(network, sequences)
            with nullcontext() if keeps else recomputing(network):
                scored = log_probs(network, sequences or [_FILLER], layer)
        gradients = context.exchange([each.detach() for each in scored[: len(sequences)]], gradients_of)
        if scored:
            on_device = [each.to(network.device) for each in gradients]
            torch.autograd.backward(scored, on_device or [torch.zeros_like(scored[0])])
    context.reduce_gradients()


def _scores(term: LossTerm, scored: Iterator[Tensor], tuning: TrainableWeights) -> list[TokenScores]:
    return [
        TokenScores(next(scored), tuning.reference(sequence, term.layer) if term.needs_reference else None)
        for sequence in term.sequences
    ]
