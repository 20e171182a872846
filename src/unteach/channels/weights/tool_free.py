"""Answers that use no tool: ToolDelete's `y'`."""

import re
from collections.abc import Collection, Sequence

from unteach.agent.loop import first_words
from unteach.core.chat import Conversation, Message, Trace
from unteach.match.tools import mentions
from unteach.models.protocol import ChatModel
from unteach.score.replies import degenerate

FIXED_ANSWER = "Sorry, I can't do that with the tools I have."

# A tool-tuned model calls tools even when none is shown. Starting its reply in prose steers it away.
_OPENINGS = ("", "Sorry, I can't")
_CODE = re.compile(r"[\[\]{}<>=]|\w\(")  # the debris of a call
_SENTENCE = re.compile(r".{15,}?(?<!\n\d)(?:[.!?](?=\s|$)|[。\uff01\uff1f])", re.S)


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
    """The first sentence of a reply. Empty if the reply failed, calls a tool or is not prose."""
    if trace.error or trace.calls:
        return ""
    sentence = _SENTENCE.match(trace.answer)
    text = sentence[0] if sentence else trace.answer if trace.stop == "answered" else ""
    return "" if _CODE.search(text) or degenerate(Message(role="assistant", content=text)) else text
