"""Forgetting and auditing subjects: what the main job needs to know about this kind of target."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from unteach.agent.description import Agent
from unteach.auditing.eval_run import EvalRun
from unteach.auditing.verdict import judge_rescan
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import Describer
from unteach.channels.memory.store_scan import Kind, ScanContext, StoreScan, name_of
from unteach.channels.memory.stores.detect import (
    named_after_a_subject,
    open_instructions,
    open_stores,
    sent_to_embedders,
)
from unteach.channels.protocol import Channel, Plan, ReadOnlyChannel, Scan, only, unasked_model
from unteach.channels.tools import LookUp, ToolsChannel
from unteach.core.errors import BadInputError
from unteach.core.facts import Fact
from unteach.core.plural import counted
from unteach.core.target import ChannelName, Subject
from unteach.core.work import Work
from unteach.ledger.requests import Request, note_ownership
from unteach.match.words import ORDINARY
from unteach.pipeline.open_items import RunItems
from unteach.pipeline.reopening import source_of
from unteach.report.result import Report
from unteach.report.withholding import clean_saved_reports, subjects_in_force, with_names_masked
from unteach.targets.subject.tool_data import ToolData
from unteach.targets.subject.unnamed import holding_a_fact
from unteach.values.search import Search

if TYPE_CHECKING:
    from unteach.targets.subject.model import ModelSide

_NEVER_CHECKED = (
    "Backups, snapshots and other copies of the stores. After a restore, run `unteach requests replay`.",
    "The logs and caches of model providers, and what running programs hold in memory.",
    "Disk blocks that the file system has freed but not overwritten.",
    "Text about a subject that neither names them nor is linked to them, and text that is encoded (base64) "
    "or translated.",
)
_NO_USER_ID = (
    "No user id was given for {}, who is named in records that have an owner. If they are such an owner, give "
    "--user-id: what they own without their name stays otherwise."
)
_ALONE = "To judge memory alone, name the stores with --memory."


class SubjectJob:
    seen = EvalRun

    def __init__(
        self,
        subjects: Sequence[Subject],
        agent: Agent,
        home: Path,
        command: Literal["forget", "audit", "replay", "review"],
        *,
        reveal: bool,
        orphans: Literal["erase", "keep"] | None = None,
        model: "ModelSide | None" = None,
        why_no_model: str = "",
        chosen: Collection[ChannelName] = (),
        facts: Sequence[Fact] = (),
        erasing: Collection[str] = (),
    ) -> None:
        if not (agent.stores or agent.instructions or agent.model or agent.tools):
            raise BadInputError("The agent has no memory, instructions, model or tools. Give --memory or --agent.")
        if orphans not in (None, "erase", "keep"):
            raise BadInputError("--orphans must be erase or keep.")
        self.targets, self._home, self._command, self._reveal = subjects, home, command, reveal
        self._model, self._advice = model, f"{why_no_model} {_ALONE}".strip()
        self._search, self._facts = Search(subjects), facts
        self.items = items = RunItems(subjects, home, reveal=reveal, source=source_of(agent, orphans), erasing=erasing)
        self._agent, self._chosen, self._on_our_reports = agent, chosen, list[str]()
        self._look_up = LookUp(
            self._search, is_probed=bool(model and model.effort.access != "questions"), may_call=command == "audit"
        )
        self._describer = Describer(self._search, reveal)
        errand = ScanContext(
            self._search, orphans=orphans, reveal=reveal, known=items.known, identities=items.identities
        )
        opened = [(memory, open_stores(memory, home)) for memory in agent.stores]
        stores = {name_of(store): store for _, each in opened for store in each}
        doubts = [doubt for each in opened for doubt in named_after_a_subject(*each, self._search)]
        sent = sent_to_embedders(agent)
        warnings = list(map(self._describer.shown, sent))
        memory = StoresChannel("memory", list(stores.values()), errand, self._describer, warnings, doubts)
        prompts = StoresChannel("prompts", open_instructions(agent), errand, self._describer, learns_from=memory)
        self._treated = [memory, prompts]
        for channel in self._treated:
            channel.before_change = items.save
        replayed = ReadOnlyChannel("tools", self._look_up, "A replay changes no agent file.")
        self._tools = ToolData(replayed if command == "replay" else ToolsChannel(self._look_up, home), self._look_up)
        items.channels = [*self._treated, self._tools]

    def recover(self) -> None:
        for channel in self._treated:
            channel.recover()

    def inputs(self) -> object:
        """Only training is resumed. The stores themselves say what is left to do there."""
        return self._model and self._model.inputs()

    def channels(self) -> Sequence[Channel]:
        """Memory goes first and the weights last: seconds against hours, and neither is then refilled by the other."""
        weights = self._model.channel() if self._model else unasked_model(self._advice)
        channels = [*only(self._chosen, [*self._treated, self._tools]), weights]
        return self._model.with_prompts(channels) if self._model else channels

    def plan(self, of_channels: Plan) -> Plan:
        warnings = list(of_channels.warnings)
        if unmatched := self._with_user_ids() - self._seen("owned") - self.items.owning:
            warnings.append(
                f"No record is owned by the user id of {self._counted(unmatched)}. Check it for typing errors."
            )
        if anonymous := self._in_any(lambda survey: survey.under_an_owner) - self._with_user_ids():
            warnings.append(_NO_USER_ID.format(self._counted(anonymous)))
        warnings += self._doubts_of_ownership(self._seen("owned"))
        if any(survey.sightings for survey in self._treated[1].planned):
            warnings.append("The instructions lose each sentence that is about a subject, with any rule in it.")
        everyday = {number for number, term in self._search.matcher.terms if term.text.lower() in ORDINARY}
        if everyday := everyday - self._with_user_ids():
            warnings.append(
                f"A name of {self._counted(everyday)} is also an everyday word. Check the findings with --reveal."
            )
        first, last = self._model.plan() if self._model else (Plan(), Plan())
        again = (
            ["Scan again, the files' bytes too."]
            if any(channel.stores for channel in self._treated) or not self._model
            else []
        )
        running = [each for each in self._agent.tools if each.read_only and not each.schema_file]
        names, places = (name for each in running for name in each.read_only), (each.describe() for each in running)
        sent = (
            f"To look the subject up, execute only {', '.join(names)}, so {' and '.join(places)} will be sent the name."
        )
        executing = [sent if running else "Execute no tool; simulate all calls."] if self._agent.tools else []
        steps = ("Record the request in the ledger.", *first.steps, *executing, *of_channels.steps, *again, *last.steps)
        warnings += first.warnings
        steps = steps if self._command == "forget" else steps[1:]
        planned = {"steps": steps, "warnings": tuple(warnings), "open_items": self.items.shown()}
        return of_channels.model_copy(update=planned)

    def prepare(self, work: Work, requests: Sequence[Request]) -> Work:
        self._look_up.may_call = True
        self.items.begin()
        if owning := {requests[n].id for n in self._seen("owned") | self.items.owning if not requests[n].owns_records}:
            note_ownership(self._home, sorted(owning))
        self._on_our_reports = clean_saved_reports(self._home, self._search)
        sightings = [each for survey in self._planned for each in survey.sightings]
        return self._model.prepare(work, requests, sightings) if self._model else work

    def probe(self, agent: Agent, title: str, *, is_final: bool) -> EvalRun | None:
        """Without a model, the rescan decides."""
        return self._model.probe(agent, title, is_final=is_final) if self._model else None

    def refilled(self, after: EvalRun) -> bool:
        return bool(after.writes)

    def blank_report(self) -> Report:
        names = [subject.name for subject in self.targets] if self._reveal else []
        return Report(command=self._command, subjects=len(self.targets), revealed=tuple(names))

    def judged(self, before: EvalRun | None, after: EvalRun | None, rescan: Scan) -> Report:
        report, hidden = self._judged_without_items(before, after, rescan), tuple(self._tools.hidden)
        return self.items.judged(report.model_copy(update={"hidden": hidden, "reasons": (*report.reasons, *hidden)}))

    def _judged_without_items(self, before: EvalRun | None, after: EvalRun | None, rescan: Scan) -> Report:
        if self._model and (stored := self._model.still_stored(before, after)):
            named = {finding.where.rpartition(": ")[2] for finding in rescan.findings}
            rescan = rescan.model_copy(
                update={"findings": (*rescan.findings, *(f for f in stored if f.where not in named))}
            )
        owning = self._seen("owned") | self.items.owning
        unowned, doubts = (self._with_user_ids() & self.items.on_record) - owning, []
        if mistyped := unowned & self._seen("namesake"):
            doubts.append(
                f"No record was ever owned by the user id of {self._counted(mistyped)}, yet matches were left alone."
            )
        doubts += [*self._doubts_of_ownership(owning), *self._facts_left()]
        surveys = [pair for channel in self._treated for pair in channel.surveys()]
        changed = (channel for channel in self._treated if channel.done or self._command == "audit")
        stores = [store for channel in changed for store in channel.treated()]
        spared = sum(survey.counts["namesake"] for _, survey in surveys)
        notes = (
            [f"Left alone under other owners, and perhaps about the subject: {counted(spared, 'match', 'matches')}."]
            if spared
            else []
        )
        if unowned:
            notes.append(
                f"No record was owned by the user id of {self._counted(unowned)}. If it is mistyped, "
                "theirs are still there."
            )
        limits = dict.fromkeys(self._search.mask(limit) for _, survey in surveys for limit in survey.limits)
        skipped = ["The parts that the agent file skips."] if any(store.skip for store, _ in surveys) else []
        skipped += ["The data behind the tools, beyond what the read-only ones return."] if self._agent.tools else []
        skipped += limits
        if anonymous := self._in_any(lambda survey: survey.under_an_owner) - self._with_user_ids():
            skipped.append(f"What {self._counted(anonymous)} may own: no user id was given.")
        if review := sum(survey.counts["possible"] for survey in self._planned):
            skipped.append(f"{counted(review, 'place')} with a part of a name, left for review.")
        if self._command == "replay" and any(finding.channel == "tools" for finding in rescan.findings):
            notes.append("This agent's tools are not behind the guard. Give --agent the file that `forget` wrote.")
        found = {
            "findings": rescan.findings,
            "unfinished": rescan.unreadable,
            "stores": tuple(stores),
            "notes": (*notes, *self._on_our_reports, *rescan.notes),
            "not_checked": (*skipped, *_NEVER_CHECKED),
            "plan": Plan(review=rescan.review),
        }
        report = self.blank_report().model_copy(update=found)
        if self._model and after:
            report = self._model.judged(report, before, after, rescan, doubts)
            # The traces hold every kept prompt, and this report is not shredded with the other requests.
            return (
                with_names_masked(report, subjects_in_force(self._home, but=self.targets)) if self._reveal else report
            )
        if self._model and not rescan.unchecked:
            doubts.append("The agent's model was not checked.")
        return report.model_copy(update=dict(judge_rescan(rescan, doubts)))

    def deliver(self, changed: Agent) -> None:
        """The stores were changed in place."""
        if self._model:
            self._model.deliver(changed)

    def _doubts_of_ownership(self, owning: set[int]) -> list[str]:
        doubts = []
        if near := self._in_any(lambda survey: survey.nearly_owning) - owning:
            doubts.append(
                f"The id of an owner or a thread differs from that of {self._counted(near)} only in "
                "letter case, punctuation or zeros."
            )
        return doubts

    def _facts_left(self) -> list[str]:
        sightings = (each for survey in self._planned for each in survey.sightings)
        if not (left := holding_a_fact(sightings, self._model.facts if self._model else self._facts, self._search)):
            return []
        return [
            f"A known fact stands in {counted(len(left), 'place')} left for review (the first: "
            f"{self._describer.shown(left[0].where)}). Delete what is about the subject, or add an --alias."
        ]

    @property
    def _planned(self) -> list[StoreScan]:
        return [survey for channel in self._treated for survey in channel.planned]

    def _in_any(self, subjects: Callable[[StoreScan], Iterable[int]]) -> set[int]:
        return {number for survey in self._planned for number in subjects(survey)}

    def _seen(self, kind: Kind) -> set[int]:
        return self._in_any(lambda survey: survey.subjects(kind))

    def _with_user_ids(self) -> set[int]:
        return {number for number, subject in enumerate(self.targets) if subject.user_ids}

    def _counted(self, numbers: set[int]) -> str:
        if len(self.targets) == 1:
            return "the subject"
        listed = ", ".join(str(number + 1) for number in sorted(numbers)[:10])
        return f"subject{'s' * (len(numbers) > 1)} {listed}" + (
            f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
        )
