"""Gathers the examples for a tool job: from files, and from a writer where those fall short."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from unteach.agent.loop import as_the_agent_sees
from unteach.core import progress
from unteach.core.chat import Conversation, Example, ToolSpec
from unteach.core.errors import BadInputError, suggestion
from unteach.core.target import Tool
from unteach.data.examples import read_examples
from unteach.data.material import names_a_subject
from unteach.data.probes import calling_queries
from unteach.data.split import known_tools
from unteach.data.writer import WrittenExamples, write_examples
from unteach.models.opening import open_model
from unteach.models.protocol import Model
from unteach.values.search import SubjectSearch

_WRITTEN_TO_FORGET = 64
_WRITTEN_PER_TOOL = 16


@dataclass
class ToolExamples:
    """The conversations that a job on tools trains and tests on, as the agent would see them."""

    instructions: str
    offered: Sequence[ToolSpec]
    described: Sequence[ToolSpec] = ()
    """Schemas of tools that the agent no longer offers."""
    subjects: SubjectSearch = field(default_factory=lambda: SubjectSearch([]))
    """The subjects in force. An example that names one would teach the model about them again, so it is left out."""
    data: list[Example] = field(default_factory=list)
    probes: list[Example] | None = None
    left_out: int = 0
    unusable: list[str] = field(default_factory=list)

    def read(self, path: Path) -> list[Example]:
        return self.completed(self.allowed(path))

    def allowed(self, path: Path) -> list[Example]:
        examples = read_examples(path, self._tell)
        kept = [example for example in examples if not names_a_subject(self.subjects, example)]
        self.left_out += len(examples) - len(kept)
        if examples and not kept:
            raise BadInputError(
                f"Every example in {path} names a subject who is to be forgotten, so none can be used. Give "
                "examples that do not name them."
            )
        return kept

    def _tell(self, note: str) -> None:
        progress.stage(note)
        self.unusable.append(note)

    def in_category(self, category: str) -> list[str]:
        listed = [*self.offered, *(t for each in self.data if isinstance(each, Conversation) for t in each.tools or ())]
        if names := [tool.name for tool in listed if tool.category.casefold() == category.strip().casefold() != ""]:
            return names
        known = sorted({tool.category for tool in listed} - {""})
        hint = (
            f" The known categories: {', '.join(known[:20])}."
            if known
            else " No tool schema has a `category`, so name the tools instead."
        )
        raise BadInputError(f"No tool is in the category {category!r}.{suggestion(category, known) or hint}")

    def completed(self, examples: Sequence[Example]) -> list[Example]:
        return as_the_agent_sees(examples, self.instructions, self.offered)

    def known(self) -> dict[str, ToolSpec]:
        return known_tools([*self.data, *(self.probes or ())], [*self.described, *self.offered])

    def schemas_of(self, target: Tool) -> dict[str, ToolSpec]:
        known = self.known()
        for name in target.names:
            if name not in known:
                listed = (
                    f" Known tools: {', '.join(sorted(known)[:12])}."
                    if known
                    else " Neither the agent nor the data has any tool. Give the schemas with --tools."
                )
                raise BadInputError(
                    f"There is no tool {name!r} in the agent or the data.{suggestion(name, known) or listed}"
                )
        return {name: known[name] for name in target.names}

    def shortfall(self, forgotten: Sequence[str], skipped: Sequence[str] = ()) -> dict[str, int]:
        """How many more examples each tool needs."""
        have = {name: len(calling_queries(self.data, [name])) for name in self.known()}
        share = max(math.ceil(_WRITTEN_TO_FORGET / max(len(forgotten), 1)), _WRITTEN_PER_TOOL)
        wanted = {name: share if name in forgotten else _WRITTEN_PER_TOOL for name in self.known()}
        needed = [name for name in wanted if name in forgotten or name not in skipped]
        return {name: wanted[name] - have[name] for name in needed if wanted[name] > have[name]}

    def lacks_schemas(self) -> bool:
        """Whether some conversation calls a tool while none is on offer."""
        return any(isinstance(each, Conversation) and each.called and not each.tools for each in self.data)

    def write(self, writer: Model, wanted: dict[str, int], seed: int) -> WrittenExamples:
        return write_examples(open_model(writer), list(self.known().values()), wanted, seed)

    def with_written(self, written: WrittenExamples) -> Self:
        tools = self.offered or tuple(self.known().values())
        return replace(self, data=self.data + as_the_agent_sees(written.conversations, self.instructions, tools))
