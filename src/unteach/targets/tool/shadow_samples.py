"""LiRA-Tool's samples: queries that no training used, or new ones from a writer."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unteach.auditing.attacks.retired.lira import FEWEST_UNSEEN, Samples, Shadows
from unteach.core.chat import Conversation, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.work import Work
from unteach.data.probes import Probe, first_calls
from unteach.data.schemas import read_schemas
from unteach.data.split import ToolSplit, known_tools
from unteach.data.writer import Written, write_examples
from unteach.models.protocol import Model, describe, identity, open_model
from unteach.pipeline.models import check_helpers
from unteach.pipeline.tool_examples import ToolExamples

_SAMPLES, _MOST_TRAINED = 8, 100


@dataclass(frozen=True)
class ShadowSampler:
    tools: dict[str, ToolSpec]
    """Those that the model never learnt."""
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
            raise BadInputError(f"{path} calls no tool. Give conversations; or schemas, and --writer.")
        taught = {name for each in examples.data if isinstance(each, Conversation) for name in each.called}
        if both := sorted(taught & tools.keys()):
            raise BadInputError(f"{path} is for tools that the model never learnt, and --data calls {both[0]}.")
        if len(tools) < FEWEST_UNSEEN:
            raise BadInputError(
                f"{path} has {len(tools)} tools. At least {FEWEST_UNSEEN} are needed, and 200 are best."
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
            f"Have {describe(self.writer)} write {_SAMPLES} samples of each tool for LiRA-Tool. It is sent the schemas."
        ]

    def shadows(self, split: ToolSplit, examples: ToolExamples, work: Work | None) -> Shadows:
        retained = sorted({name for probe in split.test.retain for name in probe.tools})[:_MOST_TRAINED]
        known, probes = examples.known() | self.tools, [*split.test.forget, *split.test.retain, *self.probes]
        if not self.probes and (writer := self.writer):
            wanted = dict.fromkeys([*split.forgotten, *retained, *self.tools], _SAMPLES)

            def write() -> Written:
                return write_examples(open_model(writer), [known[name] for name in wanted], wanted, self.seed + 1)

            written = work.once("shadows", Written, write) if work else write()
            alone = [each.with_tools(()) for each in written.conversations]
            probes = [
                first_calls(each, each.called)[0]
                for each in examples.completed(alone)
                if isinstance(each, Conversation)
            ]
        groups = [samples_of(probes, names, known) for names in (split.forgotten, retained, self.tools)]
        if not all(groups) or len(groups[2]) < FEWEST_UNSEEN:
            raise BadInputError(
                "LiRA-Tool needs unused queries for the forgotten tools, for retained and for unseen ones."
            )
        return Shadows(groups[0], groups[1], groups[2], self.base, self.seed)


def samples_of(probes: Iterable[Probe], names: Collection[str], known: dict[str, ToolSpec]) -> Samples:
    samples: dict[str, list[Conversation]] = {}
    for probe in probes:
        for name in sorted(probe.tools.intersection(names))[:1]:
            samples.setdefault(name, []).append(probe.offering(known).followed_by(probe.reply))
    return {name: each[:_SAMPLES] for name, each in samples.items()}
