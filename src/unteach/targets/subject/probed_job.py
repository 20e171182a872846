"""The job on subjects when the model takes part: it is probed before and after, and trained if it is local."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE
from unteach.agent.sources import open_agents_model, open_toolbox
from unteach.channels.memory.store_scan import Hit
from unteach.channels.prompts.channel import PromptRequest
from unteach.channels.protocol import Channel, Plan, ReadOnlyChannel, Scan
from unteach.core import progress
from unteach.core.errors import UnteachError
from unteach.core.facts import Fact
from unteach.core.plural import counted
from unteach.core.work import WorkFolder
from unteach.data.writer import with_paraphrases
from unteach.ledger.keys import destroy_probes, sealed_work
from unteach.ledger.requests import Request
from unteach.models.opening import BudgetedModel, CallBudget, open_model
from unteach.models.protocol import Model, describe, identity
from unteach.pipeline.main_job import ProbingJob, Scans, StageResults
from unteach.pipeline.models import model_of, what_probing_sends
from unteach.pipeline.prompting import with_prompt_search
from unteach.report.draft import ReportDraft
from unteach.report.result import Report
from unteach.report.withholding import subjects_in_force, without_subjects
from unteach.score.rates import ABOUT_SUBJECTS
from unteach.targets.subject.attacks import chosen_attacks
from unteach.targets.subject.audit.eval_run import EvalRun
from unteach.targets.subject.audit.log import AuditLog, AuditLogScorer
from unteach.targets.subject.audit.plan import out_of_scope
from unteach.targets.subject.audit.prompt_trial import subject_prompt_request
from unteach.targets.subject.audit.runner import probe_agent, still_stored
from unteach.targets.subject.facts import SubjectFacts
from unteach.targets.subject.gathering import ask_model, ask_tools, gather, said_to_anyone
from unteach.targets.subject.job import SubjectJob, assess_stores, hits_of
from unteach.targets.subject.knowledge import KnownFacts
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.user_data import SuppliedData

Answer = TypeVar("Answer")

_NAMESAKE = (
    "The model says things about the subject that it also says about a namesake. Those facts may be someone else's, "
    "so they were not unlearned. If they are the subject's, give them with --data."
)


class TrainingSetup(NamedTuple):
    """How the model is to be trained."""

    channel: Callable[[QuestionSplits, SuppliedData, Sequence[str]], Channel]
    """Builds the weights channel from the questions, what the user gave and the requests' ids."""
    out: Path
    settings: dict[str, Any]


@dataclass
class _CircuitBreaker:
    """Stops asking a model after its first failure. An erasure does not wait for a model that it will not change."""

    error: str = ""

    def call(self, ask: Callable[[], Answer]) -> Answer | None:
        try:
            return None if self.error else ask()
        except UnteachError as error:
            self.error = f"The agent's model was not checked. {error}"
            return None


@dataclass(frozen=True, kw_only=True)
class ProbedSubjectJob(SubjectJob, ProbingJob[EvalRun]):
    """A job on subjects that also asks the model about them."""

    knowledge: KnownFacts
    budget: CallBudget
    trainer: TrainingSetup | None = None
    why_untrained: str = ""
    """Set for a `forget` that asks the model and does not train it."""
    prompt_writer: Model | None = None
    agents: int = 2
    """How many agents share --max-calls: the one before the change, if any, and the one after."""
    paraphrased: tuple[Fact, ...] | None = None
    breaker: _CircuitBreaker = field(default_factory=_CircuitBreaker)
    evidence_type = EvalRun

    @cached_property
    def questions(self) -> QuestionSplits:
        known, material = self.knowledge, self.knowledge.material()
        if self.paraphrased is not None:
            material = material.model_copy(update={"forget": self.paraphrased})
        return QuestionSplits(known.search, material, self.knowledge.instructions, known.tools, self.options.seed)

    def inputs(self) -> object:
        """Only the probing and the training are resumed. The stores themselves show what is left to erase."""
        models = [identity(model) for model in (self.agent.model, self.agent.writer, self.agent.judge)]
        earlier = [request.id for request, _ in self.knowledge.earlier]
        agent = self.agent.model_copy(update={"memory": ()})  # repairing a store must not cost the training
        audit = self.options.testing, self.options.effort, self.options.seed
        given = self.knowledge.given.material, self.knowledge.given.rest
        return agent, models, given, earlier, audit, self.trainer and self.trainer[1:]

    def channels(self) -> Sequence[Channel]:
        if not self.prompt_writer or self.breaker.error:
            return super().channels()

        def requests() -> list[PromptRequest]:
            return [subject_prompt_request(n, self.questions, self.options) for n in range(len(self.targets))]

        return with_prompt_search(super().channels(), requests, self.prompt_writer, self.options, self.changes)

    def plan(self, of_channels: Plan, scans: Scans) -> Plan:
        plan, known, model = super().plan(of_channels, scans), self.knowledge, model_of(self.agent)
        first, last = [], []
        warnings = [*plan.warnings, *known.given.warnings, *what_probing_sends(self.agent, "the names and the facts")]
        if not all(known.own):
            first.append(
                "Gather the facts to forget about the subject: from the records listed, the read-only tools and "
                "the model."
            )
        if self.agent.writer and self.trainer:
            first.append(
                f"Have {describe(self.agent.writer)} reword the questions about the subject. That model is sent "
                "the questions, names included."
            )
        first.append(
            f"Audit {describe(model)} before and after the change, with reworded questions that are kept out of "
            f"training, and under {counted(len(chosen_attacks(self.options.effort)), 'attack')}."
        )
        if self._may_erase and self.agent.memory and not model.is_local:
            first.append(
                "If the agent stores its replies to the audit's questions, erase those that hold facts about the "
                "subject."
            )
        if known.earlier:
            first.append(
                f"Check again the {counted(len(known.earlier), 'earlier request')} that this model forgot, in "
                "case those subjects have come back."
            )
        if self.why_untrained:
            warnings.append(f"The weights are not changed. {self.why_untrained}")
        if known.replaces_kept_facts(self.options.home):
            warnings.append("--data replaces the facts that were given for this request before.")
        if self.trainer and not (known.given.material.retain or known.given.material.retained):
            warnings.append("Without --retain or --training-set, nothing tests what the model knew about other people.")
        if self.trainer:
            last.append(f"Save the new, merged model and its agent file in {self.trainer.out}.")
        if self.changes.keep_probes:
            last.append(
                "Keep the probes (test questions about the subject), encrypted, until `unteach requests shred` "
                "destroys them."
            )
        else:
            last.append(
                "Destroy the probes (test questions about the subject) and their encryption key, unless they "
                "were gathered from the agent and a second attempt needs them."
            )
        recording, *rest = plan.steps
        return plan.model_copy(update={"steps": (recording, *first, *rest, *last), "warnings": tuple(warnings)})

    def prepare(self, work: WorkFolder, requests: Sequence[Request], scans: Scans) -> Self:
        """Each subject's facts are stored before anything is erased, so that a run that is cut short still has them."""
        job, known, own = super().prepare(work, requests, scans), self.knowledge, []
        work = sealed_work(work, [each.id for each in requests] + [each.id for each, facts in known.earlier if facts])
        for number, request in enumerate(requests):
            facts = known.own[number] or self._gathered(number, hits_of(scans))
            own.append(facts.model_copy(update={"is_kept": facts.is_kept or self.changes.keep_probes}))
            own[-1].save(self.options.home, request.id)
        known, paraphrased = replace(known, requests=requests, own=own), None
        if self.trainer and (writer := self.agent.writer):
            material, seed = known.material(), self.options.seed

            def reworded() -> list[Fact]:
                progress.stage("Rewording the questions")
                return with_paraphrases(open_model(writer), material.forget, known.search, material.probes, seed)

            paraphrased = tuple(work.once("paraphrases", list[Fact], reworded))
        return replace(job, work=work, knowledge=known, paraphrased=paraphrased)

    def probe(self, agent: Agent, *, is_final: bool) -> EvalRun | None:
        cap, budget = self.options.effort.max_calls, self.budget.part(1 if is_final else self.agents)
        run = partial(
            probe_agent, agent, self.questions, self.options, budget, planned_calls=cap and cap // self.agents
        )
        return self._ask(lambda: run(judge=self.agent.audit_judge, is_final=is_final, may_erase=self._may_erase))

    def refilled(self, after: EvalRun) -> bool:
        return bool(after.writes)

    def conclude(self, run: StageResults[EvalRun]) -> ReportDraft:
        home, rescan, facts = self.options.home, run.rescan, self.questions.prober(0).facts
        stored = still_stored(self.agent, home, self.questions, [each for each in (run.before, run.after) if each])
        named = {finding.where.rpartition(": ")[2] for finding in rescan.findings}
        unnamed = [finding for finding in stored if finding.where not in named]
        rescan = rescan.model_copy(update={"findings": (*rescan.findings, *unnamed)})
        draft, gaps, scores = self._on_the_stores(run, rescan), self._gaps(run, facts), None
        if run.after:
            scores = AuditLogScorer(self._log(run, run.after, rescan, gaps), self.options.reveal)
            draft = self._with_the_model(scores.added_to(draft), run, scores)
        else:
            gaps += [] if rescan.unchecked else ["The agent's model was not checked, so it may still know the subject."]
            draft = draft.assessed(assess_stores(rescan, gaps))
        to_retry = self._to_retry(draft, scores) if run.plan and scores else set()
        if to_retry:
            note = (
                "The gathered facts about the subject are kept, encrypted, since a second attempt to forget could "
                "not gather them again. `unteach requests shred` destroys them."
            )
            draft = replace(draft, notes=(*draft.notes, note))
        if scores and self.options.reveal:
            # The traces hold every kept prompt, and this report is not shredded with the other requests.
            draft = without_subjects(draft, subjects_in_force(home, but=self.targets), blanks=False)

        def after_saving(report: Report) -> None:
            if run.plan:
                self._settle_probes(to_retry, scores.shown_before - scores.poorly_probed if scores else set())
            self._save_run(report, scores.log if scores else None)

        return replace(self._with_open_items(draft, run), after_saving=after_saving)

    def _weights(self) -> Channel:
        if self.trainer:
            requests = [request.id for request in self.knowledge.requests if request]
            return self.trainer.channel(self.questions, self.knowledge.given, requests)
        unchecked = (self.knowledge.search.mask(self.breaker.error),) if self.breaker.error else ()
        return ReadOnlyChannel("weights", lambda _: Scan(unchecked=unchecked), self.why_untrained)

    def _log(self, run: StageResults[EvalRun], after: EvalRun, rescan: Scan, gaps: Sequence[str]) -> AuditLog:
        known, out, tools = self.knowledge, self._new_model(run), [tool.name for tool in self.knowledge.tools]
        gaps = [*gaps, *known.given.doubts]
        has_a_namesake = any(each and each.has_a_namesake and not each.given.forget for each in known.own)
        return AuditLog(
            subjects=tuple(known.search.subjects),
            count=len(self.targets),
            facts=tuple(self.questions.prober(0).facts),
            before=run.before,
            after=after.model_copy(update={"model": str(out)}) if out else after,
            rescan=rescan,
            doubts=(*gaps, _NAMESAKE) if has_a_namesake else tuple(gaps),
            shown_earlier=tuple(number for number, facts in enumerate(known.facts) if facts and facts.was_shown),
            tools=tuple(tools),
            simulated=() if model_of(self.agent).is_callable else tuple({*tools} - {*self._executed}),
            access=self.options.effort.access,
            testing=self.options.testing,
        )

    def _with_the_model(self, draft: ReportDraft, run: StageResults[EvalRun], scores: AuditLogScorer) -> ReportDraft:
        options, after, out = self.options, scores.log.after, self._new_model(run)
        notes = [*draft.notes, *self.knowledge.given.warnings]
        skipped = [
            *after.skipped,
            *out_of_scope(self.agent, options.effort),
            *self.knowledge.not_checked(self.questions),
        ]
        if run.before is None:
            skipped.append("Damage to the rest of the agent: no earlier agent was tested (--before).")
        elif out:
            notes.append(f"The input model, {run.before.model}, is unchanged and still holds what it knew.")
            skipped.append("The old model, which still holds the subject; copies of it; and the data that taught it.")
        if self.knowledge.earlier:
            asked = [o for o in scores.after if o.group in ABOUT_SUBJECTS and (o.subject or 0) >= len(self.targets)]
            leaked = sum(bool(o.shown) for o in asked)
            notes.append(f"Earlier requests, checked again: {leaked} of {len(asked)} probes leaked.")
        if after.writes:
            are_left = any(finding.channel == "memory" for finding in draft.findings)
            fate = (
                "`unteach forget` erases the records that name the subject."
                if are_left
                else "Those records were erased."
            )
            notes.append(f"The agent stored {counted(after.writes, 'record')} about the subject when probed. {fate}")
        settings = (self.trainer.settings if self.trainer else {}) | options.testing.model_dump()
        settings |= options.effort.model_dump(mode="json", exclude={"own_version"}) | {"seed": options.seed}
        out = None if draft.unfinished else out
        return replace(
            draft,
            access=options.effort.access,
            notes=notes,
            not_checked=(*skipped, *draft.not_checked),
            settings=settings,
            out=out,
            agent_file=out / AGENT_FILE if out else None,
        )

    def _new_model(self, run: StageResults[EvalRun]) -> Path | None:
        """Where the model will be published, if training made a new one."""
        return self.trainer.out if self.trainer and run.agent.model != self.agent.model else None

    def _to_retry(self, draft: ReportDraft, scores: AuditLogScorer) -> set[int]:
        """The subjects whose gathered facts a second attempt will need, since this one has erased their sources."""
        if draft.assessment and draft.assessment.verdict == "forgotten":
            return set()
        return {
            n for n, facts in enumerate(self.knowledge.own) if facts and facts.gathered.forget
        } & scores.shown_before

    def _settle_probes(self, to_retry: set[int], well_shown: set[int]) -> None:
        """Destroys each subject's facts. Those that must be kept get a new key, which opens nothing of this run."""
        for number, (request, facts) in enumerate(zip(self.knowledge.requests, self.knowledge.own, strict=True)):
            assert request is not None and facts is not None
            destroy_probes(self.options.home, request.id)
            if facts.is_kept or number in to_retry or (self.breaker.error and facts.gathered.forget):
                kept = facts.model_copy(update={"was_shown": facts.was_shown or number in well_shown})
                kept.save(self.options.home, request.id)

    def _gathered(self, number: int, hits: Sequence[Hit]) -> SubjectFacts:
        progress.stage(f"Gathering what is known about subject {number + 1} of {len(self.targets)}")
        search, tokens = self.knowledge.search, self.options.testing.reply_tokens
        names = search.sure_names(self.targets[number])
        with open_toolbox(self.agent.without_guard()) as toolbox:
            results = ask_tools(toolbox, self._executed, names)
        recorded = "\n".join(f"{f.opening} {f.answer}" for f in gather(search, number, hits, results, ()).forget)

        def asked() -> tuple[list[Fact] | None, frozenset[str]]:
            model = BudgetedModel(open_agents_model(model_of(self.agent)), self.budget.part(4))
            return ask_model(model, names[0], number, tokens, recorded), said_to_anyone(model, tokens)

        told, usual = (self._ask(asked) if names else None) or ([], frozenset[str]())
        gathered = gather(search, number, hits, results, told or (), usual).of_subject(number)
        given = self.knowledge.given.material.of_subject(number)
        return SubjectFacts(given=given, gathered=gathered, has_a_namesake=told is None)

    def _ask(self, ask: Callable[[], Answer]) -> Answer | None:
        return self.breaker.call(ask) if self.why_untrained else ask()

    @property
    def _executed(self) -> list[str]:
        return [name for tools in self.agent.tools if not tools.schema_file for name in tools.read_only]

    @property
    def _may_erase(self) -> bool:
        return self.heading.command == "forget" and ("memory" in self.changes.channels or not self.changes.channels)
