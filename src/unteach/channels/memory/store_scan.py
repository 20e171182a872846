"""What one look at a store found, and what a store must be able to do."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Collection as Many
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from unteach.channels.memory.entries import Collection, Edit, EditKind, StaleError
from unteach.channels.memory.stores.locks import Place
from unteach.core.errors import UnreadableError
from unteach.core.limits import MAX_LISTED
from unteach.core.open_items import Identity, OpenItem
from unteach.values.search import Search

Kind = EditKind | Literal["emptied", "residue", "namesake", "possible"]
DELETED: tuple[Kind, ...] = ("owned", "about", "derived")
FOR_REVIEW: tuple[Kind, ...] = ("namesake", "possible")

_EXCERPT, _LONGEST_TEXT = 200, 2_000
_LARGE_STORE = 500


class Hit(NamedTuple):
    kind: Kind
    where: str
    subjects: Many[int]
    text: str

    @property
    def excerpt(self) -> str:
        return " ".join(self.text[: 2 * _EXCERPT].split())[:_EXCERPT]


@dataclass
class StoreScan:
    kind: str
    """Of store, for example "LangGraph checkpointer"."""
    is_read: bool = False
    records: int = 0
    edits: list[Edit] = field(default_factory=list)
    sightings: list[Hit] = field(default_factory=list)
    """The first of each kind. The counts go on."""
    counts: Counter[Kind] = field(default_factory=Counter)
    parts: Counter[tuple[Kind, str, frozenset[int]]] = field(default_factory=Counter)
    """By kind, table and subjects."""
    lines: int = 0
    bytes: int = 0
    """Of text that the edits take away."""
    untied_lines: int = 0
    """Those of the lines that neither name a subject nor are linked to them."""
    relations: list[str] = field(default_factory=list)
    """How each foreign key that the plan follows was classified."""
    undecided: set[int] = field(default_factory=set)
    """The subjects whose name stays in it for the sake of an open item, or whose key stays for other rows."""
    nearly_owning: set[int] = field(default_factory=set)
    under_an_owner: set[int] = field(default_factory=set)
    """The subjects who are named in a record that has an owner."""
    mem0_memories: set[str] = field(default_factory=set)
    """The ids of those that it holds."""
    mem0_histories: set[str] = field(default_factory=set)
    """The ids of the memories whose history it holds, and that were never deleted."""
    mem0_orphans: set[str] = field(default_factory=set)
    """The ids of the deleted memories whose history it holds."""
    could_hold_vectors: bool = False
    unsearchable: int = 0
    left: list[str] = field(default_factory=list)
    """What could not be read or changed. The job is not finished while there is any."""
    unchecked: list[str] = field(default_factory=list)
    """Where the subject may well be, out of reach. Each is an open item."""
    out_of_sight: list[str] = field(default_factory=list)
    """As `unchecked`, where the erasure itself takes away all sign of it."""
    limits: list[str] = field(default_factory=list)
    """What this kind of store never lets us check."""
    notes: list[str] = field(default_factory=list)

    def saw(self, kind: Kind, part: str, where: str, subjects: Many[int] = (), text: str = "") -> None:
        if self.has_room_for(kind):
            self.sightings.append(Hit(kind, where, subjects, text[:_LONGEST_TEXT]))
        self.counts[kind] += 1
        self.parts[kind, part, frozenset(subjects)] += 1

    def saw_definitions(self, search: Search, definitions: Mapping[str, str]) -> None:
        # Not for one-word names, which may well be the names of columns.
        for name, text in definitions.items():
            if any(search.acts_on(match) and match.full for match in search.find(text)):
                self.left.append(f"The definition of the {name} names the subject. Change it yourself.")

    def saw_triggers(self, names: Sequence[str]) -> None:
        if names:
            self.notes.append(
                f"Triggers do not fire for these changes ({', '.join(names)}). Counts that they keep may go stale."
            )

    @property
    def takes_most(self) -> bool:
        return self.records >= _LARGE_STORE and 2 * sum(self.counts[kind] for kind in DELETED) > self.records

    @property
    def takes_much_untied(self) -> bool:
        return self.untied_lines >= _LARGE_STORE

    @property
    def is_drastic(self) -> bool:
        return self.takes_most or self.takes_much_untied

    @property
    def explained(self) -> set[int]:
        """The subjects whom a record accounts for, if the bytes name them."""
        return self.subjects("owned", "about", "edited", "emptied", "derived", "namesake") | self.undecided

    def has_room_for(self, kind: Kind) -> bool:
        return self.counts[kind] < MAX_LISTED

    def subjects(self, *kinds: Kind) -> set[int]:
        return {subject for kind, _, subjects in self.parts if kind in kinds for subject in subjects}

    def absorb(self, other: "StoreScan") -> None:
        self.sightings += [sighting for sighting in other.sightings if self.has_room_for(sighting.kind)]
        self.counts += other.counts
        self.parts += other.parts
        self.unsearchable += other.unsearchable
        for name in ("limits", "notes"):
            getattr(self, name).extend(getattr(other, name))


@dataclass(frozen=True)
class ScanContext:
    search: Search
    orphans: Literal["erase", "keep"] | None = None
    """What to do with the history of deleted mem0 memories, whose owner is no longer recorded."""
    is_first_scan: bool = True
    reveal: bool = False
    known: Sequence[OpenItem] = ()
    """The ledger's items for these subjects: open, kept, or to be erased now. One for each key and decision."""
    identities: Mapping[int, Identity] = field(default_factory=dict)
    """What earlier runs resolved."""
    learnt: Search | None = None
    """The search with what this run has resolved so far."""


Visit = Callable[[Sequence[Collection]], None]


class StoreBackend(Protocol):
    @property
    def label(self) -> str:
        """Without credentials."""

    @property
    def skip(self) -> Sequence[str]:
        """Tables, columns or files that the user has ruled out."""

    @property
    def place(self) -> Place:
        """What `holding` locks, so that one run at a time holds the store."""

    def stamp(self) -> object:
        """Differs once the store has changed. None if that cannot be told."""

    def read(self, errand: ScanContext, survey: StoreScan, visit: Visit) -> None:
        """Opens it for `visit`, which may be called again if it changed meanwhile. Changes no byte."""

    def check(self, errand: ScanContext, survey: StoreScan) -> None:
        """Looks for the subjects outside its records: in its bytes, its indexes and its schema."""

    def recover(self) -> None:
        """Finishes or undoes a write that was interrupted."""

    def erase(self, errand: ScanContext, survey: StoreScan) -> None:
        """Makes the survey's edits and purges the files. Raises `StaleError` if a record is no longer as it was read.

        A kill loses no bystander.
        """


def name_of(store: StoreBackend) -> str:
    """The same from whatever folder a command is run."""
    return str(store.place.resolve()) if isinstance(store.place, Path) else store.label


def attempt(step: Callable[[], object], survey: StoreScan) -> bool:
    """One store's fault does not stop the others."""
    try:
        step()
    except StaleError:
        raise
    except UnreadableError as error:
        survey.left.append(f"It {error}.")
    except OSError as error:
        survey.left.append(f"It cannot be read or written: {error.strerror or error}.")
    else:
        return True
    return False
