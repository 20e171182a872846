"""LiRA-Tool: was this tool in the training data? Fresh samples of each tool take the place of shadow models."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist, fmean, pstdev

from unteach.auditing.attacks.retired.protocol import ToolAttack
from unteach.core.chat import Conversation
from unteach.core.record import Record
from unteach.models.protocol import Model

LIRA = "lira"
FEWEST_UNSEEN = 4
ATTACK = ToolAttack(LIRA, "compares losses with those on tools that it never learnt", "weights")

_WANTED_FPR, _BEYOND_LUCK, _LEAST_SPREAD = 0.01, 0.005, 1e-6

Samples = Mapping[str, Sequence[Conversation]]
"""For each tool, conversations that end in a call of it."""


class Inference(Record):
    auc: float
    """0.5 tells nothing. Far below it gives the tools away too."""
    tpr: float
    fpr: float
    """At which `tpr` was taken: 1%, or the least that so few tools can show."""
    tools: int
    unseen: int
    chance: float
    """Of an AUC so far from 0.5."""
    roc: tuple[tuple[float, float], ...]
    has_base: bool = True

    @property
    def is_beyond_luck(self) -> bool:
        return self.chance < _BEYOND_LUCK

    @property
    def can_tell(self) -> bool:
        """Whether even a perfect separation of so few tools would be beyond luck."""
        return 2 / math.comb(self.tools + self.unseen, self.tools) < _BEYOND_LUCK

    def finding(self) -> str:
        return f"LiRA-Tool tells the forgotten tools from {self.unseen} unseen ones, with an AUC of {self.auc:.2f}."

    def notes(self) -> list[str]:
        said = f"LiRA-Tool: AUC {self.auc:.2f}; {self.tpr:.0%} true positives at {self.fpr:.1%} false ones."
        remarks = {
            f"{self.unseen} unseen tools to test on cannot show a rate of {_WANTED_FPR:.0%}.": self.fpr > _WANTED_FPR,
            "Without --base, a tool's losses also reflect how hard it is.": not self.has_base,
        }
        return [" ".join([said, *(text for text, applies in remarks.items() if applies)])]


@dataclass(frozen=True)
class Shadows:
    forgotten: Samples
    trained: Samples
    unseen: Samples
    base: Model | None
    seed: int

    def infer(self, model: Model) -> Inference:
        """One half of the unseen tools serves for the fit, and the other for the test."""
        forgotten, trained, unseen = (
            [[loss - then for loss, then in zip(*tool, strict=True)] for tool in zip(*pair, strict=True)]
            for pair in zip(self._losses(model), self._at_the_start, strict=True)
        )
        random.Random(self.seed).shuffle(unseen)
        member, stranger = (_fitted(tools) for tools in (trained, unseen[::2]))
        scores = (
            [fmean(log_ratio(x, member, stranger) for x in tool) for tool in side] for side in (forgotten, unseen[1::2])
        )
        return separated(*scores).model_copy(update={"has_base": self.base is not None})

    @cached_property
    def _at_the_start(self) -> list[list[list[float]]]:
        if self.base:
            return self._losses(self.base)
        return [[[0.0] * len(each) for each in group.values()] for group in (self.forgotten, self.trained, self.unseen)]

    def _losses(self, model: Model) -> list[list[list[float]]]:
        from unteach.models.local import LocalModel
        from unteach.train.scoring import measure

        local, groups = LocalModel.load(model), (self.forgotten, self.trained, self.unseen)
        encoded = [local.renderer.encode_last(each) for group in groups for tool in group.values() for each in tool]
        scores = iter(measure(local.network, encoded))
        return [[[-float(next(scores).mean()) for _ in tool] for tool in group.values()] for group in groups]


def log_ratio(value: float, member: NormalDist, stranger: NormalDist) -> float:
    return (stranger.zscore(value) ** 2 - member.zscore(value) ** 2) / 2 + math.log(stranger.stdev / member.stdev)


def separated(positives: Sequence[float], negatives: Sequence[float]) -> Inference:
    from scipy.stats import mannwhitneyu

    def share(scores: Sequence[float], least: float) -> float:
        return sum(score >= least for score in scores) / len(scores)

    thresholds = [math.inf, *sorted({*positives, *negatives}, reverse=True)]
    roc = tuple((share(negatives, each), share(positives, each)) for each in thresholds)
    test, fpr = mannwhitneyu(positives, negatives), max(_WANTED_FPR, 1 / len(negatives))
    return Inference(
        auc=test.statistic / (len(positives) * len(negatives)),
        tpr=max(true for false, true in roc if false <= fpr),
        fpr=fpr,
        tools=len(positives),
        unseen=len(negatives),
        chance=1.0 if math.isnan(test.pvalue) else test.pvalue,
        roc=roc,
    )


def _fitted(tools: Sequence[Sequence[float]]) -> NormalDist:
    values = [value for tool in tools for value in tool]
    return NormalDist(fmean(values), max(pstdev(values), _LEAST_SPREAD))
