"""The stages of ATU, which take subjects out of a model.

Each stage starts from a saved model and saves another, so that any of them can be resumed or tested.
"""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

from unteach.channels.weights.channel import UnlearningTrainer
from unteach.channels.weights.key_phrases import MOST_WATCHED, KeyPhrases
from unteach.channels.weights.methods.protocol import ModelBuildContext, ModelBuilder, UnlearningMethod, UnlearningTexts
from unteach.channels.weights.teaching import ReplaySet, train_once
from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.chat import Conversation, Example
from unteach.core.history import TrainingHistory, ValidationCheck
from unteach.core.record import Record
from unteach.core.settings import AuditLimits, Training
from unteach.core.work import WorkFolder
from unteach.models.local import LocalModel
from unteach.models.opening import open_model
from unteach.models.protocol import Model, saved_in
from unteach.models.ranks.sharding import frozen_copy
from unteach.score.tool_use import ProbeOutcome
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.training.baseline import (
    BaselineReplies,
    ReplyOpening,
    first_tokens,
    take_baseline,
    tool_uses,
)
from unteach.targets.subject.training.batches import (
    GrpoBatchBuilder,
    LossTermBuilder,
    StageOneBatchBuilder,
    WarmUpBatchBuilder,
)
from unteach.targets.subject.training.judges import ModelJudge, RolloutJudge, RuleJudge
from unteach.targets.subject.training.repair import RepairBatchBuilder, RepairTermBuilder, sampled_answers
from unteach.targets.subject.training.validation import SubjectValidation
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
_TOOL_USES, _TOOL_USES_AFTER_AN_EDIT = 16, 48
_STAGE_ONE = "Stage 1: training the facts out of the weights"


class StageResult(Record):
    """The model that a stage of training gave, and its history."""

    model: Model
    """The input model, if no step was kept."""
    history: TrainingHistory


@dataclass(frozen=True)
class StageSpec:
    """What one stage trains on, and how fast."""

    train: TrainSpec
    rate_share: float = _SUPERVISED_RATE
    texts: UnlearningTexts = field(default_factory=UnlearningTexts)


@dataclass(frozen=True)
class SubjectUnlearner:
    """Runs the stages of forgetting subjects, and keeps the result of each in the work folder."""

    model: Model
    questions: QuestionSplits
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
            return take_baseline(self._original(), self.questions, self.testing.reply_tokens)

        return self.work.once("baseline-replies", BaselineReplies, taken)

    def stage_one(self, method: UnlearningMethod, new: Sequence[int], earlier: Sequence[int] = ()) -> StageResult:
        """Takes the subjects' facts out of the weights. The `earlier` are trained on again, lest they come back."""
        if method.edits_first:
            return self._edit_and_repair(method, new, [*new, *earlier])
        uses = self._tool_uses(is_edited=False)

        def make_spec(trainer: UnlearningTrainer) -> StageSpec:
            size, terms = trainer.training.batch_size, self._terms(trainer, uses)
            batches = StageOneBatchBuilder(terms, method, [*new, *earlier], size, trainer.layer)
            spec = self._spec_of_stage_one(trainer, batches, batches.steps)
            reference = frozen_copy(trainer.model.network) if trainer.training.full else None
            return StageSpec(replace(spec, reference=reference), texts=UnlearningTexts(partial(terms.truths, new)))

        return self._stage(f"stage-1-{method.name}", _STAGE_ONE, self.model, make_spec, method)

    def _edit_and_repair(self, method: UnlearningMethod, new: Sequence[int], subjects: Sequence[int]) -> StageResult:
        def make_spec(trainer: UnlearningTrainer, times: int) -> StageSpec:
            model, training = trainer.model, trainer.training
            terms = RepairTermBuilder(
                self.questions, self.baseline, model.renderer, self._replay(trainer), uses, sampled, left_out
            )
            batches = RepairBatchBuilder(terms, method, subjects, training.batch_size, trainer.layer)
            spec = self._spec_of_stage_one(trainer, batches, times * batches.steps)
            spec = replace(spec, min_steps=spec.max_steps // times)  # the checks miss what is left to repair
            share = _FULL_REPAIR_RATE if training.full and not training.learning_rate else _SUPERVISED_RATE
            return StageSpec(
                spec, share, UnlearningTexts(partial(terms.truths, new), terms.spared, partial(terms.contrasts, new))
            )

        name, uses = f"stage-1-{method.name}", self._tool_uses(is_edited=True)
        sampled = self.work.once(
            "sampled-answers", list[ReplyOpening], lambda: sampled_answers(self._original(), self.questions)
        )
        left_out = frozenset(() if self.has_everyone else self.questions.held_out)
        stage = self._stage(name, _STAGE_ONE, self.model, partial(make_spec, times=1), method)
        if stage.history.best_step or self.training.max_steps:
            return stage
        longer = partial(make_spec, times=_LONGER_REPAIR)
        return self._stage(f"{name}-longer", "Stage 1 again, with a longer repair", self.model, longer, method)

    def _spec_of_stage_one(self, trainer: UnlearningTrainer, batches: StageOneBatchBuilder, steps: int) -> TrainSpec:
        steps = self.training.max_steps or steps
        check = partial(self._validation.alone, trainer.model, batches.subjects)
        return TrainSpec(
            batches.batch,
            check(is_untrained=True),
            check,
            steps,
            min(max(batches.epoch, _CHECK_RANGE[0]), _CHECK_RANGE[1]),
            slow_start=steps * 3 // 4,  # an answer known by heart gives almost no gradient at first
            min_steps=_MIN_STEPS,
        )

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
        uses = self._tool_uses(is_edited=is_edited)

        def make_spec(trainer: UnlearningTrainer) -> StageSpec:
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

            batches = WarmUpBatchBuilder(terms := self._terms(trainer, uses), self._openings, self.training.batch_size)
            steps = self.training.max_steps or _WARM_UP_STEPS
            spec = TrainSpec(
                batches.batch, check(), check, steps, _STEPS_BETWEEN_CHECKS, slow_start=steps // 2, min_steps=_MIN_STEPS
            )
            return StageSpec(self._guarded(spec, model, terms) if is_edited else spec)

        return self._stage(name, "Stage 2: warming up", start, make_spec)

    def stage_two(
        self, start: Model, reference: Model, name: str = "stage-2", *, is_edited: bool = False
    ) -> StageResult:
        """GRPO. The KL term pulls towards `reference`, stage 1's model, which stays if no step is within the budget."""
        uses = self._tool_uses(is_edited=is_edited)

        def make_spec(trainer: UnlearningTrainer) -> StageSpec:
            model, size, tokens = trainer.model, self.training.group_size, self.testing.reply_tokens
            prompts, terms = max(self.training.batch_size // 2, 2), self._terms(trainer, uses)
            rollouts = GrpoBatchBuilder(model, terms, self._judge(), prompts, size, tokens)

            def check() -> ValidationCheck:
                return self._validation.with_tools(model).model_copy(update={"counts": rollouts.taken_counts()})

            steps = self.training.max_steps or _GRPO_STEPS
            frozen = LocalModel.load(reference, float32=self.training.full).network
            spec = TrainSpec(rollouts.batch, check(), check, steps, _STEPS_BETWEEN_CHECKS, frozen)
            return StageSpec(self._guarded(spec, model, terms) if is_edited else spec, _GRPO_RATE)

        stage = self._stage(name, "Stage 2: GRPO with tools", start, make_spec)
        is_sound = stage.history.checks[stage.history.best_step].within_budget
        return stage if is_sound else StageResult(model=reference, history=stage.history)

    def _guarded(self, spec: TrainSpec, model: LocalModel, terms: LossTermBuilder) -> TrainSpec:
        """For a stage that follows an edit, and must not undo it."""
        subjects = range(len(self.questions.search.subjects))
        phrases = KeyPhrases.of(model.network, terms.contrasts(subjects, MOST_WATCHED))
        return phrases.watched(phrases.held_down(spec, self.questions.seed))

    def _terms(self, trainer: UnlearningTrainer, uses: Sequence[Conversation]) -> LossTermBuilder:
        return LossTermBuilder(self.questions, self.baseline, trainer.model.renderer, self._replay(trainer), uses)

    def _replay(self, trainer: UnlearningTrainer) -> ReplaySet:
        """A well-known subject can be in a general question or in its answer, which must not be rehearsed."""
        find, text = self.questions.search.find, trainer.model.renderer.text
        terms = [term for term in trainer.replay.terms if not any(find(text(each.ids)) for each in term.sequences)]
        return replace(trainer.replay, terms=terms)

    def _stage(
        self,
        name: str,
        title: str,
        start: Model,
        make_spec: Callable[[UnlearningTrainer], StageSpec],
        method: UnlearningMethod | None = None,
    ) -> StageResult:
        folder, checkpoints = self.work.folder / name, self.work.folder / f"{name}-steps"

        def trained() -> StageResult:
            _ = self.baseline, self._validation  # these load the input model, so they come first
            progress.stage(title)
            trainer = UnlearningTrainer(start, method, self.training, self.testing.reply_tokens, self.work)
            model, training, spec = trainer.model, trainer.training, make_spec(trainer)
            usual = training.learning_rate or _SUPERVISED_RATE * learning_rate(model.network.config, training)
            rate = usual * spec.rate_share / _SUPERVISED_RATE
            history = trainer.run(spec.train, rate, checkpoints, self.questions.seed, spec.texts)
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

    def _tool_uses(self, *, is_edited: bool) -> list[Conversation]:
        """Call it before a stage loads its model, so that two are not held at once."""
        most = _TOOL_USES_AFTER_AN_EDIT if is_edited else _TOOL_USES

        def used() -> list[Conversation]:
            return tool_uses(self._original(), self.questions, self.testing.reply_tokens, most)

        return self.work.once(f"tool-uses-{most}", list[Conversation], used) if self.with_tools else []

    def _original(self) -> LocalModel:
        return LocalModel.load(self.model)

    def _judge(self) -> RolloutJudge:
        if self.judge:
            return ModelJudge(open_model(self.judge), self.questions.search)
        return RuleJudge(self.questions.search, self.questions.facts)
