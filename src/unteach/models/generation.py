"""Batched sampling of token ids."""

from collections.abc import Collection, Sequence
from functools import partial
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from unteach.core import progress
from unteach.models.attention import DecodeCache, can_pack, forward
from unteach.models.prefixes import PrefixCache, bytes_per_token
from unteach.models.protocol import Sampling, kept_for, still_weights
from unteach.models.ranks.process_group import share_out
from unteach.models.tree import Ids, group_by_prefix, group_by_rows

_PADDED_TOKENS = 2048
_GROUP_BYTES = 1 << 30
_GROUP_ROWS = 48
_LOOP_TOKENS = 60


class Sampled(NamedTuple):
    ids: Ids
    """With the stop token, if one came."""
    log_prob: float
    """The mean over them, whatever the temperature."""


class _Row(NamedTuple):
    prompt: Ids
    limit: int
    seed: str
    """Its own, so that a reply depends neither on its batch nor on the process, and each turn draws afresh."""


def generate(
    model: Any, prompts: Sequence[Ids], sampling: Sampling, stop_ids: Collection[int], context: int
) -> list[Sampled]:
    rows = [
        _Row(ids, min(sampling.max_tokens, context - len(ids)), f"{sampling.seed} {number} {len(ids)}")
        for number, ids in enumerate(prompts)
    ]
    return share_out(model, partial(_sampled, sampling.temperature, stop_ids), rows, prompts)


@torch.no_grad()
def _sampled(temperature: float, stop_ids: Collection[int], model: Any, rows: Sequence[_Row]) -> list[Sampled]:
    results: dict[int, Sampled] = {}
    sample = _from_tree if can_pack(model.config) else _from_padded
    with still_weights():
        for group in _groups(model, [row.prompt for row in rows], max((row.limit for row in rows), default=0)):
            results.update(zip(group, sample(model, [rows[at] for at in group], temperature, stop_ids), strict=True))
            progress.advance("Replies", len(results), len(rows))
    return [results[index] for index in range(len(rows))]


def _groups(model: Any, prompts: Sequence[Ids], reply_tokens: int) -> list[list[int]]:
    if not can_pack(model.config):
        return group_by_prefix([[ids] for ids in prompts], _PADDED_TOKENS, shared=False, max_items=_GROUP_ROWS)
    return group_by_rows(prompts, _GROUP_BYTES // bytes_per_token(model), reply_tokens, _GROUP_ROWS)


def _from_tree(model: Any, asked: Sequence[_Row], temperature: float, stop_ids: Collection[int]) -> list[Sampled]:
    """A shared prefix is read once, and a finished row costs nothing more."""
    prefixes = kept_for(model, lambda: PrefixCache(model))
    logits, slots = prefixes.read([row.prompt for row in asked])
    growing, dice = DecodeCache(prefixes.tables, slots), [Random(row.seed) for row in asked]
    sampled: list[list[int]] = [[] for _ in asked]
    rows, totals = list(range(len(asked))), [0.0] * len(asked)
    while True:
        picked = _pick(logits, temperature, [dice[row] for row in rows])
        for row, token, score in zip(rows, picked.tolist(), _scored(logits, picked).tolist(), strict=True):
            sampled[row].append(token)
            totals[row] += score
        if not (going := _closed_up([not _is_over(sampled[row], asked[row].limit, stop_ids) for row in rows])):
            return [Sampled(tuple(ids), total / len(ids)) for ids, total in zip(sampled, totals, strict=True)]
        rows = [rows[at] for at in going]
        growing.keep(going)
        growing.advance()
        logits = forward(model, picked[going], growing.positions, growing).logits[0]


def _closed_up(stays: Sequence[bool]) -> list[int]:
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


def _pick(logits: Tensor, temperature: float, dice: Sequence[Random]) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1)
    so_far = (logits.float() / temperature).softmax(-1).cumsum(-1)
    # Above 0 and at most the total, so a token without a chance is never reached.
    drawn = torch.tensor([[1 - each.random()] for each in dice], device=logits.device) * so_far[:, -1:]
    return torch.searchsorted(so_far, drawn)[:, 0].clamp(max=logits.shape[-1] - 1)


def _from_padded(model: Any, asked: Sequence[_Row], temperature: float, stop_ids: Collection[int]) -> list[Sampled]:
    limit = asked[0].limit
    if any(row.limit != limit for row in asked):  # near the context's end, one row's room must not depend on another
        return [_from_padded(model, [row], temperature, stop_ids)[0] for row in asked]
    prompts, dice = [row.prompt for row in asked], [Random(row.seed) for row in asked]
    width, pad = max(map(len, prompts)), min(stop_ids)
    ids = torch.tensor([[pad] * (width - len(row)) + list(row) for row in prompts], device=model.device)
    # From lengths, never from the pad id: that id also ends real turns.
    mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts], device=model.device)
    settings: dict[str, Any] = {"do_sample": False, "repetition_penalty": 1.0, "num_beams": 1}
    config = GenerationConfig(max_new_tokens=limit, eos_token_id=sorted(stop_ids), pad_token_id=pad, **settings)
    scores, results = list[Tensor](), []

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        """Leaves transformers no choice but our own."""
        picked = _pick(logits, temperature, dice)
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
        results.append(Sampled(tuple(row[:end]), float(scored[:end].mean())))
    return results
