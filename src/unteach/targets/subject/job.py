"""The job on subjects: it erases them from the stores, the instructions and the tools' data, and scans again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from unteach.agent.description import Agent
from unteach.auditing.attacks import descriptions
from unteach.auditing.verdict import Assessment
from unteach.channels.memory.channel import AllStoresScan, StoresChannel
from unteach.channels.memory.describing import ScanDescriber
from unteach.channels.memory.store_scan import Hit, ScanContext, StoreScan
from unteach.channels.memory.stores.backend import name_of
from unteach.channels.memory.stores.detect import (
    named_after_a_subject,
    open_instructions,
    open_stores,
    sent_to_embedders,
)
from unteach.channels.protocol import Channel, ChannelScan, Plan, ReadOnlyChannel, Scan, only, unasked_model
from unteach.channels.tools import ToolsChannel
from unteach.core.errors import BadInputError
from unteach.core.facts import Fact
from unteach.core.plural import counted
from unteach.core.record import Record
from unteach.core.target import Subject
from unteach.core.work import WorkFolder
from unteach.ledger.requests import Request, note_ownership
from unteach.match.words import ORDINARY
from unteach.pipeline import main_job
from unteach.pipeline.main_job import RECORD_STEP, Job, ProbingJob, Scans, StageResults
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.pipeline.saved_runs import SavedRun, save_run
from unteach.report.draft import Command, ReportDraft
from unteach.report.result import Report, some
from unteach.report.withholding import clean_saved_reports
from unteach.targets.subject.facts import holding_a_fact, requests_for
from unteach.targets.subject.open_items import OpenItemLedger, listings_of, source_of
from unteach.targets.subject.tool_data import ToolDataChannel
from unteach.targets.subject.tool_lookup import ToolLookUp
from unteach.targets.tool.attacks import TOOL_ATTACKS
from unteach.values.search import SubjectSearch

_NEVER_CHECKED = (
    "Backups, snapshots and other copies of the stores. After a restore, run `unteach requests replay`.",
    "The logs and caches of model providers, and what running programs hold in memory.",
    "Disk blocks that the file system has freed but not overwritten.",
    "Text about a subject that neither names them nor is linked to them, and text that is encoded (base64) "
    "or translated.",
)
_NO_USER_ID = (
    "No user id was given for {}, who is named in records that have an owner. If they own records too, give "
    "--user-id: otherwise their records that do not name them will stay."
)


class SubjectChannels(NamedTuple):
    """The channels other than the weights, and the ledger's open items that their scans read and add to."""

    memory: StoresChannel
    instructions: StoresChannel
    tools: ToolDataChannel
    items: OpenItemLedger


def subject_heading(subjects: Sequence[Subject], command: Command, options: AuditOptions) -> ReportDraft:
    return ReportDraft(command, subjects=len(subjects), revealed=[each.name for each in subjects if options.reveal])


@dataclass(frozen=True, kw_only=True)
class SubjectJob(Job):
    """A job on subjects that does not ask the model. `ProbedSubjectJob` adds the model."""

    targets: Sequence[Subject]
    places: SubjectChannels
    why_no_model: str = ""
    facts: Sequence[Fact] = ()
    """From --data. They are looked for in the places that are left for review."""
    notes: Sequence[str] = ()

    @classmethod
    def open(
        cls,
        subjects: Sequence[Subject],
        agent: Agent,
        command: Command,
        options: AuditOptions,
        changes: ForgetOptions,
        erasing: Collection[str] = (),
        **rest: Any,
    ) -> Self:
        """Opens the agent's stores. `erasing` has the ids of the open items that a review erases."""
        if not (agent.stores or agent.instructions or agent.model or agent.tools):
            raise BadInputError("The agent has no memory, instructions, model or tools. Give --memory or --agent.")
        search, home = SubjectSearch(subjects), options.home
        items = OpenItemLedger(subjects, options, source=source_of(agent, changes.orphans), erasing=erasing)
        context = ScanContext(
            search, orphans=changes.orphans, reveal=options.reveal, known=items.known, identities=items.identities
        )
        opened, describer = (
            [(each, open_stores(each, home)) for each in agent.stores],
            ScanDescriber(search, options.reveal),
        )
        stores = list({name_of(store): store for _, each in opened for store in each}.values())
        unchecked = [line for each in opened for line in named_after_a_subject(*each, search)]
        warnings = list(map(describer.shown, sent_to_embedders(agent)))
        memory = StoresChannel("memory", stores, context, describer, warnings, unchecked, items.record)
        instructions = StoresChannel("prompts", open_instructions(agent), context, describer, (), (), items.record)
        guarding: Channel = ToolsChannel(lambda _: Scan(), home)
        if command == "replay":
            guarding = ReadOnlyChannel(
                "tools", lambda _: Scan(), "`unteach requests replay` does not change the agent file."
            )
        is_probed = issubclass(cls, ProbingJob) and options.effort.access != "questions"
        tools = ToolDataChannel(guarding, ToolLookUp(search, is_probed, may_call=command == "audit"))
        heading, places = (
            subject_heading(subjects, command, options),
            SubjectChannels(memory, instructions, tools, items),
        )
        return cls(
            heading=heading, targets=subjects, agent=agent, options=options, changes=changes, places=places, **rest
        )

    def erase(self) -> Report:
        """Finishes any write that an earlier run left half done, then runs the main job."""
        if not self.changes.dry_run:
            self.places.memory.recover()
            self.places.instructions.recover()
        return main_job.forget(self)

    def channels(self) -> Sequence[Channel]:
        """Memory goes first and the weights last: seconds against hours, and neither is then refilled by the other."""
        memory, instructions, tools, _ = self.places
        return [*only(self.changes.channels, [memory, instructions, tools]), self._weights()]

    def scan(self, agent: Agent) -> Scans:
        """The stores go first, since they show under which other identifiers to look in the instructions."""
        memory = self.places.memory.scan(agent)
        instructions = self.places.instructions.scan(agent, memory.listing.identities)
        tools, weights = self.places.tools.scan(agent), self._weights().scan(agent)
        return {"memory": memory, "prompts": instructions, "tools": tools, "weights": weights}

    def plan(self, of_channels: Plan, scans: Scans) -> Plan:
        warnings, owners = list(of_channels.warnings), self._owners(scans)
        if unmatched := self._with_user_ids - owners - self.places.items.owning:
            warnings.append(f"No record is owned by the user id of {self._who(unmatched)}. Check it for typing errors.")
        if anonymous := self._without_user_ids(scans):
            warnings.append(_NO_USER_ID.format(self._who(anonymous)))
        warnings += self._near_ids(scans, owners)
        if hits_of({"prompts": scans["prompts"]}):
            warnings.append(
                "The agent's instructions lose each sentence that is about a subject, with any rule in that "
                "sentence. Check that no needed rule is lost."
            )
        everyday = {number for number, term in self._search.matcher.terms if term.text.lower() in ORDINARY}
        if everyday := everyday - self._with_user_ids:
            warnings.append(
                f"A name of {self._who(everyday)} is also an everyday word, so unrelated records may match. Check the "
                "findings with --reveal."
            )
        steps = [RECORD_STEP] if self.heading.command == "forget" else []
        if running := [each for each in self.agent.tools if each.read_only and not each.schema_file]:
            names = ", ".join(name for each in running for name in each.read_only)
            sources = " and ".join(each.describe() for each in running)
            steps.append(f"To look the subject up, execute only {names}. That sends the subject's name to {sources}.")
        elif self.agent.tools:
            steps.append("Execute no tool of the agent; simulate all calls.")
        steps += of_channels.steps
        if self.places.memory.stores or self.places.instructions.stores or not isinstance(self, ProbingJob):
            steps.append("Scan the stores again for the subject, including the raw bytes of their files.")
        items = self.places.items.shown(*listings_of(scans))
        return of_channels.model_copy(update={"steps": tuple(steps), "warnings": tuple(warnings), "open_items": items})

    def prepare(self, work: WorkFolder, requests: Sequence[Request], scans: Scans) -> Self:
        memory, instructions, tools, items = self.places
        items.record(*listings_of(scans))
        if owning := {requests[n].id for n in self._owners(scans) | items.owning if not requests[n].owns_records}:
            note_ownership(self.options.home, sorted(owning))
        context = replace(instructions.context, identities=listings_of(scans)[0].identities)
        places = SubjectChannels(
            memory.confirming(scans["memory"]),
            replace(instructions, context=context).confirming(scans["prompts"]),
            replace(tools, look_up=replace(tools.look_up, may_call=True)),
            items,
        )
        notes = clean_saved_reports(self.options.home, self._search, descriptions(TOOL_ATTACKS))
        return replace(self, work=work, places=places, notes=notes)

    def conclude(self, run: StageResults[Any]) -> ReportDraft:
        draft = self._on_the_stores(run, run.rescan)
        draft = draft.assessed(assess_stores(run.rescan, self._gaps(run, self.facts)))
        return replace(self._with_open_items(draft, run), after_saving=self._save_run)

    def _weights(self) -> Channel:
        return unasked_model(
            f"{self.why_no_model} For a verdict on memory alone, name the stores with --memory.".strip()
        )

    def _on_the_stores(self, run: StageResults[Any], rescan: Scan) -> ReportDraft:
        """What was done and what was not checked, with no assessment yet."""
        outcomes = [pair for each in run.rescans.values() if isinstance(each, AllStoresScan) for pair in each.outcomes]
        notes, skipped = [], []
        if spared := sum(each.counts["namesake"] for _, each in outcomes):
            matches = counted(spared, "match", "matches")
            notes.append(f"Kept in other users' records, but possibly about the subject: {matches} of the name.")
        if unowned := self._never_owning(run.scans):
            notes.append(
                f"No record was owned by the user id of {self._who(unowned)}. If the id is mistyped, their records "
                "are still there."
            )
        if self.heading.command == "replay" and any(finding.channel == "tools" for finding in rescan.findings):
            notes.append("This agent's tools are not behind the guard. Give --agent the file that `forget` wrote.")
        if any(store.skip for store, _ in outcomes):
            skipped.append("The parts of the stores that `skip` in the agent file leaves out.")
        if self.agent.tools:
            skipped.append("The data behind the agent's tools, beyond what the read-only tools return.")
        skipped += dict.fromkeys(self._search.mask(limit) for _, each in outcomes for limit in each.limits)
        if anonymous := self._without_user_ids(run.scans):
            skipped.append(f"Records that {self._who(anonymous)} may own: no user id was given.")
        if review := sum(each.counts["possible"] for each in store_scans(run.scans)):
            skipped.append(
                f"{counted(review, 'place')} with only a part of the subject's name, not erased but left for review."
            )
        return replace(
            self.heading,
            plan=Plan(review=rescan.review),
            findings=rescan.findings,
            unfinished=rescan.unreadable,
            stores=run.stores,
            notes=(*notes, *self.notes, *rescan.notes),
            not_checked=(*skipped, *_NEVER_CHECKED),
        )

    def _gaps(self, run: StageResults[Any], facts: Sequence[Fact]) -> list[str]:
        """Why a scan that finds nothing may still have missed the subjects."""
        gaps = []
        namesakes = {number for each in store_scans(run.scans) for number in each.subjects("namesake")}
        if mistyped := self._never_owning(run.scans) & namesakes:
            gaps.append(
                f"No record was ever owned by the user id of {self._who(mistyped)}, so the id may be mistyped. "
                "Records that match the name were not erased, since other users own them. Check --user-id."
            )
        gaps += self._near_ids(run.scans, self._owners(run.scans) | self.places.items.owning)
        if left := holding_a_fact(hits_of(run.scans), facts, self._search):
            first = self.places.memory.describer.shown(left[0].where)
            gaps.append(
                f"A known fact about the subject appears in {counted(len(left), 'place')} left for review (the first: "
                f"{first}). Delete what is about the subject, or add an --alias."
            )
        return gaps

    def _with_open_items(self, draft: ReportDraft, run: StageResults[Any]) -> ReportDraft:
        listings = listings_of(run.rescans)
        if run.plan:
            self.places.items.record(*listings, closing=True)
        hidden = [line for each in run.rescans.values() if isinstance(each, ChannelScan) for line in each.hidden]
        draft = replace(draft.assessed(Assessment(remarks=hidden)), hidden=(*draft.hidden, *hidden))
        return self.places.items.added_to(draft, *listings)

    def _save_run(self, report: Report, log: Record | None = None) -> None:
        if path := self.options.save_run:
            own, earlier = requests_for(self.targets, self.agent, self.options.home)
            save_run(path, SavedRun(report=report, hearing=log), [*own, *earlier])

    def _near_ids(self, scans: Scans, owners: set[int]) -> list[str]:
        if near := {number for each in store_scans(scans) for number in each.nearly_owning} - owners:
            return [
                f"A stored owner or thread id differs from the user id of {self._who(near)} only in letter case, "
                "punctuation or zeros. If that id is theirs too, add it with --user-id."
            ]
        return []

    def _owners(self, scans: Scans) -> set[int]:
        return {number for each in store_scans(scans) for number in each.subjects("owned")}

    def _never_owning(self, scans: Scans) -> set[int]:
        """The subjects whose user ids no run has found on a record."""
        items = self.places.items
        return (self._with_user_ids & items.on_record) - self._owners(scans) - items.owning

    def _without_user_ids(self, scans: Scans) -> set[int]:
        """The subjects who have no user id, and are named in records that have an owner."""
        return {number for each in store_scans(scans) for number in each.under_an_owner} - self._with_user_ids

    @property
    def _with_user_ids(self) -> set[int]:
        return {number for number, subject in enumerate(self.targets) if subject.user_ids}

    @property
    def _search(self) -> SubjectSearch:
        return self.places.memory.context.search

    def _who(self, numbers: set[int]) -> str:
        if len(self.targets) == 1:
            return "the subject"
        return f"{'subjects' if len(numbers) > 1 else 'subject'} {some([str(n + 1) for n in sorted(numbers)], 10)}"


def store_scans(scans: Scans) -> list[StoreScan]:
    return [each for scan in scans.values() if isinstance(scan, AllStoresScan) for each in scan.erasure.scans]


def hits_of(scans: Scans) -> list[Hit]:
    return [hit for each in store_scans(scans) for hit in each.hits]


def assess_stores(rescan: Scan, gaps: Sequence[str]) -> Assessment:
    """Memory needs no probes, since what it holds can be read."""
    unsure = [*rescan.unreadable, *rescan.unchecked, *gaps]
    if rescan.findings:
        found = f"The scan found the subject in {counted(len(rescan.findings), 'place')}."
        return Assessment(leaks=[found], inconclusive=unsure)
    if unsure:
        return Assessment(
            inconclusive=[
                "The scan found nothing about the subject, but it could not check everything. The other reasons say "
                "what was missed.",
                *unsure,
            ]
        )
    return Assessment(passed=["The last scan of the stores finds nothing about the subject."])
