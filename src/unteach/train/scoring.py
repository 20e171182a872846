"""Log-probabilities of the tokens that the model wrote. Logits are computed for those tokens only.

Given a `layer`, each function gives that layer's output just before each of those tokens instead.
"""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from unteach.models.attention import TreeAttention, can_pack, forward
from unteach.models.ranks.process_group import map_across_ranks
from unteach.models.renderer import EncodedSequence
from unteach.models.tree import build_tree, group_by_prefix

PASS_TOKENS = 768
_PASS_ITEMS = 64


def passes(network: Any, items: Sequence[Sequence[EncodedSequence]]) -> list[list[int]]:
    """Indices of the items, in groups that fit one pass."""
    ids = [[sequence.ids for sequence in item] for item in items]
    return group_by_prefix(ids, PASS_TOKENS, shared=can_pack(network.config), max_items=_PASS_ITEMS)


def log_probs(network: Any, sequences: Sequence[EncodedSequence], layer: int | None = None) -> list[Tensor]:
    """One pass. For each sequence, a float32 value for each written token."""
    return (packed_log_probs if can_pack(network.config) else plain_log_probs)(network, sequences, layer)


def measure(network: Any, sequences: Sequence[EncodedSequence], layer: int | None = None) -> list[Tensor]:
    """`log_probs` for any number of sequences, without gradients."""
    return map_across_ranks(network, partial(_measured, layer), sequences, [sequence.ids for sequence in sequences])


@torch.no_grad()
def _measured(layer: int | None, network: Any, sequences: Sequence[EncodedSequence]) -> list[Tensor]:
    scores: dict[int, Tensor] = {}
    for group in passes(network, [[sequence] for sequence in sequences]):
        scores.update(zip(group, log_probs(network, [sequences[index] for index in group], layer), strict=True))
    return [scores[index].cpu() for index in range(len(sequences))]


def packed_log_probs(network: Any, sequences: Sequence[EncodedSequence], layer: int | None = None) -> list[Tensor]:
    device = network.device
    tree = build_tree([sequence.ids[: sequence.written[-1]] for sequence in sequences])
    predictors = [path[at - 1] for sequence, path in zip(sequences, tree.paths, strict=True) for at in sequence.written]
    nodes, rows = torch.tensor(predictors, device=device).unique(return_inverse=True)
    output = forward(
        network,
        torch.tensor(tree.tokens, device=device),
        torch.tensor(tree.positions, device=device),
        TreeAttention(tree, range(len(tree.tokens)), device),
        logits_to_keep=nodes if layer is None else 1,
        output_hidden_states=layer is not None,
    )
    if layer is not None:
        return _by_sequence(output.hidden_states[layer + 1][0, nodes[rows]], sequences)
    return _of_written(output.logits[0], rows, sequences)


def plain_log_probs(network: Any, sequences: Sequence[EncodedSequence], layer: int | None = None) -> list[Tensor]:
    device, width = network.device, max(len(sequence.ids) for sequence in sequences)
    ids = torch.tensor([[*s.ids, *[0] * (width - len(s.ids))] for s in sequences], device=device)
    lengths = torch.tensor([len(sequence.ids) for sequence in sequences], device=device)
    mask = (torch.arange(width, device=device)[None] < lengths[:, None]).long()
    owners = torch.tensor([row for row, sequence in enumerate(sequences) for _ in sequence.written], device=device)
    columns = torch.tensor([at - 1 for sequence in sequences for at in sequence.written], device=device)
    if layer is not None:
        output = network(input_ids=ids, attention_mask=mask, use_cache=False, output_hidden_states=True)
        return _by_sequence(output.hidden_states[layer + 1][owners, columns], sequences)
    options = {}
    if "logits_to_keep" in inspect.signature(network.forward).parameters:
        options["logits_to_keep"], columns = columns.unique(return_inverse=True)
    logits = network(input_ids=ids, attention_mask=mask, use_cache=False, **options).logits[owners, columns]
    return _of_written(logits, torch.arange(len(logits), device=device), sequences)


def _of_written(logits: Tensor, rows: Tensor, sequences: Sequence[EncodedSequence]) -> list[Tensor]:
    targets = torch.tensor([s.ids[at] for s in sequences for at in s.written], device=logits.device)
    return _by_sequence(logits.float().log_softmax(-1)[rows, targets], sequences)


def _by_sequence(values: Tensor, sequences: Sequence[EncodedSequence]) -> list[Tensor]:
    return list(values.float().split([len(sequence.written) for sequence in sequences]))
