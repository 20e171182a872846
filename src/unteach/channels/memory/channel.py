"""The memory channel: scans and erases all stores, in a safe order. The instructions count as one more store."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from unteach.agent.description import Agent
from unteach.channels.memory.describing import ScanDescriber
from unteach.channels.memory.entries import StoreChangedError
from unteach.channels.memory.planning.planner import ErasurePlan, ErasurePlanner
from unteach.channels.memory.store_scan import DELETED, FOR_REVIEW, Hit, ScanContext, StoreScan, attempt
from unteach.channels.memory.stores.backend import StoreBackend, name_of
from unteach.channels.memory.stores.locks import holding
from unteach.channels.protocol import UNCHECKED, ChannelChange, ChannelScan, OpenItemUpdate, Plan, Scan
from unteach.core import progress
from unteach.core.errors import BadInputError, UnreadableError
from unteach.core.open_items import OpenItem, OpenItemLocation, SubjectIdentity
from unteach.core.record import digest
from unteach.core.target import ChannelName
from unteach.core.work import WorkFolder
from unteach.ledger.requests import StoreSummary

_ATTEMPTS = 3
_OUT_OF_SIGHT = OpenItemLocation(link=("copy", "out of sight"))
"""Marks a copy of which the erasure removed every sign, so that no later scan can tell whether the copy is gone."""


class AllStoresScan(ChannelScan):
    """A scan of stores, with the erasure that it planned."""

    erasure: Annotated[ErasurePlan, UNCHECKED, Field(repr=False)]
    outcomes: Annotated[Sequence[tuple[StoreBackend, StoreScan]], UNCHECKED, Field(repr=False)]
    """For each store, what was erased or, before any erasure, what would be."""


@dataclass
class StoresChannel:
    """Erases a target from a list of stores. It remembers only what its own `apply` did, for the scan that follows."""

    name: ChannelName
    stores: Sequence[StoreBackend]
    context: ScanContext
    describer: ScanDescriber
    warnings: Sequence[str] = ()
    unchecked: Sequence[str] = ()
    """Places that were known, before any scan, to be out of reach."""
    before_change: Callable[[OpenItemUpdate], None] = lambda _: None
    """Called before each round of changes, which destroy the links that led to the open items and the identities."""
    confirmed: AllStoresScan | None = None
    """The scan whose plan the user confirmed."""
    _erased: list[StoreScan] = field(default_factory=list, init=False)
    _learnt: ScanContext | None = field(default=None, init=False)
    """The context, with what the plans that were carried out had found."""

    def confirming(self, scan: Scan) -> Self:
        """The same channel, ready to carry out the plan of this scan."""
        assert isinstance(scan, AllStoresScan)
        return replace(self, confirmed=scan)

    def recover(self) -> None:
        with holding(store.place for store in self.stores):
            for store in self.stores:
                with suppress(UnreadableError, OSError):  # the scan meets the same fault, and reports it
                    store.recover()

    def scan(self, agent: Agent, identities: Mapping[int, SubjectIdentity] | None = None) -> AllStoresScan:
        """`identities` say who the subjects are, where another channel's stores have shown that."""
        context = replace(self._learnt or self.context, is_first_scan=not self._erased)
        with holding(store.place for store in self.stores):
            planned = ErasurePlanner(self.stores, replace(context, identities=identities or context.identities)).run()
        listing, describer = self._listing(planned), self._describer(planned)
        for store_scan, erased in zip(planned.scans, self._erased, strict=False):
            store_scan.failures = erased.failures + store_scan.failures
        found = describer.scan(self.name, list(zip(self.stores, planned.scans, strict=True)))
        if context.search.is_about_people:
            unchecked = describer.obstacles(planned.people)
        else:
            unread = (describer.shown(f"{item.where}: {item.why}") for item in planned.items)
            unchecked = (*found.unchecked, *unread, *self.unchecked)
        outcomes = list(zip(self.stores, self._erased or planned.scans, strict=True))
        summaries = _summaries(outcomes, describer)
        return AllStoresScan(
            **dict(found.model_copy(update={"unchecked": unchecked})),
            listing=listing,
            found=() if self._erased else summaries,
            changed=summaries if self._erased else (),
            erasure=planned,
            outcomes=outcomes,
        )

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        assert isinstance(scan, AllStoresScan)
        describer, people = self._describer(scan.erasure), scan.erasure.people
        if obstacles := describer.obstacles(people):
            raise BadInputError(f"{obstacles[0]} No store was changed.")
        plan = describer.plan(scan.outcomes, people if self.name == "memory" else [])  # who is meant is said once
        warnings = (*plan.warnings, *self.warnings, *scan.unreadable, *scan.unchecked)
        return plan.model_copy(update={"warnings": warnings, "findings": scan.findings, "review": scan.review})

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        describer = self._describer(self.erase())
        changed = sum(each.counts[kind] for each in self._erased for kind in (*DELETED, "edited", "emptied"))
        said = f"Records deleted or edited: {changed:,}." if changed else "Nothing was found to erase."
        return ChannelChange(
            agent=agent,
            done="Not finished." if any(each.failures for each in self._erased) else said,
            notes=describer.outcome(list(zip(self.stores, self._erased, strict=True))),
        )

    def erase(self) -> ErasurePlan:
        """Carries out the confirmed plan. If a store has changed since, or changes now, it plans again."""
        with holding(store.place for store in self.stores):
            self.recover()  # another run may have been killed since the plan
            stamps = [store.stamp() for store in self.stores]
            planned = self.confirmed.erasure if self.confirmed and not self._learnt else None
            if planned is None or None in stamps or planned.stamps != stamps:
                planned = self._plan_again()
            retries = _ATTEMPTS - 1
            while not self._carry_out(planned) and retries:
                planned, retries = self._plan_again(), retries - 1
            return planned

    def hits(self) -> list[Hit]:
        """What an erasure would take now."""
        return [hit for each in self._plan_again().scans for hit in each.hits if hit.kind not in FOR_REVIEW]

    def _plan_again(self) -> ErasurePlan:
        return ErasurePlanner(self.stores, replace(self._learnt or self.context, is_first_scan=False)).run()

    def _carry_out(self, planned: ErasurePlan) -> bool:
        """A store whose links led to another store's records is erased after that one. False if the plan was stale."""
        self.before_change(listing := self._listing(planned))
        old = (self._learnt or self.context).known
        still_open = {(item.key, item.kind) for item in listing.items}
        erased = (item for item in old if item.decision == "erase" and (item.key, item.kind) not in still_open)
        known = {item.key: item for item in (*old, *listing.items, *erased)}
        self._learnt = replace(self.context, known=list(known.values()), identities=planned.identities)
        context, scans = replace(self._learnt, search=planned.search), planned.scans
        done = [StoreScan(each.kind, records=each.records) for each in scans]
        waiting, is_stale = set[str](), False
        for number in sorted(range(len(scans)), key=lambda at: -max((e.depth for e in scans[at].edits), default=0)):
            store, store_scan = self.stores[number], scans[number]
            progress.stage(f"Erasing and purging store {number + 1} of {len(self.stores)}")
            faults = len(store_scan.failures)
            try:
                if obstacle := self._obstacle(number, planned, is_waiting=name_of(store) in waiting):
                    store_scan.failures.append(obstacle)
                elif store_scan.is_read and attempt(partial(store.erase, context, store_scan), store_scan):
                    done[number] = store_scan
            except StoreChangedError as error:
                store_scan.failures.append(f"The store {error}.")
                is_stale = True
            if len(store_scan.failures) > faults:
                waiting.update(source.collection.store for edit in store_scan.edits for source in edit.sources)
            done[number].failures = store_scan.failures
        for store_scan, earlier in zip(done, self._erased, strict=False):
            store_scan.absorb(earlier)
        self._erased = done
        return not is_stale

    def _obstacle(self, number: int, planned: ErasurePlan, *, is_waiting: bool) -> str:
        was_drastic = self.confirmed and self.confirmed.erasure.scans[number].is_drastic
        if is_waiting:
            return (
                "This store was not changed, because it links the subject to records in another store, whose erasure "
                "failed. Fix that other store, then run the command again."
            )
        if planned.scans[number].is_drastic and not was_drastic:
            return (
                "This store changed after the plan was confirmed, and erasing would now delete most of its records, "
                "so it was not erased. Run the command again to see a new plan."
            )
        if any(person.obstacle for person in planned.people):
            return (
                "This store was not erased: the data changed after the plan was confirmed, and it is no longer clear "
                "which person is the subject. Run the command again to see a new plan."
            )
        return ""

    def _describer(self, planned: ErasurePlan) -> ScanDescriber:
        """Also masks the identifiers that the plan has learnt."""
        return replace(self.describer, search=planned.search) if self.context.search.is_about_people else self.describer

    def _listing(self, planned: ErasurePlan) -> OpenItemUpdate:
        if not self.context.search.is_about_people:
            return OpenItemUpdate()

        def copy(store: str, where: str, why: str, anchor: OpenItemLocation) -> OpenItem:
            return OpenItem(key=digest(store, why), kind="copy", store=store, where=where, why=why, anchor=anchor)

        labels, known = {name_of(store): store.label for store in self.stores}, (self._learnt or self.context).known
        items = [
            each
            if each.where.startswith(f"{labels[each.store]}: ")
            else each.model_copy(update={"where": f"{labels[each.store]}: {each.where}"})
            for each in planned.items
        ]
        for (name, label), store_scan in zip(labels.items(), planned.scans, strict=True):
            items += [copy(name, label, line, OpenItemLocation()) for line in store_scan.unchecked]
            items += [copy(name, label, line, _OUT_OF_SIGHT) for line in store_scan.out_of_sight]
        items += [copy(self.name, self.name, line, OpenItemLocation()) for line in self.unchecked]
        items += [item for item in known if item.anchor.link == _OUT_OF_SIGHT.link and item.store in labels]
        read_whole = {name for name, each in zip(labels, planned.scans, strict=True) if not each.failures}
        if self.stores:
            read_whole.add(self.name)
        return OpenItemUpdate(list({item.key: item for item in items}.values()), read_whole, planned.identities)


def _summaries(
    outcomes: Sequence[tuple[StoreBackend, StoreScan]], describer: ScanDescriber
) -> tuple[StoreSummary, ...]:
    """The last part of a path tells a reviewer which store it was. The rest may name people."""
    return tuple(
        StoreSummary(
            store=describer.search.mask(Path(store.label).name),
            kind=each.kind,
            records=each.records,
            counts={kind: count for kind, count in each.counts.items() if count},
            unfinished=len(each.failures),
        )
        for store, each in outcomes
        if each.records or each.kind != "files" or each.failures
    )
