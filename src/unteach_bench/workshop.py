"""The folder of one experiment. Each step is kept under a digest of its inputs, so a second run takes up the first."""

import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from unteach.channels.weights.replay_set import rehearsed_per_step
from unteach.channels.weights.teaching import Teaching
from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.chat import Example
from unteach.core.errors import BadInputError
from unteach.core.history import TrainingHistory
from unteach.core.record import digest
from unteach.core.settings import Training
from unteach.core.version import VERSION
from unteach.core.work import Work
from unteach.models.protocol import Model, identity

Kept = TypeVar("Kept")

# Facts are learnt by heart in a few passes only at about four times the rate that suits a skill.
_RATE_TIMES_WIDTH = 0.2


@dataclass(frozen=True)
class ExperimentFolder:
    folder: Path
    seed: int

    def __post_init__(self) -> None:
        if (made_by := Work(self.folder).kept("version", str)) not in (None, VERSION):
            raise BadInputError(f"{self.folder} holds steps made by Unteach {made_by}. Give another --work.")

    def work(self, name: str, *inputs: object) -> Work:
        """The first step makes the folder, so bad input leaves nothing behind."""
        Work(self.folder).once("version", str, lambda: VERSION)
        folder = self.folder / f"{name}-{digest(self.seed, *inputs)}"
        folder.mkdir(parents=True, exist_ok=True)
        return Work(folder)

    def measured(self, name: str, model: Model, inputs: object, kind: type[Kept], measure: Callable[[], Kept]) -> Kept:
        def announced() -> Kept:
            progress.stage(f"Measuring: {name}")
            return measure()

        return self.work("measured", identity(model), inputs).once("result", kind, announced)

    def taught(self, model: Model, lessons: Sequence[Example]) -> Model:
        """The model after one pass over the lessons, with all weights trained. Repeat those that need more."""
        from unteach.models.local import load_config

        rate = _RATE_TIMES_WIDTH / load_config(model).get_text_config().hidden_size
        training = Training(full=True, learning_rate=rate, batch_size=8)
        steps = math.ceil(len(lessons) / (training.batch_size - rehearsed_per_step(training)))
        training = training.model_copy(update={"max_steps": steps})
        work = self.work("taught", identity(model), lessons, training)

        def run() -> TrainingHistory:
            progress.stage(f"Teaching {len(lessons):,} examples")
            with staged(work.folder / "model") as partial:
                return Teaching(model, lessons, training, self.seed).run(work, partial)

        work.once("history", TrainingHistory, run)
        shutil.rmtree(work.folder / "checkpoints", ignore_errors=True)
        return model.model_copy(update={"name": str(work.folder / "model")})
