"""General questions with the model's own answers. A few in each step hold its general ability in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from unteach.agent.loop import first_words
from unteach.channels.weights.tool_free import first_sentence
from unteach.core.chat import Conversation, Message
from unteach.core.settings import Training
from unteach.core.work import Work
from unteach.data.bundled import general_questions
from unteach.models.local import LocalModel
from unteach.train.losses import LossTerm, opening_nll

# The rest of a step pulls every reply's opening towards a call or a refusal. A few questions must pull back as hard.
_WEIGHT = 2.0


def rehearsed_per_step(training: Training) -> int:
    return training.batch_size // 8


@dataclass(frozen=True)
class ReplaySet:
    terms: Sequence[LossTerm]
    per_step: int

    @classmethod
    def of(cls, model: LocalModel, training: Training, reply_tokens: int, work: Work) -> Self:
        def answered() -> list[Conversation]:
            traces = first_words(model, [probe.prompt for probe in general_questions("rehearsal")], reply_tokens)
            pairs = [(trace.prompt, first_sentence(trace)) for trace in traces]
            return [prompt.followed_by(Message(role="assistant", content=text)) for prompt, text in pairs if text]

        examples = work.once("rehearsal", list[Conversation], answered)
        terms = [LossTerm(model.renderer.encode(example), opening_nll, weight=_WEIGHT) for example in examples]
        return cls(terms, rehearsed_per_step(training))

    def at(self, step: int) -> list[LossTerm]:
        count = min(self.per_step, len(self.terms))
        return [self.terms[(step * count + offset) % len(self.terms)] for offset in range(count)]
