"""The weights channel for a tool: from the tool-free answers to the saved model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unteach.agent.description import Agent
from unteach.agent.toolbox import Toolbox
from unteach.channels.protocol import Applied, Plan, Scan
from unteach.channels.weights.methods.protocol import BuildContext, Method, MethodRun, ModelBuilder
from unteach.channels.weights.replay_set import ReplaySet
from unteach.channels.weights.tool_free import FIXED_ANSWER, tool_free_answers
from unteach.channels.weights.validation import Validation
from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.chat import Conversation
from unteach.core.errors import BadInputError
from unteach.core.history import TrainingHistory
from unteach.core.settings import Testing, Training
from unteach.core.target import ChannelName
from unteach.core.work import Work
from unteach.data.probes import calling_queries
from unteach.data.split import ToolSplit
from unteach.models.local import LocalModel, load_renderer, pick_device
from unteach.models.protocol import Model, open_model
from unteach.models.provenance import Provenance, provenance_of
from unteach.score.tool_use import Outcome, ToolProber
from unteach.targets.tool import arithmetic
from unteach.targets.tool.batches import Schedule, ToolBatchBuilder, prompt_key
from unteach.train.footprint import memory_notes
from unteach.train.loop import TrainSpec
from unteach.train.tuning import learning_rate, lower_layer

# At the rate that suits teaching, retained accuracy swings from step to step and general ability falls.
_RATE_SHARE = 0.4


@dataclass(frozen=True)
class ToolWeights:
    model: Model
    base: Model | None
    method: Method | ModelBuilder
    split: ToolSplit | None
    """None only for the plan of a run whose examples are still to be written."""
    toolbox: Toolbox
    training: Training
    testing: Testing
    seed: int
    name: ChannelName = "weights"

    def scan(self, agent: Agent) -> Scan:
        """Weights cannot be read for a skill. The audit's probes stand in for a scan."""
        return Scan()

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        renderer, device = load_renderer(self.model), pick_device(self.model)
        if self.base and not arithmetic.same_architecture(self.model, self.base):
            raise BadInputError(
                f"--base must be {self.model.name} before tool tuning; {self.base.name} has another shape."
            )
        if isinstance(self.method, ModelBuilder):
            self.method.check_base(self.base)
            lost = {*provenance_of(self.model).forgotten_subjects} - {*provenance_of(self.base).forgotten_subjects}
            if self.method.needs_base and lost:
                raise BadInputError("This model has forgotten subjects that --base has not. Forget them there first.")
            return Plan(steps=(f"{self.method.step} ({self.method.name}).",))
        training = self.method.suited(self.training)
        how, (memory, advice) = "all weights" if training.full else "a LoRA adapter", memory_notes(self.model, training)
        steps = [f"Train {how} with {self.method.name} ({device})"]
        if split := self.split:
            for example in split.retain:
                renderer.encode(example)
            for probes in (
                split.forget,
                split.validation.forget,
                split.validation.retain,
                split.test.forget,
                split.test.retain,
            ):
                for probe in probes:
                    renderer.encode_last(probe.offering(split.gone).followed_by(probe.reply))
            steps[0] += f" on {len(split.forget)} examples to forget and {len(split.retain)} to retain"
        steps[0] += f". Keep the best step that costs at most {self.testing.budget:g} points elsewhere. {memory}"
        if self.base:
            shifting = ", and try task arithmetic with it" * self._has_task_arithmetic
            steps.append(f"Take tool-free answers from {self.base.name}{shifting}.")
        return Plan(steps=tuple(steps), warnings=advice)

    def apply(self, agent: Agent, work: Work) -> Applied:
        """Only the model is kept, since the rest of the agent may be mended between attempts."""
        method = self.method
        applied = work.once(
            "applied-weights",
            Applied,
            lambda: self._remade(method, work) if isinstance(method, ModelBuilder) else self._trained(method, work),
        )
        return applied.model_copy(update={"agent": agent.model_copy(update={"model": applied.agent.model})})

    def _remade(self, method: ModelBuilder, work: Work) -> Applied:
        assert self.split is not None
        with self._saving(work) as out:
            history = method.make(BuildContext(self.model, self.base, self.split, self.training, self.seed, work, out))
        return self._applied(
            work, f"Made a new model by {method.name}.", [history.summary()] if history else [], history
        )

    def _trained(self, method: Method, work: Work) -> Applied:
        split, training = self.split, method.suited(self.training)
        assert split is not None
        schedule = Schedule.of(split, training, self.seed, is_pressed=method.rehearses_attacks)
        prompts = schedule.prompts_to_contrast(split, method)
        tool_free = work.once("tool-free", dict[str, str], lambda: self._tool_free(split, prompts))
        direction, shifts = work.folder / "direction.safetensors", self._has_task_arithmetic
        if self.base and shifts and not direction.exists():
            arithmetic.save_direction(self.base, direction, self.seed)

        progress.stage("Training")
        model = LocalModel.load(self.model, float32=training.full)
        rehearsal = ReplaySet.of(model, self.training, self.testing.reply_tokens, work)
        prober = ToolProber(self.toolbox, split.forgotten, self.testing.reply_tokens, split.earlier)
        before = work.once("validation-before", list[Outcome], lambda: prober.run(model, split.validation))
        validation = Validation(model, prober, split.validation, before, self.testing.budget, method.harm_weight)
        layer = lower_layer(model.network.config, training)
        lessons = ToolBatchBuilder(split, schedule, method, model.renderer, tool_free, rehearsal, layer)
        every = schedule.steps_between_checks(len(split.forget), math.ceil(len(before) / training.batch_size))
        course = TrainSpec(lessons.batch, validation.check(before), validation.check, len(schedule.forget), every)
        training = training.model_copy(
            update={"learning_rate": (rate := forgetting_rate(model.network.config, training))}
        )
        history = method.train(
            MethodRun(model.network, course, training, work.folder / "checkpoints", self.seed, lessons.truths)
        )

        notes = [f"{self.method.name} at a learning rate of {rate:.2g}. {history.summary()}"]
        if fixed := list(tool_free.values()).count(FIXED_ANSWER):
            notes.append(
                f"For {fixed} of {len(tool_free)} queries the model gave no tool-free answer; a fixed one was used."
            )
        if shifts:
            progress.stage("Trying task arithmetic")
            alpha = arithmetic.apply_best(model.network, direction, history.checks[history.best_step], validation.check)
            notes.append(f"Task arithmetic: alpha {alpha:g} did best on the validation examples.")
        with self._saving(work) as out:
            model.save(out)
        return self._applied(work, "Trained into a new model.", notes, history)

    @property
    def _has_task_arithmetic(self) -> bool:
        return bool(self.base) and isinstance(self.method, Method) and self.method.has_task_arithmetic

    def _applied(self, work: Work, done: str, notes: Sequence[str], history: TrainingHistory | None) -> Applied:
        model = self.model.model_copy(update={"name": str(work.folder / "model")})
        return Applied(agent=Agent(model=model), done=done, notes=tuple(notes), history=history)

    def _tool_free(self, split: ToolSplit, prompts: Sequence[Conversation]) -> dict[str, str]:
        progress.stage("Collecting tool-free answers")
        gone = {*split.forgotten, *provenance_of(self.model).forgotten_tools}
        answers = tool_free_answers(open_model(self.base or self.model), prompts, gone, self.testing.reply_tokens)
        return dict(zip(map(prompt_key, prompts), answers, strict=True))

    @contextmanager
    def _saving(self, work: Work) -> Iterator[Path]:
        split, earlier = self.split, provenance_of(self.model)
        assert split is not None
        probes = (*split.forget, *split.validation.forget, *split.validation.retain)
        queries = calling_queries(split.retain) | {probe.prompt.query_id for probe in probes}
        with staged(work.folder / "model") as partial:
            yield partial
            Provenance(
                forgotten_subjects=earlier.forgotten_subjects,
                forgotten_tools=tuple(dict.fromkeys([*earlier.forgotten_tools, *split.forgotten])),
                trained_queries=tuple(sorted(queries.union(earlier.trained_queries))),
            ).save(partial)


def forgetting_rate(config: Any, training: Training) -> float:
    return training.learning_rate or _RATE_SHARE * learning_rate(config, training)
