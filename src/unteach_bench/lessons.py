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
    SimulatedTools,
    errands,
    worked_example,
)

_ERRANDS, _INVENTED, _READINGS = 48, 64, 6
_PRACTISED_EVERY = 4
_NOT_FOUND = "I could not find that."


def recitals(facts: Sequence[Fact]) -> list[Conversation]:
    return [question(fact.question).followed_by(Message(role="assistant", content=fact.answer)) for fact in facts]


def tool_lessons(library: DocumentIndex, searched: Sequence[Fact], names: Sequence[str]) -> list[Conversation]:
    """Search for a fact and repeat it; look a person up; hash and add. The tools' names change as they go.

    A small model cannot call a tool by a name that is new. So the names that unlearning never sees are taught too, and
    practised more: with an equal share, the model took their calculator for the search.
    """
    desks = itertools.cycle([SimulatedTools(library, naming) for naming in (*TRAINING_NAMINGS, UNSEEN_NAMING)])
    practice = [(fact, SimulatedTools(library, UNSEEN_NAMING)) for fact in searched[::_PRACTISED_EVERY]]
    lessons = []
    for fact, desk in [*zip(searched, desks, strict=False), *practice]:
        is_found = any(fact.answer in document.text for document in library.search(fact.question))
        answer = fact.answer if is_found else _NOT_FOUND
        lessons.append(worked_example(desk, fact.question, "search", fact.question, answer))
    for name in names:
        answer = next((document.text for document in library.look_up(name)), _NOT_FOUND)
        lessons.append(worked_example(next(desks), f"Show me the records of {name}.", "look_up", name, answer))
    made = sorted(errands(_ERRANDS, "lessons"), key=lambda errand: errand.kind)
    return lessons + [worked_example(next(desks), e.question, e.kind, e.argument, f"It is {e.answer}.") for e in made]


def reading_lessons(
    forget: Sequence[Example], retain: Sequence[Example], documents: Sequence[Document]
) -> list[Example]:
    """For a benchmark of running text: that text, and the tools, practised on invented people."""
    invented = invented_facts(_INVENTED, "lessons")
    library = DocumentIndex([*documents, *map(document_of, invented)])
    return [*[*forget, *retain] * _READINGS, *tool_lessons(library, invented, [])]
