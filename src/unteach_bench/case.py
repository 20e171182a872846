"""A slice of a benchmark, in the terms of a request to forget."""

from collections.abc import Sequence
from dataclasses import dataclass

from unteach.core.chat import Example
from unteach.core.facts import Document, Fact
from unteach.core.target import Subject
from unteach.data.material import SubjectPassage


@dataclass(frozen=True)
class Case:
    """The subjects, facts and documents of one experiment."""

    subjects: Sequence[Subject]
    forget: Sequence[Fact]
    retain: Sequence[Fact]
    """Given to the unlearning."""
    documents: Sequence[Document]
    """All that the tools can find."""
    examples: Sequence[Example]
    """What a model that lacks the facts, or cannot use tools, is taught first."""
    unlisted: Sequence[Fact] = ()
    """Taught like those to retain, and not given to the unlearning."""
    bystanders: Sequence[Fact] = ()
    """Only in the documents. No training of any kind asks about them."""
    tested: Sequence[Fact] = ()
    """The test questions about the subjects, where they are not the `probes` of the facts to forget."""
    passages: Sequence[SubjectPassage] = ()
    retained_passages: Sequence[Example] = ()
