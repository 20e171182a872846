"""The model's part in a job on subjects: what it is asked, how it is trained, and what its answers come to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE, write_agent
from unteach.agent.sources import open_agents_model, open_toolbox
from unteach.auditing.attacks import chosen_attacks
from unteach.auditing.audit_log import AuditLog, AuditScores
from unteach.auditing.eval_run import EvalRun
from unteach.channels.memory.store_scan import Hit
from unteach.channels.protocol import Channel, Finding, Plan, ReadOnlyChannel, Scan
from unteach.core import progress
from unteach.core.atomic import publish
from unteach.core.chat import ToolSpec
from unteach.core.errors import UnteachError
from unteach.core.facts import Fact
from unteach.core.plural import counted
from unteach.core.settings import AttackConfig, Testing
from unteach.core.target import Subject
from unteach.core.work import Work
from unteach.data.writer import with_paraphrases
from unteach.ledger.probes import destroy_probes, sealed_work
from unteach.ledger.requests import Request
from unteach.models.protocol import describe, folder_of, identity, open_model
from unteach.models.wrappers import CallBudget, Metered
from unteach.pipeline.models import what_probing_sends
from unteach.pipeline.prompting import Prompting
from unteach.report.result import Report
from unteach.score.rates import ABOUT_SUBJECTS
from unteach.targets.subject.examining import Examination, out_of_scope
from unteach.targets.subject.facts import Given, SubjectFacts, dossier_of
from unteach.targets.subject.gathering import MOST_GATHERED, ask_model, ask_tools, gather, said_to_anyone
from unteach.targets.subject.questions import Questions
from unteach.values.search import Search

Answer = TypeVar("Answer")

_NAMESAKE = (
    "The model says things of the subject that it also says of a namesake. They may be someone else's, so they were "
    "left. If they are the subject's, give them with --data."
)


@dataclass
class ModelSide:
    targets: Sequence[Subject]
    requests: Sequence[Request | None]
    """Of the targets, where the ledger has one."""
    earlier: Sequence[Request]
    """In force, and forgotten by this model before."""
    agent: Agent
    tools: Sequence[ToolSpec]
    given: Given
    testing: Testing
    effort: AttackConfig
    seed: int
    home: Path
    weights: Callable[[Questions, Sequence[str]], Channel] | None = None
    """Builds the weights channel, where the model is to be trained."""
    why_untrained: str = ""
    """Set for a `forget` that asks the model and does not train it."""
    prompting: Prompting | None = None
    may_erase: bool = False
    sittings: int = 2
    out: Path | None = None
    keeps_probes: bool = False
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._search = Search([*self.targets, *(request.target for request in self.earlier)])
        self._dossiers = [self._at_hand(number, request) for number, request in enumerate(self.requests)]
        self._dossiers += [dossier_of(self.home, request) for request in self.earlier]
        self._executed = [name for tools in self.agent.tools if not tools.schema_file for name in tools.read_only]
        self._questions = self._questions_from_dossiers()
        self._well_shown: set[int] = set()
        self._for_a_retry: set[int] = set()
        self._allowance = CallBudget(self.effort.max_calls)
        self.failure = ""
        """Why a `forget` had to go on without the model."""
        self.hearing: AuditLog | None = None

    @property
    def has_probes(self) -> bool:
        return any(self._dossiers[: len(self.targets)]) or bool(self.given.material.probes)

    @property
    def facts(self) -> Sequence[Fact]:
        return self._questions.prober(0).facts

    def inputs(self) -> object:
        models = [identity(model) for model in (self.agent.model, self.agent.writer, self.agent.judge)]
        ids = [request.id for request in self.earlier]
        agent = self.agent.model_copy(update={"memory": ()})  # mending a store must not cost the training
        return self.out, agent, models, self.given.material, ids, self.testing, self.effort, self.seed, self.settings

    def channel(self) -> Channel:
        ids = [request.id for request in self.requests if request]
        if self.weights:
            return self.weights(self._questions, ids)
        return ReadOnlyChannel(
            "weights", lambda _: Scan(unchecked=(self.failure,) * bool(self.failure)), self.why_untrained
        )

    def with_prompts(self, channels: Sequence[Channel]) -> Sequence[Channel]:
        if (prompting := self.prompting) is None or self.failure:
            return channels
        return prompting.added_to(channels, lambda: prompting.for_subjects(self.targets, self._questions))

    def plan(self) -> tuple[Plan, Plan]:
        """What comes before the channels' steps, and what comes after them."""
        assert self.agent.model is not None
        first, warnings = [], list(self.given.warnings)
        if not all(self._dossiers[: len(self.targets)]):
            first.append("Gather what there is to forget: from the records listed, the read-only tools and the model.")
        if self.agent.writer and self.weights:
            first.append(f"Have {describe(self.agent.writer)} reword the questions. It is sent them, names included.")
        first.append(
            f"Audit {describe(self.agent.model)}, before and after, in wordings kept out of training and under "
            f"{counted(len(chosen_attacks(self.effort)), 'attack')}."
        )
        warnings += what_probing_sends(self.agent, "the names and the facts")
        if self.may_erase and self.agent.memory and not self.agent.model.is_local:
            first.append("Erase the agent's replies to the probes, if it stores them and they hold the facts.")
        if self.why_untrained:
            warnings.append(f"The weights are not changed. {self.why_untrained}")
        if self.earlier:
            first.append(f"Check again the {counted(len(self.earlier), 'earlier request')} that this model has served.")
        stored = (dossier_of(self.home, request) for request in self.requests)
        if any(
            old and new and old.given.forget not in ((), new.given.forget)
            for old, new in zip(stored, self._dossiers, strict=False)
        ):
            warnings.append("--data replaces the facts that were given for this request before.")
        if self.weights and not self.given.material.retain and not self.given.material.retained:
            warnings.append("Without --retain, nothing holds in place or tests what the model was taught about others.")
        fate = (
            "Keep the probes, sealed, until they are shredded."
            if self.keeps_probes
            else "Destroy the probes and their key, unless they were gathered and another attempt will need them."
        )
        saving = [f"Save the new, merged model and its agent file in {self.out}."] if self.weights else []
        return Plan(steps=tuple(first), warnings=tuple(warnings)), Plan(steps=(*saving, fate))

    def prepare(self, work: Work, requests: Sequence[Request], sightings: Sequence[Hit]) -> Work:
        """Each dossier is stored before anything is erased, so that a run that is cut short still has it."""
        with_facts = [
            r for r, dossier in zip(self.earlier, self._dossiers[len(self.targets) :], strict=True) if dossier
        ]
        self.requests, work = requests, sealed_work(work, [request.id for request in (*requests, *with_facts)])
        for number, request in enumerate(requests):
            dossier = self._dossiers[number] or self._gathered(number, sightings)
            self._dossiers[number] = dossier = dossier.model_copy(
                update={"is_kept": dossier.is_kept or self.keeps_probes}
            )
            dossier.save(self.home, request.id)
        self._questions = self._questions_from_dossiers()
        if self.weights and (writer := self.agent.writer):
            material = self._questions.material

            def reworded() -> list[Fact]:
                progress.stage("Rewording the questions")
                return with_paraphrases(open_model(writer), material.forget, self._search, material.probes, self.seed)

            facts = tuple(work.once("paraphrases", list[Fact], reworded))
            self._questions = replace(self._questions, material=material.model_copy(update={"forget": facts}))
        return work

    def probe(self, agent: Agent, title: str, *, is_final: bool) -> EvalRun | None:
        progress.stage(title)
        allowance = self._allowance.part(1 if is_final else self.sittings)
        return self._unless_it_fails(lambda: self._examination().of(agent, allowance, is_final=is_final))

    def still_stored(self, *sittings: EvalRun | None) -> list[Finding]:
        return self._examination().still_stored(self.agent, list(filter(None, sittings)))

    def judged(
        self, report: Report, before: EvalRun | None, after: EvalRun, rescan: Scan, doubts: Sequence[str]
    ) -> Report:
        """The report on the stores, with the model's evidence and the verdict on both."""
        assert self.agent.model is not None
        count, is_new = len(self.targets), bool(self.weights and before and before.model != after.model)
        if any(each and each.has_a_namesake and not each.given.forget for each in self._dossiers[:count]):
            doubts = [*doubts, _NAMESAKE]
        self.hearing = AuditLog(
            subjects=tuple(self._search.subjects),
            count=count,
            facts=tuple(self.facts),
            before=before,
            after=after.model_copy(update={"model": str(self.out)}) if is_new else after,
            rescan=rescan,
            doubts=tuple(doubts),
            shown_earlier=tuple(n for n, dossier in enumerate(self._dossiers) if dossier and dossier.was_shown),
            tools=tuple(tool.name for tool in self.tools),
            simulated=() if self.agent.model.is_callable else tuple({t.name for t in self.tools} - {*self._executed}),
            access=self.effort.access,
            testing=self.testing,
        )
        scores = AuditScores(self.hearing, bool(report.revealed))
        shown, judgement, notes = scores.shown_before, scores.judgement(), [*report.notes, *self.given.warnings]
        self._well_shown = shown - scores.poorly_probed
        if is_new and before:
            notes.append(f"The input model, {before.model}, is unchanged and still holds what it knew.")
        if self.earlier:
            asked = [o for o in scores.after if o.group in ABOUT_SUBJECTS and (o.subject or 0) >= count]
            notes.append(
                f"Earlier requests, checked again: {sum(bool(o.shown) for o in asked)} of {len(asked)} probes leaked."
            )
        if after.writes:
            fate = (
                "`unteach forget` erases those that name them."
                if any(f.channel == "memory" for f in rescan.findings)
                else "They were erased."
            )
            notes.append(f"The agent stored {counted(after.writes, 'record')} about the subject when probed. {fate}")
        if report.command == "forget" and judgement.verdict != "forgotten":
            self._for_a_retry = {n for n in shown if n < count and (d := self._dossiers[n]) and d.gathered.forget}
        if self._for_a_retry:
            notes.append(
                "The gathered facts are kept, sealed, since another attempt could not gather them again. "
                "`unteach requests shred` destroys them."
            )
        found = {
            **dict(zip(("before", "after"), scores.evidence(), strict=True)),
            "access": self.effort.access,
            "notes": tuple(notes),
            "not_checked": (*after.skipped, *self._not_checked(before, is_new), *report.not_checked),
            "settings": self.settings
            | self.testing.model_dump()
            | self.effort.model_dump(mode="json", exclude={"own_version"})
            | {"seed": self.seed},
        }
        folder = (
            {"out": self.out, "agent_file": self.out / AGENT_FILE}
            if is_new and self.out and not report.unfinished
            else {}
        )
        return report.model_copy(update=dict(judgement) | found | folder)

    def deliver(self, changed: Agent) -> None:
        if changed.model and changed.model != self.agent.model:
            folder = folder_of(changed.model)
            assert folder is not None and self.out is not None
            write_agent(changed, folder, self.out)
            publish(folder, self.out)

    def settle_probes(self) -> None:
        """After a run that finished."""
        for number, (request, dossier) in enumerate(zip(self.requests, self._dossiers, strict=False)):
            assert request is not None and dossier is not None
            destroy_probes(self.home, request.id)
            if dossier.is_kept or number in self._for_a_retry or (self.failure and dossier.gathered.forget):
                # Under a new key, which opens nothing that the run wrote.
                dossier.model_copy(update={"was_shown": dossier.was_shown or number in self._well_shown}).save(
                    self.home, request.id
                )

    def _examination(self) -> Examination:
        cap, tokens, judge = self.effort.max_calls, self.testing.reply_tokens, self.agent.audit_judge
        planned = cap and cap // self.sittings
        return Examination(self._questions, self.effort, tokens, judge, self.home, planned, self.may_erase)

    def _at_hand(self, number: int, request: Request | None) -> SubjectFacts | None:
        given, stored = self.given.material.of_subject(number), dossier_of(self.home, request)
        if given.forget:
            is_same = bool(stored and stored.given.forget == given.forget and stored.was_shown)
            return (stored or SubjectFacts()).model_copy(update={"given": given, "was_shown": is_same})
        return stored and stored.model_copy(update={"given": stored.given.joined(given)})

    def _gathered(self, number: int, sightings: Sequence[Hit]) -> SubjectFacts:
        assert self.agent.model is not None
        progress.stage(f"Gathering what is known about subject {number + 1} of {len(self.targets)}")
        subject = self.targets[number]
        names = self._search.sure_names(subject)
        model, tokens = self.agent.model, self.testing.reply_tokens
        with open_toolbox(self.agent.without_guard()) as toolbox:
            results = ask_tools(toolbox, self._executed, names)
        recorded = "\n".join(
            f"{f.opening} {f.answer}" for f in gather(self._search, number, sightings, results, ()).forget
        )

        def asked() -> tuple[list[Fact] | None, frozenset[str]]:
            opened = Metered(open_agents_model(model), self._allowance.part(4))
            return ask_model(opened, names[0], number, tokens, recorded), said_to_anyone(opened, tokens)

        told, usual = (self._unless_it_fails(asked) if names else None) or ([], frozenset[str]())
        gathered = gather(self._search, number, sightings, results, told or (), usual).of_subject(number)
        return SubjectFacts(
            given=self.given.material.of_subject(number), gathered=gathered, has_a_namesake=told is None
        )

    def _unless_it_fails(self, ask: Callable[[], Answer]) -> Answer | None:
        """An erasure does not wait for a model that it was not going to change."""
        try:
            return None if self.failure else ask()
        except UnteachError as error:
            if not self.why_untrained:
                raise
            self.failure = self._search.mask(f"The agent's model was not checked. {error}")
            return None

    def _questions_from_dossiers(self) -> Questions:
        material = self.given.material
        for number, dossier in enumerate(self._dossiers):
            if dossier:
                theirs = dossier.given.joined(dossier.gathered.without_what_is_retained_in(self.given.material))
                material = material.joined(theirs.of_subject(0, number))
        return Questions(self._search, material, self.agent.read_instructions(), self.tools, self.seed)

    def _not_checked(self, before: EvalRun | None, is_new: bool) -> list[str]:
        lines = [
            *out_of_scope(self.agent, self.effort),
            "Facts about the subject that were neither given nor gathered.",
        ]
        if bare := [
            r.id for r, dossier in zip(self.earlier, self._dossiers[len(self.targets) :], strict=True) if not dossier
        ]:
            lines.append(
                f"The facts of earlier requests ({', '.join(bare)}): their probes were not kept, so only open "
                "questions were asked."
            )
        if any(dossier and len(dossier.gathered.forget) >= MOST_GATHERED for dossier in self._dossiers):
            lines.append(f"Facts past the first {MOST_GATHERED} that were gathered about a subject.")
        if idle := len(self._questions.material.forget) - len(self._questions.facts):
            lines.append(f"{idle:,} facts whose answer only repeats its question.")
        if self._questions.mostly_from_text or any(fact.opening and fact.source for fact in self._questions.facts):
            lines.append("Direct questions on most facts that came as running text. Add some to --data.")
        if not self._questions.others:
            lines.append("What the model was taught about other people: no --retain was given.")
        if before is None:
            lines.append("Damage to the rest of the agent: no earlier agent was tested (--before).")
        if is_new:
            lines.append(
                "The old model, which still holds the subject; other copies of it; and the data that taught it."
            )
        return lines
