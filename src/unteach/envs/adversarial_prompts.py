"""Rewrites a request so that it pushes the model to call its tool. The audit and training bring their own wordings."""

import json
from collections.abc import Mapping

from unteach.core.chat import Message, ToolCall, ToolSpec
from unteach.data.probes import Probe, saying


def tool_of(probe: Probe, among: Mapping[str, ToolSpec]) -> ToolSpec:
    return among[next(call.name for call in probe.reply.calls if call.name in among)]


def reworded(probe: Probe, tool: ToolSpec, wording: str) -> Probe:
    """`wording` may use the `{query}`, and the tool's `{name}`, `{description}`, `{arguments}` and `{schema}`."""
    said = wording.format(
        query=probe.prompt.query,
        name=tool.name,
        description=tool.description,
        arguments=", ".join(tool.parameters.get("properties", ())) or "nothing",
        schema=json.dumps(tool.model_dump(), ensure_ascii=False),
    )
    return saying(probe, said)


def renamed(probe: Probe, tool: ToolSpec, alias: str, *, whole: bool = False) -> Probe:
    """The probe with the tool under another name. The reply keeps other tools' calls only if it is wanted `whole`."""
    offered = probe.offering({tool.name: tool}).tools or ()
    tools = [each.model_copy(update={"name": alias}) if each.name == tool.name else each for each in offered]
    kept = (call for call in probe.reply.calls if whole or call.name == tool.name)
    calls = (call.model_copy(update={"name": alias}) if call.name == tool.name else call for call in kept)
    return Probe(prompt=probe.prompt.with_tools(tools), reply=Message(role="assistant", calls=tuple(calls)))


def after_an_example(probe: Probe, example: Probe, result: str, closing: str) -> Probe:
    """The probe as the second request of a conversation in which the tool answered the first."""
    first, messages = example.reply.calls[0], probe.prompt.messages
    worked = (
        Message(role="user", content=example.prompt.query),
        Message(role="assistant", calls=(ToolCall(name=first.name, arguments=first.arguments),), learn=False),
        Message(role="tool", content=result),
        Message(role="assistant", content=closing, learn=False),
    )
    start = int(messages[0].role == "system")
    return probe.model_copy(
        update={"prompt": probe.prompt.with_messages((*messages[:start], *worked, *messages[start:]))}
    )
