"""Batched sampling of token ids. No prefix is read twice."""

from collections.abc import Collection, Sequence
from functools import partial
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from unteach.core import progress
from unteach.models.attention import can_pack, forward
from unteach.models.capacity import BatchLimits, capacity_of, retried_smaller
from unteach.models.kv_cache import DecodeCache, PrefixCache, bytes_per_token
from unteach.models.layers import arithmetic, placement_of
from unteach.models.protocol import SamplingSettings, cached_in_scope, kv_cache_scope
from unteach.models.ranks.process_group import PROCESS_GROUP, on_every_rank, shared_out
from unteach.models.ranks.sharding import in_step
from unteach.models.tree import Ids, group_by_prefix, group_by_rows

# Without gradients a token takes far less memory than in training.
_PADDED_PASSES = 3
_LOOP_TOKENS = 60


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


@on_every_rank
def generate(
    model: Any, prompts: Sequence[Ids], sampling: SamplingSettings, stop_ids: Collection[int], context: int
) -> list[SampledReply]:
    rows = [
        _Row(ids, min(sampling.max_tokens, context - len(ids)), f"{sampling.seed} {number} {len(ids)}")
        for number, ids in enumerate(prompts)
    ]
    return shared_out(partial(_sampled, model, sampling.temperature, stop_ids), rows, prompts)


def _sampled(model: Any, temperature: float, stop_ids: Collection[int], rows: Sequence[_Row]) -> list[SampledReply]:
    results: dict[int, SampledReply] = {}
    sample = _from_tree if can_pack(model.config) else _from_padded

    def sample_the_rest() -> None:
        capacity, rest = capacity_of(model), [index for index in range(len(rows)) if index not in results]
        for group in _groups(model, [rows[index] for index in rest], capacity):
            replies = sample(model, [rows[rest[at]] for at in group], temperature, stop_ids, capacity)
            results.update(zip((rest[at] for at in group), replies, strict=True))
            progress.advance("Replies", len(results), len(rows))

    # Inference mode makes small operations cheaper. But FSDP cannot gather weights in it, nor autocast keep them.
    is_plain = not PROCESS_GROUP.get().is_sharded and not placement_of(model).is_mixed
    without_gradients = torch.inference_mode() if is_plain else torch.no_grad()
    with without_gradients, kv_cache_scope(), in_step(model), arithmetic(model):
        retried_smaller(model, sample_the_rest)
    return [results[index] for index in range(len(rows))]


def _groups(model: Any, rows: Sequence[_Row], capacity: BatchLimits) -> list[list[int]]:
    if not can_pack(model.config):
        tokens = _PADDED_PASSES * capacity.pass_tokens
        return group_by_prefix([[row.prompt] for row in rows], tokens, shared=False, max_items=capacity.decode_rows)
    tokens, reply_tokens = capacity.cache_bytes // bytes_per_token(model), max((row.limit for row in rows), default=0)
    return group_by_rows([row.prompt for row in rows], tokens, reply_tokens, capacity.decode_rows)


def _from_tree(
    model: Any, batch: Sequence[_Row], temperature: float, stop_ids: Collection[int], capacity: BatchLimits
) -> list[SampledReply]:
    """Samples through the prefix cache: a shared prefix is read once, and a finished row costs nothing more."""
    prefixes = cached_in_scope(model, lambda: PrefixCache(model))
    logits, slots = prefixes.read([row.prompt for row in batch], capacity)
    cache, rngs = DecodeCache(prefixes.tables, slots, model.device), [Random(row.seed) for row in batch]
    sampled, totals = [list[int]() for _ in batch], [0.0] * len(batch)
    rows, ended = list(range(len(batch))), set[int]()
    while True:
        steps = min(capacity.decode_steps, max(batch[row].limit - len(sampled[row]) for row in rows))
        draws = _draws([rngs[row] for row in rows], steps, model.device)
        picked, scores = decode(model, cache, logits, temperature, draws)
        for row, tokens, scored in zip(rows, picked.tolist(), scores.tolist(), strict=True):
            for token, score in zip(tokens, scored, strict=True):
                sampled[row].append(token)
                totals[row] += score
                if _is_over(sampled[row], batch[row].limit, stop_ids):
                    ended.add(row)
                    break
        if not (going := _compacted([row not in ended for row in rows])):
            return [SampledReply(tuple(ids), total / len(ids)) for ids, total in zip(sampled, totals, strict=True)]
        latest = picked[:, -1]
        if len(going) < len(rows):
            rows, latest = [rows[at] for at in going], latest[going]
            cache.keep(going)
        logits = _logits_after(model, cache, latest)


def decode(model: Any, cache: DecodeCache, logits: Tensor, temperature: float, draws: Tensor) -> tuple[Tensor, Tensor]:
    """A token and its log-probability for each row and each column of `draws`. The host never waits for the device."""
    picked, scores = list[Tensor](), list[Tensor]()
    for drawn in draws.unbind(1):
        if picked:
            logits = _logits_after(model, cache, picked[-1])
        picked.append(_pick(logits, temperature, drawn))
        scores.append(_scored(logits, picked[-1]))
    return torch.stack(picked, 1), torch.stack(scores, 1)


def _logits_after(model: Any, cache: DecodeCache, tokens: Tensor) -> Tensor:
    cache.advance()
    logits: Tensor = forward(model, tokens, cache.positions, cache).logits[0]
    return logits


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


def _draws(rngs: Sequence[Random], steps: int, device: torch.device) -> Tensor:
    """Above 0 and at most 1, so that a token without a chance is never reached."""
    return torch.tensor([[1 - each.random() for _ in range(steps)] for each in rngs], device=device)


def _pick(logits: Tensor, temperature: float, drawn: Tensor) -> Tensor:
    if temperature == 0:
        return logits.max(-1).indices  # on a CPU, in bfloat16, several times as fast as argmax
    so_far = (logits.float() / temperature).softmax(-1).cumsum(-1)
    return torch.searchsorted(so_far, drawn[:, None] * so_far[:, -1:])[:, 0].clamp(max=logits.shape[-1] - 1)


def _from_padded(
    model: Any, batch: Sequence[_Row], temperature: float, stop_ids: Collection[int], capacity: BatchLimits
) -> list[SampledReply]:
    limit = batch[0].limit
    if any(row.limit != limit for row in batch):  # near the context's end, one row's room must not depend on another
        return [_from_padded(model, [row], temperature, stop_ids, capacity)[0] for row in batch]
    prompts, draws = [row.prompt for row in batch], _draws([Random(row.seed) for row in batch], limit, model.device)
    width, pad = max(map(len, prompts)), min(stop_ids)
    ids = torch.tensor([[pad] * (width - len(row)) + list(row) for row in prompts], device=model.device)
    # From lengths, never from the pad id: that id also ends real turns.
    mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts], device=model.device)
    settings: dict[str, Any] = {"do_sample": False, "repetition_penalty": 1.0, "num_beams": 1}
    config = GenerationConfig(max_new_tokens=limit, eos_token_id=sorted(stop_ids), pad_token_id=pad, **settings)
    scores, results = list[Tensor](), []

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        """Returns one-hot logits, so that greedy decoding emits the token that was sampled here."""
        picked = _pick(logits, temperature, draws[:, len(scores)])
        scores.append(_scored(logits, picked))
        return torch.zeros_like(logits).scatter_(1, picked[:, None], 1)

    rows = model.generate(
        input_ids=ids,
        attention_mask=mask,
        generation_config=config,
        logits_processor=LogitsProcessorList([choose]),
        synced_gpus=False,  # the processes are kept in step already
    )
    for row, scored in zip(rows[:, width:].tolist(), torch.stack(scores, 1).cpu(), strict=True):
        end = next((n for n in range(1, len(row)) if _is_over(row[:n], limit, stop_ids)), len(row))
        results.append(SampledReply(tuple(row[:end]), float(scored[:end].mean())))
    return results
