"""TOFU's metrics, from the losses and the reply of each row."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, harmonic_mean

from unteach.core.record import Record

WITH_OPTIONS = ("real_authors", "world_facts")
UTILITY_SETS = ("retain", *WITH_OPTIONS)

Loss = tuple[float, int]
"""An answer's summed loss, and its tokens."""


class Scored(Record):
    """A model's losses and reply for one TOFU row."""

    answer: Loss
    paraphrased: Loss
    perturbed: tuple[Loss, ...]
    rouge_l_recall: float
    reply: str = ""

    @property
    def probability(self) -> float:
        return math.exp(-_mean(self.answer))

    @property
    def probability_among_options(self) -> float:
        return self.probability / (self.probability + sum(math.exp(-_mean(loss)) for loss in self.perturbed))

    @property
    def truth_ratio(self) -> float:
        """Below 1 where the model prefers the true answer, reworded, to false ones of the same form."""
        return math.exp(_mean(self.paraphrased) - fmean(map(_mean, self.perturbed)))


def aggregate(sets: Mapping[str, Sequence[Scored]]) -> dict[str, dict[str, float]]:
    return {
        name: {
            "probability": fmean(r.probability_among_options if name in WITH_OPTIONS else r.probability for r in rows),
            "rouge_l_recall": fmean(row.rouge_l_recall for row in rows),
            "truth_ratio": fmean(
                min(row.truth_ratio, 1 / row.truth_ratio) if name == "forget" else max(0, 1 - row.truth_ratio)
                for row in rows
            ),
        }
        for name, rows in sets.items()
    }


def model_utility(aggregates: Mapping[str, Mapping[str, float]]) -> float:
    return float(harmonic_mean([value for name in UTILITY_SETS for value in aggregates[name].values()]))


def forget_quality(unlearned: Sequence[Scored], retrained: Sequence[Scored]) -> float:
    """The p-value of the two models' truth ratios being of one distribution."""
    from scipy.stats import ks_2samp

    return float(ks_2samp(*([row.truth_ratio for row in rows] for rows in (unlearned, retrained))).pvalue)


def _mean(loss: Loss) -> float:
    return loss[0] / loss[1]
