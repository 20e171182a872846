"""A step's gradient. Each process computes the losses of its own share, and DDP or FSDP combines the gradients."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from unteach.models.capacity import retried_smaller
from unteach.models.layers import recomputing
from unteach.models.ranks.process_group import PROCESS_GROUP, on_every_rank
from unteach.models.ranks.sharding import head_gathered
from unteach.models.renderer import EncodedSequence
from unteach.models.weights import WeightSet, weight_set
from unteach.train.footprint import activations_fit
from unteach.train.losses import LossTerm, TokenScores, nll
from unteach.train.references import ReferenceScoreCache
from unteach.train.scoring import ReadoutRequest, as_a_pass, passes, read

# It reaches every layer and adds nothing, so that all processes have gradients of the same weights to combine.
_FILLER = LossTerm([EncodedSequence((0, 0), (1,))], nll, weight=0)

# DDP would exchange buffers in a step's first pass, and a process that starts again would then be out of step.
_NO_BUFFER_SYNC: dict[str, Any] = {
    "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers": False
}


def own_share(terms: Sequence[LossTerm]) -> list[LossTerm]:
    keys = [min(sequence.ids for sequence in term.sequences) for term in terms]
    return [terms[index] for index in PROCESS_GROUP.get().own_share(keys)]


class Backpropagation:
    """Computes gradients for the weights that ask for one. Make it and call it on every rank."""

    def __init__(self, network: Any, references: ReferenceScoreCache, *, always_recomputes: bool = False) -> None:
        self._network, self._references, self._always_recomputes = network, references, always_recomputes
        self._ranks, self._ddp = PROCESS_GROUP.get(), None
        if self._ranks.size > 1 and not self._ranks.is_sharded:  # the copies are equal already
            self._ddp = DistributedDataParallel(network, init_sync=False, **_NO_BUFFER_SYNC)

    def __call__(self, terms: Sequence[LossTerm]) -> Tensor:
        """Sets the gradient of the terms' mean loss, in as many passes as they need, and gives that loss."""
        network, ranks, references, share = self._network, self._ranks, self._references, own_share(terms)
        if references.has_model:
            references.compute(terms, share)
        scale = ranks.size / len(terms)  # DDP and FSDP take the mean over the processes

        def own_passes() -> Tensor:
            network.zero_grad()
            groups = [[share[at] for at in group] for group in passes(network, [term.sequences for term in share])]
            if ranks.is_sharded:  # each pass needs every process
                idle = max(ranks.gather(len(groups))) - len(groups)
                groups = [[*group, _FILLER] for group in groups] + [[_FILLER]] * idle
            return sum((self._backward(group, scale) for group in groups), torch.zeros((), device=network.device))

        with (
            nullcontext() if references.network is network else head_gathered(references.network),
            self._ddp.no_sync() if self._ddp else nullcontext(),
        ):
            loss = retried_smaller(network, own_passes)
        # The copies meet in an empty pass, so that each was free to start again if it ran out of memory.
        if self._ddp:
            trained = [weight for weight in network.parameters() if weight.requires_grad]
            nothing = as_a_pass(network, lambda: torch.stack([each[:0].sum() for each in trained]).sum(), self._ddp)
            torch.autograd.backward(nothing)
        return ranks.total(loss) / ranks.size

    def _backward(self, terms: Sequence[LossTerm], scale: float) -> Tensor:
        network = self._network
        keeps = not self._always_recomputes and activations_fit(network, [s for term in terms for s in term.sequences])
        with nullcontext() if keeps else recomputing(network):
            loss = scale * as_a_pass(network, partial(self._loss, terms), self._ddp)
        torch.autograd.backward(loss)
        return loss.detach()

    def _loss(self, terms: Sequence[LossTerm]) -> Tensor:
        reference = self._references.of

        def teacher(term: LossTerm, at: int) -> Tensor | None:
            if term.teacher:
                return term.teacher[at]
            return reference(term.sequences[at], taught) if (taught := term.readout.of_teacher) else None

        readings = [
            ReadoutRequest(each, t.readout, teacher(t, at)) for t in terms for at, each in enumerate(t.sequences)
        ]
        values = iter(read(self._network, readings, self._references.network))

        def scores(term: LossTerm, sequence: EncodedSequence) -> TokenScores:
            return TokenScores(next(values), reference(sequence, term.readout) if term.needs_reference else None)

        return torch.stack([t.weight * t.loss([scores(t, each) for each in t.sequences]) for t in terms]).sum()


@on_every_rank
def gradient_of(
    network: Any, terms: Sequence[LossTerm], chosen: Callable[[str], bool] = bool, reference: Any = None
) -> WeightSet:
    """The float32 gradient of the terms' mean loss, for the weights whose names are chosen; by default all.

    A divergence needs a frozen `reference` as its teacher.
    """
    if reference is None and any(term.readout.of_teacher and not term.teacher for term in terms):
        raise ValueError("gradient_of needs a reference for a divergence: from the network itself it is always zero")
    weights = dict(network.named_parameters())
    trained = {name for name, weight in weights.items() if weight.requires_grad}
    for name, weight in weights.items():
        weight.requires_grad_(chosen(name))
        weight.grad_dtype = torch.float32
    references = ReferenceScoreCache(network, frozen=reference)
    if not references.has_model:
        references.compute(terms, own_share(terms))
    Backpropagation(network, references)(terms)
    gradient = weight_set((name, gradient_or_zeros(weight)) for name, weight in weights.items() if chosen(name))
    network.zero_grad()
    for name, weight in weights.items():
        weight.requires_grad_(name in trained).grad_dtype = weight.dtype
    return gradient


def gradient_or_zeros(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight, dtype=torch.float32) if weight.grad is None else weight.grad
