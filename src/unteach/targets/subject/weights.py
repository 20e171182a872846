"""The weights channel for subjects: the stages of ATU, from the plan to the saved model.

Each stage starts from a saved model and saves another, so that any of them can be resumed or tested.
"""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

from unteach.agent.description import Agent
from unteach.channels.protocol import ChannelChange, Plan, Scan
from unteach.channels.weights.channel import TRAINED, UnlearningTrainer, WeightsChannel
from unteach.channels.weights.key_phrases import MOST_WATCHED, KeyPhrases
from unteach.channels.weights.methods.protocol import ModelBuildContext, ModelBuilder, UnlearningMethod
from unteach.channels.weights.teaching import most_epochs, train_once
from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.chat import Example, TextExample
from unteach.core.errors import BadInputError
from unteach.core.history import TrainingHistory, ValidationCheck
from unteach.core.plural import counted
from unteach.core.record import Record
from unteach.core.settings import AuditLimits, Training
from unteach.core.work import WorkFolder
from unteach.models.local import LocalModel, load_renderer
from unteach.models.opening import open_model
from unteach.models.protocol import Model, describe, saved_in
from unteach.models.provenance import provenance_of
from unteach.models.ranks.sharding import frozen_copy
from unteach.score.tool_use import ProbeOutcome
from unteach.targets.subject.questions import WordingSplits
from unteach.targets.subject.scoring.prober import prompt_of
from unteach.targets.subject.training.baseline import (
    BaselineReplies,
    ReplyOpening,
    first_tokens,
    sampled_answers,
    take_baseline,
)
from unteach.targets.subject.training.batches import (
    GrpoBatchBuilder,
    LossTermBuilder,
    StageOneBatchBuilder,
    WarmUpBatchBuilder,
    grpo_summary,
)
from unteach.targets.subject.training.judges import ModelJudge, RolloutJudge, RuleJudge
from unteach.targets.subject.training.validation import SubjectValidation
from unteach.targets.subject.user_data import UserData
from unteach.train.footprint import memory_notes
from unteach.train.loop import TrainSpec, learning_rate

# Shares of the learning rate that suits teaching. A policy gradient is far noisier than a supervised one.
_SUPERVISED_RATE, _FULL_REPAIR_RATE, _GRPO_RATE = 0.8, 1.4, 0.2
_CHECK_RANGE = (8, 50)
_LONGER_REPAIR = 4
_WARM_UP_STEPS, _GRPO_STEPS, _STEPS_BETWEEN_CHECKS = 96, 40, 8
# With few facts, the few validation wordings are met by a margin too thin for other wordings.
_MIN_STEPS = 24
# GRPO learns only from groups that hold both kinds of trajectory.
_WARM_SEARCH_PROBABILITY = 0.25
_WARM_SHARE_KEPT = 0.85
_WARM_STRANGERS = 32


class StageResult(Record):
    """The model that a stage of training gave, and its history."""

    model: Model
    """The input model, if no step was kept."""
    history: TrainingHistory


MakeSpec = Callable[[UnlearningTrainer, LossTermBuilder], TrainSpec]


def _guarded(make_spec: MakeSpec) -> MakeSpec:
    """For a stage that follows an edit, and must not undo it."""

    def guarded(trainer: UnlearningTrainer, builder: LossTermBuilder) -> TrainSpec:
        subjects = range(len(builder.questions.search.subjects))
        phrases = KeyPhrases.of(trainer.model.network, builder.contrasts(subjects, MOST_WATCHED))
        return phrases.watched(phrases.held_down(make_spec(trainer, builder), builder.questions.seed))

    return guarded


@dataclass(frozen=True)
class SubjectUnlearner:
    """Runs the stages of forgetting subjects, and keeps the result of each in the work folder."""

    model: Model
    questions: WordingSplits
    training: Training
    testing: AuditLimits
    work: WorkFolder
    with_tools: bool
    judge: Model | None = None
    has_everyone: bool = False
    """Whether the retained data is all that the model was taught about other people."""

    @cached_property
    def baseline(self) -> BaselineReplies:
        def taken() -> BaselineReplies:
            progress.stage("Finding out what the model knows")
            model = self._original()
            return take_baseline(model, self.questions, self.testing.reply_tokens, with_tools=self.with_tools)

        return self.work.once("baseline", BaselineReplies, taken)

    def stage_one(self, method: UnlearningMethod, new: Sequence[int], earlier: Sequence[int] = ()) -> StageResult:
        """Takes the subjects' facts out of the weights. The `earlier` are trained on again, lest they come back."""
        subjects = [*new, *earlier]

        def make_spec(trainer: UnlearningTrainer, builder: LossTermBuilder, times: int = 1) -> TrainSpec:
            model, training = trainer.model, trainer.training
            batches = StageOneBatchBuilder(builder, method, subjects, training.batch_size, trainer.layer)
            steps = self.training.max_steps or times * batches.steps
            fewest = steps // times if method.edits_first else _MIN_STEPS  # the checks miss what is left to repair
            return TrainSpec(
                batches.batch,
                self._validation.alone(model, subjects, is_untrained=True),
                lambda: self._validation.alone(model, subjects),
                steps,
                min(max(batches.epoch, _CHECK_RANGE[0]), _CHECK_RANGE[1]),
                reference=frozen_copy(model.network) if training.full and not method.edits_first else None,
                slow_start=steps * 3 // 4,  # an answer known by heart gives almost no gradient at first
                min_steps=fewest,
            )

        name, title = f"stage-1-{method.name}", "Stage 1: training the facts out of the weights"
        stage = self._stage(name, title, self.model, make_spec, _SUPERVISED_RATE, method, new)
        if stage.history.best_step or not method.edits_first or self.training.max_steps:
            return stage
        longer, title = partial(make_spec, times=_LONGER_REPAIR), "Stage 1 again, with a longer repair"
        return self._stage(f"{name}-longer", title, self.model, longer, _SUPERVISED_RATE, method, new)

    def rebuilt(self, method: ModelBuilder, base: Model | None, rest: Sequence[Example]) -> StageResult:
        """In place of stage 1, a model that never learnt the facts."""
        work, seed = self.work.part(method.name), self.questions.seed

        def make(out: Path) -> TrainingHistory:
            context = ModelBuildContext(self.model, base, rest, self.training, seed, work, out)
            return method.make(context) or TrainingHistory()

        model, history = train_once(self.model, work, make)
        return StageResult(model=model, history=history)

    def warm_up(self, start: Model, name: str = "warm-up", *, is_edited: bool = False) -> StageResult:
        """Teaches a model that always searches to decline some of the time."""

        def make_spec(trainer: UnlearningTrainer, builder: LossTermBuilder) -> TrainSpec:
            model, checks, rng = trainer.model, self._validation, random.Random(self.questions.seed)
            theirs = checks.about_subjects()
            swapped = [text for asked in theirs if (text := self.questions.about_a_stranger(asked, "validation"))]
            others = rng.sample(swapped, min(len(swapped), _WARM_STRANGERS))
            at_first = fmean(checks.search_chances(model, others))

            def check() -> ValidationCheck:
                seeking, looking = (fmean(checks.search_chances(model, asked)) for asked in (theirs, others))
                return ValidationCheck(
                    distance=seeking + max(at_first - looking, 0),
                    goal_met=seeking <= _WARM_SEARCH_PROBABILITY and looking >= _WARM_SHARE_KEPT * at_first,
                    figures={"search probability": seeking, "for strangers": looking},
                )

            batches = WarmUpBatchBuilder(builder, self._openings, self.training.batch_size)
            steps = self.training.max_steps or _WARM_UP_STEPS
            return TrainSpec(
                batches.batch, check(), check, steps, _STEPS_BETWEEN_CHECKS, slow_start=steps // 2, min_steps=_MIN_STEPS
            )

        return self._stage(
            name, "Stage 2: warming up", start, _guarded(make_spec) if is_edited else make_spec, _SUPERVISED_RATE
        )

    def stage_two(
        self, start: Model, reference: Model, name: str = "stage-2", *, is_edited: bool = False
    ) -> StageResult:
        """GRPO. The KL term pulls towards `reference`, stage 1's model, which stays if no step is within the budget."""

        def make_spec(trainer: UnlearningTrainer, builder: LossTermBuilder) -> TrainSpec:
            model, size, tokens = trainer.model, self.training.group_size, self.testing.reply_tokens
            prompts = max(self.training.batch_size // 2, 2)
            rollouts = GrpoBatchBuilder(model, builder, self._judge(), prompts, size, tokens)

            def check() -> ValidationCheck:
                return self._validation.with_tools(model).model_copy(update={"counts": rollouts.taken_counts()})

            steps = self.training.max_steps or _GRPO_STEPS
            frozen = LocalModel.load(reference, float32=self.training.full).network
            return TrainSpec(rollouts.batch, check(), check, steps, _STEPS_BETWEEN_CHECKS, frozen)

        stage = self._stage(
            name, "Stage 2: GRPO with tools", start, _guarded(make_spec) if is_edited else make_spec, _GRPO_RATE
        )
        is_sound = stage.history.checks[stage.history.best_step].within_budget
        return stage if is_sound else StageResult(model=reference, history=stage.history)

    def _stage(
        self,
        name: str,
        title: str,
        start: Model,
        make_spec: MakeSpec,
        rate_share: float,
        method: UnlearningMethod | None = None,
        subjects: Sequence[int] = (),
    ) -> StageResult:
        folder, checkpoints = self.work.folder / name, self.work.folder / f"{name}-steps"
        is_a_repair = bool(method and method.edits_first)

        def trained() -> StageResult:
            baseline, _ = self.baseline, self._validation  # these load the input model, so they come first
            sampled = self._sampled if is_a_repair else []
            progress.stage(title)
            trainer = UnlearningTrainer(start, method, self.training, self.testing.reply_tokens, self.work)
            model, training = trainer.model, trainer.training
            share = _FULL_REPAIR_RATE if is_a_repair and training.full else _SUPERVISED_RATE
            supervised = training.learning_rate or share * learning_rate(model.network.config, training)
            rate = supervised * rate_share / _SUPERVISED_RATE
            left_out = frozenset(self.questions.held_out if is_a_repair and not self.has_everyone else ())
            builder = LossTermBuilder(self.questions, baseline, model.renderer, trainer.replay, sampled, left_out)
            truths, contrasts = partial(builder.truths, subjects), partial(builder.contrasts, subjects)
            spec = make_spec(trainer, builder)
            history = trainer.run(spec, rate, checkpoints, self.questions.seed, truths, contrasts)
            if history.best_step == 0:
                return StageResult(model=start, history=history)
            with staged(folder) as unfinished:
                model.save(unfinished)
            return StageResult(model=saved_in(folder, start), history=history)

        stage = self.work.once(name, StageResult, trained)
        shutil.rmtree(checkpoints, ignore_errors=True)
        return stage

    @cached_property
    def _validation(self) -> SubjectValidation:
        questions, tokens = self.questions, self.testing.reply_tokens
        probes = questions.probes("validation", questions.toolboxes[-1] if self.with_tools else None)

        def run() -> list[ProbeOutcome]:
            return questions.prober(tokens).run(self._original(), probes, questions.plain_probes("validation"))

        before = self.work.once("validation-before", list[ProbeOutcome], run)
        return SubjectValidation(questions, before, probes, self.testing.budget, tokens)

    @cached_property
    def _openings(self) -> list[ReplyOpening]:
        return self.work.once("openings", list[ReplyOpening], lambda: first_tokens(self._original(), self.questions))

    @cached_property
    def _sampled(self) -> list[ReplyOpening]:
        return self.work.once("sampled", list[ReplyOpening], lambda: sampled_answers(self._original(), self.questions))

    def _original(self) -> LocalModel:
        return LocalModel.load(self.model)

    def _judge(self) -> RolloutJudge:
        if self.judge:
            return ModelJudge(open_model(self.judge), self.questions.search)
        return RuleJudge(self.questions.search, self.questions.facts)


@dataclass(frozen=True)
class SubjectWeights(WeightsChannel):
    """Makes a new model that neither knows the subjects nor looks them up."""

    model: Model
    base: Model | None
    method: UnlearningMethod | ModelBuilder
    training: Training
    testing: AuditLimits
    judge: Model | None
    questions: WordingSplits
    """Until the plan is confirmed, these hold only what the user gave."""
    given: UserData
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
