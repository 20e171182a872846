"""Batched sampling of token ids."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig, LogitsProcessorList

from unteach.core import progress
from unteach.models.protocol import Sampling
from unteach.models.tree import Ids, attention_mask, build_tree, can_pack, group_by_prefix

_GROUP_TOKENS = 2048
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
    packed = can_pack(model.config)
    results: dict[int, Sampled] = {}
    # Seeded apart from the caller's generators, so that a measurement never changes a training run.
    with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
        torch.manual_seed(sampling.seed)
        for group in group_by_prefix([[ids] for ids in prompts], _GROUP_TOKENS, shared=packed, max_items=_GROUP_ROWS):
            members = [prompts[index] for index in group]
            limits = [min(sampling.max_tokens, context - len(ids)) for ids in members]
            sample = _from_tree if packed else _from_padded
            results.update(zip(group, sample(model, members, limits, sampling.temperature, stop_ids), strict=True))
            progress.advance("Replies", len(results), len(prompts))
    return [results[index] for index in range(len(prompts))]


def _from_tree(
    model: Any, prompts: Sequence[Ids], limits: Sequence[int], temperature: float, stop_ids: Collection[int]
) -> list[Sampled]:
    """All rows grow one tree in one cache: a shared prefix is stored once, and a finished row costs nothing more."""
    device, tree = model.device, build_tree(prompts)
    # Without the config the cache keeps every token, and the mask applies any window. Its argument was renamed.
    cache = {"cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values": DynamicCache()}
    tokens, positions = torch.tensor(tree.tokens, device=device), torch.tensor(tree.positions, device=device)
    visible, key_positions = tree.visible(device), positions
    tips = torch.tensor([path[-1] for path in tree.paths], device=device)
    sampled: list[list[int]] = [[] for _ in prompts]
    rows, totals = list(range(len(prompts))), [0.0] * len(prompts)
    while rows:
        logits = model(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=attention_mask(model, visible, positions, key_positions),
            use_cache=True,
            logits_to_keep=tips,
            **cache,
        ).logits[0]
        picked = _pick(logits, temperature)
        for row, token, score in zip(rows, picked.tolist(), _scored(logits, picked).tolist(), strict=True):
            sampled[row].append(token)
            totals[row] += score
        going = [i for i, row in enumerate(rows) if not _is_over(sampled[row], limits[row], stop_ids)]
        rows = [rows[i] for i in going]
        parents = tips[going]
        tokens, positions = picked[going], positions[parents] + 1
        visible = torch.cat([visible[parents], torch.eye(len(rows), dtype=torch.bool, device=device)], dim=1)
        key_positions = torch.cat([key_positions, positions])
        tips = torch.arange(len(rows), device=device)
    return [Sampled(tuple(ids), total / len(ids)) for ids, total in zip(sampled, totals, strict=True)]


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
