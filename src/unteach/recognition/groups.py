"""Groups records by thread or document, finds who owns each thread, and opens the scope in which a group is read."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from unteach.recognition.passages import find_main_subject
from unteach.recognition.scope import ReadingContext
from unteach.values import fields
from unteach.values.links import DOCUMENT, Link, RecordLinks
from unteach.values.search import SubjectSearch

Subjects = frozenset[int]


class ThreadOwners:
    """Who owns each thread. One in which only a subject takes part is the subject's, with its replies and spans."""

    def __init__(self, records: Iterable[tuple[RecordLinks, Subjects]]) -> None:
        """Each record comes with the subjects who own it by a key, or who speak in it."""
        self.with_subjects: dict[Link, Subjects] = defaultdict(frozenset)
        with_others = set[Link]()
        for links, subjects in records:
            for thread in links.threads:
                if subjects:
                    self.with_subjects[thread] |= subjects
                elif links.owners or (links.speaker and links.role != "assistant"):
                    with_others.add(thread)
        self.shared = with_others & self.with_subjects.keys()
        self._others = with_others

    def owning(self, links: RecordLinks) -> Subjects:
        """The subjects who own a record through its thread. Another person's session stays theirs in any trace."""
        if links.owners or (links.speaker and links.role != "assistant"):
            return frozenset()
        for thread in links.threads:
            if thread in self.with_subjects and thread not in self.shared:
                return self.with_subjects[thread]
            if thread in self._others - self.shared:
                break
        return frozenset()


def grouped(
    keys: Sequence[Hashable | None], links: Sequence[RecordLinks]
) -> Iterator[tuple[Hashable | None, list[int]]]:
    """The positions of the records with each key, in reading order. A record without a key is a group by itself."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for at, key in enumerate(keys):
        if key is None:
            yield None, [at]
        else:
            groups[key].append(at)
    for key, places in groups.items():
        is_numbered = all(links[at].position is not None for at in places)
        yield key, sorted(places, key=lambda at: links[at].position or 0) if is_numbered else places


def open_scope(
    search: SubjectSearch, link: Link | None, values: Sequence[Any], texts: Sequence[str], present: Subjects
) -> ReadingContext:
    """`texts` hold all that the records say, and `present` are the subjects who take part."""
    scope = ReadingContext(search, set(present), present)
    if not search.is_about_people:
        return scope
    for text in sorted(texts, key=len):
        if len(scope.introduced) == len(search.subjects):
            break
        scope.introduced.update(match.subject for match in search.find_sure(text))
    if link and link.kind == DOCUMENT:
        scope.is_one_text = True
        find_main_subject([fields.body_of(value) for value in values if isinstance(value, dict)], scope)
    return scope
