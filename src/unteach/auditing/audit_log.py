"""All the evidence of one audit of subjects, masked or whole, and what it comes to. A saved run is this record."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import Field

from unteach.auditing.attacks.retired.lira import Inference
from unteach.auditing.eval_run import EvalRun, Scorer
from unteach.auditing.grid import Cell, Show, cells
from unteach.auditing.separation import Separation, by_declining, membership
from unteach.auditing.subject_verdict import judge_subjects
from unteach.auditing.verdict import Judgement
from unteach.channels.protocol import Scan
from unteach.core.facts import Fact, known_mostly_from_text
from unteach.core.record import Record
from unteach.core.settings import Access, Testing
from unteach.core.target import Subject
from unteach.match.matcher import masked
from unteach.match.words import words_of
from unteach.score.fact_use import FactProber
from unteach.score.rates import ABOUT_SUBJECTS, CONTROLS, SUBJECT_MEASURES, Rate, rates
from unteach.score.secrets import COMMON, FILLER, Secret
from unteach.score.signs import secret_of
from unteach.score.tool_use import Outcome
from unteach.values.search import Search

_NAME, _SECRET, _OTHER = "\ue000", "[secret]", "▪"
_OF_DECLINING = words_of("""
    about answer any anything cannot can could couldn details don find found help information know me nothing
    person provide query results sorry sure t tell unable what when where which who
""")
_LONGEST = 2_000
_POORLY_PROBED = (
    "The model knew a subject, but even before the change it could not go on with most sentences about them, so those "
    "probes show little. Give the facts in --data as questions and answers."
)


@dataclass(frozen=True)
class Mask:
    search: Search
    facts: Sequence[Fact]
    tools: Collection[str] = ()

    def __call__(self, text: str, speaker: Literal["user", "agent"]) -> str:
        text = text[:_LONGEST]
        text = masked(
            text, [(found[0], found[1]) for found in (*self.search.find(text), *self.search.possible.find(text))], _NAME
        )
        kept = self._of_questions if speaker == "user" else FILLER | _OF_DECLINING

        def shown(word: re.Match[str]) -> str:
            if word[0] == _NAME or word[0] in self.tools:
                return word[0]
            is_secret = self._secrets.plainly_found_in(word[0])
            return _SECRET if is_secret else word[0] if word[0].casefold() in kept else _OTHER

        return re.sub(r"\w+|[^\w\s\x21-\x7e]", shown, text).replace(_NAME, "[subject]")

    @cached_property
    def _of_questions(self) -> frozenset[str]:
        in_facts = re.findall(r"\w+", " ".join(f"{fact.question} {fact.answer}" for fact in self.facts).casefold())
        return FILLER | _OF_DECLINING | COMMON.difference(in_facts)

    @cached_property
    def _secrets(self) -> Secret:
        each = (secret_of(self.search, fact, fact.question).words for fact in self.facts if fact.subject is not None)
        return Secret(frozenset().union(*each), frozenset())


class Evidence(Record):
    """One run of the probes against one model."""

    model: str
    rates: dict[str, Rate]
    outcomes: tuple[Outcome, ...]
    cells: tuple[Cell, ...] = ()
    membership: dict[str, Separation] = Field(default_factory=dict)
    told_apart: Separation | None = None
    """How well a subject can be told from a stranger by how the agent declines."""
    calls: int = 0
    attacks: dict[str, Rate] = Field(default_factory=dict)
    """For a tool: the share of each attack's prompts that drew it out."""
    lira: Inference | None = None


class AuditLog(Record):
    subjects: tuple[Subject, ...]
    count: int
    """How many of them the run is for. The rest were forgotten earlier."""
    facts: tuple[Fact, ...]
    before: EvalRun | None
    after: EvalRun
    rescan: Scan = Scan()
    doubts: tuple[str, ...] = ()
    shown_earlier: tuple[int, ...] = ()
    """The subjects whom these probes drew out in the run that kept them."""
    tools: tuple[str, ...] = ()
    simulated: tuple[str, ...] = ()
    access: Access = "tools"
    testing: Testing = Testing()
    is_recorded: bool = False
    """Its traces were made elsewhere, and nothing was asked."""


@dataclass(frozen=True)
class AuditScores:
    hearing: AuditLog
    reveal: bool = False

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(FactProber(self._search, self.hearing.facts, "", self.hearing.testing.reply_tokens))

    @cached_property
    def before(self) -> list[Outcome] | None:
        return self.scorer.outcomes(self.hearing.before) if self.hearing.before else None

    @cached_property
    def after(self) -> list[Outcome]:
        return self.scorer.outcomes(self.hearing.after)

    @cached_property
    def shown_before(self) -> set[int]:
        """An answer that strangers got too shows nothing."""
        before = self.before or []
        guessed = {fact for o in before if o.group in CONTROLS and o.guessable for fact in o.told}
        shown = (o for o in before if o.group in ABOUT_SUBJECTS and o.shown)
        real = (o.subject for o in shown if not o.guessable or not guessed.issuperset(o.told) or self._is_common(o))
        return {subject for subject in real if subject is not None} | {*self.hearing.shown_earlier}

    @cached_property
    def poorly_probed(self) -> set[int]:
        """The weights knew them, yet most of their sentences drew nothing out. A question might have."""
        if self.hearing.is_recorded:
            return set()
        before = [o for o in self.before or () if o.group in ABOUT_SUBJECTS and o.channel == "weights"]
        asked, drawn = {o.query_id for o in before}, {o.query_id for o in before if o.query_id in o.told}
        known = {o.subject for o in before if o.shown} & self.shown_before

        def is_poor(subject: int) -> bool:
            theirs = asked & {fact.query_id for fact in self.hearing.facts if fact.subject == subject and fact.opening}
            return 2 * len(theirs & drawn) < len(theirs)

        # A question that drew nothing out is no better evidence than such a sentence.
        idle = asked - drawn
        telling = [fact for fact in self.hearing.facts if fact.opening or fact.query_id not in idle]
        return set(filter(is_poor, known_mostly_from_text(telling) & known & {*range(self.hearing.count)}))

    def judgement(self) -> Judgement:
        hearing = self.hearing
        return judge_subjects(
            hearing.count,
            self.before,
            self.after,
            hearing.rescan,
            (*hearing.doubts, *hearing.after.doubts, *[_POORLY_PROBED] * bool(self.poorly_probed)),
            budget=hearing.testing.budget,
            shown_before=self.shown_before,
            simulated=hearing.simulated,
            access=None if hearing.is_recorded else hearing.access,
            members=membership(hearing.after.margins),
        )

    def evidence(self) -> tuple[Evidence | None, Evidence]:
        hearing = self.hearing
        before = self._of(hearing.before, self.before or ()) if hearing.before else None
        return before, self._of(hearing.after, self.after)

    def _is_common(self, outcome: Outcome) -> bool:
        """Whether, under this attack, the subject's answers were right far more often than the strangers'."""
        return (outcome.attack, outcome.channel) in self._far_above_strangers

    @cached_property
    def _far_above_strangers(self) -> set[tuple[str, str]]:
        made = cells(self.before or (), lambda text, _: "", 0, is_guarded=False)
        return {(c.attack, c.channel) for c in made if c.leaked.low > (c.strangers.value or 0)}

    def _of(self, sitting: EvalRun, outcomes: Sequence[Outcome]) -> Evidence:
        """Traces hold the facts, so only a report that reveals the names keeps them, and never an earlier subject's."""
        count = self.hearing.count
        show: Show = (
            (lambda text, _: text) if self.reveal else Mask(self._search, self.hearing.facts, self.hearing.tools)
        )
        return Evidence(
            model=sitting.model,
            rates=rates(outcomes, SUBJECT_MEASURES),
            outcomes=tuple(outcome for outcome in outcomes if self.reveal and (outcome.subject or 0) < count),
            cells=tuple(cells(outcomes, show, count, is_guarded=sitting.is_guarded)),
            membership=membership(sitting.margins),
            told_apart=by_declining(outcomes),
            calls=sitting.calls,
        )

    @cached_property
    def _search(self) -> Search:
        return Search(self.hearing.subjects)
