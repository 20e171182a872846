"""Requests and receipts. A request's state is read from the chain, so nothing about it can change unsigned."""

import json
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from unteach.core.behaviour import KeptPrompt
from unteach.core.errors import BadInputError, UnfinishedError, error_summary, suggestion
from unteach.core.kinds import TARGET_TYPES, Target, package_of, target_type
from unteach.core.open_items import Decision, ItemKind, SubjectIdentity
from unteach.core.record import Record
from unteach.core.target import Subject
from unteach.core.work import find_home
from unteach.ledger.chain import (
    IDENTITIES,
    OPEN_ITEMS,
    HashChain,
    LedgerVersion,
    has_ledger,
    open_chain,
    read_document,
    write_document,
)
from unteach.ledger.items import StoredIdentities, StoredOpenItems, read_items, write_items
from unteach.ledger.keys import destroy_probes, destroy_runs_key


class Request(Record):
    """A request to forget a target, as the ledger records it."""

    id: str
    kind: str
    """Its target's kind, such as "subject", "tool" or "state"."""
    created: str
    in_force: bool = True
    shredded: bool = False
    owns_records: bool = False
    """Whether any run has found a record under one of its user ids."""
    target: Any = Field(default=None, exclude=True)
    """What to forget, such as a `Subject`. None once its identifiers are destroyed."""
    kept: KeptPrompt = Field(default=KeptPrompt(), exclude=True, repr=False)
    identity: SubjectIdentity = Field(default=SubjectIdentity(), exclude=True, repr=False)
    """What the stores showed its subject to be."""


class StoreSummary(Record):
    """The counts of what was done in one store."""

    store: str
    kind: str
    records: int
    counts: dict[str, int]
    unfinished: int = 0


class ItemDecision(Record):
    """One open item that a review settled."""

    item: str
    kind: ItemKind
    decision: Decision


class Receipt(Record):
    """The ledger's record of what one command did and checked. It holds no personal data."""

    number: int
    hash: str
    created: str
    command: str
    requests: tuple[str, ...]
    verdict: str | None
    """None if the run could not finish."""
    stores: tuple[StoreSummary, ...] = ()
    not_checked: tuple[str, ...] = ()
    report: str
    """The name of the report's folder, in the home."""
    open_items: int = 0
    waits_for_review: bool = False
    """Whether nothing but open items kept the verdict from `forgotten`."""
    hidden: tuple[str, ...] = ()
    """A sentence for each tool in which the subject is hidden, not erased."""
    decisions: tuple[ItemDecision, ...] = ()
    why: str = Field(default="", exclude=True, repr=False)
    """The reason that was given for the decisions. It is sealed, and `shred` destroys it."""


class Ledger:
    """The ledger in a home folder: by default `$UNTEACH_HOME`, else `./.unteach`."""

    def __init__(self, home: str | Path | None = None) -> None:
        self.home = find_home(home)

    def requests(self) -> list[Request]:
        with verified_ledger(self.home) as (_, requests):
            return list(requests.values())

    def request(self, request_id: str) -> Request:
        with verified_ledger(self.home) as (_, requests):
            return _find(requests, request_id)

    def receipts(self, request_id: str | None = None) -> list[Receipt]:
        with verified_ledger(self.home) as (chain, requests):
            receipts = _receipts(chain, request_id and _find(requests, request_id).id)
            reasons = verified_items(chain, self.home).reasons
            return [each.model_copy(update={"why": reasons.get(each.number, "")}) for each in receipts]

    def verify(self) -> list[str]:
        """The signs of tampering. Empty if the ledger is intact."""
        with open_chain(self.home) as chain:
            _read_requests(chain)
            read_items(chain)
            return chain.problems or list(filter(None, [chain.truncation()]))

    def revoke(self, request_id: str) -> Request:
        """Takes a request out of force. What was erased stays erased."""
        with verified_ledger(self.home, write=True) as (chain, requests):
            if (request := _find(requests, request_id)).in_force:
                chain.append("revoked", request=request.id)
        return self.request(request.id)

    def shred(self, request_id: str) -> Request:
        """Destroys its kept probes, the reports that reveal its subject and, once it is revoked, all else of it."""
        with verified_ledger(self.home, write=True) as (chain, requests):
            request = _find(requests, request_id)
            destroy_probes(self.home, request.id)
            destroy_runs_key(request.id)
            for file in (self.home / "reports").glob("*/report.json"):
                if _reveals(json.loads(file.read_bytes()), request):
                    shutil.rmtree(file.parent)
            if not request.in_force and not request.shredded:
                chain.connection.execute("DELETE FROM sealed WHERE request IN (?, ?)", [request.id, _kept(request.id)])
                had_open_items = _shred_review(chain, requests, request.id, verified_items(chain, self.home))
                chain.append("shredded", request=request.id, had_open_items=had_open_items)
        return self.request(request.id)


def requests_in_force(home: Path, *kinds: str) -> list[Request]:
    """The requests in force of these kinds, or of all kinds if none is given."""
    requests = Ledger(home).requests() if has_ledger(home) else []
    return [request for request in requests if request.in_force and (request.kind in kinds or not kinds)]


def read_in_force(home: Path) -> tuple[list[Request], LedgerVersion]:
    """The requests in force, and a version by which to tell that they may have changed."""
    with verified_ledger(home) as (chain, requests):
        if problem := chain.truncation():  # an older copy lacks the newest requests
            raise UnfinishedError(f"The ledger in {home} is not used. {problem}")
        return [request for request in requests.values() if request.in_force], LedgerVersion(home, chain)


def record_requests(home: Path, targets: Sequence[Target]) -> list[Request]:
    """Records a request for each target. A target that is already in force keeps its request."""
    with verified_ledger(home, write=True, create=True) as (chain, requests):
        known = {request.target: request for request in requests.values() if request.in_force}
        for target in targets:
            if target not in known:
                name, kind = f"r-{secrets.token_hex(6)}", target.kind
                sealed = chain.key.seal(_stored(target), name)
                chain.connection.execute("INSERT INTO sealed VALUES (?, ?)", (name, sealed))
                entry = chain.append("recorded", request=name, kind=kind)
                known[target] = Request(id=name, kind=kind, created=entry["created"], target=target)
        return [known[target] for target in targets]


def keep(home: Path, request_id: str, kept: KeptPrompt) -> None:
    """Replaces the request's kept prompt. The chain signs it, so an older one cannot be put back."""
    with verified_ledger(home, write=True) as (chain, requests):
        if requests[request_id].kept != kept:
            name, text = _kept(request_id), kept.model_dump_json()
            chain.connection.execute("REPLACE INTO sealed VALUES (?, ?)", (name, chain.key.seal(text, name)))
            chain.append("kept", request=request_id, signed=chain.key.sign(text))


def note_ownership(home: Path, request_ids: Iterable[str]) -> None:
    """Notes that the user ids own records, or a later run could not tell a finished job from a mistyped id."""
    with verified_ledger(home, write=True) as (chain, _):
        for name in request_ids:
            chain.append("owns records", request=name)


def add_receipt(home: Path, **fields: Any) -> Receipt:
    with verified_ledger(home, write=True) as (chain, _):
        return append_receipt(chain, **fields)


def append_receipt(chain: HashChain, **fields: Any) -> Receipt:
    receipt = Receipt(number=0, hash="", created="", **fields)
    return receipt_of(chain.append("receipt", **receipt.model_dump(mode="json", exclude={"number", "hash", "created"})))


def receipt_of(entry: dict[str, Any]) -> Receipt:
    return Receipt(**{name: value for name, value in entry.items() if name != "event"})


@contextmanager
def verified_ledger(
    home: Path, *, write: bool = False, create: bool = False
) -> Iterator[tuple[HashChain, dict[str, Request]]]:
    with open_chain(home, write=write, create=create) as chain:
        requests = _read_requests(chain)
        _require_untampered(chain, home)
        yield chain, requests


def verified_items(chain: HashChain, home: Path) -> StoredOpenItems:
    """The stored items. They are read only on demand, since they may be large and a guard has no use for them."""
    items = read_items(chain)
    _require_untampered(chain, home)
    return items


def _require_untampered(chain: HashChain, home: Path) -> None:
    if chain.problems:
        raise UnfinishedError(f"The ledger in {home} was tampered with, so it is not used. {chain.problems[0]}")


def _shred_review(chain: HashChain, requests: dict[str, Request], request_id: str, items: StoredOpenItems) -> bool:
    """Destroys the request's identity, and the items and reasons that no other shares. True if an item was open."""
    others = {name: each for name, each in requests.items() if name != request_id and not each.shredded}
    identities = {name: each.identity for name, each in others.items() if each.identity != SubjectIdentity()}
    write_document(chain, IDENTITIES, StoredIdentities(by_request=identities))
    groups = {group: group - {request_id} for group in {entry.requests for entry in items.entries}}
    needed = {receipt.number for receipt in _receipts(chain, None) if not others.keys().isdisjoint(receipt.requests)}
    reasons = {number: text for number, text in items.reasons.items() if number in needed}
    entries = [replace(entry, requests=groups[entry.requests]) for entry in items.entries]
    write_items(chain, StoredOpenItems(entries, reasons))
    return any(entry.is_open and request_id in entry.requests for entry in items.entries)


def _read_requests(chain: HashChain) -> dict[str, Request]:
    states = _states(chain)
    signatures = {entry["request"]: entry["signed"] for entry in chain.entries if entry["event"] == "kept"}
    of_requests = "SELECT request, identifiers FROM sealed WHERE request NOT IN (?, ?)"
    sealed = dict(chain.connection.execute(of_requests, [IDENTITIES, OPEN_ITEMS]))
    for name, identity in read_document(chain, IDENTITIES, StoredIdentities).by_request.items():
        states.get(name, {})["identity"] = identity
    for name, state in states.items():
        if state.get("shredded"):
            continue
        if (text := chain.key.unseal(sealed.pop(name, b""), name)) is None:
            chain.problems.append(f"In the ledger, the identifiers of request {name} were changed or removed.")
        else:
            try:
                state["target"] = _target(name, state["kind"], text)
            except UnfinishedError:
                if state.get("in_force", True):  # a revoked request binds nobody, and can still be shredded
                    raise
        if name in signatures:
            text = (chain.key.unseal(sealed.pop(_kept(name), b""), _kept(name)) or "").rstrip()
            if chain.key.sign(text) == signatures[name]:
                state["kept"] = KeptPrompt.model_validate_json(text)
            else:
                chain.problems.append(f"In the ledger, the prompt of request {name} was changed or removed.")
    if sealed:
        chain.problems.append("The ledger holds encrypted identifiers that belong to none of its requests.")
    return {name: Request(**state) for name, state in states.items()}


def _states(chain: HashChain) -> dict[str, dict[str, Any]]:
    states: dict[str, dict[str, Any]] = {}
    changes = {"revoked": {"in_force": False}, "shredded": {"shredded": True}, "owns records": {"owns_records": True}}
    for entry in chain.entries:
        if entry["event"] == "recorded":
            states[entry["request"]] = {"id": entry["request"], "kind": entry["kind"], "created": entry["created"]}
        elif entry["event"] in changes and entry["request"] in states:
            states[entry["request"]] |= changes[entry["event"]]
    return states


def _stored(target: Target) -> str:
    """Refuses a target that could not be read back, since its request would make the whole ledger unusable."""
    try:
        target_type(target.kind).from_stored(text := json.dumps(target.stored_values()))
    except (TypeError, ValueError) as error:
        raise BadInputError(f"The {target.kind} cannot be recorded: {error_summary(error)}. Correct it.") from None
    return text


def _target(request_id: str, kind: str, text: str) -> Target:
    """An unknown kind is an error, so that neither a guard nor an audit can pass over its request."""
    if package_of(kind) not in TARGET_TYPES:
        raise UnfinishedError(
            f"The ledger is not used: request {request_id} is of the kind {kind!r}, which this version of Unteach "
            "does not know. Install the version that recorded it, or a later one."
        )
    try:
        return target_type(kind).from_stored(text)
    except (BadInputError, ValueError):  # the cause may quote the target
        raise UnfinishedError(
            f"The ledger is not used: this version of Unteach cannot read the {kind} of request {request_id}. "
            "Install the version that recorded it."
        ) from None


def _kept(request_id: str) -> str:
    return f"{request_id} kept"


def _receipts(chain: HashChain, request_id: str | None) -> list[Receipt]:
    entries = (entry for entry in chain.entries if entry["event"] == "receipt")
    wanted = (entry for entry in entries if request_id is None or request_id in entry["requests"])
    return list(map(receipt_of, wanted))


def _reveals(report: dict[str, Any], request: Request) -> bool:
    """Whether a report shows the request's subject unmasked. An audit has no request, so names are compared too."""
    names = {name.casefold() for name in request.target.names} if isinstance(request.target, Subject) else set()
    revealed = {name.casefold() for name in report.get("revealed", ())}
    return bool(revealed) and (request.id in report.get("requests", ()) or bool(names & revealed))


def _find(requests: dict[str, Request], request_id: str) -> Request:
    if (request := requests.get(request_id.strip().lower())) is None:
        hint = suggestion(request_id, requests) or " `unteach requests list` shows the requests' ids."
        raise BadInputError(f"The ledger has no request with that id.{hint}")
    return request
