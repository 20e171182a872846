"""Writes scans and plans in words. Unless told to reveal, it masks every name and shows no record's text."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from unteach.channels.memory.planning.resolving import ResolvedSubject
from unteach.channels.memory.store_scan import DELETED, FOR_REVIEW, Hit, Kind, StoreScan
from unteach.channels.memory.stores.backend import StoreBackend
from unteach.channels.protocol import Action, Finding, Plan, Scan
from unteach.core.plural import counted
from unteach.core.target import ChannelName
from unteach.values.search import SubjectSearch

_MOST_PEOPLE = 5

Scans = Sequence[tuple[StoreBackend, StoreScan]]


class HitWording(NamedTuple):
    """How one kind of hit is put into words."""

    action: Action
    finding: str
    """Follows the place in a list of findings."""
    step: str = ""
    """The plan's step, with `{}` for a number of records. Empty if the plan has no step for it."""


_WORDING: dict[Kind, HitWording] = {
    "owned": HitWording("delete", "belongs to the subject", "delete {} belonging to the subject"),
    "about": HitWording("delete", "is about the subject", "delete {} about the subject"),
    "edited": HitWording("edit", "mentions the subject", "remove the subject's data from {} and keep the rest"),
    "emptied": HitWording(
        "edit", "is the subject's, but other rows refer to it", "blank {} except for the keys in use"
    ),
    "derived": HitWording(
        "delete", "depends on a record to be deleted", "delete {} depending on the subject's records"
    ),
    "detached": HitWording("edit", "refers to a record to be deleted", "unlink {} from the deleted records"),
    "residue": HitWording("purge", "still hold the subject's name, although no record does"),
    "namesake": HitWording("keep", "may be about someone else of the same name", "keep {} possibly about a namesake"),
    "possible": HitWording(
        "review", "has all or part of the subject's name, but may be about someone else, so it is kept"
    ),
}


FOR_A_TOOL: dict[Kind, HitWording] = {
    **_WORDING,
    "about": HitWording("delete", "is a call to the tool", "delete {} calling the tool"),
    "edited": HitWording("edit", "holds a call to the tool", "remove the tool's calls from {} and keep the rest"),
    "namesake": HitWording("review", "names the tool without calling it"),
}


@dataclass(frozen=True)
class ScanDescriber:
    """Turns the scans of the stores into findings and plan steps."""

    search: SubjectSearch
    reveal: bool
    words: Mapping[Kind, HitWording] = field(default_factory=_WORDING.copy)

    def shown(self, text: str) -> str:
        return text if self.reveal else self.search.mask(text)

    def scan(self, channel: ChannelName, scans: Scans) -> Scan:
        found = [
            (hit.kind in FOR_REVIEW, self._finding(channel, label, hit))
            for store, scan in scans
            for label in [self.shown(store.label)]
            for hit in scan.hits
        ]
        counts = sum((scan.counts for _, scan in scans), Counter[Kind]())
        unlisted = counts.total() - len(found)
        return Scan(
            findings=tuple(finding for is_review, finding in found if not is_review),
            review=tuple(finding for is_review, finding in found if is_review),
            unreadable=tuple(self._each(scans, "failures")),
            unchecked=tuple(self._each(scans, "unchecked")),
            notes=(f"{unlisted:,} more findings in the stores are too many to list.",) if unlisted else (),
        )

    def obstacles(self, people: Sequence[ResolvedSubject]) -> tuple[str, ...]:
        numbered = ((f"Subject {n}: " if len(people) > 1 else "", each) for n, each in enumerate(people, 1))
        return tuple(label + self.shown(person.obstacle) for label, person in numbered if person.obstacle)

    def plan(self, scans: Scans, people: Sequence[ResolvedSubject]) -> Plan:
        steps, later, drastic = list[str](), list[str](), list[str]()
        for store, scan in scans:
            if not scan.is_read or (scan.kind == "files" and not scan.records and not scan.counts):
                continue
            label, own, others = self.shown(store.label), self._work(scan, False), self._work(scan, True)
            is_text = scan.kind in ("files", "instructions")
            purge = [] if is_text else ["wipe the leftover data of deleted records"]
            idle = "no record is filed under the subject's user id, but others match" if others else "nothing to change"
            planned_changes = "; ".join([*own, *purge]) or idle
            steps.append(f"In {label} ({scan.kind}, {counted(scan.records, 'record')}): {planned_changes}.")
            if scan.relations:
                followed = self.shown("; ".join(scan.relations))
                later.append(f"Foreign keys followed in {label} (`links` in the agent file corrects them): {followed}.")
            if others:
                steps.append(f"In {label}, among records not filed under the subject's user id: {'; '.join(others)}.")
            if scan.edits:
                lines = f" in {counted(scan.lines, 'line')}" if is_text else ""
                steps[-1] += f" This store loses {counted(scan.bytes, 'byte')}{lines} in all."
            if scan.takes_most:
                deleted = sum(scan.counts[kind] for kind in DELETED)
                drastic.append(f"Erasing would delete {deleted:,} of the {counted(scan.records, 'record')} in {label}.")
            if scan.takes_much_untied:
                drastic.append(
                    f"Erasing would cut {scan.untied_lines:,} lines of {label} that do not name the subject."
                )
        resolved = (self._resolved(number, people) for number in range(min(len(people), _MOST_PEOPLE)))
        steps += [*later, *filter(None, resolved)]
        return Plan(steps=tuple(steps), warnings=tuple(self._each(scans, "notes")), drastic=tuple(drastic))

    def _resolved(self, number: int, people: Sequence[ResolvedSubject]) -> str:
        person, subject = people[number], self.search.subjects[number]
        new_ids = (each for each in person.identity.user_ids if each not in subject.user_ids)
        learnt = [*person.identity.identifiers, *new_ids]
        rows = "; ".join(self.shown(row.where) for row in person.rows[:_MOST_PEOPLE])
        clauses = [f"was identified as {rows}"] if rows else []
        if learnt:
            listed = f": {', '.join(learnt)}" if self.reveal else " (--reveal shows them)"
            count = counted(len(learnt), "identifier")
            clauses.append(f"is also searched for by {count} found in their records{listed}")
        subject_label = f"Subject {number + 1}" if len(people) > 1 else "The subject"
        how_the_subject_is_identified = ", and ".join(clauses)
        return f"{subject_label} {how_the_subject_is_identified}." if clauses else ""

    def outcome(self, scans: Scans) -> tuple[str, ...]:
        return tuple(
            f"{self.shown(store.label)}: {counted(scan.unsearchable, 'record')} lost the embedding vector when edited. "
            "Embed those records again, or similarity search will not find them."
            for store, scan in scans
            if scan.unsearchable
        )

    def _work(self, scan: StoreScan, under_others: bool) -> list[str]:
        by_kind: dict[Kind, Counter[str]] = {kind: Counter() for kind in self.words if self.words[kind].step}
        for (kind, part, subjects), count in scan.parts.items():
            if kind in by_kind and self._is_under_another(kind, subjects) == under_others:
                by_kind[kind][self.shown(part)] += count
        return [self.words[kind].step.format(_by_table(parts)) for kind, parts in by_kind.items() if parts]

    def _finding(self, channel: ChannelName, label: str, hit: Hit) -> Finding:
        action, detail, _ = self.words[hit.kind]
        return Finding(
            channel=channel,
            where=f"{label}: {self.shown(hit.where)}",
            detail=detail,
            action=action,
            other_owner=self._is_under_another(hit.kind, hit.subjects),
            subjects=tuple(sorted(hit.subjects)),
            excerpt=hit.excerpt.encode(errors="replace").decode() if self.reveal else "",
        )

    def _is_under_another(self, kind: Kind, subjects: Collection[int]) -> bool:
        return kind in ("about", "edited", "namesake") and any(self.search.subjects[n].user_ids for n in subjects)

    def _each(self, scans: Scans, part: str) -> Iterator[str]:
        for store, scan in scans:
            yield from (self.shown(f"{store.label}: {line}") for line in dict.fromkeys(getattr(scan, part)))


def _by_table(parts: Counter[str]) -> str:
    """Gives "3 records (1 in users, 2 in orders)"."""
    tables = ", ".join(f"{count:,} in {name}" for name, count in parts.items())
    return counted(parts.total(), "record") + ("" if parts.keys() == {"files"} else f" ({tables})")
