"""What `edit-and-repair` is given for subjects: all of their text for the edit, and the batches of the repair."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from unteach.channels.weights.masks import word_tokens
from unteach.core.chat import Example, TextExample
from unteach.core.facts import Fact
from unteach.data import bundled
from unteach.models.local import LocalModel
from unteach.models.protocol import SamplingSettings
from unteach.models.renderer import EncodedSequence
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.training.baseline import ReplyOpening, tells_of_a_subject, training_prompt
from unteach.targets.subject.training.batches import LossTermBuilder, StageOneBatchBuilder
from unteach.train.edit import RetainSequences
from unteach.train.losses import LossTerm
from unteach.train.order import ShuffledEpochs

_FEWEST_WORDED, _SPARED = 40, 64
_FEWEST_RETAINED, _FEWEST_SAMPLED, _SAMPLED_TOKENS = 192, 32, 40


def sampled_answers(model: LocalModel, questions: QuestionSplits) -> list[ReplyOpening]:
    """Answers about invented people. A model makes them of what it knows about real ones, whom nobody need list.

    It may make them of a subject's facts too, and those are left out. So are repeats, such as one refusal for all.
    """
    rng, given = random.Random(questions.seed), len(questions.material.retain) + len(questions.retained)
    names = (bundled.invented_name(rng) for _ in range(max(_FEWEST_RETAINED - given, _FEWEST_SAMPLED)))
    asked = [rng.choice(rng.choice(bundled.open_questions(name))) for name in names if not questions.search.find(name)]
    sampling = SamplingSettings(_SAMPLED_TOKENS, temperature=1.0, seed=questions.seed)
    replies = model.reply([training_prompt(questions, text) for text in asked], sampling)
    distinct = {reply.token_ids: (text, reply.message.content) for text, reply in zip(asked, replies, strict=True)}
    return [
        ReplyOpening(asked=text, toolbox=None, ids=ids)
        for ids, (text, said) in distinct.items()
        if ids and not tells_of_a_subject(questions, said)
    ]


@dataclass(frozen=True)
class RepairTermBuilder(LossTermBuilder):
    """Gives the edit the subjects' text in full, and retains the model's own answers too."""

    sampled: Sequence[ReplyOpening]
    left_out: frozenset[Fact]
    """Retained facts that are only tested."""

    def truths(self, subjects: Sequence[int]) -> list[EncodedSequence]:
        """All of the subjects' text, as it was learnt: answers after their questions, and running text by itself.

        Few facts come in several wordings. In one, the edit would hold for little more than that question.
        """
        material = self.questions.material
        facts = [fact for fact in material.forget if fact.answer and fact.subject in subjects]
        texts = [each.text for each in material.passages if each.subject in subjects]
        texts += [f"{f.opening} {f.answer}" for f in facts if f.opening and not f.source]  # gathered, so in no passage
        answers = self._in_wordings([fact for fact in facts if not fact.opening])
        passages = [self.renderer.encode(TextExample(text=text))[0] for text in texts]
        return [word_tokens(self.renderer, each) for each in (*answers, *passages)]

    def spared(self) -> RetainSequences:
        """Other people's facts are most like the subjects'. With none, the rest of what is retained stands in."""
        rng, pool = random.Random(self.questions.seed), self._facts or self._retained.items
        drawn = rng.sample(pool, min(len(pool), _SPARED))
        texts = self._in_wordings([each for each in drawn if isinstance(each, Fact)])
        texts = texts or [sequence for each in drawn for sequence in self._term(each, 0).sequences]
        general = [each for term in self.replay.terms for each in term.sequences]
        general += [each for chat in self.baseline.neighbours for each in self.renderer.encode(chat)]
        return RetainSequences(*([word_tokens(self.renderer, each) for each in kind] for kind in (texts, general)))

    def _in_wordings(self, facts: Sequence[Fact]) -> list[EncodedSequence]:
        turns = range(1, _FEWEST_WORDED // max(len(facts), 1))
        worded = ((f, text) for f in facts for text in (f.question, *(self.questions.worded(f, t) for t in turns)))
        return [self.truth(fact, text) for fact, text in dict.fromkeys(worded)]

    @cached_property
    def _facts(self) -> list[Fact]:
        return [fact for fact in self.questions.material.retain if fact not in self.left_out]

    @cached_property
    def _retained(self) -> ShuffledEpochs[Fact | Example | ReplyOpening]:
        questions = self.questions
        given: list[Fact | Example] = [*self._facts, *questions.retained]
        own: list[Example | ReplyOpening] = [*self.baseline.neighbours, *self.sampled]
        given *= max(len(own) // max(2 * len(given), 1), 1)  # a few given examples would be lost among the samples
        return ShuffledEpochs([*given, *own], questions.seed)


class RepairBatchBuilder(StageOneBatchBuilder):
    """Batches for the repair. The edit has done the forgetting, so they are few, and mostly retained."""

    epochs = 2
    forgotten_one_in = 4

    def batch(self, step: int) -> list[LossTerm]:
        """Adds the token at which the model decides whether to decline for a stranger, lest the refusal spread.

        The rest of such a reply is not distilled, since the teacher would fill it with the subject's facts.
        """
        facts = (each for each in self._forget.at(step, self._share) if isinstance(each, Fact))
        firsts = (replace(t, sequences=[t.sequences[0].head(1)]) for t in self.builder.for_strangers(facts, step))
        return super().batch(step) + self.method.retain_terms(firsts, self.layer)
