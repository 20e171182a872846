"""The folder of one experiment. Each step is kept under a digest of its inputs, so a second run takes up the first."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from unteach.channels.weights.teaching import FineTuningRun, replayed_per_step, train_once
from unteach.core import progress
from unteach.core.chat import Example
from unteach.core.errors import BadInputError
from unteach.core.record import digest
from unteach.core.settings import Training
from unteach.core.version import VERSION
from unteach.core.work import WorkFolder
from unteach.models.local import load_config
from unteach.models.protocol import Model, identity

Kept = TypeVar("Kept")

# Facts are learnt by heart in a few passes only at about four times the rate that suits a skill.
_RATE_TIMES_WIDTH = 0.2


@dataclass(frozen=True)
class ExperimentFolder:
    """The folder that keeps an experiment's models and finished steps, and the experiment's seed."""

    folder: Path
    seed: int

    def __post_init__(self) -> None:
        if (made_by := WorkFolder(self.folder).kept("version", str)) not in (None, VERSION):
            raise BadInputError(f"{self.folder} holds steps made by Unteach {made_by}. Give another --work.")

    def work(self, name: str, *inputs: object) -> WorkFolder:
        """The first step makes the folder, so bad input leaves nothing behind."""
        WorkFolder(self.folder).once("version", str, lambda: VERSION)
        folder = self.folder / f"{name}-{digest(self.seed, *inputs)}"
        folder.mkdir(parents=True, exist_ok=True)
        return WorkFolder(folder)

    def measured(self, name: str, model: Model, inputs: object, kind: type[Kept], measure: Callable[[], Kept]) -> Kept:
        def announced() -> Kept:
            progress.stage(f"Measuring: {name}")
            return measure()

        return self.work("measured", identity(model), inputs).once("result", kind, announced)

    def taught(self, model: Model, examples: Sequence[Example]) -> Model:
        """The model after one pass over the examples, with all weights trained. Repeat those that need more."""
        rate = _RATE_TIMES_WIDTH / load_config(model).get_text_config().hidden_size
        training = Training(full=True, learning_rate=rate, batch_size=8)
        steps = math.ceil(len(examples) / (training.batch_size - replayed_per_step(training)))
        training = training.model_copy(update={"max_steps": steps})
        work = self.work("taught", identity(model), examples, training)
        return train_once(model, work, lambda out: FineTuningRun(model, examples, training, self.seed).run(work, out))[
            0
        ]
