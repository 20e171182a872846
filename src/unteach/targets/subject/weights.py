"""The weights channel for subjects: its plan, and which stages it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unteach.agent.description import Agent
from unteach.channels.protocol import ChannelChange, Plan, Scan
from unteach.channels.weights.channel import TRAINED, WeightsChannel
from unteach.channels.weights.methods.protocol import ModelBuilder, UnlearningMethod
from unteach.channels.weights.teaching import most_epochs
from unteach.core.chat import TextExample
from unteach.core.errors import BadInputError
from unteach.core.history import TrainingHistory
from unteach.core.plural import counted
from unteach.core.settings import AuditLimits, Training
from unteach.core.work import WorkFolder
from unteach.models.local import load_renderer
from unteach.models.protocol import Model, describe
from unteach.models.provenance import provenance_of
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.scoring.prober import prompt_of
from unteach.targets.subject.training.batches import (
    grpo_summary,
)
from unteach.targets.subject.training.stages import StageResult, SubjectUnlearner
from unteach.targets.subject.user_data import SuppliedData
from unteach.train.footprint import memory_notes


@dataclass(frozen=True)
class SubjectWeightsChannel(WeightsChannel):
    """Makes a new model that neither knows the subjects nor looks them up."""

    model: Model
    base: Model | None
    method: UnlearningMethod | ModelBuilder
    training: Training
    testing: AuditLimits
    judge: Model | None
    questions: QuestionSplits
    """Until the plan is confirmed, these hold only what the user gave."""
    given: SuppliedData
    count: int
    """How many of the subjects this run is for. The rest were forgotten earlier."""
    requests: Sequence[str] = ()

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        renderer, questions = load_renderer(self.model), self.questions
        for example in questions.material.retained:
            renderer.encode(example)
        for fact in (*questions.material.forget, *questions.material.retain):
            prompt = prompt_of(fact.question, questions.instructions).model_copy(update={"source": fact.source})
            renderer.encode_reply(prompt, fact.answer)
        for passage in questions.material.passages:
            renderer.encode(TextExample(text=passage.text, source="a passage of --data"))
        step, advice = self._plan_of_stage_one()
        steps = [f"Stage 1: {step}"]
        if self._has_stage_two:
            judge = f"{describe(self.judge)}, which is sent the names, facts and replies" if self.judge else "rules"
            steps.append(
                f"Stage 2: Train the model with GRPO, on simulated tools, not to look the subject up. Judge: {judge}."
            )
        idle = (
            ("The judge is not used: stage 2 of training, which needs the --judge model, will not run.",)
            if self.judge and not self._has_stage_two
            else ()
        )
        return Plan(steps=tuple(steps), warnings=(*idle, *advice))

    def _plan_of_stage_one(self) -> tuple[str, tuple[str, ...]]:
        method, rest = self.method, self.given.rest
        cost = f"up to {most_epochs(rest)} passes over {counted(len(rest), 'example')}"
        if isinstance(method, ModelBuilder):
            if not rest:
                raise BadInputError(f"Every example is about a subject, so {method.name} has nothing to teach --base.")
            memory, advice = memory_notes(self.base or self.model, self.training)
            return f"{method.step} ({method.name}): {cost}. {memory}", advice
        is_copied = self._has_stage_two or method.suited(self.training, self.model).full
        copies = 2 if is_copied and not method.edits_first else 1  # with a frozen reference
        step, advice = self._training_plan(method, ", if the model knows the subject", copies=copies)
        if method.edits_first:
            step = f"Edit the subject's text out of the weights. Then repair the rest: {step[0].lower()}{step[1:]}"
            advice = advice or (memory_notes(self.model, self.training, copies=2)[1] if self._has_stage_two else ())
        cost = cost if self.given.is_training_set else "as much as the fine-tuning did, and needs --training-set"
        return f"{step} The exact option is --method retrain, from --base. It costs {cost}.", advice

    def _what_was_given(self) -> str:
        """Training removes the text that it is given, and little else."""
        facts = counted(len(self.given.material.forget), "fact")
        if self.given.is_training_set:
            return f"Training text: the whole fine-tuning set was given, and held {facts} about the subject."
        if self.given.material.forget:
            return (
                f"Training text: --data gave {facts}. If the model was also taught these in other words, those can "
                "remain. Give the whole fine-tuning set, with --training-set."
            )
        return (
            "Training text: none was given, so only what was gathered from the agent was unlearned. Facts and "
            "wordings that it did not give out can remain in the weights. Give the fine-tuning set as --data, with "
            "--training-set."
        )

    @property
    def _has_stage_two(self) -> bool:
        return bool(self.questions.tools) and self.training.stage_two

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        with_tools = bool(self.questions.tools)
        run = SubjectUnlearner(
            self.model,
            self.questions,
            self.training,
            self.testing,
            work,
            with_tools,
            self.judge,
            self.given.is_training_set,
        )
        model, notes, method = self.model, [], self.method
        histories: dict[str, TrainingHistory] = {}

        def keep(title: str, stage: StageResult, more: str = "") -> Model:
            histories[title] = stage.history
            notes.append(f"{title}: {stage.history.summary()} {more}".strip())
            return stage.model

        known = range(self.count) if isinstance(method, ModelBuilder) else run.baseline.known
        if unknown := [number + 1 for number in range(self.count) if number not in known]:
            who = "the subject" if self.count == 1 else f"subject {', '.join(map(str, unknown))}"
            notes.append(
                f"Without tools the model gave no known fact about {who}, so stage 1 was skipped for them: it had "
                "nothing to unlearn."
            )
        if isinstance(method, ModelBuilder):
            model = keep(f"Stage 1 ({method.name})", run.rebuilt(method, self.base, self.given.rest))
        elif known:
            earlier = range(self.count, len(self.questions.search.subjects))
            model = keep(f"Stage 1 ({method.name})", run.stage_one(method, known, earlier))
            notes.append(self._what_was_given())
        if self._has_stage_two:
            is_edited = bool(known) and not isinstance(method, ModelBuilder) and method.edits_first
            warm = run.warm_up(model, is_edited=is_edited)
            start = keep("Stage 2's warm-up", warm) if warm.history.losses else model
            second = run.stage_two(start, model, is_edited=is_edited)
            undone = (
                " Discarded: at every training step the damage to the model was beyond --budget."
                if second.model == model != start
                else ""
            )
            model = keep("Stage 2 (GRPO)", second, grpo_summary(second.history) + undone)
        if model == self.model:
            notes.append("The weights were not changed, so there is no new model.")
            return ChannelChange(agent=agent, done="Not changed.", notes=tuple(notes), stages=histories)
        provenance_of(self.model).extended(subjects=self.requests).save(Path(model.name))
        return ChannelChange(agent=agent.with_model(model), done=TRAINED, notes=tuple(notes), stages=histories)
