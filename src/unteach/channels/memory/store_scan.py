"""`ScanContext`, which says what a scan looks for, and `StoreScan`, which holds what it found in one store."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Collection as Many
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from unteach.channels.memory.entries import EditKind, PlannedEdit, StoreChangedError
from unteach.core.errors import UnreadableError
from unteach.core.limits import MAX_LISTED
from unteach.core.open_items import OpenItem, SubjectIdentity
from unteach.values.search import SubjectSearch

Kind = EditKind | Literal["emptied", "residue", "namesake", "possible"]
DELETED: tuple[Kind, ...] = ("owned", "about", "derived")
FOR_REVIEW: tuple[Kind, ...] = ("namesake", "possible")

State = TypeVar("State")

_EXCERPT, _LONGEST_TEXT = 200, 2_000
_LARGE_STORE = 500


class Hit(NamedTuple):
    """One place where a scan found a subject."""

    kind: Kind
    where: str
    subjects: Many[int]
    text: str

    @property
    def excerpt(self) -> str:
        return " ".join(self.text[: 2 * _EXCERPT].split())[:_EXCERPT]


@dataclass
class StoreScan:
    """What one scan found in one store, with the edits planned for it."""

    kind: str
    """The kind of store, for example "LangGraph checkpointer on SQLite"."""
    is_read: bool = False
    records: int = 0
    edits: list[PlannedEdit] = field(default_factory=list)
    hits: list[Hit] = field(default_factory=list)
    """The first hits of each kind. `counts` covers them all."""
    counts: Counter[Kind] = field(default_factory=Counter)
    parts: Counter[tuple[Kind, str, frozenset[int]]] = field(default_factory=Counter)
    """Counts by kind, table and subjects."""
    lines: int = 0
    bytes: int = 0
    """The lines and bytes of text that the edits remove."""
    untied_lines: int = 0
    """How many of those lines neither name a subject nor are linked to one."""
    relations: list[str] = field(default_factory=list)
    """How each foreign key that the plan follows was classified."""
    undecided: set[int] = field(default_factory=set)
    """The subjects whose name stays because of an open item, or whose key stays for other rows."""
    nearly_owning: set[int] = field(default_factory=set)
    under_an_owner: set[int] = field(default_factory=set)
    """The subjects who are named in a record that has an owner."""
    could_hold_vectors: bool = False
    unsearchable: int = 0
    """How many edited records were left without a vector."""
    failures: list[str] = field(default_factory=list)
    """What could not be read or changed. The job is not finished while there is any."""
    unchecked: list[str] = field(default_factory=list)
    """Places out of reach that may hold a subject. Each is an open item, keyed by its exact wording."""
    out_of_sight: list[str] = field(default_factory=list)
    """As `unchecked`, for a copy that no scan can see once the erasure is done."""
    limits: list[str] = field(default_factory=list)
    """What can never be checked in this kind of store."""
    notes: list[str] = field(default_factory=list)
    _library_states: dict[type, Any] = field(default_factory=dict)

    def library_state(self, kind: type[State]) -> State:
        """What one library's reader keeps between passes over the store. It is created on first use."""
        return self._library_states.setdefault(kind, kind())  # type: ignore[no-any-return]

    def add_hit(self, kind: Kind, part: str, where: str, subjects: Many[int] = (), text: str = "") -> None:
        if self.has_room_for(kind):
            self.hits.append(Hit(kind, where, subjects, text[:_LONGEST_TEXT]))
        self.counts[kind] += 1
        self.parts[kind, part, frozenset(subjects)] += 1

    def check_definitions(self, search: SubjectSearch, definitions: Mapping[str, str]) -> None:
        # Not for one-word names, which may well be the names of columns.
        for name, text in definitions.items():
            if any(match.full for match in search.find_sure(text)):
                self.failures.append(
                    f"The database's definition of the {name} contains the subject's name. Edit that definition by "
                    "hand, then run the command again."
                )

    def note_triggers(self, names: Sequence[str]) -> None:
        if names:
            listed = ", ".join(names)
            self.notes.append(
                f"The database's triggers ({listed}) do not fire during this erasure. Afterwards, check any totals "
                "that those triggers maintain."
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
        """The subjects whom some record names, so that finding them in the raw bytes is no news."""
        return self.subjects("owned", "about", "edited", "emptied", "derived", "namesake") | self.undecided

    def has_room_for(self, kind: Kind) -> bool:
        return self.counts[kind] < MAX_LISTED

    def subjects(self, *kinds: Kind) -> set[int]:
        return {subject for kind, _, subjects in self.parts if kind in kinds for subject in subjects}

    def absorb(self, other: "StoreScan") -> None:
        self.hits += [hit for hit in other.hits if self.has_room_for(hit.kind)]
        self.counts += other.counts
        self.parts += other.parts
        self.unsearchable += other.unsearchable
        self.limits += other.limits
        self.notes += other.notes


@dataclass(frozen=True)
class ScanContext:
    """What a scan looks for, with the user's options and what earlier runs recorded."""

    search: SubjectSearch
    orphans: Literal["erase", "keep"] | None = None
    """What to do with the history of deleted mem0 memories, whose owner is no longer recorded."""
    is_first_scan: bool = True
    reveal: bool = False
    known: Sequence[OpenItem] = ()
    """The ledger's items for these subjects: open, kept, or to be erased now. One for each key and decision."""
    identities: Mapping[int, SubjectIdentity] = field(default_factory=dict)
    """What earlier runs resolved."""
    learnt: SubjectSearch | None = None
    """The search with what this run has resolved so far."""


def attempt(step: Callable[[], object], scan: StoreScan) -> bool:
    """Runs a step on one store. A fault is recorded in its scan, so that it does not stop the other stores."""
    try:
        step()
    except StoreChangedError:
        raise
    except UnreadableError as error:
        scan.failures.append(f"The store {error}.")
    except OSError as error:
        scan.failures.append(f"The store cannot be read or written: {error.strerror or error}.")
    else:
        return True
    return False
