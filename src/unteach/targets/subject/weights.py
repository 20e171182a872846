"""The weights channel for subjects: both stages of ATU, from the plan to the saved model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unteach.agent.description import Agent
from unteach.channels.protocol import Applied, Plan, Scan
from unteach.channels.weights.methods.protocol import Method
from unteach.core.history import TrainingHistory
from unteach.core.settings import Testing, Training
from unteach.core.target import ChannelName
from unteach.core.work import Work
from unteach.models.local import load_renderer, pick_device
from unteach.models.protocol import Model, describe, folder_of
from unteach.models.provenance import provenance_of
from unteach.score.fact_use import prompt_of
from unteach.targets.subject import rollouts
from unteach.targets.subject.baseline import recital
from unteach.targets.subject.questions import Questions
from unteach.targets.subject.stages import Stage, Unlearning
from unteach.train.footprint import memory_notes


@dataclass(frozen=True)
class SubjectWeights:
    model: Model
    method: Method
    training: Training
    testing: Testing
    judge: Model | None
    questions: Questions
    """Until the plan is confirmed, it holds only what the user gave."""
    count: int
    """How many of its subjects this run is for. The rest were forgotten earlier."""
    requests: Sequence[str] = ()
    name: ChannelName = "weights"

    def scan(self, agent: Agent) -> Scan:
        """Weights cannot be read for a fact. The audit's probes stand in for a scan."""
        return Scan()

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        renderer, questions = load_renderer(self.model), self.questions
        for example in questions.material.retained:
            renderer.encode(example)
        for fact in (*questions.material.forget, *questions.material.retain):
            prompt = prompt_of(fact.question, questions.instructions).model_copy(update={"source": fact.source})
            recital(renderer, prompt, fact.answer)
        training = self.method.suited(self.training)
        how = "all weights" if training.full else "a LoRA adapter"
        memory, advice = memory_notes(self.model, training, copies=1 + (training.full or self._has_stage_two))
        steps = [
            f"Stage 1: train {how} with {self.method.name} ({pick_device(self.model)}), if the subject is known. "
            f"Keep the best step that costs at most {self.testing.budget:g} points elsewhere. {memory}"
        ]
        if self._has_stage_two:
            judge = f"{describe(self.judge)}, which is sent the names, facts and replies" if self.judge else "rules"
            steps.append(f"Stage 2: train it with GRPO not to look the subject up, on simulated tools. Judge: {judge}.")
        idle = ("The judge serves only stage 2, which will not run.",) if self.judge and not self._has_stage_two else ()
        return Plan(steps=tuple(steps), warnings=(*idle, *advice))

    @property
    def _has_stage_two(self) -> bool:
        return bool(self.questions.tools) and self.training.stage_two

    def apply(self, agent: Agent, work: Work) -> Applied:
        run = Unlearning(
            self.model, self.questions, self.training, self.testing, work, bool(self.questions.tools), self.judge
        )
        model, notes, known = self.model, [], run.baseline.known
        histories: dict[str, TrainingHistory] = {}

        def keep(title: str, stage: Stage, more: str = "") -> Model:
            histories[title] = stage.history
            notes.append(f"{title}: {stage.history.summary()} {more}".strip())
            return stage.model

        if unknown := [number + 1 for number in range(self.count) if number not in known]:
            who = "the subject" if self.count == 1 else f"subject {', '.join(map(str, unknown))}"
            notes.append(f"Without tools the model gave no known fact about {who}, so stage 1 was skipped for them.")
        if known:
            # Subjects forgotten earlier are trained on again, so that this run does not bring them back.
            subjects = [*known, *range(self.count, len(self.questions.search.subjects))]
            model = keep(f"Stage 1 ({self.method.name})", run.stage_one(self.method, subjects))
        if self._has_stage_two:
            warm = run.warm_up(model)
            start = keep("Stage 2's warm-up", warm) if warm.history.losses else model
            second = run.stage_two(start, model)
            undone = " It was all undone: no step was within the budget." if second.model == model != start else ""
            model = keep("Stage 2 (GRPO)", second, rollouts.summary(second.history) + undone)
        if model == self.model:
            notes.append("The weights were not changed, so there is no new model.")
            return Applied(agent=agent, done="Left as they were.", notes=tuple(notes), stages=histories)
        self._note_requests(folder_of(model))
        return Applied(
            agent=agent.with_model(model), done="Trained into a new model.", notes=tuple(notes), stages=histories
        )

    def _note_requests(self, folder: Path | None) -> None:
        assert folder is not None
        earlier = provenance_of(self.model)
        requests = tuple(dict.fromkeys([*earlier.forgotten_subjects, *self.requests]))
        earlier.model_copy(update={"forgotten_subjects": requests}).save(folder)
