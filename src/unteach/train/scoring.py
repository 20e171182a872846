"""A pass over sequences, which gives a readout of the tokens that the model wrote."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from unteach.models.attention import TreeAttention, can_pack, forward
from unteach.models.capacity import capacity_of, retried_smaller
from unteach.models.layers import arithmetic, own_forward
from unteach.models.ranks.process_group import on_every_rank, shared_out
from unteach.models.ranks.sharding import in_step
from unteach.models.renderer import EncodedSequence
from unteach.models.tree import TokenTree, build_tree, group_by_prefix
from unteach.train.head import head_of, in_chunks
from unteach.train.readouts import LOG_PROBS, Activations, Chunk, Readout

Result = TypeVar("Result")


class ReadoutRequest(NamedTuple):
    """What to read of one sequence."""

    sequence: EncodedSequence
    readout: Readout = LOG_PROBS
    teacher: Tensor | None = None
    """The values of the readout's `of_teacher`."""


def passes(network: Any, items: Sequence[Sequence[EncodedSequence]]) -> list[list[int]]:
    """Indices of the items, in groups that fit one pass."""
    ids, capacity = [[sequence.ids for sequence in item] for item in items], capacity_of(network)
    return group_by_prefix(ids, capacity.pass_tokens, shared=can_pack(network.config), max_items=capacity.decode_rows)


@on_every_rank
def measure(
    network: Any, sequences: Sequence[EncodedSequence], readout: Readout = LOG_PROBS, teacher: Sequence[Tensor] = ()
) -> list[Tensor]:
    """The readout of any number of sequences, without gradients, on the CPU. A divergence needs a teacher's values."""

    def measured(share: list[ReadoutRequest]) -> list[Tensor]:
        return [values.to("cpu", copy=True) for values in measure_here(network, share)]

    readings = [ReadoutRequest(each, readout, teacher[at] if teacher else None) for at, each in enumerate(sequences)]
    return shared_out(measured, readings, [sequence.ids for sequence in sequences])


@torch.no_grad()
def measure_here(network: Any, readings: Sequence[ReadoutRequest]) -> list[Tensor]:
    """`measure`, with readings of this process's own. Call it on every rank."""

    def measured() -> list[Tensor]:
        values: dict[int, Tensor] = {}
        for group in passes(network, [[each.sequence] for each in readings]):
            part = [readings[index] for index in group]
            values.update(zip(group, as_a_pass(network, partial(read, network, part)), strict=True))
        return [values[index] for index in range(len(readings))]

    with in_step(network):
        return retried_smaller(network, measured)


def as_a_pass(network: Any, compute: Callable[[], Result], wrapper: Any = None) -> Result:
    """Runs `compute` as the network's `forward`, so that FSDP's hooks, or a DDP `wrapper`, see a pass."""
    with own_forward(network, compute):
        result: Result = (wrapper or network)()
    return result


def read(network: Any, readings: Sequence[ReadoutRequest], teacher: Any = None) -> list[Tensor]:
    """The values for each reading, from one pass. The teacher is by default the network, whose head may be frozen."""
    sequences, values = [each.sequence for each in readings], dict[int, Tensor]()
    readouts = dict.fromkeys(each.readout for each in readings)
    layers = {each.layer for each in readouts if isinstance(each, Activations) and each.layer is not None}
    with arithmetic(network):
        decoded, places = (_packed if can_pack(network.config) else _plain)(network, sequences, layers)
        head, teacher_head = head_of(network, decoded), head_of(teacher or network, decoded)
        for readout in readouts:
            alike = [at for at, each in enumerate(readings) if each.readout == readout]
            layer = readout.layer if isinstance(readout, Activations) else None
            states = (decoded.last_hidden_state if layer is None else decoded.hidden_states[layer + 1]).flatten(0, 1)
            wanted = [pair for at in alike for pair in zip(places[at], _written(sequences[at]), strict=True)]
            # Sequences that agree so far share a value.
            firsts = {pair: at for at, pair in enumerate(wanted)}
            numbers = dict(zip(firsts, itertools.count()))
            rows, tokens = torch.tensor([*firsts], device=states.device).T
            given = [each for at in alike if (each := readings[at].teacher) is not None]
            taught = torch.cat(given).to(states.device)[[*firsts.values()]] if given else states.new_empty(0)
            distinct = in_chunks(network, readout, Chunk(states[rows], head, tokens, taught, teacher_head))
            spread = distinct[[numbers[pair] for pair in wanted]]
            values.update(zip(alike, spread.split([len(places[at]) for at in alike]), strict=True))
    return [values[at] for at in range(len(readings))]


def _written(sequence: EncodedSequence) -> list[int]:
    return [sequence.ids[at] for at in sequence.written]


def _packed(network: Any, sequences: Sequence[EncodedSequence], layers: set[int]) -> tuple[Any, list[list[int]]]:
    """The decoder's output, and for each sequence the places in it that predict its written tokens."""
    device, block = network.device, capacity_of(network).block_tokens

    def run(tree: TokenTree) -> Any:
        tokens, positions = torch.tensor([tree.tokens, tree.positions], device=device)
        attend = TreeAttention(tree, range(len(tree.tokens)), block, device)
        return forward(network.get_decoder(), tokens, positions, attend, output_hidden_states=bool(layers))

    prompts = [sequence.ids[: sequence.written[-1]] for sequence in sequences]
    tree, frozen = build_tree(prompts), getattr(network, "frozen_layers", None)
    with frozen.skipped(prompts, tree, run) if frozen and not frozen.are_needed(layers) else nullcontext():
        decoded = run(tree)
    return decoded, [[path[at - 1] for at in each.written] for each, path in zip(sequences, tree.paths, strict=True)]


def _plain(network: Any, sequences: Sequence[EncodedSequence], layers: set[int]) -> tuple[Any, list[list[int]]]:
    """As `_packed`, from a padded batch."""
    device, width = network.device, max(len(sequence.ids) for sequence in sequences)
    ids = torch.tensor([[*each.ids, *[0] * (width - len(each.ids))] for each in sequences], device=device)
    lengths = torch.tensor([len(sequence.ids) for sequence in sequences], device=device)
    mask = (torch.arange(width, device=device)[None] < lengths[:, None]).long()
    decoder = network.get_decoder()
    decoded = decoder(input_ids=ids, attention_mask=mask, use_cache=False, output_hidden_states=bool(layers))
    return decoded, [[row * width + at - 1 for at in each.written] for row, each in enumerate(sequences)]
