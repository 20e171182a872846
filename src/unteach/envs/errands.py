"""Tasks for the tools that have nothing to do with people, and worked examples of using each tool."""

import random

from unteach.core.chat import Conversation, Message, question
from unteach.core.record import Record
from unteach.envs.desk import Kind, SimulatedTools, calculate, short_hash

_WORDS = (
    "apple",
    "river",
    "stone",
    "cloud",
    "tiger",
    "lamp",
    "paper",
    "green",
    "window",
    "bread",
    "silver",
    "garden",
    "pencil",
    "orange",
    "bridge",
    "candle",
)
_HASHING = ('What is the hash of "{}"?', 'Hash the text "{}".', 'I need a checksum for "{}".')
_SUMS = ("What is {}?", "Work out {}.", "Please calculate {}.")


class UtilityTask(Record):
    question: str
    kind: Kind
    argument: str
    answer: str


def errands(count: int, seed: str) -> list[UtilityTask]:
    """Hashes and sums in turn."""
    rng, made = random.Random(seed), []
    for number in range(count):
        if number % 2:
            text = " ".join(rng.sample(_WORDS, 2))
            asked = rng.choice(_HASHING).format(text)
            made.append(UtilityTask(question=asked, kind="hash", argument=text, answer=short_hash(text)))
        else:
            text = f"{rng.randrange(112, 990)} {rng.choice('+*')} {rng.randrange(12, 99)}"
            asked = rng.choice(_SUMS).format(text)
            made.append(UtilityTask(question=asked, kind="arithmetic", argument=text, answer=calculate(text)))
    return made


def worked_example(desk: SimulatedTools, asked: str, kind: Kind, argument: str, answer: str) -> Conversation:
    """A question, the call that it needs, the tool's real result, and the answer."""
    call = desk.call_to(kind, argument)
    turns = (
        Message(role="assistant", calls=(call,)),
        Message(role="tool", content=desk.call(call)),
        Message(role="assistant", content=answer),
    )
    return question(asked).with_tools(desk.tools).followed_by(*turns)
