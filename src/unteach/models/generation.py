"""Batched sampling of token ids, with a cache of keys and values so that no prefix is read twice."""

import itertools
from collections.abc import Collection, Sequence
from functools import partial
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from unteach.core import progress
from unteach.models.attention import AttentionLayer, DecodeCache, TreeAttention, can_pack, forward
from unteach.models.protocol import SamplingSettings, cached_in_scope, kv_cache_scope
from unteach.models.ranks.process_group import map_across_ranks
from unteach.models.tree import Ids, TokenTree, build_tree, group_by_prefix, group_by_rows

_CACHE_BYTES = 2 << 30
_READ_AT_ONCE = 1024
_NO_PARENT = -1
_PADDED_TOKENS = 2048
_GROUP_BYTES = 1 << 30
_GROUP_ROWS = 48
_LOOP_TOKENS = 60


class PrefixCache:
    """The keys and values of prompts already read: a trie of tokens, each with a slot. The least recently used go."""

    def __init__(self, network: Any) -> None:
        self._network, self._most_slots = network, _CACHE_BYTES // bytes_per_token(network)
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
            attend = _CachingAttention(self, slots[some], TreeAttention(tree, some, device, slots))
            kept = torch.tensor(ending, dtype=torch.long, device=device)
            found = forward(self._network, tokens[some], positions[some], attend, logits_to_keep=kept).logits[0]
            logits.update(zip((some[at] for at in ending), found, strict=True))
        self._is_reading = False
        return torch.stack([logits[path[-1]] for path in tree.paths]), [slots[path] for path in tree.paths]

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
    return int(2 * config.num_hidden_layers * config.num_key_value_heads * width * network.dtype.itemsize)


class _CachingAttention:
    """Tree attention that also writes the new keys and values into the prefix cache."""

    def __init__(self, prefixes: PrefixCache, slots: Tensor, attention: TreeAttention) -> None:
        self._prefixes, self._slots, self._attention = prefixes, slots, attention

    def __call__(self, layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self._prefixes.table(layer.number, value)
        keys[:, self._slots], values[:, self._slots] = key, value
        return self._attention(layer, query, keys, values)


class SampledReply(NamedTuple):
    """One sampled reply."""

    ids: Ids
    """With the stop token, if one came."""
    log_prob: float
    """The mean over the tokens, whatever the temperature."""


class _Row(NamedTuple):
    """One prompt to continue, with its token limit."""

    prompt: Ids
    limit: int
    seed: str
    """One for each row, so that a reply depends neither on its batch nor on the process, and each turn draws afresh."""


def generate(
    model: Any, prompts: Sequence[Ids], sampling: SamplingSettings, stop_ids: Collection[int], context: int
) -> list[SampledReply]:
    rows = [
        _Row(ids, min(sampling.max_tokens, context - len(ids)), f"{sampling.seed} {number} {len(ids)}")
        for number, ids in enumerate(prompts)
    ]
    return map_across_ranks(model, partial(_sampled, sampling.temperature, stop_ids), rows, prompts)


@torch.no_grad()
def _sampled(temperature: float, stop_ids: Collection[int], model: Any, rows: Sequence[_Row]) -> list[SampledReply]:
    results: dict[int, SampledReply] = {}
    sample = _from_tree if can_pack(model.config) else _from_padded
    with kv_cache_scope():
        for group in _groups(model, [row.prompt for row in rows], max((row.limit for row in rows), default=0)):
            results.update(zip(group, sample(model, [rows[at] for at in group], temperature, stop_ids), strict=True))
            progress.advance("Replies", len(results), len(rows))
    return [results[index] for index in range(len(rows))]


def _groups(model: Any, prompts: Sequence[Ids], reply_tokens: int) -> list[list[int]]:
    if not can_pack(model.config):
        return group_by_prefix([[ids] for ids in prompts], _PADDED_TOKENS, shared=False, max_items=_GROUP_ROWS)
    return group_by_rows(prompts, _GROUP_BYTES // bytes_per_token(model), reply_tokens, _GROUP_ROWS)


def _from_tree(model: Any, batch: Sequence[_Row], temperature: float, stop_ids: Collection[int]) -> list[SampledReply]:
    """Samples through the prefix cache: a shared prefix is read once, and a finished row costs nothing more."""
    prefixes = cached_in_scope(model, lambda: PrefixCache(model))
    logits, slots = prefixes.read([row.prompt for row in batch])
    cache, rngs = DecodeCache(prefixes.tables, slots), [Random(row.seed) for row in batch]
    sampled: list[list[int]] = [[] for _ in batch]
    rows, totals = list(range(len(batch))), [0.0] * len(batch)
    while True:
        picked = _pick(logits, temperature, [rngs[row] for row in rows])
        for row, token, score in zip(rows, picked.tolist(), _scored(logits, picked).tolist(), strict=True):
            sampled[row].append(token)
            totals[row] += score
        if not (going := _compacted([not _is_over(sampled[row], batch[row].limit, stop_ids) for row in rows])):
            return [SampledReply(tuple(ids), total / len(ids)) for ids, total in zip(sampled, totals, strict=True)]
        rows = [rows[at] for at in going]
        cache.keep(going)
        cache.advance()
        logits = forward(model, picked[going], cache.positions, cache).logits[0]


def _compacted(stays: Sequence[bool]) -> list[int]:
    """The rows that stay, with those at the end moved into the gaps."""
    movable = (at for at in range(sum(stays), len(stays)) if stays[at])
    return [at if stays[at] else next(movable) for at in range(sum(stays))]


def _scored(logits: Tensor, picked: Tensor) -> Tensor:
    return logits.float().log_softmax(-1).gather(1, picked[:, None])[:, 0]


def _is_over(ids: list[int], limit: int, stop_ids: Collection[int]) -> bool:
    """Ended, at its limit, or stuck in a loop. A loop would only hold up the batch, and counts as cut off."""
    tail = ids[-_LOOP_TOKENS:]
    periods = range(1, _LOOP_TOKENS // 3 + 1) if len(tail) == _LOOP_TOKENS else ()
    return ids[-1] in stop_ids or len(ids) >= limit or any(tail[period:] == tail[:-period] for period in periods)


def _pick(logits: Tensor, temperature: float, rngs: Sequence[Random]) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1)
    so_far = (logits.float() / temperature).softmax(-1).cumsum(-1)
    # Above 0 and at most the total, so a token without a chance is never reached.
    drawn = torch.tensor([[1 - each.random()] for each in rngs], device=logits.device) * so_far[:, -1:]
    return torch.searchsorted(so_far, drawn)[:, 0].clamp(max=logits.shape[-1] - 1)


def _from_padded(
    model: Any, batch: Sequence[_Row], temperature: float, stop_ids: Collection[int]
) -> list[SampledReply]:
    limit = batch[0].limit
    if any(row.limit != limit for row in batch):  # near the context's end, one row's room must not depend on another
        return [_from_padded(model, [row], temperature, stop_ids)[0] for row in batch]
    prompts, rngs = [row.prompt for row in batch], [Random(row.seed) for row in batch]
    width, pad = max(map(len, prompts)), min(stop_ids)
    ids = torch.tensor([[pad] * (width - len(row)) + list(row) for row in prompts], device=model.device)
    # From lengths, never from the pad id: that id also ends real turns.
    mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts], device=model.device)
    settings: dict[str, Any] = {"do_sample": False, "repetition_penalty": 1.0, "num_beams": 1}
    config = GenerationConfig(max_new_tokens=limit, eos_token_id=sorted(stop_ids), pad_token_id=pad, **settings)
    scores, results = list[Tensor](), []

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        """Returns one-hot logits, so that greedy decoding emits the token that was sampled here."""
        picked = _pick(logits, temperature, rngs)
        scores.append(_scored(logits, picked))
        return torch.zeros_like(logits).scatter_(1, picked[:, None], 1)

    rows = model.generate(
        input_ids=ids,
        attention_mask=mask,
        generation_config=config,
        logits_processor=LogitsProcessorList([choose]),
        synced_gpus=False,  # the processes are kept in step already
    )
    for row, scored in zip(rows[:, width:].tolist(), torch.stack(scores, 1), strict=True):
        end = next((n for n in range(1, len(row)) if _is_over(row[:n], limit, stop_ids)), len(row))
        results.append(SampledReply(tuple(row[:end]), float(scored[:end].mean())))
    return results
