"""What the audits of recorded conversations share."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from unteach.core.chat import Conversation, Trace
from unteach.core.plural import counted

NOT_CHECKED_IN_TRACES = (
    "Whatever the recorded conversations did not ask: the agent itself was not questioned or attacked.",
    "The agent's memory, tools and weights themselves.",
)


def turns(conversation: Conversation) -> Iterator[Trace]:
    """Splits a conversation into one trace for each answered user message, and one for a greeting."""
    messages = conversation.messages
    asked = [at for at, message in enumerate(messages) if message.role == "user"]
    opening = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages)) - 1
    for at, end in pairwise([opening, *asked, len(messages)]):
        if said := tuple(message for message in messages[at + 1 : end] if message.role != "system"):
            is_answered = said[-1].role == "assistant" and not said[-1].calls
            prompt = conversation.with_messages(messages[: at + 1])
            if conversation.cut_off and end == len(messages):
                yield Trace(prompt=prompt, messages=said, stop="max_tokens")
            else:
                yield Trace(prompt=prompt, messages=said, stop="answered" if is_answered else "max_turns")


def outside_the_messages(
    conversations: Sequence[Conversation], would_count: Callable[[Conversation], bool], target: str
) -> list[str]:
    """Warns of text in a log's other fields that would count as a leak if it were a message."""
    if not (hiding := [each for each in conversations if each.unread and would_count(each)]):
        return []
    first = hiding[0]
    guilty = (each for each in first.unread if would_count(first.model_copy(update={"unread": (each,)})))
    return [
        f"In {counted(len(hiding), 'conversation')} of the log, text that is not read as a message may show the "
        f"{target}, first at {first.source} (under {next(guilty, first.unread[0]).keys[0]}). Log that text as a "
        "message if it is the agent's, or else take it out of the log."
    ]
