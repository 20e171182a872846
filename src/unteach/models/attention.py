"""Attention over a token tree, registered with transformers and switched on for one pass."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from unteach.models.layers import attention_implementation
from unteach.models.tree import TokenTree

_OURS = "unteach"
# A GPU's kernel would otherwise make an aligned copy of the mask for each layer, and keep it for the gradient.
_MASK_ALIGNMENT = 16
# A CPU's fused attention gains nothing from bfloat16. Plain products do, but keep a weight for each query and key.
_MOST_UNFUSED_KEYS = 1024

# Every type here is tested against the plain pass. Others take that pass: a wrong mask would fail silently.
PACKABLE_TYPES = {
    *("llama", "gemma", "gemma2", "gemma3_text", "granite", "mistral", "mixtral"),
    *("olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"),
}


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
    """Runs the tokens as one row, through a whole network or through its decoder."""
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


class TreeAttention:
    """Each node sees its ancestors. Nodes go in blocks, and a block reads only what one of them sees."""

    def __init__(
        self, tree: TokenTree, nodes: Sequence[int], block: int, device: torch.device, slots: Tensor | None = None
    ) -> None:
        """`nodes` are the queries, in order. `slots` says where each node's key lies, if not at its own number."""
        positions, ends = torch.tensor(tree.positions, device=device), torch.tensor(tree.ends, device=device)
        self._size, self._blocks = block, list[_Block]()
        for start in range(0, len(nodes), block):
            some = nodes[start : start + block]
            # Found on the host, which would otherwise have to wait for the device.
            keys = [node for node in range(some[-1] + 1) if some[bisect_left(some, node)] < tree.ends[node]]
            queries, seen = torch.tensor(some, device=device), torch.tensor(keys, device=device)
            visible = (seen <= queries[:, None]) & (queries[:, None] < ends[seen])
            places = seen if slots is None else slots[seen]
            self._blocks.append(_Block(places, visible, positions[queries], positions[seen]))

    def __call__(self, layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        parts = zip(self._blocks, query.split(self._size, dim=2), strict=True)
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
            self._masks[window] = additive((self.visible & is_near).repeat(query.shape[1], 1), query.dtype)
        # A group's heads are folded into the rows, so that its keys are not copied for each.
        folded, key, value = query.flatten(1, 2), key.index_select(1, self.places), value.index_select(1, self.places)
        mask = self._masks[window]
        is_slow_fused = query.is_cpu and query.dtype == torch.bfloat16 and len(self.places) <= _MOST_UNFUSED_KEYS
        if layer.cap or is_slow_fused:
            attended = layer.capped(folded @ key.mT).add_(mask).softmax(-1) @ value
        else:
            attended = scaled_dot_product_attention(folded[None], key[None], value[None], mask, scale=1)[0]
        return attended.reshape_as(query)


def additive(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    rows, keys = allowed.shape
    mask = allowed.new_zeros((rows, keys + -keys % _MASK_ALIGNMENT), dtype=dtype)[:, :keys]
    return mask.masked_fill_(~allowed, torch.finfo(dtype).min)


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **given: Any) -> tuple[Tensor, None]:
    cap = given.get("softcap") if given["may_cap"] else None
    layer = AttentionLayer(module.layer_idx, given.get("sliding_window"), cap)
    scale = given.get("scaling") or query.shape[-1] ** -0.5
    grouped = (query[0] * scale).to(value.dtype).unflatten(0, (key.shape[1], -1))
    attended = given["attend"](layer, grouped, key[0].to(value.dtype), value[0])
    return attended.flatten(0, 1).transpose(0, 1)[None].contiguous(), None


AttentionInterface.register(_OURS, _attention)
