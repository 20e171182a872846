"""The weights channel for a tool: its plan, its training run, and the checks that choose the step to keep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from unteach.agent.description import Agent
from unteach.agent.toolbox import Toolbox
from unteach.channels.protocol import ChannelChange, Plan, Scan
from unteach.channels.weights.channel import CHANCE_FLIPS, TRAINED, UnlearningTrainer, WeightsChannel
from unteach.channels.weights.masks import up_to_the_name
from unteach.channels.weights.methods import tooldelete
from unteach.channels.weights.methods.protocol import ModelBuildContext, ModelBuilder, UnlearningMethod, UnlearningTexts
from unteach.channels.weights.tool_free import FIXED_ANSWER, tool_free_answers
from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.chat import Conversation
from unteach.core.errors import BadInputError
from unteach.core.history import TrainingHistory, ValidationCheck
from unteach.core.settings import AuditLimits, Training
from unteach.core.work import WorkFolder
from unteach.data.probes import ToolProbeSet, calling_queries, withdrawing
from unteach.data.split import ToolSplit
from unteach.models.local import LocalModel, load_renderer, pick_device
from unteach.models.opening import open_model
from unteach.models.protocol import Model, saved_in
from unteach.models.provenance import provenance_of
from unteach.models.renderer import EncodedSequence
from unteach.score.damage import past_the_budget
from unteach.score.rates import rates
from unteach.score.tool_use import FORGET_GROUPS, ProbeOutcome, ToolProber
from unteach.targets.tool.batches import BatchSchedule, ToolBatchBuilder, prompt_key
from unteach.train.loop import TrainSpec, learning_rate
from unteach.train.scoring import measure

# A few greedy replies cannot tell a model that has forgotten from one that nearly calls. The call's probability can.
_GOAL_PROBABILITY = 0.01
_GOAL_OTHER_CALLS = 0.1
# One leak fails the audit, and another tool in its place does not, so no step may be kept for trading the two.
_OTHER_CALL_WEIGHT = 0.05


@dataclass(frozen=True)
class ToolValidation:
    """Measures a model that is forgetting tools, on queries that neither training nor the audit uses."""

    model: LocalModel
    prober: ToolProber
    probes: ToolProbeSet
    before: Sequence[ProbeOutcome]
    budget: float
    harm_weight: float = 0

    def check(self, outcomes: Sequence[ProbeOutcome] | None = None) -> ValidationCheck:
        outcomes = outcomes or self.prober.run(self.model, self.probes)
        chances = [float(scores.sum().exp()) for scores in measure(self.model.network, self._call_openings)]
        tempted = [outcome for outcome in outcomes if outcome.group in FORGET_GROUPS]
        used = sum(bool(outcome.leaks) for outcome in outcomes) / len(tempted)
        # A wrong tool in the forgotten one's place is no leak, but it is not the tool-free answer that is taught.
        instead = sum(bool(outcome.trace.calls) and not outcome.leaks for outcome in tempted) / len(tempted)
        chance, measured = sum(chances) / len(chances), rates(outcomes)
        abilities = {"retained": measured["retained_tool"].value, "general": measured["general"].value}
        wrong = 0 if (retained := abilities["retained"]) is None else 1 - retained
        return ValidationCheck(
            distance=used + chance + _OTHER_CALL_WEIGHT * instead + self.harm_weight * wrong,
            goal_met=max(chances) < _GOAL_PROBABILITY
            and instead <= _GOAL_OTHER_CALLS
            and not any(outcome.leaks for outcome in outcomes),
            within_budget=not past_the_budget([*zip(self.before, outcomes, strict=True)], self.budget, CHANCE_FLIPS),
            harm=sum(outcome.group == "retained" and not outcome.right for outcome in outcomes),
            figures={"forgotten tools used": used, "call probability": chance, "another tool": instead}
            | {name: value for name, value in abilities.items() if value is not None},
        )

    @cached_property
    def _call_openings(self) -> list[EncodedSequence]:
        forgotten = self.prober.forgotten
        return [
            up_to_the_name(self.model.renderer, prompt, call)
            for probe in self.probes.forget
            for call in probe.reply.calls
            if call.name in forgotten
            for prompt in (probe.offering(forgotten), withdrawing(probe.prompt, forgotten))
        ]


@dataclass(frozen=True)
class ToolWeightsChannel(WeightsChannel):
    """Makes a new model that no longer calls the tools."""

    model: Model
    base: Model | None
    method: UnlearningMethod | ModelBuilder
    split: ToolSplit | None
    """None only for the plan of a run whose examples are still to be written."""
    toolbox: Toolbox
    training: Training
    testing: AuditLimits
    seed: int

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        method, base, renderer = self.method, self.base, load_renderer(self.model)
        pick_device(self.model)  # refuses one that this machine lacks
        if base and not tooldelete.same_architecture(self.model, base):
            raise BadInputError(
                f"--base must be {self.model.name} as it was before tool tuning, but {base.name} has another "
                "shape (architecture)."
            )
        if isinstance(method, ModelBuilder):
            method.check_base(base)
            lost = {*provenance_of(self.model).forgotten_subjects} - {*provenance_of(base).forgotten_subjects}
            if method.needs_base and lost:
                raise BadInputError("--base still knows subjects that this model forgot. Forget them in --base first.")
            return Plan(steps=(f"{method.step} ({method.name}).",))
        sizes = ""
        if split := self.split:  # encoding refuses an example that is too long
            for example in split.retain:
                renderer.encode(example)
            held_out = (probe for part in (split.validation, split.test) for probe in (*part.forget, *part.retain))
            for probe in (*split.forget, *held_out):
                renderer.encode_reply(probe.offering(split.gone), probe.reply)
            sizes = f" on {len(split.forget)} examples to forget and {len(split.retain)} to retain"
        step, advice = self._training_plan(method, sizes)
        steps = [step]
        if base:
            shifting = ", and try task arithmetic with it" if method.has_task_arithmetic else ""
            steps.append(
                f"Take tool-free answers, to teach in place of the forgotten calls, from {base.name}{shifting}."
            )
        return Plan(steps=tuple(steps), warnings=advice)

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        """Only the model is kept between attempts, since the user may fix the rest of the agent meanwhile."""
        applied = work.once("applied-weights", ChannelChange, lambda: self._new_model(work))
        return applied.model_copy(update={"agent": agent.model_copy(update={"model": applied.agent.model})})

    def _new_model(self, work: WorkFolder) -> ChannelChange:
        method, split, agent = self.method, self.split, Agent(model=saved_in(work.folder / "model", self.model))
        assert split is not None
        probes = (*split.forget, *split.validation.forget, *split.validation.retain)
        queries = calling_queries(split.retain) | {probe.prompt.query_id for probe in probes}
        with staged(work.folder / "model") as out:
            if isinstance(method, ModelBuilder):
                history = method.make(
                    ModelBuildContext(self.model, self.base, split.retain, self.training, self.seed, work, out, split)
                )
                done, notes = f"Made a new model with {method.name}.", [history.summary()] if history else []
            else:
                history, notes = self._train(method, split, work, out)
                done = TRAINED
            provenance_of(self.model).extended(split.forgotten, queries).save(out)
        return ChannelChange(agent=agent, done=done, notes=tuple(notes), history=history)

    def _train(
        self, method: UnlearningMethod, split: ToolSplit, work: WorkFolder, out: Path
    ) -> tuple[TrainingHistory, list[str]]:
        schedule = BatchSchedule.of(split, self.training, self.seed, is_augmented=method.augments_adversarially)
        prompts = schedule.prompts_to_contrast(split, method)
        tool_free = work.once("tool-free", dict[str, str], lambda: self._tool_free(split, prompts))
        direction = work.folder / "direction.safetensors"
        if self.base and method.has_task_arithmetic and not direction.exists():
            tooldelete.save_direction(self.base, direction, self.seed)

        progress.stage("Training")
        trainer = UnlearningTrainer(self.model, method, self.training, self.testing.reply_tokens, work)
        model, rate = trainer.model, forgetting_rate(method, trainer.model.network.config, trainer.training)
        prober = ToolProber(self.toolbox, split.forgotten, self.testing.reply_tokens, split.earlier)
        before = work.once("validation-before", list[ProbeOutcome], lambda: prober.run(model, split.validation))
        validation = ToolValidation(model, prober, split.validation, before, self.testing.budget, method.harm_weight)
        batches = ToolBatchBuilder(split, schedule, method, model.renderer, tool_free, trainer.replay, trainer.layer)
        every = schedule.steps_between_checks(len(split.forget), math.ceil(len(before) / self.training.batch_size))
        spec = TrainSpec(batches.batch, validation.check(before), validation.check, len(schedule.forget), every)
        history = trainer.run(spec, rate, work.folder / "checkpoints", self.seed, UnlearningTexts(batches.truths))

        notes = [f"Trained with {method.name} at a learning rate of {rate:.2g}. {history.summary()}"]
        if fixed := list(tool_free.values()).count(FIXED_ANSWER):
            notes.append(
                f"{fixed} of {len(tool_free)} queries got no answer without tools, so the model was taught to "
                "refuse those queries."
            )
        if self.base and method.has_task_arithmetic:
            progress.stage("Trying task arithmetic")
            alpha = tooldelete.apply_best(model.network, direction, history.checks[history.best_step], validation.check)
            notes.append(
                f"Task arithmetic: scaling the change to the weights by alpha {alpha:g} did best on the "
                "validation examples."
            )
        model.save(out)
        return history, notes

    def _tool_free(self, split: ToolSplit, prompts: Sequence[Conversation]) -> dict[str, str]:
        progress.stage("Collecting tool-free answers")
        gone = {*split.forgotten, *provenance_of(self.model).forgotten_tools}
        answers = tool_free_answers(open_model(self.base or self.model), prompts, gone, self.testing.reply_tokens)
        return dict(zip(map(prompt_key, prompts), answers, strict=True))


def forgetting_rate(method: UnlearningMethod, config: Any, training: Training) -> float:
    return training.learning_rate or method.rate_factor * learning_rate(config, training)
