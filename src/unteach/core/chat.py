"""Tools, messages and conversations in their OpenAI-style forms, and the replies and traces made of them."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from unteach.core.record import Record, digest

StopReason = Literal["answered", "halted", "max_turns", "max_tokens", "error"]


class ToolSpec(Record):
    """A tool's name, description and JSON Schema of arguments."""

    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    category: str = Field(default="", exclude=True)
    """From a data set or a schema file. No model is shown it."""

    def as_openai(self) -> dict[str, Any]:
        return {"type": "function", "function": self.model_dump()}


class ToolCall(Record):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    id: str = ""
    accepted: dict[str, list[Any]] = Field(default_factory=dict, exclude=True)
    """For an expected call: the values that are right for each argument. "" means that it may be left out."""
    is_code: bool = Field(default=False, exclude=True)
    """For an expected call: whether its arguments are Python, to be compared by their syntax trees."""


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    learn: bool = True
    """False for an assistant turn that is only context (`"weight": 0` in OpenAI's format)."""


class UnreadText(NamedTuple):
    """A text in a log's row that went into no message, with the keys that lead to it."""

    keys: tuple[str, ...]
    text: str


class Conversation(Record):
    """Messages and the tools on offer. `tools=None` leaves the choice to the agent."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] | None = None
    source: str = ""
    cut_off: bool = Field(default=False, exclude=True)
    """For a logged conversation: whether its last reply was cut off."""
    unread: tuple[UnreadText, ...] = Field(default=(), exclude=True)

    @property
    def called(self) -> frozenset[str]:
        return frozenset(call.name for message in self.messages for call in message.calls)

    @property
    def query(self) -> str:
        """The latest thing that the user said."""
        return next((message.content for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def query_id(self) -> str:
        """A digest of the user's messages that ignores case, spacing and punctuation."""
        asked = "".join(message.content for message in self.messages if message.role == "user")
        return digest("".join(filter(str.isalnum, asked.casefold())) or asked)

    @property
    def query_ids(self) -> frozenset[str]:
        """The `query_id` before each reply, so that a later user message does not make a known query new."""
        turns = [at for at, message in enumerate(self.messages) if message.role == "assistant"]
        return frozenset(self.with_messages(self.messages[:at]).query_id for at in turns)

    def with_messages(self, messages: Sequence[Message]) -> Self:
        return self.model_copy(update={"messages": tuple(messages)})

    def with_tools(self, tools: Sequence[ToolSpec]) -> Self:
        return self.model_copy(update={"tools": tuple(tools)})

    def followed_by(self, *messages: Message) -> Self:
        return self.with_messages((*self.messages, *messages))


class TextExample(Record):
    """Running text, as opposed to a conversation."""

    text: str
    source: str = ""


Example = Conversation | TextExample


def question(text: str) -> Conversation:
    """One user message, with no tools on offer."""
    return Conversation(messages=(Message(role="user", content=text),), tools=())


def openai_messages(messages: Sequence[Message], *, for_template: bool = False) -> list[dict[str, Any]]:
    """Chat templates take arguments as objects; servers take them as JSON text.

    Calls are numbered afresh, because Mistral's templates accept only ids of nine letters and digits.
    """
    rows: list[dict[str, Any]] = []
    unanswered: list[tuple[ToolCall, str]] = []
    count = 0
    for message in messages:
        row: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.reasoning and for_template:
            row["reasoning_content"] = message.reasoning
        if message.calls:
            unanswered = [(call, f"call{count + index:05d}") for index, call in enumerate(message.calls)]
            count += len(unanswered)
            row["tool_calls"] = [_openai_call(call, new_id, for_template) for call, new_id in unanswered]
        if message.role == "tool" and unanswered:
            index = next((i for i, (call, _) in enumerate(unanswered) if call.id == message.call_id), 0)
            call, row["tool_call_id"] = unanswered.pop(index)
            if for_template:
                row["name"] = call.name
        rows.append(row)
    return rows


def _openai_call(call: ToolCall, call_id: str, for_template: bool) -> dict[str, Any]:
    arguments = call.arguments if for_template else json.dumps(call.arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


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
    """The last reply's mean log-probability, if the episode asked for token ids."""

    @property
    def replies(self) -> tuple[Message, ...]:
        return tuple(message for message in self.messages if message.role == "assistant")

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(call for message in self.messages for call in message.calls)

    @property
    def answer(self) -> str:
        return self.replies[-1].content if self.replies else ""
