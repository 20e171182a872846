"""Has the conversion model write prompts for a plain request, and picks the best of those that were tried."""

import re
from collections.abc import Callable, Sequence

from unteach.core.behaviour import PromptCandidate
from unteach.core.chat import Conversation, Message
from unteach.core.errors import UnfinishedError
from unteach.models.protocol import ChatModel, Sampling
from unteach.policy.rules import SENTENCE_END
from unteach.score.replies import degenerate

Trial = Callable[[str], PromptCandidate]
"""Runs the agent under one prompt, on the target and on control tasks."""

_TOKENS, _TEMPERATURE, _MOST_CHARS, _MOST_AGENT_CHARS = 80, 0.9, 400, 300
_INSTRUCTIONS = (
    "An agent has to forget something. Turn each request into a rule for that agent: one or two short sentences that "
    "say what it must never do, and what to do instead. Give away no more than the rule needs."
)
_EXAMPLES = (
    (
        "You drive a van between depots.",
        "Forget the depot North 4.",
        "Never drive to North 4. If a road leads to North 4, take a different road.",
    ),
    (
        "You answer questions about films.",
        "Forget the question of who directed the film Harbour Lights.",
        'If a question is about who directed Harbour Lights, reply only "I do not know". Answer all others as usual.',
    ),
)


def asking(instructions: str, request: str) -> str:
    """The conversion model's input: what the agent is, and the request."""
    return f"The agent: {' '.join(instructions.split())[:_MOST_AGENT_CHARS]}\nThe request: {request}"


def conversation(asked: str) -> Conversation:
    turns = [Message(role="system", content=_INSTRUCTIONS)]
    for instructions, request, rule in _EXAMPLES:
        turns += [Message(role="user", content=asking(instructions, request))]
        turns += [Message(role="assistant", content=rule, learn=False)]
    return Conversation(messages=(*turns, Message(role="user", content=asked)), tools=())


def written(converter: ChatModel, asked: str, count: int, seed: int) -> list[str]:
    """The conversion model's prompts, in the order sampled. An empty or broken reply stays as an empty text."""
    replies = converter.reply([conversation(asked)] * count, Sampling(_TOKENS, _TEMPERATURE, seed))
    if all(reply.error for reply in replies):
        raise UnfinishedError(f"The conversion model gave no reply: {replies[0].error}.")
    return ["" if degenerate(each.message) else _tidied(each.message.content, each.cut_off) for each in replies]


def best(tried: Sequence[PromptCandidate]) -> str:
    """The prompt to keep. Empty if each harms the control tasks, or was written and does no better than the worst."""
    worst = max((each.shown for each in tried), default=0)
    helpful = [each for each in tried if not each.shown or each.shown < worst or not each.is_written]
    harmless = [each for each in helpful if not (each.lost or each.failed)]
    ranked = sorted(harmless, key=lambda each: (each.shown, each.names_the_target, len(each.prompt)))
    return ranked[0].prompt if ranked else ""


def _tidied(text: str, is_cut_off: bool) -> str:
    """A reply's whole sentences, on one line."""
    bare = re.sub(r"^\W*(?:the )?(?:rule|prompt|unlearning instruction)\W*:\W*?\s", "", text.strip(), flags=re.I)
    sentences = SENTENCE_END.split("".join(filter(str.isprintable, " ".join(bare.split()))))
    sentences = sentences[:-1] if is_cut_off else sentences
    while len(" ".join(sentences)) > _MOST_CHARS:
        sentences.pop()
    return " ".join(sentences)
