"""What the weights channels for subjects and for tools share: the scan, the plan's wording and a training run."""

import math
from pathlib import Path
from typing import Any

from unteach.agent.description import Agent
from unteach.channels.protocol import Scan
from unteach.channels.weights.methods.protocol import MethodRun, UnlearningMethod, UnlearningTexts
from unteach.channels.weights.teaching import ReplaySet
from unteach.core.history import TrainingHistory
from unteach.core.settings import AuditLimits, Training
from unteach.core.target import ChannelName
from unteach.core.work import WorkFolder
from unteach.models.local import LocalModel, pick_device
from unteach.models.protocol import Model
from unteach.train.footprint import memory_notes
from unteach.train.loop import TrainSpec

TRAINED = "Trained a new model. The original model is unchanged."
# Any training flips an answer or two that the model was unsure of. Among 20 questions that alone is 10 points.
CHANCE_FLIPS = 2


class WeightsChannel:
    """The base of a channel that trains the model."""

    name: ChannelName = "weights"
    model: Model
    training: Training
    testing: AuditLimits

    def scan(self, agent: Agent) -> Scan:
        """Weights cannot be searched for a fact or a skill. The audit's probes stand in for a scan."""
        return Scan()

    def _training_plan(self, method: UnlearningMethod, detail: str, *, copies: int = 1) -> tuple[str, tuple[str, ...]]:
        """The plan's step for training, and a warning if `copies` of the model will not fit in memory."""
        training = method.suited(self.training, self.model)
        what = "all weights" if training.full else "a LoRA adapter"
        memory, advice = memory_notes(self.model, training, copies=copies)
        step = (
            f"Train {what} with {method.name} ({pick_device(self.model)}){detail}. Keep the best step that lowers "
            f"accuracy on other questions by at most {self.testing.budget:g} percentage points. {memory}"
        )
        return step, advice


class UnlearningTrainer:
    """A model loaded for one run of unlearning, with its replay set and the layer for activation-based methods."""

    def __init__(
        self, model: Model, method: UnlearningMethod | None, training: Training, reply_tokens: int, work: WorkFolder
    ) -> None:
        self._method, self.training = method, training
        if method:  # a checkpoint suits only the choice that was made first, whatever memory is free on resuming
            is_full = work.once(f"in-full-{method.name}", bool, lambda: method.suited(training, model).full)
            self.training = training.model_copy(update={"full": is_full})
        self.model = LocalModel.load(model, float32=self.training.full)
        self.replay = ReplaySet.of(self.model, training, reply_tokens, work)
        self.layer = lower_layer(self.model.network.config, self.training)

    def run(
        self, spec: TrainSpec, rate: float, checkpoints: Path, seed: int, texts: UnlearningTexts
    ) -> TrainingHistory:
        training = self.training.model_copy(update={"learning_rate": rate})
        run = MethodRun(self.model.network, spec, training, checkpoints, seed, texts)
        return self._method.train(run) if self._method else run.train()


def lower_layer(config: Any, training: Training) -> int:
    """A quarter of the way up the layers that train."""
    depth: int = config.get_text_config().num_hidden_layers
    trained = depth if training.full else min(training.layers or depth, depth)
    return depth - trained + math.ceil(trained / 4) - 1
