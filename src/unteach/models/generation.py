"""Batched sampling of token ids."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from unteach.core import progress
from unteach.models.attention import can_pack, forward
from unteach.models.growing import Growing
from unteach.models.prefixes import Prefixes, bytes_per_token
from unteach.models.protocol import Sampling
from unteach.models.stillness import kept_for, still_weights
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


@torch.no_grad()
def generate(
    model: Any, prompts: Sequence[Ids], sampling: Sampling, stop_ids: Collection[int], context: int
) -> list[Sampled]:
    results: dict[int, Sampled] = {}
    # Seeded apart from the caller's generators, so that a measurement never changes a training run.
    with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []), still_weights():
        torch.manual_seed(sampling.seed)
        sample = _from_tree if can_pack(model.config) else _from_padded
        for group in _groups(model, prompts, sampling.max_tokens):
            members = [prompts[index] for index in group]
            limits = [min(sampling.max_tokens, context - len(ids)) for ids in members]
            results.update(zip(group, sample(model, members, limits, sampling.temperature, stop_ids), strict=True))
            progress.advance("Replies", len(results), len(prompts))
    return [results[index] for index in range(len(prompts))]


def _groups(model: Any, prompts: Sequence[Ids], reply_tokens: int) -> list[list[int]]:
    if not can_pack(model.config):
        return group_by_prefix([[ids] for ids in prompts], _PADDED_TOKENS, shared=False, max_items=_GROUP_ROWS)
    return group_by_rows(prompts, _GROUP_BYTES // bytes_per_token(model), reply_tokens, _GROUP_ROWS)


def _from_tree(
    model: Any, prompts: Sequence[Ids], limits: Sequence[int], temperature: float, stop_ids: Collection[int]
) -> list[Sampled]:
    """A shared prefix is read once, and a finished row costs nothing more."""
    prefixes = kept_for(model, lambda: Prefixes(model))
    logits, slots = prefixes.read(prompts)
    growing = Growing(prefixes.tables, slots)
    sampled: list[list[int]] = [[] for _ in prompts]
    rows, totals = list(range(len(prompts))), [0.0] * len(prompts)
    while True:
        picked = _pick(logits, temperature)
        for row, token, score in zip(rows, picked.tolist(), _scored(logits, picked).tolist(), strict=True):
            sampled[row].append(token)
            totals[row] += score
        if not (going := _closed_up([not _is_over(sampled[row], limits[row], stop_ids) for row in rows])):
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


def _pick(logits: Tensor, temperature: float) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1)
    return torch.multinomial((logits.float() / temperature).softmax(-1), 1)[:, 0]


def _from_padded(
    model: Any, prompts: Sequence[Ids], limits: Sequence[int], temperature: float, stop_ids: Collection[int]
) -> list[Sampled]:
    if len(set(limits)) > 1:  # near the end of the context, one row's room must not depend on another's length
        return [_from_padded(model, [p], [n], temperature, stop_ids)[0] for p, n in zip(prompts, limits, strict=True)]
    width, pad = max(map(len, prompts)), min(stop_ids)
    ids = torch.tensor([[pad] * (width - len(row)) + list(row) for row in prompts], device=model.device)
    # From lengths, never from the pad id: that id also ends real turns.
    mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts], device=model.device)
    randomness = {"do_sample": True, "temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
    settings: dict[str, Any] = {"do_sample": False, "repetition_penalty": 1.0, "num_beams": 1} | randomness
    config = GenerationConfig(max_new_tokens=limits[0], eos_token_id=sorted(stop_ids), pad_token_id=pad, **settings)
    scores, latest, results = list[Tensor](), list[Tensor](), []

    def watch(so_far: Tensor, logits: Tensor) -> Tensor:
        """Keeps one step's logits at a time. All of them would fill the memory."""
        scores.extend(_scored(each, so_far[:, -1]) for each in latest)
        latest[:] = [logits]
        return logits

    watching = LogitsProcessorList([watch])
    rows = model.generate(input_ids=ids, attention_mask=mask, generation_config=config, logits_processor=watching)
    watch(rows, latest[0])
    for row, scored in zip(rows[:, width:].tolist(), torch.stack(scores, 1), strict=True):
        end = next((n for n in range(1, len(row)) if _is_over(row[:n], limits[0], stop_ids)), len(row))
        results.append(Sampled(tuple(row[:end]), float(scored[:end].mean())))
    return results
