"""The keys and values of the prompts that a model has read, so that no prefix is read twice."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unteach.models.attention import Layer, TreeAttention, forward
from unteach.models.tree import Ids, TokenTree, build_tree

_MOST_BYTES = 2 << 30
_READ_AT_ONCE = 1024
_NO_PARENT = -1


class PrefixCache:
    """A trie of tokens, each with a slot in one table for every layer. The longest unused make room."""

    def __init__(self, network: Any) -> None:
        self._network, self._most_slots = network, _MOST_BYTES // bytes_per_token(network)
        self._slots: dict[tuple[int, int], int] = {}
        self._last_used: list[int] = []
        self._free: list[int] = []
        self._reads, self._is_reading = 0, False
        self.tables: dict[int, Tensor] = {}
        """For each layer: `[keys or values, head, slot, width]`."""

    def read(self, prompts: Sequence[Ids]) -> tuple[Tensor, list[Tensor]]:
        """The logits after each prompt, and the slots of its tokens, which hold until the next call."""
        tree, device = build_tree(prompts), self._network.device
        if self._is_reading:  # the last read failed, and left slots unwritten
            self._free, self._slots = [*self._free, *self._slots.values()], {}
        self._is_reading = True
        placed, fresh = self._place(tree)
        slots, tips = torch.tensor(placed, device=device), {path[-1] for path in tree.paths}
        tokens, positions = torch.tensor(tree.tokens, device=device), torch.tensor(tree.positions, device=device)
        nodes, logits = sorted({*fresh, *tips}), dict[int, Tensor]()
        for start in range(0, len(nodes), _READ_AT_ONCE):
            some = nodes[start : start + _READ_AT_ONCE]
            ending = [at for at, node in enumerate(some) if node in tips]
            attend = _Storing(self, slots[some], TreeAttention(tree, some, device, slots))
            kept = torch.tensor(ending, dtype=torch.long, device=device)
            found = forward(self._network, tokens[some], positions[some], attend, logits_to_keep=kept).logits[0]
            logits.update(zip((some[at] for at in ending), found, strict=True))
        self._is_reading = False
        return torch.stack([logits[path[-1]] for path in tree.paths]), [slots[path] for path in tree.paths]

    def table(self, layer: int, like: Tensor) -> Tensor:
        """With room for every slot."""
        old, needed = self.tables.get(layer), len(self._last_used)
        if old is None or old.shape[2] < needed:
            room = needed if old is None else max(needed, min(2 * needed, self._most_slots))
            self.tables[layer] = like.new_empty((2, like.shape[0], room, like.shape[2]))
            if old is not None:
                self.tables[layer][:, :, : old.shape[2]] = old
        return self.tables[layer]

    def _place(self, tree: TokenTree) -> tuple[list[int], list[int]]:
        """The slot of each node, and the nodes that were not held yet."""
        self._reads += 1
        parents = {child: parent for path in tree.paths for parent, child in itertools.pairwise([_NO_PARENT, *path])}
        slots: dict[int, int] = {_NO_PARENT: _NO_PARENT}
        for node, token in enumerate(tree.tokens):
            if parents[node] in slots and (slot := self._slots.get((slots[parents[node]], token))) is not None:
                slots[node], self._last_used[slot] = slot, self._reads
        fresh = [node for node in range(len(tree.tokens)) if node not in slots]
        self._make_room(len(fresh))
        for node in fresh:
            slot = slots[node] = self._slots[slots[parents[node]], tree.tokens[node]] = self._free.pop()
            self._last_used[slot] = self._reads
        return [slots[node] for node in range(len(tree.tokens))], fresh

    def _make_room(self, needed: int) -> None:
        if (excess := len(self._slots) + needed - self._most_slots) > 0 and self._slots:
            ages = sorted(self._last_used[slot] for slot in self._slots.values())
            # Whole reads go at once. A token is never older than its children, so none loses its parent.
            newest_dropped = min(ages[min(excess, len(ages)) - 1], self._reads - 1)
            self._free += [slot for slot in self._slots.values() if self._last_used[slot] <= newest_dropped]
            self._slots = {key: slot for key, slot in self._slots.items() if self._last_used[slot] > newest_dropped}
        more = range(len(self._last_used), len(self._last_used) + needed - len(self._free))
        self._free += reversed(more)
        self._last_used += [0] * len(more)


def bytes_per_token(network: Any) -> int:
    config = network.config
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * config.num_key_value_heads * width * network.dtype.itemsize)


class _Storing:
    def __init__(self, prefixes: PrefixCache, slots: Tensor, attention: TreeAttention) -> None:
        self._prefixes, self._slots, self._attention = prefixes, slots, attention

    def __call__(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self._prefixes.table(layer.number, value)
        keys[:, self._slots], values[:, self._slots] = key, value
        return self._attention(layer, query, keys, values)
