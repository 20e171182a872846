"""What a model and an agent give back."""

from typing import Literal

from pydantic import Field

from unteach.core.chat import Conversation, Message, ToolCall
from unteach.core.record import Record

StopReason = Literal["answered", "halted", "max_turns", "max_tokens", "error"]


class Reply(Record):
    """One turn of a model. Text that looks like a call but cannot be read stays in the message's content."""

    message: Message = Message(role="assistant")
    cut_off: bool = False
    error: str = ""
    token_ids: tuple[int, ...] = ()
    log_prob: float | None = None
    """The mean over its tokens, from a local model."""
    steps: tuple[Message, ...] = ()
    """The calls and results that came before the message, from an agent that runs its own tools."""


class Trace(Record):
    """One run of the agent: what it was shown, and the replies and tool results that followed."""

    prompt: Conversation
    messages: tuple[Message, ...]
    stop: StopReason
    error: str = ""
    token_ids: tuple[tuple[int, ...], ...] = Field(default=(), exclude=True)
    """Each reply as it was sampled, if the episode asked for that. Its text may encode to other ids."""
    log_prob: float | None = Field(default=None, exclude=True)
    """Of the last reply, on the same condition."""

    @property
    def replies(self) -> tuple[Message, ...]:
        return tuple(message for message in self.messages if message.role == "assistant")

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(call for message in self.messages for call in message.calls)

    @property
    def answer(self) -> str:
        return self.replies[-1].content if self.replies else ""
