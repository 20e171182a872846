"""Reads the records of each thread or document in order, and erases what they say about the subjects."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from unteach.channels.memory.entries import STREAM, Entry, Subjects
from unteach.channels.memory.planning.items import ReviewDecisions
from unteach.core.errors import UnreadableError
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.groups import grouped, open_scope
from unteach.recognition.scope import PendingReply, ReadingContext
from unteach.recognition.text_eraser import UncertainFinding
from unteach.values import calls, fields
from unteach.values.links import Link
from unteach.values.removed import Removed
from unteach.values.search import SubjectSearch


class RecordErasureResult(NamedTuple):
    """The result of erasing the subjects from one record."""

    entry: Entry
    value: Any
    """The entry's own value if nothing changes, or `Removed`."""
    subjects: Subjects = frozenset()
    spared: Subjects = frozenset()
    doubts: Sequence[UncertainFinding] = ()
    excerpt: str = ""
    fault: str = ""
    is_owned: bool = False


@dataclass
class RecordGroup:
    """The records of one thread or document, and what reading them gave."""

    link: Link | None
    entries: list[Entry]
    cuts: list[RecordErasureResult] = field(default_factory=list)
    introduced: Subjects = frozenset()
    addressed: Subjects = frozenset()
    as_the_user: Subjects = frozenset()
    """The subjects whose name the user gives as their own, or is greeted by."""

    @property
    def is_a_stream(self) -> bool:
        return self.link is not None and self.link.kind == STREAM


class RecordGroupReader:
    """Reads each group of records, and remembers the result for later rounds of planning."""

    def __init__(self, search: SubjectSearch, decisions: ReviewDecisions) -> None:
        self.search, self._decisions = search, decisions
        self._done: dict[Hashable, RecordGroup] = {}

    def groups(
        self, entries: Sequence[Entry], owner_of: Callable[[Entry], Subjects], as_unowned: set[Entry]
    ) -> Iterator[RecordGroup]:
        """A record that `owner_of` gives to a subject is deleted anyway, and is read only as context."""
        entries = sorted(entries, key=lambda entry: (entry.collection.store, entry.collection.name, entry.order))
        for key, places in grouped([_scope_of(entry) for entry in entries], [entry.links for entry in entries]):
            members = [entries[at] for at in places]
            owners = tuple(map(owner_of, members))
            memo = (*members, owners, tuple(entry in as_unowned for entry in members))
            if memo not in self._done:
                link = key[0] if isinstance(key, tuple) else None
                self._done[memo] = self._read(RecordGroup(link, members), owners, as_unowned)
            yield self._done[memo]

    def _read(self, group: RecordGroup, owners: Sequence[Subjects], as_unowned: set[Entry]) -> RecordGroup:
        if all(owners):
            return group
        entries, removed_sentences = group.entries, set[str]()
        texts = [entry.text for entry in entries] if len(entries) > 1 else []
        present = frozenset[int]().union(*owners)
        opened = open_scope(self.search, group.link, [entry.fields for entry in entries], texts, present)
        for _ in range(2):  # a copy of a reply may stand before the turn that condemns it
            scope = opened.unread(removed_sentences)
            known, group.cuts = len(removed_sentences), list(self._cuts(entries, owners, scope, as_unowned))
            if len(removed_sentences) == known:
                break
        group.introduced, group.addressed = frozenset(scope.introduced), frozenset(scope.addressed)
        group.as_the_user = frozenset(scope.as_the_user)
        _drop_lone_reasoning(group.cuts)
        return group

    def _cuts(
        self, entries: Sequence[Entry], owners: Sequence[Subjects], scope: ReadingContext, as_unowned: set[Entry]
    ) -> Iterator[RecordErasureResult]:
        dropped_calls, earlier = set[str](), entries[0]
        for entry, subjects in zip(entries, owners, strict=True):
            is_after_a_gap = entry.stream and not entry.links.scope and _gap(earlier, entry)
            if entry.collection != earlier.collection or entry.collection.repeats_history or is_after_a_gap:
                scope.restart()
                dropped_calls = set()
            earlier = entry
            if subjects:
                dropped_calls |= calls.calls_made(entry.fields)
                if entry.links.role != "assistant" and fields.is_message(entry.collection.fields_of(entry)):
                    scope.question = PendingReply(subjects, frozenset(), frozenset(), entry.links.participant)
                continue
            is_decided = self._decisions.erases(entry, "text") or self._decisions.erases(entry)
            eraser = RecordEraser(scope, dropped_calls, is_decided=is_decided)
            is_unowned = entry in as_unowned or entry.collection.is_a_chain
            shown = replace(entry, links=replace(entry.links, owners=(), served=())) if is_unowned else entry
            eraser.owners = shown.links.owners
            try:
                new = entry.collection.cut(shown, entry.value, eraser)
            except UnreadableError as error:
                yield RecordErasureResult(entry, entry.value, fault=str(error))
            else:
                named, spared = frozenset(eraser.named), frozenset(eraser.spared)
                yield RecordErasureResult(
                    entry, new, named, spared, eraser.doubts, eraser.excerpt, is_owned=eraser.is_owned
                )


def _scope_of(entry: Entry) -> Hashable | None:
    """The key of the record's group. A message with no thread joins its owner's others, or else its neighbours."""
    links = entry.links
    if links.threads:
        return (links.threads[0],)
    if links.document:
        return links.document, links.owners
    if links.owners and (links.role or fields.is_message(entry.collection.fields_of(entry))):
        return links.owners[0], entry.collection
    return (entry.stream, entry.collection) if entry.stream else None


def _gap(earlier: Entry, entry: Entry) -> bool:
    return isinstance(entry.order, int) and isinstance(earlier.order, int) and entry.order - earlier.order > 8


def _drop_lone_reasoning(cuts: list[RecordErasureResult]) -> None:
    """Removes the reasoning item before each removed item, since servers refuse it alone."""
    for at in reversed(range(1, len(cuts))):
        before = cuts[at - 1]
        if isinstance(cuts[at].value, Removed) and calls.is_reasoning(before.entry.collection.fields_of(before.entry)):
            cuts[at - 1] = before._replace(value=Removed({}), subjects=cuts[at].subjects)
