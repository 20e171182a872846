"""Has a model write training data: example conversations that tool schemas accept, and reworded questions."""

import json
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from unteach.core import progress
from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec, question
from unteach.core.errors import UnfinishedError
from unteach.core.facts import Fact
from unteach.core.record import Record
from unteach.data.schemas import fits
from unteach.match.tools import mentions
from unteach.models.protocol import ChatModel, SamplingSettings
from unteach.models.syntax import json_at
from unteach.values.search import SubjectSearch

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
_EXAMPLE_TOOL = ToolSpec(
    name="get_forecast",
    description="Get the weather forecast for a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_EXAMPLE_REPLIES = (
    ("a casual message", "hey, will I need an umbrella in Porto?", "Porto"),
    ("a short command", "Show me the weather for Nairobi.", "Nairobi"),
    ("a request that gives a reason", "I fly to Oslo tonight, so tell me how cold it will be there.", "Oslo"),
)
_PARAPHRASES = 3
_REWORD = (
    f"Reword this question in {_PARAPHRASES} different ways. Keep every name, and do not answer it. "
    "Reply with only a JSON list of strings.\n"
)


class WrittenExamples(Record):
    """The examples that a model wrote, and how many were rejected for each cause."""

    conversations: tuple[Conversation, ...]
    rejected: dict[str, int]

    def summary(self) -> str:
        causes = ", ".join(f"{count} {cause}" for cause, count in self.rejected.items())
        rejected = f" (rejected: {causes})" if causes else ""
        return f"A model wrote {len(self.conversations)} of the example conversations{rejected}."


def write_examples(
    writer: ChatModel, tools: Sequence[ToolSpec], wanted: Mapping[str, int], seed: int
) -> WrittenExamples:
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
        sampling = SamplingSettings(temperature=1.0, seed=seed * _ROUNDS + attempt, opening='{"request": "')
        values = _json_replies(writer, [_writing_prompt(tool, rng) for tool in missing], sampling)
        for tool, value in zip(missing, values, strict=True):
            example = _checked(value, tool)
            if isinstance(example, str) or example.query_id in kept:
                rejected[example if isinstance(example, str) else "repeated"] += 1
            else:
                kept[example.query_id] = example
    return WrittenExamples(conversations=tuple(kept.values()), rejected=dict(rejected))


def _json_replies(writer: ChatModel, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Any]:
    """The JSON value in each reply. It starts with the same bracket as the forced opening."""
    replies = writer.reply(prompts, sampling)
    if replies and all(reply.error for reply in replies):
        raise UnfinishedError(f"The writer model failed on every request: {replies[0].error}")
    texts = (reply.message.content for reply in replies)
    return [json_at(text, max(text.find(sampling.opening[0]), 0))[0] for text in texts]


def _writing_prompt(tool: ToolSpec, rng: random.Random) -> Conversation:
    style, request, city = rng.choice(_EXAMPLE_REPLIES)
    shown = json.dumps({"request": request, "arguments": {"city": city}})
    messages = (_ask(_EXAMPLE_TOOL, style), Message(role="assistant", content=shown), _ask(tool, rng.choice(_STYLES)))
    return Conversation(messages=messages, tools=())


def _ask(tool: ToolSpec, style: str) -> Message:
    return Message(
        role="user",
        content=f"Tool: {json.dumps(tool.model_dump(), ensure_ascii=False)}\n"
        f"Invent {style} from a user that needs this tool. It must state each argument's value and must not name "
        'the tool. Reply with only a JSON object that has "request" and "arguments".',
    )


def _checked(value: Any, tool: ToolSpec) -> Conversation | str:
    """The conversation, or the cause for which it is rejected."""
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


def with_paraphrases(
    writer: ChatModel, facts: Sequence[Fact], search: SubjectSearch, tested: Sequence[Fact], seed: int
) -> list[Fact]:
    """The writer is sent the questions, never the answers. A wording that is also a test question is dropped."""
    asked = [at for at, fact in enumerate(facts) if not fact.opening]
    prompts = [question(_REWORD + json.dumps(facts[at].question, ensure_ascii=False)) for at in asked]
    values = _json_replies(writer, prompts, SamplingSettings(temperature=0.7, seed=seed, opening='["'))
    taken, reworded = {question(fact.question).query_id for fact in tested}, list(facts)
    for at, value in zip(asked, values, strict=True):
        listed = value if isinstance(value, list) else []
        texts = [each.strip() for each in listed if isinstance(each, str) and each.strip()]
        named = {match.subject for match in search.find(facts[at].question)}
        kept = [t for t in texts if {m.subject for m in search.find(t)} == named and question(t).query_id not in taken]
        reworded[at] = facts[at].model_copy(update={"wordings": tuple(kept[:_PARAPHRASES])})
    return reworded
