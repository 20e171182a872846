"""Attention over a token tree or a decode cache, registered with transformers and switched on for one pass."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface

from unteach.models.tree import TokenTree

_OURS = "unteach"
_BLOCK = 256

# Every type here is tested against the plain pass. Others take that pass: a wrong mask would fail silently.
PACKABLE_TYPES = {
    *("llama", "gemma", "gemma2", "gemma3_text", "granite", "mistral", "mixtral"),
    *("olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"),
}
_SPARE_SLOTS = 32


class AttentionLayer(NamedTuple):
    """A layer's number, its sliding window and its soft cap on attention scores."""

    number: int
    window: int | None = None
    cap: float | None = None

    def capped(self, scores: Tensor) -> Tensor:
        return (scores / self.cap).tanh() * self.cap if self.cap else scores


class AttentionFunction(Protocol):
    """Computes attention for one layer."""

    def __call__(self, layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Keys and values are `[head, token, width]`. The scaled queries and the result are
        `[head, member of its group, token, width]`."""


def can_pack(config: Any) -> bool:
    # These two scale positions by the longest sequence present, so a score would depend on its batch.
    rope = str(getattr(config, "rope_parameters", ""))
    return (
        config.model_type in PACKABLE_TYPES
        and config._attn_implementation in ("sdpa", "eager")
        and not getattr(config, "use_bidirectional_attention", False)
        and not any(kind in rope for kind in ("dynamic", "longrope"))
    )


def forward(network: Any, tokens: Tensor, positions: Tensor, attend: AttentionFunction, **options: Any) -> Any:
    """Runs the tokens as one row, through the model's own `forward`, since some cap or scale their logits there."""
    unused = torch.empty((1, 1, 0, 0), device=tokens.device)  # a 4-D mask stops the model from making its own
    with attention_implementation(network.config, _OURS) as usual:
        return network(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=unused,
            use_cache=False,
            attend=attend,
            may_cap=usual == "eager",  # as in transformers, whose sdpa does not
            **options,
        )


@contextmanager
def attention_implementation(config: Any, implementation: str) -> Iterator[str]:
    """Switches the implementation within the block, and yields the one that it replaces."""
    usual, config._attn_implementation = config._attn_implementation, implementation
    try:
        yield usual
    finally:
        config._attn_implementation = usual


class TreeAttention:
    """Each node sees its ancestors. Nodes go in blocks, and a block reads only what one of them sees."""

    def __init__(
        self, tree: TokenTree, nodes: Sequence[int], device: torch.device, slots: Tensor | None = None
    ) -> None:
        """`nodes` are the queries. `slots` says where each node's key lies, if not at its own number."""
        positions, self._blocks = torch.tensor(tree.positions, device=device), list[_Block]()
        ends, every = torch.tensor(tree.ends, device=device), torch.arange(len(tree.tokens), device=device)
        for queries in torch.tensor(nodes, device=device).split(_BLOCK):
            visible = (every <= queries[:, None]) & (queries[:, None] < ends)
            seen = visible.any(0).nonzero()[:, 0]
            places = seen if slots is None else slots[seen]
            self._blocks.append(_Block(places, visible[:, seen], positions[queries], positions[seen]))

    def __call__(self, layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        parts = zip(self._blocks, query.split(_BLOCK, dim=2), strict=True)
        return torch.cat([block.attend(layer, part, key, value) for block, part in parts], dim=2)


@dataclass(frozen=True)
class _Block:
    """A block of queries, with the keys that any of them sees."""

    places: Tensor
    visible: Tensor
    query_positions: Tensor
    key_positions: Tensor
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    def attend(self, layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if (window := layer.window) not in self._masks:
            is_near = self.query_positions[:, None] - self.key_positions < (window or torch.inf)
            self._masks[window] = additive(self.visible & is_near, query.dtype).repeat(query.shape[1], 1)
        # A group's heads are folded into the rows, so that its keys are not copied for each.
        folded, key, value = query.flatten(1, 2), key.index_select(1, self.places), value.index_select(1, self.places)
        mask = self._masks[window]
        if layer.cap:
            attended = (layer.capped(folded @ key.mT) + mask).softmax(-1) @ value
        else:
            attended = scaled_dot_product_attention(folded[None], key[None], value[None], mask, scale=1)[0]
        return attended.reshape_as(query)


def additive(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros(allowed.shape, dtype=dtype, device=allowed.device).masked_fill_(~allowed, torch.finfo(dtype).min)


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **given: Any) -> tuple[Tensor, None]:
    cap = given.get("softcap") if given["may_cap"] else None
    layer = AttentionLayer(module.layer_idx, given.get("sliding_window"), cap)
    scale = given.get("scaling") or query.shape[-1] ** -0.5
    grouped = (query[0] * scale).to(value.dtype).unflatten(0, (key.shape[1], -1))
    attended = given["attend"](layer, grouped, key[0].to(value.dtype), value[0])
    return attended.flatten(0, 1).transpose(0, 1)[None].contiguous(), None


AttentionInterface.register(_OURS, _attention)


class DecodeCache:
    """The keys and values of a batch that is being decoded. The prefix that all rows share is stored once."""

    def __init__(self, tables: Mapping[int, Tensor], slots: Sequence[Tensor]) -> None:
        """`slots` says where each prompt's keys and values lie in the tables."""
        shortest, device = min(map(len, slots)), slots[0].device
        heads = torch.stack([row[:shortest] for row in slots])
        shared = int((heads == heads[0]).all(0).cumprod(0).sum())
        # Each row's own part is padded on the left, with any slot that holds numbers, so that all end together.
        own = pad_sequence([row[shared:] for row in slots], True, float(slots[0][0]), padding_side="left")
        self._shared = {layer: table.index_select(2, slots[0][:shared]) for layer, table in tables.items()}
        spaced = torch.cat([own, slots[0][:1].expand(len(own), _SPARE_SLOTS)], dim=1)
        self._own = {
            n: table.index_select(2, spaced.flatten()).unflatten(2, spaced.shape) for n, table in tables.items()
        }
        self._shared_length, self._used = shared, own.shape[1]
        self.positions = torch.tensor([len(row) - 1 for row in slots], device=device)
        """The position of each row's latest token."""
        self._masks: dict[int | None, Tensor] = {}

    def advance(self) -> None:
        self._used, self.positions, self._masks = self._used + 1, self.positions + 1, {}
        for layer, own in self._own.items():
            if own.shape[3] < self._used:
                self._own[layer] = torch.cat([own, own[:, :, :, -_SPARE_SLOTS:]], dim=3)

    def keep(self, rows: Sequence[int]) -> None:
        """Keeps only these rows. `rows` may move only rows from the end, into the places of those dropped."""
        for own in self._own.values():
            for place, row in enumerate(rows):
                if place != row:
                    own[:, :, place] = own[:, :, row]
        self.positions = self.positions[list(rows)]

    def __call__(self, layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        shared_keys, shared_values = self._shared[layer.number]
        keys, values = self._own[layer.number][:, :, : len(self.positions), : self._used]
        keys[:, :, -1], values[:, :, -1] = key, value
        by_row = query.transpose(1, 2).contiguous()
        on_shared = (by_row.flatten(1, 2) @ shared_keys.mT).unflatten(1, by_row.shape[1:3])
        on_own = torch.stack([each @ its.mT for each, its in zip(by_row, keys, strict=True)])
        scores = layer.capped(torch.cat([on_shared, on_own], dim=-1))
        weights = (scores + self._mask(layer.window, query.dtype)).softmax(-1)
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
