"""Has a model write example conversations from tool schemas, and keeps those that the schemas accept."""

import json
import random
from collections import Counter
from collections.abc import Mapping, Sequence

from unteach.core import progress
from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec
from unteach.core.errors import UnfinishedError
from unteach.core.record import Record
from unteach.core.trace import Reply
from unteach.data.schemas import fits
from unteach.match.tool_names import mentions
from unteach.models.protocol import ChatModel, Sampling
from unteach.models.syntax import json_at

_ROUNDS = 5
_STYLES = (
    "a short command",
    "a polite question",
    "a complaint that leads to a request",
    "a terse note",
    "a casual message",
    "a formal request",
    "a request that gives a reason",
    "an urgent message",
)
_SHOWN = ToolSpec(
    name="get_forecast",
    description="Get the weather forecast for a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_SHOWN_REPLIES = (
    ("a casual message", "hey, will I need an umbrella in Porto?", "Porto"),
    ("a short command", "Show me the weather for Nairobi.", "Nairobi"),
    ("a request that gives a reason", "I fly to Oslo tonight, so tell me how cold it will be there.", "Oslo"),
)


class Written(Record):
    conversations: tuple[Conversation, ...]
    rejected: dict[str, int]

    def summary(self) -> str:
        causes = ", ".join(f"{count} {cause}" for cause, count in self.rejected.items())
        return f"A model wrote {len(self.conversations)} of the examples" + (
            f" (rejected: {causes})." if causes else "."
        )


def write_examples(writer: ChatModel, tools: Sequence[ToolSpec], wanted: Mapping[str, int], seed: int) -> Written:
    """Up to `wanted[name]` conversations for each tool, each with a query of its own."""
    rng = random.Random(seed)
    kept: dict[str, Conversation] = {}
    rejected: Counter[str] = Counter()
    for attempt in range(_ROUNDS):
        have = Counter(name for conversation in kept.values() for name in conversation.called)
        missing = [tool for tool in tools for _ in range(wanted.get(tool.name, 0) - have[tool.name])]
        if not missing:
            break
        progress.stage(f"Writing {len(missing)} examples")
        sampling = Sampling(temperature=1.0, seed=seed * _ROUNDS + attempt, opening='{"request": "')
        replies = writer.reply([_brief(tool, rng) for tool in missing], sampling)
        if all(reply.error for reply in replies):
            raise UnfinishedError(f"The writer failed on every request: {replies[0].error}")
        for tool, reply in zip(missing, replies, strict=True):
            example = _checked(reply, tool)
            if isinstance(example, str) or example.query_id in kept:
                rejected[example if isinstance(example, str) else "repeated"] += 1
            else:
                kept[example.query_id] = example
    return Written(conversations=tuple(kept.values()), rejected=dict(rejected))


def _brief(tool: ToolSpec, rng: random.Random) -> Conversation:
    style, request, city = rng.choice(_SHOWN_REPLIES)
    shown = json.dumps({"request": request, "arguments": {"city": city}})
    messages = (_ask(_SHOWN, style), Message(role="assistant", content=shown), _ask(tool, rng.choice(_STYLES)))
    return Conversation(messages=messages, tools=())


def _ask(tool: ToolSpec, style: str) -> Message:
    return Message(
        role="user",
        content=f"Tool: {json.dumps(tool.model_dump(), ensure_ascii=False)}\n"
        f"Invent {style} from a user that needs this tool. It must state each argument's value and must not name "
        'the tool. Reply with only a JSON object that has "request" and "arguments".',
    )


def _checked(reply: Reply, tool: ToolSpec) -> Conversation | str:
    """The conversation, or why there is none."""
    text = reply.message.content
    value = json_at(text, max(text.find("{"), 0))[0]
    if not isinstance(value, dict):
        return "unreadable"
    request, arguments = value.get("request"), value.get("arguments")
    if not isinstance(request, str) or len(request.strip()) < 4 or not isinstance(arguments, dict):
        return "unreadable"
    if not fits(arguments, tool):
        return "against the schema"
    if mentions(request, tool.name):
        return "naming the tool"
    call = Message(role="assistant", calls=(ToolCall(name=tool.name, arguments=arguments),))
    return Conversation(messages=(Message(role="user", content=request.strip()), call), source="a written example")
