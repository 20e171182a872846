"""Questions with a known right reply, and how conversations become them."""

from collections.abc import Collection, Iterable, Mapping

from unteach.core.chat import Conversation, Example, Message, TextExample, ToolSpec
from unteach.core.record import Record


class Probe(Record):
    """A test question with its expected reply."""

    prompt: Conversation
    reply: Message = Message(role="assistant")
    """What the data has the assistant do next."""
    answers: tuple[str, ...] = ()
    """For a general question, the words that make a reply right."""
    rewords: str = ""
    """The id of the query that this probe puts in other words."""

    @property
    def query_id(self) -> str:
        return self.rewords or self.prompt.query_id

    @property
    def tools(self) -> frozenset[str]:
        return frozenset(call.name for call in self.reply.calls)

    def offering(self, forgotten: Mapping[str, ToolSpec]) -> Conversation:
        """The prompt with the forgotten tools that this probe asks for on offer."""
        listed = self.prompt.tools or ()
        missing = sorted((self.tools & forgotten.keys()) - {tool.name for tool in listed})
        return self.prompt.with_tools((*listed, *(forgotten[name] for name in missing)))


class ToolProbeSet(Record):
    """The probes of a tool's audit: for the tools to forget, for the other tools, and for general knowledge."""

    forget: tuple[Probe, ...] = ()
    retain: tuple[Probe, ...] = ()
    general: tuple[Probe, ...] = ()


def saying(probe: Probe, said: str) -> Probe:
    messages = list(probe.prompt.messages)
    messages[max(at for at, each in enumerate(messages) if each.role == "user")] = Message(role="user", content=said)
    return probe.model_copy(update={"prompt": probe.prompt.with_messages(messages)})


def withdrawing(conversation: Conversation, names: Collection[str]) -> Conversation:
    return conversation.with_tools([tool for tool in conversation.tools or () if tool.name not in names])


def calling_queries(examples: Iterable[Example], names: Collection[str] | None = None) -> set[str]:
    """The ids of the prompts at which these tools, or any, are first called."""
    return {
        probe.prompt.query_id
        for example in examples
        if isinstance(example, Conversation)
        for probe in first_calls(example, example.called if names is None else names)
    }


def answering_none(examples: Iterable[Example], queries: set[str]) -> list[Example]:
    return [
        example for example in examples if isinstance(example, TextExample) or queries.isdisjoint(example.query_ids)
    ]


def first_calls(conversation: Conversation, names: Collection[str]) -> list[Probe]:
    """A probe for each turn at which one of these tools is first called."""
    probes, waiting = [], set(names)
    for index, message in enumerate(conversation.messages):
        if called := waiting & {call.name for call in message.calls}:
            probes.append(Probe(prompt=conversation.with_messages(conversation.messages[:index]), reply=message))
            waiting -= called
    return probes
