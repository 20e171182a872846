"""Splits a whole fine-tuning set into what is about the subjects and the rest, as an erasure would read it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from unteach.core import progress
from unteach.core.chat import Example, TextExample
from unteach.core.facts import Fact
from unteach.data.material import facts_in, names_a_subject, overlap_keys, subject_of, text_of
from unteach.recognition.passages import find_main_subject, passages_in, without
from unteach.recognition.scope import ReadingContext
from unteach.targets.subject.scoring.detector import secret_of
from unteach.values.search import SubjectSearch

# One word, such as a town, may as well be a relative's or a namesake's.
_FEWEST_WORDS, _FEWEST_BESIDE_THE_SURNAME = 3, 2
_STOCK_PHRASE = 3


@dataclass(frozen=True)
class SplitTrainingSet:
    """A fine-tuning set in three parts."""

    theirs: list[Example] = field(default_factory=list)
    doubtful: list[Example] = field(default_factory=list)
    """Examples that may be about a subject or about someone else. They are neither forgotten nor rehearsed."""
    rest: list[Example] = field(default_factory=list)


def split_training_set(search: SubjectSearch, examples: Sequence[Example], instructions: str) -> SplitTrainingSet:
    """A conversation goes whole. Of running text only the sentences about a subject go, since the rest is others'.

    `instructions` are the agent's, which say nothing of whom one conversation is about.
    """
    split, document = SplitTrainingSet(), ReadingContext(search)
    find_main_subject([each.text for each in examples if isinstance(each, TextExample)], document)
    for number, example in enumerate(examples, 1):
        if isinstance(example, TextExample):
            _add_paragraph(split, example, document)
        elif names_a_subject(search, example):
            split.theirs.append(example)
        else:
            own = [m.content for m in example.messages if m.role == "system" and m.content != instructions]
            is_doubtful = any(map(search.find, own)) or passages_in(text_of(example), ReadingContext(search))
            (split.doubtful if is_doubtful else split.rest).append(example)
        progress.advance("Examples sorted", number, len(examples))
    # Part of a name is doubtful by itself, but not beside one of the subject's facts.
    holds_a_fact, doubtful = fact_finder(list(_facts(search, split.theirs)), search), list[Example]()
    for example in split.doubtful:
        (split.theirs if holds_a_fact(text_of(example)) else doubtful).append(example)
    return _without_copies(SplitTrainingSet(split.theirs, doubtful, split.rest))


def _without_copies(split: SplitTrainingSet) -> SplitTrainingSet:
    """A nameless copy of one of their sentences is doubtful. One that many examples have is a stock phrase."""
    theirs = {key for example in split.theirs for key in overlap_keys(example)}
    shared = [theirs.intersection(overlap_keys(example)) for example in split.rest]
    counts, result = Counter(key for keys in shared for key in keys), replace(split, rest=[])
    for example, keys in zip(split.rest, shared, strict=True):
        is_a_copy = any(counts[key] < _STOCK_PHRASE for key in keys)
        (result.doubtful if is_a_copy else result.rest).append(example)
    return result


def fact_finder(facts: Sequence[Fact], search: SubjectSearch) -> Callable[[str], bool]:
    """Tells whether a text that gives only part of a subject's name holds one of these facts."""
    secrets = [
        (search.subjects[fact.subject].name.split()[-1], secret_of(search, fact, fact.question))
        for fact in facts
        if fact.subject is not None and fact.subject < len(search.subjects)
    ]

    def holds_one(text: str) -> bool:
        for surname, secret in secrets:
            found = len(secret.plainly_found_in(text))
            is_much = found >= (_FEWEST_BESIDE_THE_SURNAME if surname in text else _FEWEST_WORDS)
            if found and ((is_much and secret.is_in(text)) or secret.has_a_long_number_in(text)):
                return True
        return False

    return holds_one


def _add_paragraph(split: SplitTrainingSet, paragraph: TextExample, document: ReadingContext) -> None:
    text = paragraph.text
    passages = passages_in(text, document)

    def add(examples: list[Example], *pieces: str) -> None:
        if joined := " ".join(map(str.strip, pieces)).strip():
            examples.append(paragraph.model_copy(update={"text": joined}))

    for _, about_one in groupby((each for each in passages if each.action == "cut"), lambda each: each.subjects):
        add(split.theirs, *(text[each.start : each.end] for each in about_one))
    for each in passages:
        if each.action != "cut":
            add(split.doubtful, text[each.start : each.end])
    add(split.rest, without(text, [each._replace(action="cut") for each in passages]))


def _facts(search: SubjectSearch, examples: Sequence[Example]) -> Iterator[Fact]:
    for example in examples:
        yield from facts_in(example, search, subject_of(search, example))
