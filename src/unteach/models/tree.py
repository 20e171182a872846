"""Merges sequences into a token tree, so that a shared prefix goes through the model once.

Each token attends to its ancestors only and keeps its own position, so the result equals the plain pass.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import ceil

Ids = tuple[int, ...]

# Scoring one key for every row at once costs about as much as scoring a copy of it for one row in 16.
_SHARED_SPEEDUP = 16


@dataclass(frozen=True)
class TokenTree:
    """Nodes in depth-first order, so the descendants of node `i` are `i + 1` up to `ends[i]`."""

    tokens: list[int]
    positions: list[int]
    ends: list[int]
    paths: list[list[int]]
    """For each sequence, the node of each of its tokens."""


def build_tree(sequences: Sequence[Ids]) -> TokenTree:
    tree = TokenTree([], [], [], [[] for _ in sequences])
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

    What sharing saves is free, up to the longest sequence, so that long documentation does not force groups of one.
    """
    groups: list[list[int]] = []
    members: list[Ids] = []
    nodes = 0
    for index in sorted(range(len(items)), key=lambda index: min(items[index])):
        nodes += sum(_insert(members, ids) for ids in items[index])
        longest = max(map(len, members))
        size = nodes - min(longest, sum(map(len, members)) - nodes) if shared else longest * len(members)
        if groups and size <= max_tokens and len(groups[-1]) < max_items:
            groups[-1].append(index)
        else:
            groups.append([index])
            members, nodes = sorted(items[index]), tree_size(items[index])
    return groups


def _insert(ordered: list[Ids], ids: Ids) -> int:
    """Adds a sequence to a sorted list, and returns how many nodes the tree gains. A neighbour shares the most."""
    at = bisect(ordered, ids)
    shared = max((_shared_length(ids, other) for other in ordered[max(at - 1, 0) : at + 1]), default=0)
    ordered.insert(at, ids)
    return len(ids) - shared


def widely_shared(paths: Sequence[Sequence[int]]) -> list[list[int]]:
    """The nodes at the start of each path that so many share that decoding stores them once."""
    sharers, fewest = Counter(chain(*paths)), max(len(paths) // _SHARED_SPEEDUP, 2)
    return [[node for node in path if sharers[node] >= fewest] for path in paths]


def group_by_rows(prompts: Sequence[Ids], max_tokens: int, reply_tokens: int, max_rows: int) -> list[list[int]]:
    """Indices of the prompts, in even groups that fit when each row holds its reply and what is not widely shared."""

    def divided(indices: list[int], count: int) -> Iterator[list[int]]:
        for part in range(count):
            group = indices[part * len(indices) // count : (part + 1) * len(indices) // count]
            paths = build_tree([prompts[index] for index in group]).paths
            heads = widely_shared(paths)
            widest = max(len(path) - len(head) for path, head in zip(paths, heads, strict=True)) + reply_tokens
            fits = len(set(chain(*heads))) + len(group) * widest <= max_tokens
            yield from [group] if fits or len(group) == 1 else divided(group, 2)

    return list(divided(sorted(range(len(prompts)), key=prompts.__getitem__), ceil(len(prompts) / max_rows)))


def _shared_length(first: Ids, second: Ids) -> int:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def tree_size(sequences: Iterable[Ids]) -> int:
    ordered = sorted(sequences)
    return sum(len(ids) - _shared_length(before, ids) for before, ids in zip([(), *ordered], ordered, strict=False))
