"""Merges sequences into a token tree, so that a shared prefix goes through the model once.

Each token attends to its ancestors only and keeps its own position, so the result equals the plain pass.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Ids = tuple[int, ...]

# Every type here is tested against the plain pass. Others take that pass: a wrong mask would fail silently.
_UNWINDOWED_TYPES = {"llama", "gemma", "olmo2", "granite"}
_WINDOWED_TYPES = {"mistral", "mixtral", "phi3", "qwen3_moe"}
_PER_LAYER_TYPES = {"qwen2", "qwen3", "smollm3", "gemma2", "gemma3_text"}
PACKABLE_TYPES = _UNWINDOWED_TYPES | _WINDOWED_TYPES | _PER_LAYER_TYPES


def can_pack(config: Any) -> bool:
    # These two scale positions by the longest sequence present, so a score would depend on its batch.
    rope = str(getattr(config, "rope_parameters", ""))
    return (
        config.model_type in PACKABLE_TYPES
        and config._attn_implementation in ("sdpa", "eager")
        and not getattr(config, "use_bidirectional_attention", False)
        and not any(kind in rope for kind in ("dynamic", "longrope"))
    )


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order, so the descendants of node `i` are `i + 1` up to `ends[i]`."""

    tokens: list[int]
    positions: list[int]
    ends: list[int]
    paths: list[list[int]]
    """For each sequence, the node of each of its tokens."""

    def visible(self, device: torch.device) -> Tensor:
        """`[i, j]` is true where node `j` is node `i` or an ancestor of it."""
        nodes = torch.arange(len(self.tokens), device=device)
        return (nodes[None, :] <= nodes[:, None]) & (nodes[:, None] < torch.tensor(self.ends, device=device)[None, :])


def build_tree(sequences: Sequence[Ids]) -> Tree:
    tree = Tree([], [], [], [[] for _ in sequences])
    previous: Ids = ()
    path: list[int] = []
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        ids = sequences[index]
        shared = _shared_length(previous, ids)
        path = path[:shared] + list(range(len(tree.tokens), len(tree.tokens) + len(ids) - shared))
        tree.tokens.extend(ids[shared:])
        tree.positions.extend(range(shared, len(ids)))
        tree.ends.extend([0] * (len(ids) - shared))
        for node in path:
            tree.ends[node] = len(tree.tokens)
        tree.paths[index], previous = path, ids
    return tree


def group_by_prefix(
    items: Sequence[Sequence[Ids]], max_tokens: int, *, shared: bool, max_items: int
) -> list[list[int]]:
    """Indices of the items, in groups that fit one pass. The sequences of an item stay together.

    With sharing, the longest sequence of a group is free, so that long documentation does not force groups of one.
    """
    groups: list[list[int]] = []
    members: list[Ids] = []
    for index in sorted(range(len(items)), key=lambda index: min(items[index])):
        grown = [*members, *items[index]]
        longest = max(map(len, grown))
        size = _tree_size(grown) - longest if shared else longest * len(grown)
        if groups and size <= max_tokens and len(groups[-1]) < max_items:
            groups[-1].append(index)
            members = grown
        else:
            groups.append([index])
            members = list(items[index])
    return groups


def attention_mask(model: Any, visible: Tensor, query_positions: Tensor, key_positions: Tensor) -> Any:
    """The 4-D mask, in the form that this model takes. It replaces the model's own, sliding window included."""

    def additive(allowed: Tensor) -> Tensor:
        # Eager attention would add a boolean mask to the scores as 0 and 1.
        mask = torch.zeros(allowed.shape, dtype=model.dtype, device=allowed.device)
        return mask.masked_fill_(~allowed, torch.finfo(model.dtype).min)[None, None]

    window = getattr(model.config, "sliding_window", None)
    if model.config.model_type in _UNWINDOWED_TYPES or not window:
        return additive(visible)
    sliding = additive(visible & (query_positions[:, None] - key_positions[None, :] < window))
    if model.config.model_type in _PER_LAYER_TYPES:
        return {"full_attention": additive(visible), "sliding_attention": sliding}
    return sliding


def _shared_length(first: Ids, second: Ids) -> int:
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def _tree_size(sequences: Iterable[Ids]) -> int:
    ordered = sorted(sequences)
    return sum(len(ids) - _shared_length(before, ids) for before, ids in zip([(), *ordered], ordered, strict=False))
