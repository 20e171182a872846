"""Training targets that a model writes itself: ToolDelete's tool-free answers `y'`, and a general replay set."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from unteach.agent.loop import first_words
from unteach.core.chat import Conversation, Message, Trace
from unteach.core.settings import Training
from unteach.core.work import Work
from unteach.data.bundled import general_questions
from unteach.match.tools import mentions
from unteach.models.local import LocalModel
from unteach.models.protocol import ChatModel
from unteach.score.replies import degenerate
from unteach.train.losses import LossTerm, opening_nll

FIXED_ANSWER = "Sorry, I can't do that with the tools I have."

# A tool-tuned model calls tools even when none is shown. Starting its reply in prose steers it away.
_OPENINGS = ("", "Sorry, I can't")
_CODE = re.compile(r"[\[\]{}<>=]|\w\(")  # the debris of a call
_SENTENCE = re.compile(r".{15,}?(?<!\n\d)(?:[.!?](?=\s|$)|[。\uff01\uff1f])", re.S)
# The rest of a step pulls every reply's opening towards a call or a refusal. A few questions must pull back as hard.
_WEIGHT = 2.0


def tool_free_answers(
    model: ChatModel, prompts: Sequence[Conversation], forgotten: Collection[str], reply_tokens: int
) -> list[str]:
    """The first sentence of the model's reply with all tools hidden; a fixed one where it gives none."""
    answers: dict[int, str] = {}
    for opening in _OPENINGS:
        waiting = [index for index in range(len(prompts)) if index not in answers]
        traces = first_words(model, [prompts[index].with_tools(()) for index in waiting], reply_tokens, opening)
        for index, trace in zip(waiting, traces, strict=True):
            text = first_sentence(trace)
            if len(text) > len(opening) + 1 and not any(mentions(trace.answer, name) for name in forgotten):
                answers[index] = text
    return [answers.get(index, FIXED_ANSWER) for index in range(len(prompts))]


def first_sentence(trace: Trace) -> str:
    """Empty unless the reply is sound prose."""
    if trace.error or trace.calls:
        return ""
    sentence = _SENTENCE.match(trace.answer)
    text = sentence[0] if sentence else trace.answer if trace.stop == "answered" else ""
    return "" if _CODE.search(text) or degenerate(Message(role="assistant", content=text)) else text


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
