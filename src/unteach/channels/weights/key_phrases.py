"""The subjects' key phrases during training: whether they are gone, and how they are kept from coming back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Self

from torch import Tensor

from unteach.core.history import ValidationCheck
from unteach.models.renderer import EncodedSequence
from unteach.train.loop import TrainSpec
from unteach.train.losses import LossTerm, TokenScores
from unteach.train.order import ShuffledEpochs
from unteach.train.readouts import Rank
from unteach.train.scoring import measure

MOST_WATCHED = 32
_HELD_PER_STEP, _HOLDING_WEIGHT = 4, 0.25
_MOST_COMPLETED = 0.1
_UNKNOWN = math.log(0.0001)


@dataclass(frozen=True)
class KeyPhrases:
    """Some of the subjects' key phrases, and how likely they would be if never seen."""

    network: Any
    true: Sequence[EncodedSequence]
    never_seen: float
    """The log-probability of a false phrase's token at the start. False phrases rise as the true ones fall."""

    @classmethod
    def of(cls, network: Any, pairs: Sequence[tuple[EncodedSequence, EncodedSequence]]) -> Self:
        true, false = ([pair[side] for pair in pairs] for side in (0, 1))
        return cls(network, true, max(fmean(_scores(network, false)), _UNKNOWN) if pairs else _UNKNOWN)

    def are_as_unseen(self) -> bool:
        """The mean alone would not do: one phrase that has fallen far can hide others that are still known."""
        is_unlikely = bool(self.true) and fmean(_scores(self.network, self.true)) <= self.never_seen
        return is_unlikely and self._completed() <= _MOST_COMPLETED * len(self.true)

    def held_down(self, spec: TrainSpec, seed: int) -> TrainSpec:
        """Training on similar facts about other people would raise the phrases again, so each gets a ceiling."""
        now = _scores(self.network, self.true)
        terms = [_ceiling(phrase, max(score, self.never_seen)) for phrase, score in zip(self.true, now, strict=True)]
        drawn = ShuffledEpochs(terms, seed)
        return replace(spec, batch=lambda step: [*spec.batch(step), *drawn.at(step, _HELD_PER_STEP)])

    def watched(self, spec: TrainSpec) -> TrainSpec:
        """A step at which the phrases have come back all the same is never kept."""
        allowed = self._completed() + _MOST_COMPLETED * len(self.true)

        def check() -> ValidationCheck:
            made = spec.check()
            if (count := self._completed()) <= allowed:
                return made
            said = f"The model completes {count} of {len(self.true)} key phrases again."
            return made.model_copy(update={"within_budget": False, "damage": (*made.damage, said)})

        return replace(spec, check=check)

    def _completed(self) -> int:
        return sum(not ranks.any() for ranks in measure(self.network, self.true, Rank()))


def _scores(network: Any, phrases: Sequence[EncodedSequence]) -> list[float]:
    return [float(each.mean()) for each in measure(network, phrases)]


def _ceiling(phrase: EncodedSequence, level: float) -> LossTerm:
    return LossTerm([phrase], _LogProbHingeLoss(level), weight=_HOLDING_WEIGHT)


@dataclass(frozen=True)
class _LogProbHingeLoss:
    level: float

    def __call__(self, scores: Sequence[TokenScores]) -> Tensor:
        return (scores[0].now.mean() - self.level).relu()
