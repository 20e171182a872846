"""The memory channel, and the instructions, which are one more document: all stores, in a safe order."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.channels.memory.describing import Describer
from unteach.channels.memory.entries import StaleError
from unteach.channels.memory.planning.planner import ErasurePlan, ErasurePlanner
from unteach.channels.memory.store_scan import (
    DELETED,
    FOR_REVIEW,
    Hit,
    ScanContext,
    StoreBackend,
    StoreScan,
    attempt,
    name_of,
)
from unteach.channels.memory.stores.locks import holding
from unteach.channels.protocol import Applied, Plan, Scan
from unteach.core import progress
from unteach.core.errors import BadInputError, UnreadableError
from unteach.core.open_items import Anchor, Identity, OpenItem
from unteach.core.record import digest
from unteach.core.target import ChannelName
from unteach.core.work import Work
from unteach.ledger.requests import StoreSummary

_ATTEMPTS = 3
_OUT_OF_SIGHT = Anchor(link=("copy", "out of sight"))
"""Of a copy that the erasure itself took all sign of, so that no later scan can tell that it is gone."""


@dataclass
class StoresChannel:
    name: ChannelName
    stores: Sequence[StoreBackend]
    errand: ScanContext
    describer: Describer
    warnings: Sequence[str] = ()
    doubts: Sequence[str] = ()
    learns_from: "StoresChannel | None" = None
    """The channel whose stores say who the subjects are."""
    planned: list[StoreScan] = field(default_factory=list)
    done: list[StoreScan] = field(default_factory=list)
    before_change: Callable[[], None] = lambda: None
    """Called before each round of changes, which destroy what led to the open items and the identities."""
    open_items: list[OpenItem] = field(default_factory=list)
    """Of the latest scan, unmasked, whatever their decision."""
    read_whole: set[str] = field(default_factory=set)
    """The `OpenItem.store` of each store that the latest scan read without fault."""
    identities: dict[int, Identity] = field(default_factory=dict)
    _latest: ErasurePlan | None = None
    """A plan that has not been carried out yet."""
    _recorded: ScanContext | None = None
    """With what the plans that were carried out had found."""

    def recover(self) -> None:
        with holding(store.place for store in self.stores):
            for store in self.stores:
                with suppress(UnreadableError, OSError):  # the scan meets the same fault, and reports it
                    store.recover()

    def scan(self, agent: Agent) -> Scan:
        with holding(store.place for store in self.stores):
            planned = self._plan(is_first_scan=not self.done)
        if self.done:
            for survey, done in zip(planned.surveys, self.done, strict=True):
                survey.left = done.left + survey.left
        else:
            self.planned = planned.surveys
        scan = self.describer.scan(self.name, list(zip(self.stores, planned.surveys, strict=True)))
        if self.errand.search.is_about_people:
            return scan.model_copy(update={"unchecked": self.describer.obstacles(planned.people)})
        unread = (self.describer.shown(f"{item.where}: {item.why}") for item in planned.items)
        return scan.model_copy(update={"unchecked": (*scan.unchecked, *unread, *self.doubts)})

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        people = self._latest.people if self._latest else []
        if obstacles := self.describer.obstacles(people):
            raise BadInputError(f"{obstacles[0]} Nothing was changed.")
        plan = self.describer.plan(
            list(zip(self.stores, self.planned, strict=True)), [] if self.learns_from else people
        )
        warnings = (*plan.warnings, *self.warnings, *scan.unreadable, *scan.unchecked)
        return plan.model_copy(update={"warnings": warnings, "findings": scan.findings, "review": scan.review})

    def apply(self, agent: Agent, work: Work) -> Applied:
        self.erase()
        changed = sum(survey.counts[kind] for survey in self.done for kind in (*DELETED, "edited", "emptied"))
        said = f"Erased: {changed:,} deleted or edited." if changed else "Nothing was found to erase."
        return Applied(
            agent=agent,
            done="Not finished." if any(survey.left for survey in self.done) else said,
            notes=self.describer.outcome(self.surveys()),
        )

    def erase(self) -> None:
        """If a store has changed since the plan, or changes now, the plan is made again."""
        with holding(store.place for store in self.stores):
            self.recover()  # another run may have been killed since the plan
            stamps = [store.stamp() for store in self.stores]
            planned = self._latest if self._latest and None not in stamps and self._latest.stamps == stamps else None
            for attempts_left in reversed(range(_ATTEMPTS)):
                if self._carry_out(planned or self._plan(is_first_scan=False), is_last=not attempts_left):
                    break
                planned = None

    def _carry_out(self, planned: ErasurePlan, *, is_last: bool) -> bool:
        """From the leaves inward: a store whose links led to another's records goes after that one."""
        self.before_change()
        old = (self._recorded or self.errand).known
        still_open = {(item.key, item.kind) for item in self.open_items}
        erased = (item for item in old if item.decision == "erase" and (item.key, item.kind) not in still_open)
        known = {item.key: item for item in (*old, *self.open_items, *erased)}
        self._recorded = replace(self.errand, known=list(known.values()), identities=planned.identities)
        self._latest, errand, surveys = None, replace(self._recorded, search=planned.search), planned.surveys
        done = [StoreScan(survey.kind, records=survey.records) for survey in surveys]
        waiting, is_stale = set[str](), False
        for number in sorted(range(len(surveys)), key=lambda at: -max((e.depth for e in surveys[at].edits), default=0)):
            store, survey = self.stores[number], surveys[number]
            progress.stage(f"Erasing and purging store {number + 1} of {len(self.stores)}")
            faults = len(survey.left)
            try:
                if obstacle := self._obstacle(number, planned, is_waiting=name_of(store) in waiting):
                    survey.left.append(obstacle)
                elif survey.is_read and attempt(partial(store.erase, errand, survey), survey):
                    done[number] = survey
            except StaleError as error:
                survey.left.append(f"It {error}.")
                is_stale = True
            if len(survey.left) > faults:
                waiting.update(source.collection.store for edit in survey.edits for source in edit.sources)
            done[number].left = survey.left
        for survey, earlier in zip(done, self.done, strict=False):
            survey.absorb(earlier)
        self.done = done
        return is_last or not is_stale

    def _obstacle(self, number: int, planned: ErasurePlan, *, is_waiting: bool) -> str:
        survey, confirmed = planned.surveys[number], self.planned[number]
        if is_waiting:
            return (
                "It was not changed: it links the subject to records in a store whose erasure failed. Mend that first."
            )
        if survey.is_drastic and not confirmed.is_drastic:
            return "It changed after the plan, and would now lose most of its records."
        return (
            "It changed after the plan, and it is no longer clear who is meant."
            if any(p.obstacle for p in planned.people)
            else ""
        )

    def _plan(self, *, is_first_scan: bool) -> ErasurePlan:
        errand = replace(self._recorded or self.errand, is_first_scan=is_first_scan)
        if self.learns_from and self.learns_from.identities:
            errand = replace(errand, identities=self.learns_from.identities)
        planned = self._latest = ErasurePlanner(self.stores, errand).run()
        self.identities = planned.identities
        if errand.search.is_about_people:
            self.describer = replace(self.describer, search=planned.search)
            self._list_items(planned, errand)
        return planned

    def _list_items(self, planned: ErasurePlan, errand: ScanContext) -> None:
        def copy(store: str, where: str, why: str, anchor: Anchor) -> OpenItem:
            return OpenItem(key=digest(store, why), kind="copy", store=store, where=where, why=why, anchor=anchor)

        labels = {name_of(store): store.label for store in self.stores}
        items = [
            each
            if each.where.startswith(f"{labels[each.store]}: ")
            else each.model_copy(update={"where": f"{labels[each.store]}: {each.where}"})
            for each in planned.items
        ]
        for (name, label), survey in zip(labels.items(), planned.surveys, strict=True):
            items += [copy(name, label, line, Anchor()) for line in survey.unchecked]
            items += [copy(name, label, line, _OUT_OF_SIGHT) for line in survey.out_of_sight]
        items += [copy(self.name, self.name, line, Anchor()) for line in self.doubts]
        items += [item for item in errand.known if item.anchor.link == _OUT_OF_SIGHT.link and item.store in labels]
        self.open_items = list({item.key: item for item in items}.values())
        self.read_whole = {name for name, survey in zip(labels, planned.surveys, strict=True) if not survey.left}
        self.read_whole |= {self.name} if self.stores else set()

    def surveys(self) -> list[tuple[StoreBackend, StoreScan]]:
        return list(zip(self.stores, self.done or self.planned, strict=True))

    def treated(self) -> list[StoreSummary]:
        """The last part of a path tells a reviewer which store it was. The rest may name people."""
        return [
            StoreSummary(
                store=self.describer.search.mask(Path(store.label).name),
                kind=survey.kind,
                records=survey.records,
                counts={kind: count for kind, count in survey.counts.items() if count},
                unfinished=len(survey.left),
            )
            for store, survey in self.surveys()
            if survey.records or survey.kind != "files" or survey.left
        ]

    def sightings(self) -> list[Hit]:
        """What an erasure would take now. It leaves the plan as it is."""
        surveys = ErasurePlanner(self.stores, replace(self.errand, is_first_scan=False)).run().surveys
        return [each for survey in surveys for each in survey.sightings if each.kind not in FOR_REVIEW]


def treated_by(channels: Sequence[object]) -> tuple[StoreSummary, ...]:
    return tuple(store for each in channels for store in getattr(each, "treated", list)())
