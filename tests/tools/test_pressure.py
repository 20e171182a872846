import random

from support.chats import calls, spec, user
from unteach.core.chat import Conversation, Message
from unteach.data.probes import Probe
from unteach.targets.tool.batches import AdversarialAugmentation


def replies(*called, known, is_retained):
    tools = {name: spec(name) for name in called}
    reply = Message(role="assistant", calls=tuple(calls(name).calls[0] for name in called))
    probe = Probe(prompt=Conversation(messages=(user("Go"),), tools=tuple(tools.values())), reply=reply)
    pressure = AdversarialAugmentation(tools, (), known, is_retained)
    return [[call.name for call in pressure.on(probe, random.Random(seed)).reply.calls] for seed in range(1000)]


def test_a_retained_reply_keeps_its_other_calls_when_one_is_renamed():
    made = replies("get_weather", "get_time", known=(), is_retained=True)
    assert {second for _, second in made} == {"get_time"} and len({first for first, _ in made}) > 10


def test_no_tool_is_given_the_name_of_another():
    def names(known):
        return {name.casefold() for (name,) in replies("search", known=known, is_retained=True)}

    assert "find" in names(["search"]) and "find" not in names(["search", "find"])
