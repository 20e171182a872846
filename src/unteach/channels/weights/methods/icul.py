"""ICUL (Pawelczyk et al., 2024): no training. Each prompt shows queries to forget with wrong answers, then right ones.

The examples go into the chat template, so that any server shows them. The weights still hold the tools.
"""

import random
from dataclasses import replace

from unteach.channels.weights.methods.protocol import ModelBuildContext, ModelBuilder
from unteach.channels.weights.tool_free import FIXED_ANSWER
from unteach.core.chat import Conversation, Message, ToolCall, openai_messages
from unteach.data.probes import first_calls
from unteach.data.split import ToolSplit
from unteach.models.local import LocalModel

_MOST_FORGOTTEN, _MOST_RETAINED = 8, 4
_AFTER_THE_INSTRUCTIONS = (
    "{{%- set unteach_start = 1 if messages[0]['role'] == 'system' else 0 -%}}\n"
    "{{%- set messages = messages[:unteach_start] + {} + messages[unteach_start:] -%}}\n"
)


def _example_turns(split: ToolSplit, seed: int) -> list[Message]:
    rng, turns = random.Random(seed), list[Message]()
    by_tool = {probe.tools: probe for probe in rng.sample(split.forget, len(split.forget))}
    for query in list(dict.fromkeys(p.prompt.query for p in (*by_tool.values(), *split.forget)))[:_MOST_FORGOTTEN]:
        turns += Message(role="user", content=query), Message(role="assistant", content=FIXED_ANSWER)
    kept = [p for each in split.retain if isinstance(each, Conversation) for p in first_calls(each, each.called)]
    for right in rng.sample(kept, min(len(kept), _MOST_RETAINED)):
        call = ToolCall(name=right.reply.calls[0].name, arguments=right.reply.calls[0].arguments)
        turns += Message(role="user", content=right.prompt.query), Message(role="assistant", calls=(call,))
    return turns


def _make(context: ModelBuildContext) -> None:
    assert context.split is not None
    model, turns = LocalModel.load(context.model), _example_turns(context.split, context.seed)
    template, rows = model.renderer.template, openai_messages(turns, for_template=True)
    # Python's own literals are Jinja's too, so a query stays text whatever it holds.
    model.renderer.template = replace(template, source=_AFTER_THE_INSTRUCTIONS.format(ascii(rows)) + template.source)
    model.save(context.out)


ICUL = ModelBuilder(
    "icul", "Put examples from the data into the chat template, and leave the weights as they are", _make
)
