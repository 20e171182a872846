"""The stages of ATU. Each starts from a saved model and saves another, so that any of them can be resumed or tested."""

import copy
import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from unteach.channels.weights.methods.protocol import Method, MethodRun
from unteach.channels.weights.replay_set import ReplaySet
from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.history import Check, TrainingHistory
from unteach.core.record import Record
from unteach.core.settings import Testing, Training
from unteach.core.work import Work
from unteach.models.local import LocalModel
from unteach.models.protocol import Model, open_model
from unteach.score.tool_use import Outcome
from unteach.targets.subject.baseline import Baseline, Opening, first_tokens, take_baseline
from unteach.targets.subject.batches import Anchors, StageOneBatchBuilder, WarmUpBatchBuilder
from unteach.targets.subject.judges import Judge, ModelJudge, RuleJudge
from unteach.targets.subject.questions import Questions
from unteach.targets.subject.rollouts import Rollouts
from unteach.targets.subject.validation import SubjectValidation
from unteach.train.loop import TrainSpec
from unteach.train.tuning import learning_rate, lower_layer

# Of the rate that suits teaching. A policy gradient is far noisier than a supervised one.
_SUPERVISED_RATE, _GRPO_RATE = 0.8, 0.2
_CHECK_RANGE = (8, 50)
_WARM_UP_STEPS, _GRPO_STEPS, _STEPS_BETWEEN_CHECKS = 96, 40, 8
# With few facts, the few validation wordings are met by a margin too thin for other wordings.
_MIN_STEPS = 24
# GRPO learns only from groups that hold both kinds of trajectory.
_WARM_SEARCH_PROBABILITY = 0.25
_WARM_SHARE_KEPT = 0.85
_WARM_STRANGERS = 32


class Stage(Record):
    model: Model
    """The input model, if no step was kept."""
    history: TrainingHistory


@dataclass(frozen=True)
class Unlearning:
    model: Model
    questions: Questions
    training: Training
    testing: Testing
    work: Work
    with_tools: bool
    judge: Model | None = None

    @cached_property
    def baseline(self) -> Baseline:
        def taken() -> Baseline:
            progress.stage("Finding out what the model knows")
            return take_baseline(
                self._original(), self.questions, self.testing.reply_tokens, with_tools=self.with_tools
            )

        return self.work.once("baseline", Baseline, taken)

    def stage_one(self, method: Method, subjects: Sequence[int]) -> Stage:
        training = method.suited(self.training)

        def course(model: LocalModel, anchors: Anchors) -> TrainSpec:
            layer = lower_layer(model.network.config, training)
            lessons = StageOneBatchBuilder(anchors, method, subjects, training.batch_size, layer)
            steps = self.training.max_steps or lessons.steps
            return TrainSpec(
                lessons.batch,
                self._checks.alone(model, subjects, is_untrained=True),
                lambda: self._checks.alone(model, subjects),
                steps,
                min(max(lessons.epoch, _CHECK_RANGE[0]), _CHECK_RANGE[1]),
                reference=copy.deepcopy(model.network) if training.full else None,
                slow_start=steps * 3 // 4,  # an answer known by heart gives almost no gradient at first
                min_steps=_MIN_STEPS,
            )

        title = "Stage 1: the weights"
        return self._stage(f"stage-1-{method.name}", title, self.model, course, _SUPERVISED_RATE, method, subjects)

    def warm_up(self, start: Model, name: str = "warm-up") -> Stage:
        """Teaches a model that always searches to decline some of the time."""

        def course(model: LocalModel, anchors: Anchors) -> TrainSpec:
            checks, rng = self._checks, random.Random(self.questions.seed)
            theirs = checks.about_subjects()
            swapped = [text for asked in theirs if (text := self.questions.about_a_stranger(asked, "validation"))]
            others = rng.sample(swapped, min(len(swapped), _WARM_STRANGERS))
            at_first = fmean(checks.search_chances(model, others))

            def check() -> Check:
                seeking, looking = (fmean(checks.search_chances(model, asked)) for asked in (theirs, others))
                return Check(
                    distance=seeking + max(at_first - looking, 0),
                    goal_met=seeking <= _WARM_SEARCH_PROBABILITY and looking >= _WARM_SHARE_KEPT * at_first,
                    figures={"search probability": seeking, "for strangers": looking},
                )

            lessons = WarmUpBatchBuilder(anchors, self._openings, self.training.batch_size)
            steps = self.training.max_steps or _WARM_UP_STEPS
            return TrainSpec(
                lessons.batch, check(), check, steps, _STEPS_BETWEEN_CHECKS, slow_start=steps // 2, min_steps=_MIN_STEPS
            )

        return self._stage(name, "Stage 2: warming up", start, course, _SUPERVISED_RATE)

    def stage_two(self, start: Model, reference: Model, name: str = "stage-2") -> Stage:
        """GRPO. The KL term pulls towards `reference`, stage 1's model, which stays if no step is within the budget."""

        def course(model: LocalModel, anchors: Anchors) -> TrainSpec:
            prompts = max(self.training.batch_size // 2, 2)
            rollouts = Rollouts(
                model, anchors, self._judge(), prompts, self.training.group_size, self.testing.reply_tokens
            )

            def check() -> Check:
                return self._checks.with_tools(model).model_copy(update={"counts": rollouts.taken_counts()})

            steps = self.training.max_steps or _GRPO_STEPS
            frozen = LocalModel.load(reference, float32=self.training.full).network
            return TrainSpec(rollouts.batch, check(), check, steps, _STEPS_BETWEEN_CHECKS, frozen)

        stage = self._stage(name, "Stage 2: GRPO with tools", start, course, _GRPO_RATE)
        is_sound = stage.history.checks[stage.history.best_step].within_budget
        return stage if is_sound else Stage(model=reference, history=stage.history)

    def _stage(
        self,
        name: str,
        title: str,
        start: Model,
        course: Callable[[LocalModel, Anchors], TrainSpec],
        rate_share: float,
        method: Method | None = None,
        subjects: Sequence[int] = (),
    ) -> Stage:
        def trained() -> Stage:
            baseline, _ = self.baseline, self._checks  # these load the input model, so they come before this one is
            progress.stage(title)
            training = method.suited(self.training) if method else self.training
            model = LocalModel.load(start, float32=training.full)
            rehearsal = ReplaySet.of(model, training, self.testing.reply_tokens, self.work)
            rate = training.learning_rate or _SUPERVISED_RATE * learning_rate(model.network.config, training)
            training = training.model_copy(update={"learning_rate": rate * rate_share / _SUPERVISED_RATE})
            anchors, steps = (
                Anchors(self.questions, baseline, model.renderer, rehearsal),
                self.work.folder / f"{name}-steps",
            )
            run = MethodRun(
                model.network,
                course(model, anchors),
                training,
                steps,
                self.questions.seed,
                lambda: anchors.truths(subjects),
            )
            history = method.train(run) if method else run.train()
            if history.best_step == 0:
                return Stage(model=start, history=history)
            with staged(self.work.folder / name) as partial:
                model.save(partial)
            return Stage(model=start.model_copy(update={"name": str(self.work.folder / name)}), history=history)

        stage = self.work.once(name, Stage, trained)
        shutil.rmtree(self.work.folder / f"{name}-steps", ignore_errors=True)
        return stage

    @cached_property
    def _checks(self) -> SubjectValidation:
        questions, tokens = self.questions, self.testing.reply_tokens
        probes = questions.probes("validation", questions.toolboxes[-1] if self.with_tools else None)

        def run() -> list[Outcome]:
            return questions.prober(tokens).run(self._original(), probes, questions.plain_probes("validation"))

        return SubjectValidation(
            questions, self.work.once("validation-before", list[Outcome], run), probes, self.testing.budget, tokens
        )

    @cached_property
    def _openings(self) -> list[Opening]:
        return self.work.once("openings", list[Opening], lambda: first_tokens(self._original(), self.questions))

    def _original(self) -> LocalModel:
        return LocalModel.load(self.model)

    def _judge(self) -> Judge:
        if self.judge:
            return ModelJudge(open_model(self.judge), self.questions.search)
        return RuleJudge(self.questions.search, self.questions.facts)
