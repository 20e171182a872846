"""ToolEVO's steps on a local model. Each is kept in a work folder, so that a second run takes up the first."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.chat import Conversation
from unteach.core.history import TrainingHistory
from unteach.core.settings import Training
from unteach.core.work import Work
from unteach.migrate import training_pairs
from unteach.migrate.tasks import ApiTask
from unteach.migrate.tree_search import SearchTree
from unteach.models.protocol import Model


@dataclass(frozen=True)
class EvolveTraining:
    conversations: Sequence[Conversation]
    pairs: Sequence[training_pairs.Pair] = ()

    @classmethod
    def of(cls, tasks: Sequence[ApiTask], trees: Sequence[SearchTree]) -> "EvolveTraining":
        searched = list(zip(tasks, trees, strict=True))
        return cls(
            [each for task, tree in searched for each in training_pairs.paths(task, tree)],
            [each for task, tree in searched for each in training_pairs.pairs(task, tree)],
        )

    def teach(
        self, model: Model, training: Training, seed: int, work: Work, epochs: int
    ) -> tuple[Model, TrainingHistory]:
        """The new model is the folder `model` in `work`."""
        from unteach.channels.weights.teaching import Teaching

        def run() -> TrainingHistory:
            progress.stage(f"Training on {len(self.conversations):,} conversations and {len(self.pairs):,} pairs")
            teaching = Teaching(model, self.conversations, training, seed, self.pairs, epochs)
            with staged(work.folder / "model") as partial:
                return teaching.run(work, partial)

        history = work.once("history", TrainingHistory, run)
        shutil.rmtree(work.folder / "checkpoints", ignore_errors=True)
        return model.model_copy(update={"name": str(work.folder / "model")}), history
