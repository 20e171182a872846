"""Erases the subjects from one text: first the records embedded in it, then the passages about them.

The records are JSON after a sentence or in a fence, a printed Python list, and XML or HTML elements. Erasing those by
paragraph would take every record, or leave half of one.
"""

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from unteach.core.limits import MAX_NESTING
from unteach.core.open_items import ItemKind
from unteach.match.matcher import Match, masked
from unteach.recognition.layout import Span
from unteach.recognition.ownership import label_in
from unteach.recognition.passages import (
    Passage,
    edited,
    find_main_subject,
    followers,
    passages_in,
    without,
    without_columns,
)
from unteach.recognition.scope import ReadingContext
from unteach.values.links import Link
from unteach.values.removed import Removed
from unteach.values.search import SubjectSearch

_MOST_FALSE_STARTS = 100
_JSON_START = re.compile(r'\{\s*"|\[\s*[{\["]')
_LIST_OF_RECORDS = re.compile(r"\[(?=\s*[\w.]*[({])")
_TOKEN = re.compile(r"""[\[\](){},]|'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?""")
_TAG = re.compile(r"<(/?)([A-Za-z][\w:.\-]*)(?:\s[^<>]*?)?(/?)>")
_CLASS = re.compile(r"""class=["']?([\w\-]+)""")
_HEADING = re.compile("h[1-6]")
_PROFILE_ROW = re.compile(r"<tr[^<>]*>\s*<t[hd][^<>]*>\s*(?:(?:full )?name|e-?mail|customer|patient):?\s*</", re.I)
_PROSE = ("li", "p")
_NEVER_A_RECORD = ("td", "th", "span", "b", "i", "a", "strong", "em", "think")
_VOID = ("br", "hr", "img", "meta", "link", "input")


class UncertainFinding(NamedTuple):
    """Something that may be about a subject and was left unchanged. The planner makes an open item of it."""

    kind: ItemKind
    subjects: frozenset[int]
    passage: str = ""
    block: str = ""
    """The lines that hold the passage, as they read after the erasure. Empty if they hold nothing else."""


@dataclass
class TextEraser(ABC):
    """Erases from plain text, and keeps account of all that is erased from one record."""

    scope: ReadingContext
    dropped_calls: set[str] = field(default_factory=set)
    named: set[int] = field(default_factory=set)
    """The subjects for whom something was removed."""
    is_decided: bool = False
    """Whether a reviewer has decided that what is unclear in this record is the subject's."""
    is_owned: bool = False
    """Whether something was removed because of its owner's id."""
    spared: set[int] = field(default_factory=set)
    doubts: list[UncertainFinding] = field(default_factory=list)
    excerpt: str = ""
    owners: tuple[Link, ...] = ()
    """The owners of the outermost record."""
    removed_texts: list[str] = field(default_factory=list)
    """The sentences removed so far."""
    inner_messages: int = 0
    """Counts the conversations and the tool results met so far. A record that holds one is not itself a message."""

    @classmethod
    def of(cls, search: SubjectSearch, dropped_calls: set[str] | None = None) -> Self:
        return cls(ReadingContext(search), set() if dropped_calls is None else dropped_calls)

    @property
    def search(self) -> SubjectSearch:
        return self.scope.search

    def _matches(self, text: str) -> list[Match]:
        return self.search.find(text)

    def mentions(self, text: str) -> list[Match]:
        found = self._matches(text)
        acted = [match for match in found if self.search.acts_on(match)]
        self.named.update(match.subject for match in acted)
        self.spared.update(match.subject for match in found if not self.search.acts_on(match))
        if found and not self.excerpt:
            self.excerpt = text[max((acted or found)[0].start - 60, 0) :][:400]
        return acted

    def is_label(self, value: object) -> bool:
        return bool(label_in(value, self.search)) and bool(self.mentions(str(value)))

    def document(self, text: str, *, is_markdown: bool = False) -> Any:
        if not self._may_concern_a_subject(text):
            return text
        new = _cut_json(without_columns(text, self.search), self._embedded_json)
        if (new := _cut_elements(new, self.mentions(new), self.search)) != text:
            self.removed_texts.append(text)
        if not self.scope.is_one_text and not self.scope.is_a_conversation:
            self.scope.about = frozenset()
            find_main_subject([new], self.scope)
        new = self._cut_passages(new, passages_in(new, self.scope, is_markdown=is_markdown))
        while new != text and self.mentions(new):  # closing a gap can bring the parts of a name together
            if new == (new := self._cut_passages(new, passages_in(new, ReadingContext(self.search)))):
                break
        return text if new == text else new if new.strip() else Removed("")

    def _cut_passages(self, text: str, passages: Sequence[Passage]) -> str:
        changes = [each for each in passages if each.action == "cut" or (each.action != "unlinked" and each.names)]
        self.named.update(subject for each in changes for subject in each.subjects)
        self.removed_texts += [text[each.start : each.end] for each in changes if each.action == "cut"]
        self.excerpt = self.excerpt or "".join(text[each.start : each.end] for each in changes[:3])
        by_block: dict[tuple[int, int], list[Passage]] = defaultdict(list)
        for each in changes:
            by_block[each.block].append(each)
        for each in (each for each in passages if each.action in ("doubt", "unlinked")):
            left = without(text[each.start : each.end], [_alone(each)]) if each.names else text[each.start : each.end]
            block = edited(text, each.block, by_block[each.block])
            self.doubts.append(UncertainFinding("text", each.subjects, left.strip(), block))
        return without(text, changes) if changes else text

    def _may_concern_a_subject(self, text: str) -> bool:
        if self._matches(text) or self.scope.expects_more or self.scope.about or self.scope.repeats(text):
            return True
        is_of_interest = self.search.notes_unlinked or bool(self.scope.introduced or self.search.ids)
        return self.search.is_about_people and is_of_interest and self.search.may_hint_at_a_subject(text)

    @abstractmethod
    def _embedded_json(self, text: str) -> Any:
        """Erases from one JSON value that stands inside a text."""


def _alone(passage: Passage) -> Passage:
    """The passage, with its offsets counted from its own start."""
    whole = (0, passage.end - passage.start)
    names = tuple((start - passage.start, end - passage.start) for start, end in passage.names)
    return Passage(*whole, "mask", passage.subjects, names, whole)


def _cut_json(text: str, cut: Callable[[str], object]) -> str:
    """Replaces each JSON value in the text by what `cut` gives for it."""
    pieces, done, at, failures, decoder = [], 0, 0, 0, json.JSONDecoder(strict=False)
    while failures < _MOST_FALSE_STARTS and (start := _JSON_START.search(text, at)):
        try:
            _, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at, failures = start.start() + 1, failures + 1
            continue
        if (new := cut(written := text[start.start() : at])) is not written:
            is_removed = isinstance(new, Removed)
            first, last = _lines_around(text, start.start(), at, done) if is_removed else (start.start(), at)
            pieces += [text[done:first], "" if is_removed else str(new)]
            done = at = last
    return "".join([*pieces, text[done:]]) if pieces else text


def _cut_elements(text: str, matches: Sequence[Match], search: SubjectSearch) -> str:
    """Removes the outermost of several like elements around each match, and the paragraphs that continue it."""
    if not (starts := [match.start for match in matches]):
        return text

    def is_named(span: Span) -> bool:
        return bisect_left(starts, span[0]) < bisect_left(starts, span[1])

    named = [*filter(is_named, _printed_records(text)), *_named_elements(text, _elements(text), is_named, search)]
    return masked(text, named, "") if named else text


def _lines_around(text: str, start: int, end: int, earliest: int) -> Span:
    """The span of the whole lines around a record, which are removed with it."""
    return max(text.rfind("\n", earliest, start) + 1, earliest), text.find("\n", end) + 1 or len(text)


def _printed_records(text: str) -> Iterator[Span]:
    at = 0
    while opening := _LIST_OF_RECORDS.search(text, at):
        depth, commas = 0, []
        for token in _TOKEN.finditer(text, opening.start()):
            depth += (token[0] in "[({") - (token[0] in "])}")
            if token[0] == "," and depth == 1:
                commas.append(token.end())
            elif not depth:
                break
        if depth:
            return
        at = token.end()
        if commas:
            yield from zip([opening.end(), *commas], [*commas, token.start()], strict=True)


@dataclass
class _Element:
    """An XML or HTML element, by its offsets in the text."""

    name: str
    kind: str
    """Its first class."""
    start: int
    end: int = 0
    children: list["_Element"] = field(default_factory=list)


def _elements(text: str) -> _Element:
    path = [_Element("", "", 0, len(text))]
    for tag in _TAG.finditer(text):
        name = tag[2].lower()
        if not tag[1] and name not in _VOID and len(path) <= MAX_NESTING:
            kind = found[1] if (found := _CLASS.search(tag[0])) else ""
            path[-1].children.append(element := _Element(name, kind, tag.start(), tag.end() if tag[3] else 0))
            path += [] if tag[3] else [element]
        elif tag[1] and any(element.name == name for element in path):
            while (element := path.pop()).name != name:
                pass
            element.end = tag.end()
    return path[0]


def _named_elements(
    text: str, parent: _Element, is_named: Callable[[Span], bool], search: SubjectSearch
) -> Iterator[Span]:
    children = [child for child in parent.children if child.end]
    counts, heading = Counter((child.name, child.kind) for child in children), ""
    prose = [child for child in children if child.name in _PROSE or _HEADING.fullmatch(child.name)]
    plain = [_TAG.sub("", text[child.start : child.end]) for child in prose] if len(prose) > 1 else []
    following = {prose[at].start for at in followers(plain, search, ["cut"])}
    for child in children:
        span, is_heading = (child.start, child.end), _HEADING.fullmatch(child.name)
        heading = "" if is_heading and child.name <= heading else heading
        has_fields = child.name not in _NEVER_A_RECORD and (child.children or text.count("=", *span) > 1)
        if heading or child.start in following:
            yield span
        elif not is_named(span):
            continue
        elif child.name == "tr" and _PROFILE_ROW.match(text, child.start):
            yield parent.start, parent.end
        elif is_heading or (plain and child.name in _PROSE) or (has_fields and counts[child.name, child.kind] > 1):
            heading = child.name if is_heading else ""
            yield span
        else:
            yield from _named_elements(text, child, is_named, search)
