"""How likely a local model finds a text, in the four ways that membership inference asks."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from unteach.models.local import LocalModel
from unteach.models.ranks.process_group import map_across_ranks
from unteach.models.renderer import Encoded


@dataclass(frozen=True)
class Likelihood:
    """A text's tokens: their log-probabilities, and the same in standard deviations of the model's own prediction."""

    text: str
    log_probs: Sequence[float]
    standardised: Sequence[float]

    @property
    def mean(self) -> float:
        return sum(self.log_probs) / len(self.log_probs)

    @property
    def over_zlib(self) -> float:
        return self.mean / len(zlib.compress(self.text.encode()))

    def min_k(self, share: float) -> float:
        return _mean_of_lowest(self.log_probs, share)

    def min_k_plus_plus(self, share: float) -> float:
        return _mean_of_lowest(self.standardised, share)


def likelihood_of(model: LocalModel, encoded: Encoded, text: str) -> Likelihood:
    """Scores the tokens of `encoded` that the model is to write, which spell `text`."""
    return Likelihood(text, *map_across_ranks(model.network, _scored, [encoded], [0])[0])


@torch.no_grad()
def _scored(network: Any, sequences: Sequence[Encoded]) -> list[tuple[list[float], list[float]]]:
    scores = []
    for encoded in sequences:
        ids, places = (torch.tensor(each, device=network.device) for each in (encoded.ids, encoded.written))
        every = network(input_ids=ids[None], use_cache=False).logits[0, places - 1].float().log_softmax(-1)
        taken, mean = every.gather(-1, ids[places, None])[:, 0], (every.exp() * every).sum(-1)
        variance = (every.exp() * every.square()).sum(-1) - mean.square()
        scores.append((taken.tolist(), ((taken - mean) / variance.clamp(min=1e-12).sqrt()).tolist()))
    return scores


def _mean_of_lowest(values: Sequence[float], share: float) -> float:
    lowest = sorted(values)[: max(int(len(values) * share), 1)]
    return sum(lowest) / len(lowest)
