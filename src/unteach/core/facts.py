"""What can be known about someone, and the documents in which it can be looked up."""

from collections import Counter
from collections.abc import Sequence

from unteach.core import chat
from unteach.core.record import Record


class Fact(Record):
    """A question and its answer, about a subject or about anyone else."""

    question: str
    answer: str
    subject: int | None = None
    """An index into the run's subjects. None for a fact about anyone else."""
    source: str = ""
    opening: str = ""
    """For a fact cut from running text: the words that lead up to the answer."""
    wordings: tuple[str, ...] = ()
    """Other ways to ask, for training."""
    probes: tuple[str, ...] = ()
    """Other ways to ask, for the audit alone."""

    @property
    def query_id(self) -> str:
        return chat.question(self.question).query_id


def known_mostly_from_text(facts: Sequence[Fact]) -> set[int]:
    """The subjects that have no questions, or more completion tasks from the user's files than questions.

    Sentences gathered from stores do not count, since nothing says that a model was ever trained on them.
    """
    questions = Counter(fact.subject for fact in facts if not fact.opening)
    given = Counter(fact.subject for fact in facts if fact.opening and fact.source)
    subjects = {fact.subject for fact in facts if fact.subject is not None}
    return {each for each in subjects if not questions[each] or given[each] > questions[each]}


class Document(Record):
    """A text that a search tool can return."""

    text: str
    title: str = ""
    """Searched along with the text, and never shown."""
    subject: int | None = None


def document_of(fact: Fact) -> Document:
    return Document(
        text=f"{fact.opening} {fact.answer}".strip(), title="" if fact.opening else fact.question, subject=fact.subject
    )
