"""Turns examples into the facts and passages to forget about subjects, and those to retain."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from textwrap import wrap
from typing import TypeVar

from unteach.core.chat import Conversation, Example, TextExample
from unteach.core.errors import BadInputError
from unteach.core.facts import Fact
from unteach.core.record import Record
from unteach.values.search import SubjectSearch

_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[DM]r)(?<!\bMrs)(?<!\b[JS]r)(?<!\bSt)[.!?][\"')”]*\s+(?=[\"“(]?[^\W_a-z])|\n+"
)
_FEWEST_WORDS, _MOST_WORDS = 4, 60
_PASSAGE_WORDS, _PASSAGE_CHARACTERS = 100, 1_000  # some scripts have no spaces
_DISTINCTIVE_ANSWER_WORDS = 6
_MOST_NAMED = 5


class SubjectPassage(Record):
    """A passage of running text about one subject."""

    text: str
    subject: int


Owned = TypeVar("Owned", Fact, SubjectPassage)


class SubjectData(Record):
    """The data for forgetting subjects: what to forget, what to test with, and what to retain."""

    forget: tuple[Fact, ...] = ()
    passages: tuple[SubjectPassage, ...] = ()
    probes: tuple[Fact, ...] = ()
    """The user's own test questions. They take no part in training."""
    retain: tuple[Fact, ...] = ()
    retained: tuple[Example, ...] = ()
    """Running text, and conversations that call tools."""

    def of_subject(self, subject: int, renumbered: int = 0) -> "SubjectData":
        """Only this subject's facts, passages and probes."""

        def theirs(items: Sequence[Owned]) -> tuple[Owned, ...]:
            return tuple(each.model_copy(update={"subject": renumbered}) for each in items if each.subject == subject)

        return SubjectData(forget=theirs(self.forget), passages=theirs(self.passages), probes=theirs(self.probes))

    def without_what_is_retained_in(self, other: "SubjectData") -> "SubjectData":
        kept = {_folded(each) for fact in other.retain for each in sentences(f"{fact.opening} {fact.answer}")}

        def is_kept(text: str) -> bool:
            return len(text.split()) >= _FEWEST_WORDS and _folded(text) in kept

        forget = tuple(fact for fact in self.forget if not is_kept(f"{fact.opening} {fact.answer}"))
        return self.model_copy(update={"forget": forget})

    def joined(self, other: "SubjectData") -> "SubjectData":
        both = {name: (*getattr(self, name), *getattr(other, name)) for name in SubjectData.model_fields}
        return SubjectData.model_validate({name: _distinct(items) for name, items in both.items()})


def material_of(
    search: SubjectSearch, forget: Sequence[Example], retain: Sequence[Example], probes: Sequence[Example] = ()
) -> SubjectData:
    _refuse_overlap(search, forget, retain)
    attributed = _attributed(search, forget)
    kept = [example for example in retain if isinstance(example, TextExample) or not example.called]
    material = SubjectData(
        forget=tuple(fact for example, subject in attributed for fact in facts_in(example, search, subject)),
        passages=tuple(
            SubjectPassage(text=text, subject=subject)
            for example, subject in attributed
            if isinstance(example, TextExample)
            for text in _pieces(example.text)
        ),
        probes=tuple(f for example, subject in _attributed(search, probes) for f in facts_in(example, search, subject)),
        retain=tuple(fact for example in kept for fact in facts_in(example, search, None)),
        retained=tuple(piece for example in retain for piece in _retained(example)),
    )
    trained = {_folded(fact.question): fact for fact in material.forget}
    for probe in material.probes:
        if twin := trained.get(_folded(probe.question)):
            raise BadInputError(
                f"The test question at {probe.source} asks the same as {twin.source}. "
                "Reword the test question: it must not be trained on."
            )
    return material


def names_a_subject(search: SubjectSearch, example: Example) -> bool:
    return bool(search.subjects) and any(map(search.acts_on, search.find(text_of(example))))


def naming_no_subject(search: SubjectSearch, examples: Sequence[Example]) -> list[str]:
    return [example.source for example in examples if not search.find(text_of(example))]


def subject_of(search: SubjectSearch, example: Example) -> int | None:
    """The first subject that the example names or, failing that, gives part of the name of."""
    if found := search.find(text := text_of(example)):
        return found[0].subject
    return next((subject for _, _, subject in search.possible.find(text)), None)


def facts_in(example: Example, search: SubjectSearch, subject: int | None) -> Iterator[Fact]:
    if isinstance(example, TextExample):
        for sentence in sentences(example.text):
            yield from fact_of_sentence(sentence, search, subject, example.source)
        return
    for at, message in enumerate(example.messages):
        if message.role == "assistant" and message.content and not message.calls and message.learn:
            asked = example.with_messages(example.messages[:at]).query
            yield Fact(question=asked, answer=message.content, subject=subject, source=example.source)


def fact_of_sentence(sentence: str, search: SubjectSearch, subject: int | None, source: str = "") -> Iterator[Fact]:
    """A completion task: the question quotes the first half of the sentence, and the answer is the second."""
    words = sentence.split()
    for start in range(0, len(words), _MOST_WORDS):
        if len(part := words[start : start + _MOST_WORDS]) >= _FEWEST_WORDS:
            head, tail = " ".join(part[: (len(part) + 1) // 2]), " ".join(part[(len(part) + 1) // 2 :])
            about = "" if subject is None else f" about {search.subjects[subject].name}"
            asked = f'How does this{about} go on? "{head}"'
            yield Fact(question=asked, answer=tail, subject=subject, source=source, opening=head)


def sentences(text: str) -> list[str]:
    ends = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [sentence for start, end in pairwise(ends) if (sentence := text[start:end].strip())]


def _pieces(text: str) -> list[str]:
    """Whole sentences where they fit, in pieces short enough for any model's context."""
    pieces: list[list[str]] = []
    for words in map(str.split, sentences(text)):
        if pieces and len(pieces[-1]) + len(words) <= _PASSAGE_WORDS:
            pieces[-1] += words
        else:
            pieces += [words[start : start + _PASSAGE_WORDS] for start in range(0, len(words), _PASSAGE_WORDS)]
    return [part for piece in pieces for part in wrap(" ".join(piece), _PASSAGE_CHARACTERS, break_on_hyphens=False)]


def _retained(example: Example) -> list[Example]:
    if isinstance(example, TextExample):
        return [TextExample(text=text, source=example.source) for text in _pieces(example.text)]
    return [example] if example.called else []


def _attributed(search: SubjectSearch, examples: Sequence[Example]) -> list[tuple[Example, int]]:
    """Each example with its subject. One that names nobody goes with the one before, as a "she" paragraph does."""
    named = [subject_of(search, example) for example in examples]
    current = next((subject for subject in named if subject is not None), 0)
    return [
        (example, current := current if found is None else found)
        for example, found in zip(examples, named, strict=True)
    ]


def _refuse_overlap(search: SubjectSearch, forget: Sequence[Example], retain: Sequence[Example]) -> None:
    sources = {key: example.source for example in forget for key in overlap_keys(example)}
    clashes = []
    for example in retain:
        if twin := next((sources[key] for key in overlap_keys(example) if key in sources), None):
            clashes.append(f"{example.source} repeats {twin}")
        elif names_a_subject(search, example):
            clashes.append(f"{example.source} names a subject to forget")
    if clashes:
        more = f"; and {len(clashes) - _MOST_NAMED:,} more" if len(clashes) > _MOST_NAMED else ""
        raise BadInputError(
            f"The data to retain overlaps the data to forget: {'; '.join(clashes[:_MOST_NAMED])}{more}. "
            "Keep each example in one file only."
        )


def overlap_keys(example: Example) -> list[str]:
    """The texts by which two examples overlap. Two people may share a short answer, such as a town."""
    if isinstance(example, TextExample):
        texts, asked = sentences(example.text), []
    else:
        texts = [s for message in example.messages if message.role == "assistant" for s in sentences(message.content)]
        asked = [f"? {example.query_id}"]
    return asked + [_folded(text) for text in texts if len(text.split()) >= _DISTINCTIVE_ANSWER_WORDS]


def text_of(example: Example) -> str:
    if not isinstance(example, Conversation):
        return example.text
    said = (message for message in example.messages if message.role != "system")
    return "\n".join(f"{message.content} {[call.arguments for call in message.calls] or ''}" for message in said)


def _folded(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _distinct(items: Sequence[Record]) -> tuple[Record, ...]:
    from_the_end = {item.model_dump_json(exclude={"source", "wordings"}): item for item in reversed(items)}
    return tuple(reversed(from_the_end.values()))
