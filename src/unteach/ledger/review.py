"""Reads and changes what the ledger holds for a review, and says where each request stands."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unteach.core.open_items import SubjectIdentity
from unteach.core.target import Subject
from unteach.ledger.chain import IDENTITIES, HashChain, write_document
from unteach.ledger.items import (
    RelatedRequests,
    StoredIdentities,
    StoredOpenItems,
    joined_identity,
    related,
    write_items,
)
from unteach.ledger.requests import Receipt, Request, receipt_of, verified_items, verified_ledger


class RequestStatus(NamedTuple):
    """Where a request stands, with the decisions since its latest `forget` or `replay`."""

    verdict: str
    """A verdict, or "unfinished"."""
    without_items: str
    """What the verdict will be once no item is open."""
    receipt: Receipt | None

    @property
    def hidden(self) -> tuple[str, ...]:
        return self.receipt.hidden if self.receipt else ()


@dataclass
class ReviewTransaction:
    """The requests and their open items, within one ledger transaction."""

    chain: HashChain
    requests: dict[str, Request]
    items: StoredOpenItems

    def related(self, subjects: Sequence[Subject]) -> list[RelatedRequests]:
        in_force = {name: r.target for name, r in self.requests.items() if r.in_force and r.kind == "subject"}
        return related(subjects, in_force)

    def save_items(self) -> None:
        write_items(self.chain, self.items)

    def add_identities(self, learnt: Mapping[str, SubjectIdentity]) -> None:
        """Adds to the known identities. Nothing is dropped, since a later run no longer sees the evidence."""
        joined = {
            name: joined_identity([request.identity, learnt[name]]) if name in learnt else request.identity
            for name, request in self.requests.items()
        }
        known = {name: identity for name, identity in joined.items() if identity != SubjectIdentity()}
        write_document(self.chain, IDENTITIES, StoredIdentities(by_request=known))

    def note_start(self, request_ids: Sequence[str]) -> None:
        """Records that a run began, so that no decision can turn an interrupted run into `forgotten`."""
        self.chain.append("started", requests=list(request_ids))

    def note_leak(self, request_ids: Sequence[str]) -> None:
        """Records that a review's own scan found the subject."""
        self.chain.append("leaked", requests=list(request_ids))

    def statuses(self) -> dict[str, RequestStatus]:
        """The status of each request for which a run has begun."""
        runs: dict[str, tuple[str, Receipt | None]] = {}
        for entry in self.chain.entries:
            if entry["event"] in ("started", "leaked"):
                state = "unfinished" if entry["event"] == "started" else "leaks"
                runs |= dict.fromkeys(entry["requests"], (state, None))
            elif entry["event"] == "receipt" and entry["command"] != "review":
                receipt = receipt_of(entry)
                state = "forgotten" if receipt.waits_for_review else receipt.verdict or "unfinished"
                runs |= dict.fromkeys(receipt.requests, (state, receipt))
        waiting = set[str]().union(*{entry.requests for entry in self.items.entries if entry.is_open})
        subjects = {name: r.target for name, r in self.requests.items() if isinstance(r.target, Subject)}
        inheriting = zip(subjects, self.related(list(subjects.values())), strict=True)
        waiting |= {name for name, each in inheriting if not waiting.isdisjoint(each.possible)}
        # Shredding destroys the items, and settles none of them.
        waiting |= {entry["request"] for entry in self.chain.entries if entry.get("had_open_items")}
        return {
            name: RequestStatus("inconclusive" if state == "forgotten" and name in waiting else state, state, receipt)
            for name, (state, receipt) in runs.items()
        }


@contextmanager
def open_review(home: Path, *, write: bool = False) -> Iterator[ReviewTransaction]:
    """Opens the requests and their items in one ledger transaction."""
    with verified_ledger(home, write=write) as (chain, requests):
        yield ReviewTransaction(chain, requests, verified_items(chain, home))
