"""The memory channel, and the instructions, which are one more document: all stores, in a safe order."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.channels.memory.describing import Describer
from unteach.channels.memory.stores.locks import holding
from unteach.channels.memory.survey import DELETED, FOR_REVIEW, Errand, Sighting, Store, Survey
from unteach.channels.protocol import Applied, Plan, Scan
from unteach.core import progress
from unteach.core.open_items import Anchor, Identity, OpenItem
from unteach.core.record import digest
from unteach.core.target import ChannelName
from unteach.ledger.requests import Treated
from unteach.storage.work import Work
from unteach.values.errors import UnreadableError
from unteach.values.tool_search import ToolSearch

_HISTORY = "mem0 history"
_OUT_OF_SIGHT = Anchor(link=("copy", "out of sight"))
"""Of a copy that the erasure itself took all sign of, so that no later scan can tell that it is gone."""


@dataclass
class StoresChannel:
    name: ChannelName
    stores: Sequence[Store]
    errand: Errand
    describer: Describer
    warnings: Sequence[str] = ()
    doubts: Sequence[str] = ()
    planned: list[Survey] = field(default_factory=list)
    done: list[Survey] = field(default_factory=list)
    before_change: Callable[[], None] = lambda: None
    """Called before each round of changes, which destroy what led to the open items and the identities."""
    open_items: list[OpenItem] = field(default_factory=list)
    """Of the latest scan, unmasked, whatever their decision."""
    read_whole: set[str] = field(default_factory=set)
    """The `OpenItem.store` of each store that the latest scan read without fault."""
    identities: dict[int, Identity] = field(default_factory=dict)

    def recover(self) -> None:
        with holding(store.place for store in self.stores):
            for store in self.stores:
                with suppress(UnreadableError, OSError):  # the scan meets the same fault, and reports it
                    store.recover()

    def scan(self, agent: Agent) -> Scan:
        with holding(store.place for store in self.stores):
            return self._scan()

    def _scan(self) -> Scan:
        errand = replace(self.errand, is_first_scan=not self.done)
        surveys, known = [], []
        for number in range(len(self.stores)):
            known.append(len(errand.links))
            surveys.append(self._survey(number, errand))
        for number, survey in enumerate(surveys):
            if survey.follows_links and len(errand.links) > known[number]:
                surveys[number] = self._survey(number, errand)
        self._check_mem0_is_whole(surveys)
        in_sight = [set(survey.unchecked) for survey in surveys]
        if self.done:
            for survey, done in zip(surveys, self.done, strict=True):
                survey.left, survey.unchecked = done.left + survey.left, done.unchecked + survey.unchecked
        else:
            self.planned = surveys
        scan = self.describer.scan(self.name, list(zip(self.stores, surveys, strict=True)))
        if isinstance(self.errand.search, ToolSearch):
            return scan.model_copy(update={"unchecked": (*scan.unchecked, *self.doubts)})
        self._list_items(surveys, in_sight)
        return scan.model_copy(update={"unchecked": ()})

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        plan = self.describer.plan(list(zip(self.stores, self.planned, strict=True)))
        warnings = (*plan.warnings, *self.warnings, *scan.unreadable, *scan.unchecked)
        return plan.model_copy(update={"warnings": warnings, "findings": scan.findings, "review": scan.review})

    def apply(self, agent: Agent, work: Work) -> Applied:
        self.erase()
        changed = sum(survey.counts[kind] for survey in self.done for kind in (*DELETED, "edited"))
        said = f"Erased: {changed:,} deleted or edited." if changed else "Nothing was found to erase."
        return Applied(
            agent=agent,
            done="Not finished." if any(survey.left for survey in self.done) else said,
            notes=self.describer.outcome(self.surveys()),
        )

    def erase(self) -> None:
        with holding(store.place for store in self.stores):
            self.recover()  # another run may have been killed since the plan
            self._erase()

    def _erase(self) -> None:
        """A store that follows links goes first. Only the others say whose it is, so they must outlive it."""
        self.before_change()
        errand, done = replace(self.errand, is_first_scan=False), {}
        followers = [number for number, survey in enumerate(self.planned) if survey.follows_links]
        known = len(errand.links)
        for number in dict.fromkeys([*followers, *range(len(self.stores))]):
            store, planned = self.stores[number], self.planned[number]
            progress.stage(f"Erasing and purging store {number + 1} of {len(self.stores)}")
            if planned.work is None:
                done[number] = planned
            elif planned.gives_links and any(done[at].left for at in followers if at != number and at in done):
                done[number] = Survey(
                    planned.kind, left=["It says whose other records are, so it waits until they are erased."]
                )
            else:
                done[number] = _attempt(partial(store.erase, errand, planned), planned.kind)
        for number in followers if len(errand.links) > known else ():  # records came after the plan
            unplanned = replace(self.planned[number], work=None)
            done[number].absorb(_attempt(partial(self.stores[number].erase, errand, unplanned)))
        for number, earlier in enumerate(self.done):  # this is a sweep after the probes
            done[number].absorb(earlier)
        self.done = [done[number] for number in range(len(self.stores))]

    def surveys(self) -> list[tuple[Store, Survey]]:
        return list(zip(self.stores, self.done or self.planned, strict=True))

    def treated(self) -> list[Treated]:
        """The last part of a path tells a reviewer which store it was. The rest may name people."""
        return [
            Treated(
                store=self.errand.search.mask(Path(store.label).name),
                kind=survey.kind,
                records=survey.records,
                counts={kind: count for kind, count in survey.counts.items() if count},
                unfinished=len(survey.left),
            )
            for store, survey in self.surveys()
            if survey.records or survey.kind != "files" or survey.left
        ]

    def sightings(self) -> list[Sighting]:
        """What an erasure would take now. It leaves the plan as it is."""
        errand = replace(self.errand, is_first_scan=False)
        surveys = (_attempt(partial(store.survey, errand)) for store in self.stores)
        return [each for survey in surveys for each in survey.sightings if each.kind not in FOR_REVIEW]

    def _list_items(self, surveys: Sequence[Survey], in_sight: Sequence[set[str]]) -> None:
        def copy(store: str, where: str, why: str, anchor: Anchor) -> OpenItem:
            return OpenItem(key=digest(store, why), kind="copy", store=store, where=where, why=why, anchor=anchor)

        names = [str(path.resolve()) if (path := Path(each.label)).exists() else each.label for each in self.stores]
        items = [
            copy(name, store.label, line, Anchor() if line in seen else _OUT_OF_SIGHT)
            for name, store, survey, seen in zip(names, self.stores, surveys, in_sight, strict=True)
            for line in survey.unchecked
        ]
        items += [copy(self.name, self.name, line, Anchor()) for line in self.doubts]
        items += [item for item in self.errand.known if item.anchor.link == _OUT_OF_SIGHT.link and item.store in names]
        self.open_items = items
        self.read_whole = {name for name, survey in zip(names, surveys, strict=True) if not survey.left}
        self.read_whole |= {self.name} if self.stores else set()

    def _survey(self, number: int, errand: Errand) -> Survey:
        progress.stage(
            f"Scanning {'the instructions' if self.name == 'prompts' else f'store {number + 1} of {len(self.stores)}'}"
        )
        return _attempt(partial(self.stores[number].survey, errand))

    def _check_mem0_is_whole(self, surveys: Sequence[Survey]) -> None:
        histories = [survey for survey in surveys if _HISTORY in survey.kind]
        memories = [survey for survey in surveys if survey.mem0_memories]
        if memories and not histories:
            memories[0].unchecked.append(
                "mem0 also keeps a history database, by default ~/.mem0/history.db. Give it too."
            )
        if histories and not memories and not any(survey.could_hold_vectors for survey in surveys):
            histories[0].unchecked.append(
                "mem0 keeps the memories in a vector store, by default /tmp/qdrant. Give it too."
            )
            return
        for history in histories if self.errand.search.owners else ():
            if lost := history.mem0_histories.difference(*(survey.mem0_memories for survey in memories)):
                said = f"History holds the text of {len(lost):,} memories that are in none of the stores given."
                if self.errand.orphans == "keep":
                    history.limits.append(said)
                else:  # they are never erased unseen, since their store may only have been left out
                    history.unchecked.append(
                        f"{said} Give their vector store, which says whose they are, or --orphans keep."
                    )


def treated_by(channels: Sequence[object]) -> tuple[Treated, ...]:
    return tuple(store for each in channels for store in getattr(each, "treated", list)())


def _attempt(step: Callable[[], Survey], kind: str = "unread") -> Survey:
    """One store's fault does not stop the others."""
    try:
        return step()
    except UnreadableError as error:
        return Survey(kind, left=[f"It {error}."])
    except OSError as error:
        return Survey(kind, left=[f"It cannot be read or written: {error.strerror or error}."])
