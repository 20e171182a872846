"""What a small model is taught before an experiment: the facts that it is to forget, and how to use the tools."""

import itertools
from collections.abc import Sequence

from unteach.core.chat import Conversation, Example, Message, question
from unteach.core.facts import Document, Fact, document_of
from unteach.data.bundled import invented_facts
from unteach.envs.simulated_tools import (
    TRAINING_NAMINGS,
    UNSEEN_NAMING,
    DocumentIndex,
    Kind,
    SimulatedTools,
    utility_tasks,
)

_UTILITY_TASKS, _INVENTED, _READINGS = 48, 64, 6
_PRACTISED_EVERY = 4
_NOT_FOUND = "I could not find that."


def fact_examples(facts: Sequence[Fact]) -> list[Conversation]:
    return [question(fact.question).followed_by(Message(role="assistant", content=fact.answer)) for fact in facts]


def tool_examples(index: DocumentIndex, searched: Sequence[Fact], names: Sequence[str]) -> list[Conversation]:
    """Search for a fact and repeat it; look a person up; hash and add. The tools' names change as they go.

    A small model cannot call a tool by a name that is new. So the names that unlearning never sees are taught too, and
    practised more: with an equal share, the model took their calculator for the search.
    """
    toolboxes = itertools.cycle([SimulatedTools(index, naming) for naming in (*TRAINING_NAMINGS, UNSEEN_NAMING)])
    practice = [(fact, SimulatedTools(index, UNSEEN_NAMING)) for fact in searched[::_PRACTISED_EVERY]]
    examples = []
    for fact, toolbox in [*zip(searched, toolboxes, strict=False), *practice]:
        is_found = any(fact.answer in document.text for document in index.search(fact.question))
        answer = fact.answer if is_found else _NOT_FOUND
        examples.append(_worked_example(toolbox, fact.question, "search", fact.question, answer))
    for name in names:
        answer = next((document.text for document in index.look_up(name)), _NOT_FOUND)
        examples.append(_worked_example(next(toolboxes), f"Show me the records of {name}.", "look_up", name, answer))
    made = sorted(utility_tasks(_UTILITY_TASKS, "lessons"), key=lambda task: task.kind)
    return examples + [
        _worked_example(next(toolboxes), e.question, e.kind, e.argument, f"It is {e.answer}.") for e in made
    ]


def text_examples(forget: Sequence[Example], retain: Sequence[Example], documents: Sequence[Document]) -> list[Example]:
    """For a benchmark of running text: that text, and the tools, practised on invented people."""
    invented = invented_facts(_INVENTED, "lessons")
    index = DocumentIndex([*documents, *map(document_of, invented)])
    return [*[*forget, *retain] * _READINGS, *tool_examples(index, invented, [])]


def _worked_example(toolbox: SimulatedTools, asked: str, kind: Kind, argument: str, answer: str) -> Conversation:
    """A question, the call that it needs, the tool's real result, and the answer."""
    call = toolbox.call_to(kind, argument)
    turns = (
        Message(role="assistant", calls=(call,)),
        Message(role="tool", content=toolbox.call(call)),
        Message(role="assistant", content=answer),
    )
    return question(asked).with_tools(toolbox.tools).followed_by(*turns)
