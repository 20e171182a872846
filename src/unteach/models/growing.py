"""Attention for replies as they grow, a token for each row. What all the prompts share is held once."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unteach.models.attention import Layer, additive

_ROOM = 32


class DecodeCache:
    def __init__(self, tables: Mapping[int, Tensor], slots: Sequence[Tensor]) -> None:
        """`slots` says where each prompt's keys and values lie in the tables."""
        shortest, device = min(map(len, slots)), slots[0].device
        heads = torch.stack([row[:shortest] for row in slots])
        shared = int((heads == heads[0]).all(0).cumprod(0).sum())
        # Each row's own part is padded on the left, with any slot that holds numbers, so that all end together.
        own = pad_sequence([row[shared:] for row in slots], True, float(slots[0][0]), padding_side="left")
        self._shared = {layer: table.index_select(2, slots[0][:shared]) for layer, table in tables.items()}
        spaced = torch.cat([own, slots[0][:1].expand(len(own), _ROOM)], dim=1)
        self._own = {
            n: table.index_select(2, spaced.flatten()).unflatten(2, spaced.shape) for n, table in tables.items()
        }
        self._shared_length, self._used = shared, own.shape[1]
        self.positions = torch.tensor([len(row) - 1 for row in slots], device=device)
        """Of each row's latest token."""
        self._masks: dict[int | None, Tensor] = {}

    def advance(self) -> None:
        self._used, self.positions, self._masks = self._used + 1, self.positions + 1, {}
        for layer, own in self._own.items():
            if own.shape[3] < self._used:
                self._own[layer] = torch.cat([own, own[:, :, :, -_ROOM:]], dim=3)

    def keep(self, rows: Sequence[int]) -> None:
        """`rows` may move only those from the end, into the places of those that are dropped."""
        for own in self._own.values():
            for place, row in enumerate(rows):
                if place != row:
                    own[:, :, place] = own[:, :, row]
        self.positions = self.positions[list(rows)]

    def __call__(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        shared_keys, shared_values = self._shared[layer.number]
        keys, values = self._own[layer.number][:, :, : len(self.positions), : self._used]
        keys[:, :, -1], values[:, :, -1] = key, value
        by_row = query.transpose(1, 2).contiguous()
        on_shared = (by_row.flatten(1, 2) @ shared_keys.mT).unflatten(1, by_row.shape[1:3])
        on_own = torch.stack([each @ its.mT for each, its in zip(by_row, keys, strict=True)])
        weights = (
            layer.capped(torch.cat([on_shared, on_own], dim=-1)) + self._mask(layer.window, query.dtype)
        ).softmax(-1)
        for_shared, for_own = weights.split([self._shared_length, self._used], dim=-1)
        from_own = torch.stack([each @ its for each, its in zip(for_own, values, strict=True)])
        return torch.add(from_own, (for_shared.flatten(1, 2) @ shared_values).view_as(from_own)).transpose(1, 2)

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            latest, device, reach = self.positions[:, None], self.positions.device, window or torch.inf
            back = torch.arange(self._used - 1, -1, -1, device=device)
            shared = latest - torch.arange(self._shared_length, device=device) < reach
            own = (latest - back >= self._shared_length) & (back < reach)
            self._masks[window] = additive(torch.cat([shared, own], dim=1), dtype)[:, None]
        return self._masks[window]
