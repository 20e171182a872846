"""Puts surveys into words. Unless told to reveal, it masks every name and shows no record's text."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from unteach.channels.memory.planning.resolving import Person
from unteach.channels.memory.store_scan import DELETED, FOR_REVIEW, Hit, Kind, StoreBackend, StoreScan
from unteach.channels.protocol import Action, Finding, Plan, Scan
from unteach.core.plural import counted
from unteach.core.target import ChannelName
from unteach.values.search import Search

_MOST_PEOPLE = 5

Surveys = Sequence[tuple[StoreBackend, StoreScan]]

_KINDS: dict[Kind, tuple[Action, str, str]] = {
    "owned": ("delete", "belongs to the subject", "delete {} that the subject owns"),
    "about": ("delete", "names the subject", "delete {} naming the subject"),
    "edited": ("edit", "has a part that names the subject", "cut the subject out of {}"),
    "emptied": ("edit", "is the subject's, and other rows need its key", "empty {}, but for the keys that others need"),
    "derived": ("delete", "hangs from a record that goes", "delete by cascade {} derived or dependent"),
    "detached": ("edit", "points to a record that goes", "clear the reference in {}"),
    "residue": ("purge", "still hold the subject, though no record does", ""),
    "namesake": ("keep", "matches, but is not the given user's", "leave alone {} that may be about a namesake"),
    "possible": ("review", "has a part of the name", ""),
}


FOR_A_TOOL: dict[Kind, tuple[Action, str, str]] = {
    **_KINDS,
    "about": ("delete", "is a call to the tool", "delete {} calling the tool"),
    "edited": ("edit", "holds a call to the tool", "cut the calls out of {}"),
    "namesake": ("review", "names the tool without calling it", ""),
}


@dataclass(frozen=True)
class Describer:
    search: Search
    reveal: bool
    words: Mapping[Kind, tuple[Action, str, str]] = field(default_factory=_KINDS.copy)
    """For each kind of sighting: what is done with it, what it is, and its step in the plan."""

    def shown(self, text: str) -> str:
        return text if self.reveal else self.search.mask(text)

    def scan(self, channel: ChannelName, surveys: Surveys) -> Scan:
        found = [
            (sighting.kind in FOR_REVIEW, self._finding(channel, label, sighting))
            for store, survey in surveys
            for label in [self.shown(store.label)]
            for sighting in survey.sightings
        ]
        counts = sum((survey.counts for _, survey in surveys), Counter[Kind]())
        unlisted = counts.total() - len(found)
        return Scan(
            findings=tuple(finding for is_review, finding in found if not is_review),
            review=tuple(finding for is_review, finding in found if is_review),
            unreadable=tuple(self._each(surveys, "left")),
            unchecked=tuple(self._each(surveys, "unchecked")),
            notes=(f"{unlisted:,} more findings are counted but not listed.",) if unlisted else (),
        )

    def obstacles(self, people: Sequence[Person]) -> tuple[str, ...]:
        numbered = ((f"Subject {n}: " if len(people) > 1 else "", each) for n, each in enumerate(people, 1))
        return tuple(label + self.shown(person.obstacle) for label, person in numbered if person.obstacle)

    def plan(self, surveys: Surveys, people: Sequence[Person]) -> Plan:
        steps, later, drastic = list[str](), list[str](), list[str]()
        for store, survey in surveys:
            if not survey.is_read or (survey.kind == "files" and not survey.records and not survey.counts):
                continue
            label, own, others = self.shown(store.label), self._work(survey, False), self._work(survey, True)
            purge = [] if survey.kind in ("files", "instructions") else ["purge what deletes have left"]
            work = "; ".join([*own, *purge]) or ("see below" if others else "nothing to change")
            lines = f"{counted(survey.lines, 'line')}, " if survey.kind in ("files", "instructions") else ""
            size = f" That takes out {lines}{counted(survey.bytes, 'byte')}." if survey.edits else ""
            steps.append(f"{label} ({survey.kind}, {_records(survey.records)}): {work}.{size}")
            if survey.relations:
                later.append(
                    self.shown(f"{label}, foreign keys (`links` overrides them): {'; '.join(survey.relations)}.")
                )
            if others:
                steps.append(f"{label}, under other owners: {'; '.join(others)}.")
            if survey.takes_most:
                deleted = sum(survey.counts[kind] for kind in DELETED)
                drastic.append(f"{label} would lose {deleted:,} of its {_records(survey.records)}.")
            if survey.takes_much_untied:
                drastic.append(f"{label} would lose {survey.untied_lines:,} lines that do not name the subject.")
        resolved = (self._resolved(number, people) for number in range(min(len(people), _MOST_PEOPLE)))
        steps += [*later, *filter(None, resolved)]
        return Plan(steps=tuple(steps), warnings=tuple(self._each(surveys, "notes")), drastic=tuple(drastic))

    def _resolved(self, number: int, people: Sequence[Person]) -> str:
        person, subject = people[number], self.search.subjects[number]
        learnt = [
            *person.identity.identifiers,
            *(each for each in person.identity.user_ids if each not in subject.user_ids),
        ]
        said = [f"is {'; '.join(self.shown(row.where) for row in person.rows[:_MOST_PEOPLE])}"] if person.rows else []
        if learnt:
            listed = f": {', '.join(learnt)}" if self.reveal else " (--reveal shows them)"
            said.append(f"is also looked for by {counted(len(learnt), 'identifier')} from their own records{listed}")
        return f"{f'Subject {number + 1}' if len(people) > 1 else 'The subject'} {', and '.join(said)}." if said else ""

    def outcome(self, surveys: Surveys) -> tuple[str, ...]:
        return tuple(
            f"{self.shown(store.label)}: {_records(survey.unsearchable)} lost a vector in the edit. Search by meaning "
            "will not find them until they are embedded again."
            for store, survey in surveys
            if survey.unsearchable
        )

    def _work(self, survey: StoreScan, under_others: bool) -> list[str]:
        by_kind: dict[Kind, Counter[str]] = {kind: Counter() for kind, (*_, step) in self.words.items() if step}
        for (kind, part, subjects), count in survey.parts.items():
            if kind in by_kind and self._is_under_another(kind, subjects) == under_others:
                by_kind[kind][self.shown(part)] += count
        return [
            self.words[kind][2].format(_records(parts.total()))
            + f" ({', '.join(f'{name}: {n:,}' for name, n in parts.items())})"
            for kind, parts in by_kind.items()
            if parts
        ]

    def _finding(self, channel: ChannelName, label: str, sighting: Hit) -> Finding:
        action, detail, _ = self.words[sighting.kind]
        return Finding(
            channel=channel,
            where=f"{label}: {self.shown(sighting.where)}",
            detail=detail,
            action=action,
            other_owner=self._is_under_another(sighting.kind, sighting.subjects),
            subjects=tuple(sorted(sighting.subjects)),
            excerpt=sighting.excerpt.encode(errors="replace").decode() if self.reveal else "",
        )

    def _is_under_another(self, kind: Kind, subjects: Collection[int]) -> bool:
        return kind in ("about", "edited", "namesake") and any(self.search.subjects[n].user_ids for n in subjects)

    def _each(self, surveys: Surveys, part: str) -> Iterator[str]:
        for store, survey in surveys:
            yield from (self.shown(f"{store.label}: {line}") for line in dict.fromkeys(getattr(survey, part)))


def _records(count: int) -> str:
    return f"{count:,} record{'s' * (count != 1)}"
