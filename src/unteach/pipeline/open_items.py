"""A run's part in the open items: it takes the ledger's to its channels, and what they list back to the ledger."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from unteach.channels.protocol import ReviewItem, Scan
from unteach.core.errors import UnfinishedError
from unteach.core.open_items import Identity, OpenItem
from unteach.core.plural import counted
from unteach.core.target import Subject
from unteach.ledger.chain import has_ledger
from unteach.ledger.identities import joined_identity, related
from unteach.ledger.items import StoredItem, Tracker
from unteach.ledger.requests import Request
from unteach.ledger.review import ReviewState, open_review
from unteach.report.open_items import item_view, masking, with_open_items
from unteach.report.result import Report


class Lister(Protocol):
    """A channel that lists open items. All three are of its latest scan."""

    @property
    def open_items(self) -> Sequence[OpenItem]: ...

    @property
    def read_whole(self) -> Collection[str]: ...

    @property
    def identities(self) -> Mapping[int, Identity]: ...


class RunItems:
    """Until `begin`, it only reads the ledger."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        home: Path,
        *,
        reveal: bool,
        source: str = "",
        erasing: Collection[str] = (),
        state: ReviewState | None = None,
    ) -> None:
        """`state` is the ledger, where the caller has it open."""
        self._subjects, self._home, self._reveal, self._source = subjects, home, reveal, source
        self._erasing, self._is_recorded, self._has_started = erasing, False, False
        self.channels: Sequence[Lister] = ()
        self.doubts: list[str] = []
        self.entries: list[StoredItem] = []
        self._requests: dict[str, Request] = {}
        self._own, self._related = [f"#{number}" for number in range(len(subjects))], related(subjects, {})
        self._tracker = Tracker(self._own, self._related)
        if state:
            self._load(state)
        elif has_ledger(home):
            try:
                with open_review(home) as state:
                    self._load(state)
            except UnfinishedError as error:  # stores can be scanned without the ledger's key
                self.doubts.append(f"The ledger's open items were not checked. {error}")
        self.known = self._tracker.known(self.entries, erasing)
        self._looked_for = {item.key for item in self.known}

    @property
    def identities(self) -> dict[int, Identity]:
        """What earlier runs resolved, under any request for the same person."""
        earlier = ((self._requests[name].identity for name in sorted(each.certain)) for each in self._related)
        return {number: each for number, each in enumerate(map(joined_identity, earlier)) if each != Identity()}

    @property
    def on_record(self) -> set[int]:
        """The subjects who have a request in force. An audit records none, but goes by those."""
        return {number for number, each in enumerate(self._related) if each.certain}

    @property
    def owning(self) -> set[int]:
        """The subjects under one of whose user ids an earlier run found a record."""
        return {
            number
            for number, (subject, each) in enumerate(zip(self._subjects, self._related, strict=True))
            for request in map(self._requests.__getitem__, each.certain)
            if request.owns_records and not set(request.target.user_ids).isdisjoint(subject.user_ids)
        }

    @property
    def read_whole(self) -> set[str]:
        return {store for channel in self.channels for store in channel.read_whole}

    def begin(self) -> None:
        """Once the requests are recorded."""
        self._is_recorded, self.doubts = True, []
        self.save()

    def save(self) -> None:
        """Before each round of changes. It closes nothing, since the changes may yet fail."""
        if self._is_recorded:
            with open_review(self._home, write=True) as state:
                self._save(state, ())

    def shown(self) -> tuple[ReviewItem, ...]:
        """The ledger's open items for these subjects, and those of the latest scan that it lacks."""
        if not (entries := self._open(self._tracker.updated(self.entries, self._listed(), (), self._source))):
            return ()
        earlier = [self._requests[name] for name in {name for each in self._related for name in each.possible}]
        people = [(subject, self._learnt(number)) for number, subject in enumerate(self._subjects)]
        mask = None if self._reveal else masking([*people, *((each.target, each.identity) for each in earlier)])
        views = []
        for entry in entries:
            subjects = self._tracker.subjects(entry)
            views.append(item_view(entry, mask, subjects=subjects if len(subjects) < len(self._subjects) else ()))
        return tuple(views)

    def added_to(self, scan: Scan) -> Scan:
        return scan.model_copy(update={"open_items": self.shown(), "unchecked": (*scan.unchecked, *self.doubts)})

    def judged(self, report: Report) -> Report:
        """After the last scan. It closes the items that are gone. `report` has the verdict that all else gives."""
        if self._is_recorded:
            with open_review(self._home, write=True) as state:
                self._save(state, self.read_whole)
        if kept := sum(not entry.is_open and bool(self._tracker.subjects(entry)) for entry in self.entries):
            said = f"Kept by a recorded decision: {counted(kept, 'item')}. `unteach requests show` has the receipts."
            report = report.model_copy(update={"reasons": (*report.reasons, said)})
        return with_open_items(report, self.shown(), self.doubts)

    def _load(self, state: ReviewState) -> None:
        self._requests, self.entries = state.requests, state.items.entries
        in_force = {request.target: name for name, request in state.requests.items() if request.in_force}
        self._own = [in_force.get(subject, own) for subject, own in zip(self._subjects, self._own, strict=True)]
        self._related = state.related(self._subjects)
        self._tracker = Tracker(self._own, self._related)

    def _save(self, state: ReviewState, read_whole: Collection[str]) -> None:
        self._load(state)  # another run, or a decision, may have come between
        self._looked_for |= {item.key for item in self._listed()}
        # One that another run has recorded meanwhile was not looked for, so its absence shows nothing.
        ours = [entry for entry in self.entries if entry.item.key in self._looked_for]
        others = [entry for entry in self.entries if entry.item.key not in self._looked_for]
        state.items.entries = others + self._tracker.updated(ours, self._listed(), read_whole, self._source)
        state.save_items()
        self.entries, earlier = state.items.entries, self.identities
        learnt: dict[str, Identity] = {}
        for number, name in enumerate(self._own):
            parts = learnt.get(name), earlier.get(number), self._learnt(number)
            learnt[name] = joined_identity(filter(None, parts))
        state.add_identities(learnt)
        if not (self._erasing or self._has_started) and self._open(self.entries):
            state.note_start(self._own)
            self._has_started = True

    def _listed(self) -> list[OpenItem]:
        return [item for channel in self.channels for item in channel.open_items]

    def _learnt(self, number: int) -> Identity:
        return joined_identity(each.identities[number] for each in self.channels if number in each.identities)

    def _open(self, entries: Iterable[StoredItem]) -> list[StoredItem]:
        return [entry for entry in entries if entry.is_open and self._tracker.subjects(entry)]
