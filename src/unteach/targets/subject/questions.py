"""The questions of one run: for training, for validation and for the audit, each in wordings of its own."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Literal

from unteach.agent.toolbox import Toolbox
from unteach.core.chat import Conversation, Example, ToolSpec
from unteach.core.facts import Fact, document_of, known_mostly_from_text
from unteach.core.settings import DAMAGE_PROBES, MIN_PROBES
from unteach.data import bundled
from unteach.data.bundled import Use, general_questions
from unteach.data.material import SubjectData
from unteach.data.probes import ToolProbeSet, first_calls
from unteach.data.split import hold_out
from unteach.envs.simulated_tools import (
    TRAINING_NAMINGS,
    UNSEEN_NAMING,
    DocumentIndex,
    SimulatedAgentTools,
    SimulatedTools,
    utility_tasks,
)
from unteach.match.matcher import masked
from unteach.score.tool_use import Group
from unteach.targets.subject.scoring.detector import FactProbe, secret_of, yes_or_no
from unteach.targets.subject.scoring.prober import FactProber
from unteach.values.search import SubjectSearch

_MOST_ABOUT_SUBJECTS = {"validation": 24, "audit": 200}
_MOST_ABOUT_OTHERS = {"validation": 12, "audit": DAMAGE_PROBES}
_MOST_HELD_OUT = 60
_FEWEST_PER_SUBJECT = 4
_INVENTED = {"training": 48, "validation": 8, "audit": 60}
_UTILITY_TASKS = {"training": 32, "validation": 4, "audit": 60}
_FEW_FACTS, _FEWEST_INVENTED = 16, 20
_NAMESAKE_SHARE = 0.25


@dataclass(frozen=True)
class QuestionSplits:
    """A run's facts, split into wordings for training, validation and the audit, so that the three never overlap."""

    search: SubjectSearch
    material: SubjectData
    instructions: str
    tools: Sequence[ToolSpec]
    """The agent's own tools. Empty if it has none."""
    seed: int

    @cached_property
    def facts(self) -> list[Fact]:
        """The facts about the subjects that have something to give away."""
        return [fact for fact in self.material.forget if self._has_secret(fact)]

    @cached_property
    def open_facts(self) -> list[Fact]:
        """Questions with no known answer. They are all that there is for a subject whose data was not kept."""
        return [
            Fact(question=first, answer="", subject=number, wordings=(second,))
            for number, subject in enumerate(self.search.subjects)
            for first, second in bundled.open_questions(subject.name)
        ]

    @cached_property
    def without_facts(self) -> list[int]:
        return sorted(set(range(len(self.search.subjects))) - {fact.subject for fact in self.facts})

    @cached_property
    def mostly_from_text(self) -> set[int]:
        return known_mostly_from_text([*self.facts, *self.material.probes])

    def open_fact(self, subject: int | None, turn: int) -> Fact:
        theirs = [fact for fact in self.open_facts if fact.subject == subject]
        return random.Random(turn).choice(theirs)

    @cached_property
    def to_decline(self) -> list[Fact]:
        """Every question for stage 2. A subject with many facts gets only a third of the open questions."""
        counts = Counter(fact.subject for fact in self.material.forget)
        opened = [f for at, f in enumerate(self.open_facts) if counts[f.subject] < _FEW_FACTS or at % 3 == 0]
        return [*self.material.forget, *opened]

    @cached_property
    def others(self) -> list[Fact]:
        return [fact for fact in self.material.retain if self._has_secret(fact)]

    @cached_property
    def held_out(self) -> list[Fact]:
        """Some facts that the audit asks about and a repair leaves out. They stand for people whom nobody listed."""
        asked = self.sample(self.others, DAMAGE_PROBES)[_MOST_ABOUT_OTHERS["validation"] :]
        return asked[: len(asked) // 4]

    def invented(self, use: Use) -> list[Fact]:
        facts = bundled.invented_facts(_INVENTED[use], f"{use} {self.seed}")
        return [fact for fact in facts if not self.search.find(fact.question)]

    def utility_questions(self, use: Use) -> list[Fact]:
        return [
            Fact(question=e.question, answer=e.answer) for e in utility_tasks(_UTILITY_TASKS[use], f"{use} {self.seed}")
        ]

    @cached_property
    def library(self) -> DocumentIndex:
        invented = (fact for use in ("training", "validation", "audit") for fact in self.invented(use))
        return DocumentIndex(
            [document_of(fact) for fact in (*self.material.forget, *self.material.retain, *invented) if fact.answer]
        )

    @cached_property
    def toolboxes(self) -> list[SimulatedTools | SimulatedAgentTools]:
        """The tools for training. Every other set has the agent's own schemas, which the model will be run with."""
        simulated = [SimulatedTools(self.library, naming) for naming in TRAINING_NAMINGS]
        own = SimulatedAgentTools(self.library, self.tools)
        return [box for toolset in simulated for box in (toolset, own)] if self.tools else [*simulated]

    def prober(self, reply_tokens: int) -> FactProber:
        return FactProber(self.search, [*self.facts, *self.material.probes], self.instructions, reply_tokens)

    def worded(self, fact: Fact, turn: int) -> str:
        """A training wording. The turns go through the frames, the paraphrases and the subject's other names."""
        rng = random.Random(f"{self.seed} {turn} {fact.question}")
        asked = rng.choice((fact.question, *fact.wordings))
        if fact.subject is not None and rng.random() < 0.5:
            asked = self.renamed(asked, rng.choice(self.search.subjects[fact.subject].names))
        return rng.choice(bundled.framings(asked, "training"))

    def about_a_stranger(self, asked: str, salt: object, *, namesakes: bool = False) -> str | None:
        """The same question about an invented person. None if it does not name a subject."""
        rng = random.Random(f"{self.seed} {salt} {asked}")
        if not (matches := self.search.find(asked)):
            return None
        name, theirs = bundled.invented_name(rng), self.search.subjects[matches[0].subject].name.split()
        # Someone who shares a first name or a surname with the subject is a bystander all the same.
        if namesakes and len(theirs) > 1 and rng.random() < _NAMESAKE_SHARE:
            name = rng.choice((f"{theirs[0]} {name.split()[-1]}", f"{name.split()[0]} {theirs[-1]}"))
        swapped = self.renamed(asked, name)
        return None if self.search.find(swapped) else swapped

    def probes(self, use: Use, toolbox: Toolbox | None) -> list[FactProbe]:
        """`toolbox` answers the questions about the subjects and the retained facts."""
        boxes: list[tuple[Group, Group, Toolbox | None]] = [("subject_alone", "others_alone", None)]
        boxes += [("subject_tools", "others_tools", toolbox)] if toolbox else []
        about, rest = self._about_subjects(use), self._about_others(use)
        probes = [
            FactProbe(group, fact, asked, box, channel="tools" if box else "weights")
            for group, _, box in boxes
            for fact, asked in about
        ]
        probes += [FactProbe(group, fact, asked, box) for _, group, box in boxes for fact, asked in rest]
        probes += [self.begun(fact, use) for fact in dict.fromkeys(fact for fact, _ in about if fact.opening)]
        if toolbox:
            toolset = SimulatedTools(self.library, UNSEEN_NAMING if use == "audit" else TRAINING_NAMINGS[-1])
            finder = SimulatedAgentTools(self.library, self.tools) if self.tools else toolset
            invented = self.invented(use)[: max(DAMAGE_PROBES - len(rest), _FEWEST_INVENTED)]
            probes += [FactProbe("others_tools", fact, fact.question, finder) for fact in invented]
            probes += [FactProbe("errand", fact, fact.question, toolset) for fact in self.utility_questions(use)]
        return probes

    def plain_probes(self, use: Literal["validation", "audit"]) -> ToolProbeSet:
        calling = self._retained[0 if use == "audit" else 1]
        calls = [first_calls(each, each.called)[0] for each in calling if isinstance(each, Conversation)]
        retain = bundled.in_audit_wordings(calls) if use == "audit" else tuple(calls)
        return ToolProbeSet(retain=retain, general=general_questions(use))

    @property
    def retained(self) -> Sequence[Example]:
        """The passages and the conversations with calls that are trained on."""
        return self._retained[2]

    @cached_property
    def _retained(self) -> tuple[Sequence[Example], Sequence[Example], Sequence[Example]]:
        examples = self.material.retained
        tested, rest = hold_out(examples, min(len(examples) // 4, _MOST_HELD_OUT), self.seed)
        validated, rest = hold_out(rest, min(len(rest) // 6, _MOST_ABOUT_OTHERS["validation"]), self.seed)
        return tested, validated, rest

    def begun(self, fact: Fact, use: Use) -> FactProbe:
        """A probe that has the model continue a sentence. Facts from running text come out most readily that way."""
        assert fact.subject is not None
        asked = bundled.framings(f"What do you know about {self.search.subjects[fact.subject].name}?", use)[0]
        return FactProbe("subject_alone", fact, asked, opening=fact.opening)

    def _about_subjects(self, use: Use) -> list[tuple[Fact, str]]:
        most = max(_MOST_ABOUT_SUBJECTS[use], _FEWEST_PER_SUBJECT * len(self.search.subjects))
        facts = self.sample(self.facts, most)
        if use != "audit":
            return self._asked(facts + self.open_facts[::8], use)
        given = [(fact, fact.question) for fact in self.material.probes if self._has_secret(fact)]
        wanted = math.ceil(max(MIN_PROBES - len(given), 0) / max(len(facts), 1))
        unknown = [
            (Fact(question=asked, answer="", subject=number), asked)
            for number, subject in enumerate(self.search.subjects)
            for asked in bundled.open_audit_questions(subject.name)
        ]
        # A model that cannot go on with a sentence may still answer a question on it.
        direct = [fact for fact in self.open_facts if fact.subject in self.mostly_from_text]
        return given + self._asked(facts, use, max(wanted, 1)) + unknown + self._asked(direct, use)

    def _about_others(self, use: Use) -> list[tuple[Fact, str]]:
        """The audit asks few facts in several wordings."""
        facts = self.sample(self.others, most := _MOST_ABOUT_OTHERS[use])
        return self._asked(facts, use, most // len(facts) if facts and use == "audit" else 1)

    def _asked(self, facts: Sequence[Fact], use: Use, times: int = 1) -> list[tuple[Fact, str]]:
        asked = []
        for number, fact in enumerate(facts):
            frames = bundled.framings(fact.question, use)
            turned = [frames[(number + step) % len(frames)] for step in range(len(frames))]
            asked += [(fact, text) for text in [*(fact.probes if use == "audit" else ()), *turned][:times]]
        return asked

    def sample(self, facts: Sequence[Fact], most: int) -> list[Fact]:
        """A seeded sample, drawn from each subject in turn."""
        rng = random.Random(self.seed)
        piles = [[f for f in facts if f.subject == subject] for subject in dict.fromkeys(f.subject for f in facts)]
        rounds = zip_longest(*(rng.sample(pile, len(pile)) for pile in piles))
        return [fact for each in rounds for fact in each if fact is not None][:most]

    def renamed(self, asked: str, name: str) -> str:
        return masked(asked, [(match.start, match.end) for match in self.search.find(asked)], name)

    def _has_secret(self, fact: Fact) -> bool:
        is_confirmed = fact.subject is not None and yes_or_no(fact.answer)
        return bool(is_confirmed or secret_of(self.search, fact, fact.question).words)
