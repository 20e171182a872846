"""All that a run which asks the model knows about its subjects, and the questions that it makes of that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from unteach.agent.description import Agent
from unteach.agent.sources import open_toolbox
from unteach.core.chat import ToolSpec
from unteach.core.plural import counted
from unteach.core.target import Subject
from unteach.data.material import SubjectData
from unteach.ledger.chain import has_ledger
from unteach.ledger.requests import Ledger, Request
from unteach.models.provenance import provenance_of
from unteach.pipeline.options import AuditOptions
from unteach.targets.subject.facts import SubjectFacts, kept_facts, requests_for
from unteach.targets.subject.gathering import MOST_GATHERED
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.user_data import SuppliedData, read_given
from unteach.values.search import SubjectSearch


@dataclass(frozen=True)
class KnownFacts:
    """The facts about the run's subjects, and about those that the model was trained to forget earlier."""

    search: SubjectSearch
    """Finds the run's subjects, and after them the earlier ones."""
    given: SuppliedData
    instructions: str
    """The agent's, as they were before any erasure."""
    tools: Sequence[ToolSpec]
    requests: Sequence[Request | None]
    """Of the run's subjects, where the ledger has one."""
    own: Sequence[SubjectFacts | None]
    """None for a subject about whom nothing has been given, kept or gathered yet."""
    earlier: Sequence[tuple[Request, SubjectFacts | None]]

    @classmethod
    def read(cls, subjects: Sequence[Subject], agent: Agent, options: AuditOptions) -> Self:
        home, (requests, earlier) = options.home, requests_for(subjects, agent, options.home)
        with open_toolbox(agent) as toolbox:
            tools = toolbox.tools
        others = [request.target for request in earlier]
        given = read_given(subjects, others, agent, tools, options)
        unknown = set(provenance_of(agent.model).forgotten_subjects)
        if unknown and has_ledger(home):
            unknown -= {request.id for request in Ledger(home).requests()}
        if unknown:
            warning = (
                f"The model was trained to forget {counted(len(unknown), 'request')} that the ledger in this home "
                "folder lacks. Those subjects are not checked, and --retain or training can bring them back. Give "
                "the --home whose ledger has them."
            )
            given = replace(given, warnings=(*given.warnings, warning))
        own = [_combined(given.material.of_subject(n), kept_facts(home, each)) for n, each in enumerate(requests)]
        kept = [(request, kept_facts(home, request)) for request in earlier]
        return cls(SubjectSearch([*subjects, *others]), given, agent.read_instructions(), tools, requests, own, kept)

    @property
    def facts(self) -> list[SubjectFacts | None]:
        """In the order of `search.subjects`."""
        return [*self.own, *(facts for _, facts in self.earlier)]

    def material(self) -> SubjectData:
        material = self.given.material
        for number, facts in enumerate(self.facts):
            if facts:
                theirs = facts.given.joined(facts.gathered.without_what_is_retained_in(self.given.material))
                material = material.joined(theirs.of_subject(0, number))
        return material

    def replaces_kept_facts(self, home: Path) -> bool:
        pairs = zip((kept_facts(home, request) for request in self.requests), self.own, strict=True)
        return any(old and new and old.given.forget not in ((), new.given.forget) for old, new in pairs)

    def not_checked(self, questions: QuestionSplits) -> Iterator[str]:
        yield "Facts about the subject that were neither given with --data nor gathered from the agent."
        if bare := [request.id for request, facts in self.earlier if not facts]:
            yield (
                f"The facts of earlier requests ({', '.join(bare)}): their probes were not kept, so the model was "
                "asked only general questions about those subjects."
            )
        if any(facts and len(facts.gathered.forget) >= MOST_GATHERED for facts in self.facts):
            yield f"Facts past the first {MOST_GATHERED} that were gathered about a subject."
        if idle := len(questions.material.forget) - len(questions.facts):
            yield (f"{idle:,} facts about the subject whose answer only repeats its question, and so cannot be tested.")
        if questions.mostly_from_text or any(fact.opening and fact.source for fact in questions.facts):
            yield "Direct questions on most facts that came as running text. Add questions and answers to --data."
        if not questions.others:
            yield "What the model was taught about other people: no --retain was given."


def _combined(given: SubjectData, kept: SubjectFacts | None) -> SubjectFacts | None:
    """Facts from --data replace those that were given before. Probes alone are added to them."""
    if given.forget:
        is_same = bool(kept and kept.given.forget == given.forget and kept.was_shown)
        return (kept or SubjectFacts()).model_copy(update={"given": given, "was_shown": is_same})
    return kept and kept.model_copy(update={"given": kept.given.joined(given)})
