"""LiRA-Tool: was this tool in the training data? Fresh samples of each tool take the place of shadow models."""

import math
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist, fmean, pstdev
from typing import Self

from unteach.auditing.evidence import WANTED_FPR, ToolMembershipResult
from unteach.core.chat import Conversation, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.work import WorkFolder
from unteach.data.probes import Probe, first_calls
from unteach.data.schemas import read_schemas
from unteach.data.split import ToolSplit, known_tools
from unteach.data.writer import WrittenExamples, write_examples
from unteach.models.opening import open_model
from unteach.models.protocol import Model, describe, identity
from unteach.pipeline.models import check_helpers
from unteach.pipeline.tool_examples import ToolExamples

FEWEST_UNSEEN = 4

_LEAST_SPREAD = 1e-6
_SAMPLES, _MOST_TRAINED = 8, 100

Samples = Mapping[str, Sequence[Conversation]]
"""For each tool, conversations that end in a call of it."""


@dataclass(frozen=True)
class ShadowSamples:
    """LiRA-Tool's shadow samples: calls of the forgotten tools, of retained ones and of tools never learnt."""

    forgotten: Samples
    trained: Samples
    unseen: Samples
    base: Model | None
    seed: int

    def infer(self, model: Model) -> ToolMembershipResult:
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


def separated(positives: Sequence[float], negatives: Sequence[float]) -> ToolMembershipResult:
    from scipy.stats import mannwhitneyu

    def share(scores: Sequence[float], least: float) -> float:
        return sum(score >= least for score in scores) / len(scores)

    thresholds = [math.inf, *sorted({*positives, *negatives}, reverse=True)]
    roc = tuple((share(negatives, each), share(positives, each)) for each in thresholds)
    test, fpr = mannwhitneyu(positives, negatives), max(WANTED_FPR, 1 / len(negatives))
    return ToolMembershipResult(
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


@dataclass(frozen=True)
class ShadowSampler:
    """Draws the shadow samples from queries that no training used, or has a writer make new ones."""

    tools: dict[str, ToolSpec]
    """The tools that the model never learnt."""
    probes: Sequence[Probe]
    """Empty if the writer is to write all the samples, so that their style tells nothing."""
    base: Model | None
    writer: Model | None
    seed: int

    @classmethod
    def read(cls, path: Path, examples: ToolExamples, base: Model | None, writer: Model | None, seed: int) -> Self:
        try:
            tools, probes = {tool.name: tool for tool in read_schemas(path)}, []
        except BadInputError:
            chats = [each for each in examples.read(path) if isinstance(each, Conversation)]
            probes = [probe for each in chats for probe in first_calls(each, each.called)]
            tools = {
                name: tool for name, tool in known_tools(chats, ()).items() if any(name in p.tools for p in probes)
            }
        if not (probes or writer):
            raise BadInputError(
                f"{path} calls no tool. Give --unseen conversations that call tools, or else tool schemas and a "
                "--writer model."
            )
        taught = {name for each in examples.data if isinstance(each, Conversation) for name in each.called}
        if both := sorted(taught & tools.keys()):
            raise BadInputError(
                f"{path} is for tools that the model never learnt, but --data calls {both[0]}. Remove that tool "
                "from the --unseen file."
            )
        if len(tools) < FEWEST_UNSEEN:
            raise BadInputError(
                f"The --unseen file {path} has {len(tools)} tools. At least {FEWEST_UNSEEN} are needed, and 200 are "
                "best."
            )
        if not taught:
            raise BadInputError("--unseen needs --data that calls tools.")
        check_helpers(base, None if probes else writer)
        return cls(tools, probes, base, writer, seed)

    def inputs(self) -> object:
        return self.tools, [probe.prompt.messages for probe in self.probes], identity(self.base)

    def steps(self) -> list[str]:
        if self.probes or not self.writer:
            return []
        return [
            f"Have {describe(self.writer)} write {_SAMPLES} samples of each tool for the membership inference attack "
            "(LiRA-Tool). That model is sent the tool schemas."
        ]

    def shadows(self, split: ToolSplit, examples: ToolExamples, work: WorkFolder | None) -> ShadowSamples:
        retained = sorted({name for probe in split.test.retain for name in probe.tools})[:_MOST_TRAINED]
        known, probes = examples.known() | self.tools, [*split.test.forget, *split.test.retain, *self.probes]
        if not self.probes and (writer := self.writer):
            wanted = dict.fromkeys([*split.forgotten, *retained, *self.tools], _SAMPLES)

            def write() -> WrittenExamples:
                return write_examples(open_model(writer), [known[name] for name in wanted], wanted, self.seed + 1)

            written = work.once("shadows", WrittenExamples, write) if work else write()
            alone = [each.with_tools(()) for each in written.conversations]
            probes = [
                first_calls(each, each.called)[0]
                for each in examples.completed(alone)
                if isinstance(each, Conversation)
            ]
        groups = [samples_of(probes, names, known) for names in (split.forgotten, retained, self.tools)]
        if not all(groups) or len(groups[2]) < FEWEST_UNSEEN:
            raise BadInputError(
                "The attack LiRA-Tool needs unused queries (ones kept out of training) for the forgotten tools, the "
                "retained tools and the unseen tools. Give more --data or --unseen."
            )
        return ShadowSamples(groups[0], groups[1], groups[2], self.base, self.seed)


def samples_of(probes: Iterable[Probe], names: Collection[str], known: dict[str, ToolSpec]) -> Samples:
    samples: dict[str, list[Conversation]] = {}
    for probe in probes:
        for name in sorted(probe.tools.intersection(names))[:1]:
            samples.setdefault(name, []).append(probe.offering(known).followed_by(probe.reply))
    return {name: each[:_SAMPLES] for name, each in samples.items()}
