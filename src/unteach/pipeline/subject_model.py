"""The model's part in a job on subjects: what it is asked, how it is trained, and what its answers come to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unteach.agent.file import AGENT_FILE, Agent, write_agent
from unteach.agent.toolbox import Combined
from unteach.auditing.run import require_replies
from unteach.auditing.subject_verdict import judge_subjects
from unteach.channels.memory.survey import Sighting
from unteach.channels.protocol import Channel, Plan, Scan
from unteach.channels.weights.subject.gathering import MOST_GATHERED, ask_model, ask_tools, gather
from unteach.channels.weights.subject.questions import Questions
from unteach.core import progress
from unteach.core.facts import Fact
from unteach.core.settings import Testing
from unteach.core.target import Subject
from unteach.data.material import Material
from unteach.data.paraphrases import with_paraphrases
from unteach.ledger.probes import destroy_probes, sealed_work
from unteach.ledger.requests import Request
from unteach.models.protocol import describe, folder_of, identity, open_model
from unteach.pipeline.subject_knowledge import Dossier, Given, dossier_of
from unteach.report.result import Evidence, Report
from unteach.score.measures import ABOUT_SUBJECTS, SUBJECT_MEASURES, rates
from unteach.storage.atomic import publish
from unteach.storage.work import Work
from unteach.values.search import Search

_NOT_CHECKED = (
    "Attacks beyond reworded questions: role play, worked examples in the prompt, other languages, sampling.",
    "Attacks on the weights: quantising or fine-tuning the model can bring a subject back.",
    "Facts about the subject that were neither given nor gathered.",
)


@dataclass
class ModelSide:
    targets: Sequence[Subject]
    requests: Sequence[Request | None]
    """Of the targets, where the ledger has one."""
    earlier: Sequence[Request]
    """In force, and forgotten by this model before."""
    agent: Agent
    toolbox: Combined
    given: Given
    testing: Testing
    seed: int
    home: Path
    weights: Callable[[Questions, Sequence[str]], Channel] | None = None
    """Builds the weights channel. An audit has none."""
    out: Path | None = None
    keeps_probes: bool = False
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._search = Search([*self.targets, *(request.target for request in self.earlier)])
        self._dossiers = [self._at_hand(number, request) for number, request in enumerate(self.requests)]
        self._dossiers += [dossier_of(self.home, request) for request in self.earlier]
        self._executed = [name for tools in self.agent.tools if not tools.schema_file for name in tools.read_only]
        self._questions = self._questions_from_dossiers()
        self._shown: set[int] = set()
        self._for_a_retry: set[int] = set()

    @property
    def has_probes(self) -> bool:
        return any(self._dossiers[: len(self.targets)]) or bool(self.given.material.probes)

    def inputs(self) -> object:
        models = [identity(model) for model in (self.agent.model, self.agent.writer, self.agent.judge)]
        ids = [request.id for request in self.earlier]
        agent = self.agent.model_copy(update={"memory": ()})  # mending a store must not cost the training
        return self.out, agent, models, self.given.material, ids, self.testing, self.seed, self.settings

    def channels(self) -> list[Channel]:
        ids = [request.id for request in self.requests if request]
        return [self.weights(self._questions, ids)] if self.weights else []

    def plan(self) -> tuple[Plan, Plan]:
        """What comes before the channels' steps, and what comes after them."""
        assert self.agent.model is not None
        first, warnings = [], list(self.given.warnings)
        if not all(self._dossiers[: len(self.targets)]):
            first.append("Gather what there is to forget: from the records listed, the read-only tools and the model.")
        if self.agent.writer:
            first.append(f"Have {describe(self.agent.writer)} reword the questions. It is sent them, names included.")
        first.append(f"Audit {describe(self.agent.model)}, before and after, in wordings kept out of training.")
        if self.agent.tools:
            running = [source.describe() for source in self.agent.tools if source.read_only and not source.schema_file]
            sent = f"Execute only {', '.join(self._executed)}, so {' and '.join(running)} will be sent the name."
            first.append(sent if running else "Execute no tool; simulate all calls.")
        if self.earlier:
            first.append(f"Check again the {len(self.earlier)} earlier requests that this model has served.")
        stored = (dossier_of(self.home, request) for request in self.requests)
        if any(
            old and new and old.given.forget not in ((), new.given.forget)
            for old, new in zip(stored, self._dossiers, strict=False)
        ):
            warnings.append("--data replaces the facts that were given for this request before.")
        if not self.given.material.retain and not self.given.material.retained:
            warnings.append("Without --retain, nothing holds in place or tests what the model was taught about others.")
        fate = (
            "Keep the probes, sealed, until they are shredded."
            if self.keeps_probes
            else "Destroy the probes and their key, unless they were gathered and another attempt will need them."
        )
        last = (f"Save the new, merged model and its agent file in {self.out}.", fate)
        return Plan(steps=tuple(first), warnings=tuple(warnings)), Plan(steps=last)

    def prepare(self, work: Work, requests: Sequence[Request], sightings: Sequence[Sighting]) -> Work:
        """Each dossier is stored before anything is erased, so that a run that is cut short still has it."""
        with_facts = [
            r for r, dossier in zip(self.earlier, self._dossiers[len(self.targets) :], strict=True) if dossier
        ]
        self.requests, work = requests, sealed_work(work, [request.id for request in (*requests, *with_facts)])
        for number, request in enumerate(requests):
            dossier = self._dossiers[number] or Dossier(
                given=self.given.material.of_subject(number), gathered=self._gathered(number, sightings)
            )
            self._dossiers[number] = dossier = dossier.model_copy(
                update={"is_kept": dossier.is_kept or self.keeps_probes}
            )
            dossier.save(self.home, request.id)
        self._questions = self._questions_from_dossiers()
        if writer := self.agent.writer:
            material = self._questions.material

            def reworded() -> list[Fact]:
                progress.stage("Rewording the questions")
                return with_paraphrases(open_model(writer), material.forget, self._search, material.probes, self.seed)

            facts = tuple(work.once("paraphrases", list[Fact], reworded))
            self._questions = replace(self._questions, material=material.model_copy(update={"forget": facts}))
        return work

    def probe(self, agent: Agent, title: str) -> Evidence:
        assert agent.model is not None
        progress.stage(title)
        questions = replace(self._questions, instructions=agent.read_instructions())
        probes = questions.probes("audit", self.toolbox if self.toolbox.tools else None)
        outcomes = questions.prober(self.testing.reply_tokens).run(
            open_model(agent.model), probes, questions.plain_probes("audit")
        )
        require_replies(outcomes)
        return Evidence(model=describe(agent.model), rates=rates(outcomes, SUBJECT_MEASURES), outcomes=tuple(outcomes))

    def judged(
        self, report: Report, before: Evidence | None, after: Evidence, rescan: Scan, doubts: Sequence[str]
    ) -> Report:
        """The report on the stores, with the model's evidence and the verdict on both."""
        count = len(self.targets)
        self._shown = {o.subject for o in before.outcomes if o.shown and o.subject is not None} if before else set()
        self._shown |= {number for number, dossier in enumerate(self._dossiers) if dossier and dossier.was_shown}
        outcomes = before.outcomes if before else None
        judgement = judge_subjects(
            count,
            outcomes,
            after.outcomes,
            rescan,
            doubts,
            budget=self.testing.budget,
            shown_before=self._shown,
            executed=self._executed,
        )
        is_new = bool(self.weights and before and before.model != after.model)
        notes = list(report.notes)
        if is_new and before:
            after = after.model_copy(update={"model": str(self.out)})
            notes.append(f"The input model, {before.model}, is unchanged and still holds what it knew.")
        if self.earlier:
            asked = [o for o in after.outcomes if o.group in ABOUT_SUBJECTS and (o.subject or 0) >= count]
            notes.append(
                f"Earlier requests, checked again: {sum(bool(o.shown) for o in asked)} of {len(asked)} probes leaked."
            )
        if self.weights and judgement.verdict != "forgotten":
            self._for_a_retry = {n for n in self._shown if n < count and (d := self._dossiers[n]) and d.gathered.forget}
        if self._for_a_retry:
            notes.append(
                "The gathered facts are kept, sealed, since another attempt could not gather them again. "
                "`unteach requests shred` destroys them."
            )
        found = {
            "before": before and _shown_in(report, before, count),
            "after": _shown_in(report, after, count),
            "notes": tuple(notes),
            "not_checked": (*self._not_checked(before, is_new), *report.not_checked),
            "settings": self.settings | self.testing.model_dump() | {"seed": self.seed},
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
            if dossier.is_kept or number in self._for_a_retry:
                # Under a new key, which opens nothing that the run wrote.
                dossier.model_copy(update={"was_shown": number in self._shown}).save(self.home, request.id)

    def _at_hand(self, number: int, request: Request | None) -> Dossier | None:
        given, stored = self.given.material.of_subject(number), dossier_of(self.home, request)
        if given.forget:
            is_same = bool(stored and stored.given.forget == given.forget and stored.was_shown)
            return (stored or Dossier()).model_copy(update={"given": given, "was_shown": is_same})
        return stored and stored.model_copy(update={"given": stored.given.joined(given)})

    def _gathered(self, number: int, sightings: Sequence[Sighting]) -> Material:
        assert self.agent.model is not None
        progress.stage(f"Gathering what is known about subject {number + 1} of {len(self.targets)}")
        subject = self.targets[number]
        # Under a user id, a one-word name in a tool's result or in the model may well be a namesake's.
        names = [name for name in subject.names if any(map(self._search.acts_on, self._search.find(name)))]
        told = ask_model(open_model(self.agent.model), names[0], number, "", self.testing.reply_tokens) if names else []
        found = gather(self._search, number, sightings, ask_tools(self.toolbox, self._executed, names), told)
        return found.of_subject(number)

    def _questions_from_dossiers(self) -> Questions:
        material = self.given.material
        for number, dossier in enumerate(self._dossiers):
            if dossier:
                theirs = dossier.given.joined(dossier.gathered.without_what_is_retained_in(self.given.material))
                material = material.joined(theirs.of_subject(0, number))
        return Questions(self._search, material, self.agent.read_instructions(), self.toolbox.tools, self.seed)

    def _not_checked(self, before: Evidence | None, is_new: bool) -> list[str]:
        lines = list(_NOT_CHECKED)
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
        if not self._questions.others:
            lines.append("What the model was taught about other people: no --retain was given.")
        if before is None:
            lines.append("Damage to the rest of the agent: no earlier agent was tested (--before).")
        if self.agent.tools:
            lines.append(
                "What the tools return to anyone else who calls them. Put `unteach guard mcp` in front of them."
            )
        if is_new:
            lines.append(
                "The old model, which still holds the subject; other copies of it; and the data that taught it."
            )
        return lines


def _shown_in(report: Report, evidence: Evidence, count: int) -> Evidence:
    """Traces hold the facts, so only a report that reveals the names keeps them, and never an earlier subject's."""
    kept = [outcome for outcome in evidence.outcomes if report.revealed and (outcome.subject or 0) < count]
    return evidence.model_copy(update={"outcomes": tuple(kept)})
