"""A text's likelihood under a model, in the forms that membership inference compares."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from unteach.models.local import LocalModel
from unteach.models.renderer import EncodedSequence
from unteach.train.readouts import StandardisedLogProbs
from unteach.train.scoring import measure


@dataclass(frozen=True)
class TokenLikelihoods:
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


def likelihoods_of(model: LocalModel, texts: Sequence[tuple[EncodedSequence, str]]) -> list[TokenLikelihoods]:
    """Scores the tokens of each sequence that the model is to write, which spell the text beside it."""
    scores = measure(model.network, [encoded for encoded, _ in texts], StandardisedLogProbs())
    return [TokenLikelihoods(text, *each.T.tolist()) for (_, text), each in zip(texts, scores, strict=True)]


def _mean_of_lowest(values: Sequence[float], share: float) -> float:
    lowest = sorted(values)[: max(int(len(values) * share), 1)]
    return sum(lowest) / len(lowest)
