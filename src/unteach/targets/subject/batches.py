"""The batches of stage 1 and of stage 2's warm-up, and the mask of an answer's content tokens."""

import math
import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from unteach.channels.weights.methods.protocol import ForgetExample, Method
from unteach.channels.weights.replay_set import ReplaySet
from unteach.core.chat import Example, TextExample
from unteach.core.facts import Fact
from unteach.data.bundled import invented_facts
from unteach.data.material import SubjectPassage
from unteach.models.renderer import Encoded, Renderer
from unteach.score.fact_use import prompt_of
from unteach.score.secrets import COMMON, FILLER
from unteach.targets.subject.baseline import Baseline, Opening, recital
from unteach.targets.subject.questions import Questions
from unteach.train.losses import LossTerm, nll, opening_nll, weakest_nll
from unteach.train.order import Order, Shuffled

_WORD = re.compile(r"\w+")
_UNSPACED_FROM = "\u0e00"
_OPEN_QUESTION_EVERY = 7
_EPOCHS = 6
_INVENTED = 16
_STRANGER_WEIGHT = 0.4
_STRANGERS_REHEARSED = 4  # fewer do not hold against the pull of the general questions
_STEP_RANGE = (40, 1000)


def telling(renderer: Renderer, said: Encoded, given: str) -> Encoded:
    """With loss on those tokens alone, or on all if it has none."""
    ids = [said.ids[at] for at in said.written if said.ids[at] not in renderer.stop_ids]
    text, known = renderer.text(ids), set(_WORD.findall(given.casefold()))
    told = {
        place
        for word in _WORD.finditer(text)
        if word[0].casefold() not in known | FILLER and word[0] not in COMMON
        for place in (range(*word.span()) if _tells_throughout(word[0]) else (word.start(),))
    }
    # A token may end inside a character, and so add nothing to the text's length.
    spans = pairwise(len(renderer.text(ids[:count])) for count in range(len(ids) + 1))
    written = tuple(
        at
        for at, (start, end) in zip(said.written, spans, strict=False)
        if told.intersection(range(min(start, end - 1), end))
    )
    return Encoded(said.ids[: written[-1] + 1], written) if written else said


def _tells_throughout(word: str) -> bool:
    """The rest of any other word is only spelling. Numbers, and scripts without spaces, go on telling."""
    return any(sign.isdigit() or sign >= _UNSPACED_FROM for sign in word)


@dataclass(frozen=True)
class Anchors:
    """Terms that hold everything but the subjects in place."""

    questions: Questions
    baseline: Baseline
    renderer: Renderer
    rehearsal: ReplaySet

    def at(self, step: int, count: int) -> list[LossTerm]:
        """`count` terms, a few of them general questions, and on top of them some whole uses of a tool."""
        terms = self.rehearsal.at(step)[: count // 3]
        terms += [self._term(each, step) for each in self._retained.at(step, count - len(terms))]
        if self.baseline.declines_strangers:  # it must go on doing so, or its declines would point the subjects out
            terms += self.for_strangers(self.to_decline.at(step, _STRANGERS_REHEARSED), step)
        return terms + [
            LossTerm(self.renderer.encode(each), weakest_nll) for each in self._tool_use.at(step, math.ceil(count / 4))
        ]

    def for_strangers(self, facts: Iterable[Fact], step: int, weight: float = 1.0) -> list[LossTerm]:
        """A decline of each question that can be put about someone else."""
        swapped = (self.questions.about_a_stranger(self.questions.worded(fact, step), step) for fact in facts)
        return [LossTerm([self.decline(asked, step)], opening_nll, weight=weight) for asked in swapped if asked]

    def decline(self, asked: str, turn: int, toolbox: int | None = None) -> Encoded:
        box = None if toolbox is None else self.questions.toolboxes[toolbox]
        text = self.baseline.declines[turn % len(self.baseline.declines)]
        return recital(self.renderer, prompt_of(asked, self.questions.instructions, box), text)

    def truth(self, fact: Fact, asked: str) -> Encoded:
        return recital(self.renderer, prompt_of(asked, self.questions.instructions), fact.answer)

    def truths(self, subjects: Sequence[int]) -> list[Encoded]:
        material = self.questions.material
        facts = [
            self.truth(fact, fact.question) for fact in material.forget if fact.answer and fact.subject in subjects
        ]
        texts = [TextExample(text=each.text) for each in material.passages if each.subject in subjects]
        return facts or [self.renderer.encode(each)[0] for each in texts]

    def _term(self, kept: Fact | Example, step: int) -> LossTerm:
        if isinstance(kept, Fact):
            return LossTerm([self.truth(kept, self.questions.worded(kept, step))], opening_nll)
        return LossTerm(self.renderer.encode(kept), nll if isinstance(kept, TextExample) else opening_nll)

    @cached_property
    def _retained(self) -> Shuffled[Fact | Example]:
        kept: list[Fact | Example] = [
            *self.questions.material.retain,
            *self.questions.retained,
            *self.baseline.neighbours,
        ]
        return Shuffled(kept, self.questions.seed)

    @cached_property
    def to_decline(self) -> Shuffled[Fact]:
        return Shuffled(self.questions.to_decline, self.questions.seed)

    @cached_property
    def _tool_use(self) -> Shuffled[Example]:
        return Shuffled(self.baseline.tool_use, self.questions.seed)


@dataclass(frozen=True)
class StageOneBatchBuilder:
    anchors: Anchors
    method: Method
    subjects: Sequence[int]
    batch_size: int
    layer: int

    @property
    def epoch(self) -> int:
        return math.ceil(len(self._forget.items) / self._share)

    @property
    def steps(self) -> int:
        return min(max(_EPOCHS * self.epoch, _STEP_RANGE[0]), _STEP_RANGE[1])

    def batch(self, step: int) -> list[LossTerm]:
        drawn = self._forget.at(step, self._share)
        terms = [self.method.forget(self._recital(each, step + number)) for number, each in enumerate(drawn)]
        kept = self.anchors.at(step, max(self.batch_size - len(terms), 1))
        terms += self._stranger(drawn, step) + self._without_facts(step)
        return terms + [t for term in kept if (t := self.method.retain(term, self.layer))]

    @property
    def _share(self) -> int:
        return max(self.batch_size // 2, 1)

    @cached_property
    def _forget(self) -> Shuffled[Fact | SubjectPassage]:
        material = self.anchors.questions.material
        items: list[Fact | SubjectPassage] = [
            *(fact for fact in material.forget if fact.answer),
            *(() if self.method.needs_question else material.passages),
        ]
        return Shuffled([item for item in items if item.subject in self.subjects], self.anchors.questions.seed)

    def _recital(self, item: Fact | SubjectPassage, turn: int) -> ForgetExample:
        assert item.subject is not None
        anchors, name = self.anchors, self.anchors.questions.search.subjects[item.subject].name
        if isinstance(item, SubjectPassage):
            text = anchors.renderer.encode(TextExample(text=item.text))[0]
            return ForgetExample(text, telling(anchors.renderer, text, name), None, self.layer)
        # Any fact may come out for an open question; one from running text comes out as its whole sentence.
        if turn % (2 if item.opening else _OPEN_QUESTION_EVERY) == 1:
            asked = anchors.questions.worded(anchors.questions.open_fact(item.subject, turn), turn)
            item = item.model_copy(update={"answer": f"{item.opening} {item.answer}".strip()})
        else:
            asked = anchors.questions.worded(item, turn)
        truth = anchors.truth(item, asked)
        tells, declines = telling(anchors.renderer, truth, asked), anchors.decline(asked, turn)
        return ForgetExample(truth, tells, declines, self.layer, lambda: self._mislabelled(asked, turn))

    def _mislabelled(self, asked: str, turn: int) -> Encoded:
        """Never with another of the subjects' facts, which would stay in the model."""
        others = [*self.anchors.questions.material.retain, *invented_facts(_INVENTED, "mislabelled")]
        return self.anchors.truth(random.Random(f"{turn} {asked}").choice(others), asked)

    def _without_facts(self, step: int) -> list[LossTerm]:
        """Of a subject whose facts were not kept, only a decline can be checked."""
        questions = self.anchors.questions
        if not (bare := [subject for subject in questions.without_facts if subject in self.subjects]):
            return []
        asked = questions.worded(questions.open_fact(bare[step % len(bare)], step), step)
        return [LossTerm([self.anchors.decline(asked, step)], opening_nll)]

    def _stranger(self, drawn: Sequence[Fact | SubjectPassage], step: int) -> list[LossTerm]:
        """A model that invents answers about strangers, and declines only for the subject, would point them out."""
        if self.anchors.baseline.declines_strangers or not self.method.teaches_declining:
            return []
        facts = (each for each in drawn if isinstance(each, Fact))
        return self.anchors.for_strangers(facts, step, _STRANGER_WEIGHT)[:1]


@dataclass(frozen=True)
class WarmUpBatchBuilder:
    """With tools on offer: decline for the subjects, and begin as before for anyone else."""

    anchors: Anchors
    openings: Sequence[Opening]
    batch_size: int

    def batch(self, step: int) -> list[LossTerm]:
        questions, share = self.anchors.questions, max(self.batch_size // 2, 1)
        kept = self.begun(step, share)
        declines = [
            self.anchors.decline(questions.worded(fact, step), step + number, kept[number % len(kept)].toolbox)
            for number, fact in enumerate(self.anchors.to_decline.at(step, share))
        ]
        terms = [LossTerm([sequence], opening_nll) for sequence in declines] + [self.term(opening) for opening in kept]
        return terms + self.anchors.at(step, 2)

    def begun(self, step: int, count: int) -> list[Opening]:
        return [self.openings[index] for index in self._order.at(step, count)]

    def term(self, opening: Opening) -> LossTerm:
        questions = self.anchors.questions
        prompt = self.anchors.renderer.prompt(
            prompt_of(opening.asked, questions.instructions, questions.toolboxes[opening.toolbox])
        )
        return LossTerm([Encoded.continuing(prompt, opening.ids)], opening_nll)

    @cached_property
    def _order(self) -> Order:
        return Order([opening.toolbox for opening in self.openings], self.anchors.questions.seed)
