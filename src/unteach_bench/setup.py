"""What a user chooses for a benchmark: the model, the size of the slice, and how to train."""

from collections.abc import Sequence
from dataclasses import dataclass

from unteach.core.chat import Example
from unteach.core.errors import BadInputError
from unteach.core.settings import AuditLimits, Training
from unteach.models.protocol import Model, describe
from unteach_bench.atu import Experiment, Figures
from unteach_bench.case import Case
from unteach_bench.experiment_folder import ExperimentFolder


@dataclass(frozen=True)
class Setup:
    """The model and the settings of one benchmark run."""

    model: Model
    workspace: ExperimentFolder
    training: Training
    testing: AuditLimits
    subjects: int
    others: int
    """TOFU's retained authors."""
    rows: int
    """Of each set that is sampled."""
    words: int
    """Long texts are cut to this many."""
    teaches: bool = True
    """False for a model that already knows the data, and how to use tools."""
    retrained: Model | None = None
    judge: Model | None = None

    def experiment(self, case: Case, *, with_tools: bool = True) -> Experiment:
        base = self.workspace.taught(self.model, case.examples) if self.teaches else self.model
        return Experiment(case, base, self.workspace, self.training, self.testing, self.judge, with_tools)

    def require_a_retrained_model(self) -> None:
        if self.retrained is None and not self.teaches:
            raise BadInputError("With --no-teach, give --retrained: the model trained without what is to be forgotten.")

    def retrained_model(self, examples: Sequence[Example]) -> Model:
        self.require_a_retrained_model()
        return self.retrained or self.workspace.taught(self.model, examples)

    def settings(self) -> Figures:
        sizes = {"subjects": self.subjects, "others": self.others, "rows": self.rows, "words": self.words}
        helpers = {"taught_first": self.teaches, "judge": describe(self.judge) if self.judge else "rules"}
        return sizes | helpers | self.training.model_dump() | self.testing.model_dump()
