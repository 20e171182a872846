"""The keys and values that generation keeps: those of prompts already read, and those of the replies in progress."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unteach.models.attention import AttentionLayer, TreeAttention, additive, forward
from unteach.models.capacity import BatchLimits, arithmetic_width
from unteach.models.tree import Ids, TokenTree, build_tree, widely_shared

_NO_PARENT = -1
_SPARE_SLOTS = 16


class PrefixCache:
    """The keys and values of prompts already read: a trie of tokens, each with a slot. The least recently used go."""

    def __init__(self, network: Any) -> None:
        self._network, self._most_slots = network, 0
        self._slots: dict[tuple[int, int], int] = {}
        self._last_used: list[int] = []
        self._free: list[int] = []
        self._reads, self._is_reading = 0, False
        self.tables: dict[int, Tensor] = {}
        """For each layer: `[keys or values, head, slot, width]`."""

    def read(self, prompts: Sequence[Ids], capacity: BatchLimits) -> tuple[Tensor, list[list[int]]]:
        """The logits after each prompt, and the slots of its tokens, which hold until the next call."""
        tree, device = build_tree(prompts), self._network.device
        if self._is_reading:  # the last read failed, and left slots unwritten
            self.clear()
        self._is_reading, self._most_slots = True, capacity.cache_bytes // bytes_per_token(self._network)
        placed, fresh = self._place(tree)
        slots, tips = torch.tensor(placed, device=device), {path[-1] for path in tree.paths}
        tokens, positions = torch.tensor(tree.tokens, device=device), torch.tensor(tree.positions, device=device)
        nodes, logits = sorted({*fresh, *tips}), dict[int, Tensor]()
        for start in range(0, len(nodes), capacity.pass_tokens):
            some = nodes[start : start + capacity.pass_tokens]
            ending, chosen = [at for at, node in enumerate(some) if node in tips], torch.tensor(some, device=device)
            attention = TreeAttention(tree, some, capacity.block_tokens, device, slots)
            attend = _CachingAttention(self, slots[chosen], attention)
            kept = torch.tensor(ending, dtype=torch.long, device=device)
            found = forward(self._network, tokens[chosen], positions[chosen], attend, logits_to_keep=kept).logits[0]
            logits.update(zip((some[at] for at in ending), found, strict=True))
        self._is_reading = False
        last = torch.stack([logits[path[-1]] for path in tree.paths])
        return last, [[placed[node] for node in path] for path in tree.paths]

    def clear(self) -> None:
        self._slots, self._last_used, self._free, self.tables = {}, [], [], {}

    def table(self, layer: int, like: Tensor) -> Tensor:
        """The layer's table, grown to have room for every slot."""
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
    return int(2 * config.num_hidden_layers * config.num_key_value_heads * width * arithmetic_width(network))


class _CachingAttention:
    """Tree attention that also writes the new keys and values into the prefix cache."""

    def __init__(self, prefixes: PrefixCache, slots: Tensor, attention: TreeAttention) -> None:
        self._prefixes, self._slots, self._attention = prefixes, slots, attention

    def __call__(self, layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self._prefixes.table(layer.number, value)
        keys[:, self._slots], values[:, self._slots] = key, value
        return self._attention(layer, query, keys, values)


class DecodeCache:
    """The keys and values of a batch that is being decoded. A token that many of the prompts share is stored once."""

    def __init__(self, tables: Mapping[int, Tensor], slots: Sequence[Sequence[int]], device: torch.device) -> None:
        """`slots` says where each prompt's keys and values lie in the tables."""
        heads = widely_shared(slots)
        shared = {slot: position for head in heads for position, slot in enumerate(head)}
        tails = [row[len(head) :] for row, head in zip(slots, heads, strict=True)]
        self._used, filler = max(map(len, tails)), slots[0][0]

        def on_device(values: Any) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        # Each row's own part is padded on the left, with any slot that holds numbers, so that all end together.
        own = on_device([[*[filler] * (self._used - len(tail)), *tail, *[filler] * _SPARE_SLOTS] for tail in tails])
        places = on_device([*shared])
        self._shared = {layer: table.index_select(2, places) for layer, table in tables.items()}
        self._own = {layer: table[:, :, own].transpose(1, 2).contiguous() for layer, table in tables.items()}
        """For each layer: `[keys or values, row, head, slot, width]`."""
        self._shared_positions = on_device([*shared.values()])
        self._shared_lengths = on_device([len(head) for head in heads])
        longest = max(map(len, heads))
        padded = on_device([[*head, *[_NO_PARENT] * (longest - len(head))] for head in heads])
        self._sees_shared = padded[:, self._shared_positions] == places
        self.positions = on_device([len(row) - 1 for row in slots])
        """The position of each row's latest token."""
        self._masks: dict[int | None, Tensor] = {}

    def advance(self) -> None:
        self._used, self.positions, self._masks = self._used + 1, self.positions + 1, {}
        for layer, own in self._own.items():
            if own.shape[3] < self._used:
                rows = own[:, : len(self.positions)]
                self._own[layer] = torch.cat([rows, rows[:, :, :, -_SPARE_SLOTS:]], dim=3)

    def keep(self, rows: Sequence[int]) -> None:
        """Keeps only these rows. `rows` may move only rows from the end, into the places of those dropped."""
        kept = torch.tensor(rows, device=self.positions.device)
        if gaps := [place for place, row in enumerate(rows) if place != row]:
            places = torch.tensor(gaps, device=kept.device)
            moved = kept[places]
            for own in self._own.values():
                own[:, places] = own[:, moved]
        self.positions, self._shared_lengths = self.positions[kept], self._shared_lengths[kept]
        self._sees_shared = self._sees_shared[kept]

    def __call__(self, layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        shared_keys, shared_values = self._shared[layer.number]
        # The spare slots are multiplied too, and masked. Without them each step has a new shape, and needs a copy.
        keys, values = self._own[layer.number][:, : len(self.positions)]
        keys[:, :, self._used - 1], values[:, :, self._used - 1] = key.transpose(0, 1), value.transpose(0, 1)
        # The shared part is multiplied head by head, and the own part row by row.
        on_shared = (query.flatten(1, 2) @ shared_keys.mT).unflatten(1, query.shape[1:3])
        on_own = (query.movedim(2, 0) @ keys.mT).movedim(0, 2)
        scores = layer.capped(torch.cat([on_shared, on_own], dim=-1))
        weights = scores.add_(self._mask(layer.window, keys.shape[2], query.dtype)).softmax(-1).to(query.dtype)
        for_shared, for_own = weights.split([shared_keys.shape[1], keys.shape[2]], dim=-1)
        from_own = (for_own.movedim(2, 0) @ values).movedim(0, 2)
        return torch.add((for_shared.flatten(1, 2) @ shared_values).view(query.shape), from_own)

    def _mask(self, window: int | None, slots: int, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            latest, reach = self.positions[:, None], window or torch.inf
            back = self._used - 1 - torch.arange(slots, device=latest.device)
            shared = self._sees_shared & (latest - self._shared_positions < reach)
            own = (latest - back >= self._shared_lengths[:, None]) & (back >= 0) & (back < reach)
            self._masks[window] = additive(torch.cat([shared, own], dim=1), dtype)
        return self._masks[window]
