"""Open items in a run: reading them from the ledger, recording new ones, and showing them masked."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from unteach.agent.description import Agent
from unteach.agent.file import with_paths
from unteach.auditing.verdict import Assessment
from unteach.channels.protocol import ChannelScan, OpenItemUpdate, ReviewItem
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.core.open_items import SubjectIdentity
from unteach.core.paths import expanded
from unteach.core.plural import counted
from unteach.core.record import Record
from unteach.core.target import Subject
from unteach.ledger.chain import has_ledger
from unteach.ledger.items import OpenItemTracker, StoredOpenItem, joined_identity, related
from unteach.ledger.requests import Request
from unteach.ledger.review import ReviewTransaction, open_review
from unteach.pipeline.main_job import Scans
from unteach.pipeline.options import AuditOptions
from unteach.report.draft import ReportDraft
from unteach.report.result import HOW_TO_GET_IDS
from unteach.values.search import SubjectSearch

Masker = Callable[[str], str]

_MOST_IN_THE_REASONS = 3
_HOW_TO_SETTLE = (
    "Read the open items with `unteach review list --reveal`. Settle each with `unteach review erase ID` or `unteach "
    "review keep ID --why TEXT`, or remove the data yourself and run `unteach forget` again."
)
Orphans = Literal["erase", "keep"] | None

_SECRETS = ("password", "secret", "scram")


class OpenItemLedger:
    """The ledger's open items and identities for the subjects of one run. Only `record` writes."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        options: AuditOptions,
        *,
        source: str = "",
        erasing: Collection[str] = (),
        state: ReviewTransaction | None = None,
    ) -> None:
        """`erasing` has the ids of the items that a review erases. `state` is the ledger, if the caller has it open."""
        self._subjects, self._home, self._reveal, self._source = subjects, options.home, options.reveal, source
        self._erasing, self._has_started = erasing, False
        self.errors: list[str] = []
        self._entries: list[StoredOpenItem] = []
        self._requests: dict[str, Request] = {}
        self._own, self._related = [f"#{number}" for number in range(len(subjects))], related(subjects, {})
        self._tracker = OpenItemTracker(self._own, self._related)
        if state:
            self._load(state)
        elif has_ledger(self._home):
            try:
                with open_review(self._home) as state:
                    self._load(state)
            except UnfinishedError as error:  # stores can be scanned without the ledger's key
                self.errors.append(f"The ledger's open items were not checked. {error}")
        self.known = self._tracker.known(self._entries, erasing)
        self._looked_for = {item.key for item in self.known}

    @property
    def identities(self) -> dict[int, SubjectIdentity]:
        """What earlier runs resolved, under any request for the same person."""
        earlier = ((self._requests[name].identity for name in sorted(each.certain)) for each in self._related)
        return {number: each for number, each in enumerate(map(joined_identity, earlier)) if each != SubjectIdentity()}

    @property
    def on_record(self) -> set[int]:
        """The subjects who have a request in force. An audit records no request, but uses those that exist."""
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

    def record(self, *listings: OpenItemUpdate, closing: bool = False) -> None:
        """Saves what the scans listed. Only the last scan is `closing`: it also closes the items that are gone."""
        listed = [item for each in listings for item in each.items]
        read_whole = {store for each in listings for store in each.read_whole if closing}
        with open_review(self._home, write=True) as state:
            self._load(state)  # another run, or a decision, may have come between
            self._looked_for |= {item.key for item in listed}
            # An item that another run has recorded meanwhile was not looked for, so its absence shows nothing.
            ours = [entry for entry in self._entries if entry.item.key in self._looked_for]
            others = [entry for entry in self._entries if entry.item.key not in self._looked_for]
            state.items.entries = others + self._tracker.updated(ours, listed, read_whole, self._source)
            state.save_items()  # it gives each new item an id
            self._entries = state.items.entries
            learnt, earlier = dict[str, SubjectIdentity](), self.identities
            for number, name in enumerate(self._own):
                parts = learnt.get(name), earlier.get(number), _learnt(number, listings)
                learnt[name] = joined_identity(filter(None, parts))
            state.add_identities(learnt)
            if not (self._erasing or self._has_started) and self._open(self._entries):
                state.note_start(self._own)
                self._has_started = True
        self.errors = []

    def shown(self, *listings: OpenItemUpdate) -> tuple[ReviewItem, ...]:
        """The ledger's open items for these subjects, and those of the scans that the ledger lacks."""
        listed = [item for each in listings for item in each.items]
        if not (entries := self._open(self._tracker.updated(self._entries, listed, (), self._source))):
            return ()
        earlier = [self._requests[name] for name in {name for each in self._related for name in each.possible}]
        people = [(subject, _learnt(number, listings)) for number, subject in enumerate(self._subjects)]
        mask = None if self._reveal else masking([*people, *((each.target, each.identity) for each in earlier)])
        views = []
        for entry in entries:
            subjects = self._tracker.subjects(entry)
            views.append(item_view(entry, mask, subjects=subjects if len(subjects) < len(self._subjects) else ()))
        return tuple(views)

    def added_to(self, draft: ReportDraft, *listings: OpenItemUpdate) -> ReportDraft:
        """The draft with the open items, and with their part in the assessment."""
        items, remarks = self.shown(*listings), []
        if kept := sum(not entry.is_open and bool(self._tracker.subjects(entry)) for entry in self._entries):
            remarks = [
                f"Kept by a recorded decision, and not erased: {counted(kept, 'item')} that may hold the subject. "
                "`unteach requests show` has the receipts."
            ]
        of_ledger = Assessment(inconclusive=self.errors, remarks=remarks)
        return replace(draft.assessed(of_ledger, assess_open_items(items)), open_items=items)

    def _load(self, state: ReviewTransaction) -> None:
        self._requests, self._entries = state.requests, state.items.entries
        in_force = {request.target: name for name, request in state.requests.items() if request.in_force}
        self._own = [in_force.get(subject, own) for subject, own in zip(self._subjects, self._own, strict=True)]
        self._related = state.related(self._subjects)
        self._tracker = OpenItemTracker(self._own, self._related)

    def _open(self, entries: Iterable[StoredOpenItem]) -> list[StoredOpenItem]:
        return [entry for entry in entries if entry.is_open and self._tracker.subjects(entry)]


def listings_of(scans: Scans) -> list[OpenItemUpdate]:
    return [scan.listing for scan in scans.values() if isinstance(scan, ChannelScan)]


def assess_open_items(items: Sequence[ReviewItem]) -> Assessment:
    if not items:
        return Assessment()
    reasons = [
        f"{counted(len(items), 'open item')} may still hold the subject. An open item is data that a person must "
        "decide to erase or keep."
    ]
    reasons += [item.described for item in items[:_MOST_IN_THE_REASONS]]
    if not all(item.id for item in items):
        reasons.append(HOW_TO_GET_IDS)
    return Assessment(open_items=[*reasons, _HOW_TO_SETTLE])


def masking(people: Iterable[tuple[Subject, SubjectIdentity]]) -> Masker:
    """Masks what was learnt about each subject, as well as what their request gave."""
    subjects = []
    for subject, identity in people:
        subjects.append(subject)
        for identifier in identity.identifiers:
            with suppress(BadInputError):  # too short to look for in text, so it is masked as an id is
                subjects.append(Subject(identifier))
        for each in (*identity.identifiers, *identity.user_ids, *(value for _, value in identity.keys)):
            with suppress(BadInputError):
                subjects.append(Subject(subject.name, user_ids=each))
    return cache(SubjectSearch(list(dict.fromkeys(subjects))).mask)


def item_view(
    entry: StoredOpenItem, mask: Masker | None, *, subjects: Sequence[int] = (), requests: Sequence[str] = ()
) -> ReviewItem:
    """An item as users see it. With no mask, its text is revealed."""
    item = entry.item
    texts = {"where": item.where, "why": item.why, "on_erase": item.on_erase, "excerpt": "" if mask else item.excerpt}
    shown = {name: (mask(text) if mask else text).encode(errors="replace").decode() for name, text in texts.items()}
    return ReviewItem.model_validate(
        shown | {"id": entry.id or None, "kind": item.kind, "subjects": subjects, "requests": requests}
    )


def _learnt(number: int, listings: Sequence[OpenItemUpdate]) -> SubjectIdentity:
    return joined_identity(each.identities[number] for each in listings if number in each.identities)


class _StoreSet(Record):
    """All the stores of a run, since one store may say whose the records of another are."""

    agent: Agent
    orphans: Orphans = None


def source_of(agent: Agent, orphans: Orphans) -> str:
    stores = _stores_of(agent)
    safe = (each.model_copy(update={"url": each.url and _without_password(each.url)}) for each in stores.memory)
    kept = stores.model_copy(update={"memory": tuple(each for each in safe if each.path or each.url or each.python)})
    return _StoreSet(agent=kept, orphans=orphans).model_dump_json(exclude_defaults=True)


def reopened(sources: Iterable[str], given: Agent | None) -> tuple[Agent, Orphans]:
    """The agent to erase from. A store that is given again keeps its earlier settings, such as `skip`."""
    kept = [_StoreSet.model_validate_json(text) for text in dict.fromkeys(sources) if text]
    stores = {s.describe(): s for each in kept for s in each.agent.memory if s.path is None or s.path.exists()}
    now = _stores_of(given or Agent())
    for store in now.memory:
        new = {name: value for name, value in store if value}
        stores[store.describe()] = stores.get(store.describe(), store).model_copy(update=new)
    files = {file for each in kept if (file := each.agent.instructions) and file.exists()}
    if len(files) > 1 and not now.instructions:
        raise BadInputError(
            "The chosen open items come from agents with different instructions files. Run `unteach review erase` "
            "separately for each agent's items."
        )
    orphans = {each.orphans for each in kept}
    agent = Agent(memory=tuple(stores.values()), instructions=now.instructions or next(iter(files), None))
    return agent, orphans.pop() if len(orphans) == 1 else None


def _stores_of(agent: Agent) -> Agent:
    return with_paths(Agent(memory=agent.stores, instructions=agent.instructions), _absolute)


def _absolute(path: Path) -> Path:
    return expanded(path).absolute()


def _without_password(url: str) -> str | None:
    """None for a URL that cannot be parsed, since any part of it may then be the password."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return None
    account, _, host = parts.netloc.rpartition("@")
    options = [(name, value) for name, value in parse_qsl(parts.query) if not any(word in name for word in _SECRETS)]
    user, query = account.partition(":")[0], urlencode(options, quote_via=quote)
    if "@" in parts.path + parts.fragment:
        return None
    return f"{parts.scheme}://{user and user + '@'}{host}{parts.path}{query and '?' + query}"
