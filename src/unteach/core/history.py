"""Records of training."""

from typing import Literal

from pydantic import Field

from unteach.core.record import Record

TrainingStop = Literal["goal", "plateau", "damage", "max_steps", "not_finite"]

STOP_WORDS: dict[TrainingStop, str] = {
    "goal": "the validation examples met the goal",
    "plateau": "the validation examples stopped improving",
    "damage": "the loss of accuracy on everything else stayed past the budget",
    "max_steps": "the step limit was reached",
    "not_finite": "the loss was not finite",
}


class ValidationCheck(Record):
    """One measurement on validation examples. A lower `distance` is better."""

    distance: float
    goal_met: bool
    within_budget: bool = True
    lost: int = 0
    """Retained answers that the budget may let pass as chance. Training goes on while it may win them back."""
    harm: int = 0
    """Retained answers that are wrong, if counted. Past the budget, training goes on while this falls."""
    damage: tuple[str, ...] = ()
    """How the damage budget was exceeded, if the check can say."""
    figures: dict[str, float] = Field(default_factory=dict)
    counts: dict[str, int] = Field(default_factory=dict)
    """What happened in training since the check before."""


class EditSummary(Record):
    """The size of an edit that was made to the weights before training."""

    step: float
    """As a share of the norm of the edited weights."""
    divergence: float
    """The KL divergence from the original model, in nats for each token of retained text."""
    is_enough: bool
    """Whether the text to forget came down to the level of text that the model never saw."""

    def summary(self) -> str:
        how_far = (
            "until the subject's facts were no likelier than invented ones"
            if self.is_enough
            else "as far as the rest of the model could bear"
        )
        return f"Edited the weights {how_far} (KL divergence {self.divergence:.2f}), then repaired the rest."


class TrainingHistory(Record):
    """The losses and validation checks of a training run, and why it stopped."""

    losses: tuple[float, ...] = ()
    checks: dict[int, ValidationCheck] = Field(default_factory=dict)
    best_step: int = 0
    stop: TrainingStop | None = None
    edit: EditSummary | None = None
    """Step 0 is the model before this edit."""

    def summary(self) -> str:
        reason = f"; stopped because {STOP_WORDS[self.stop]}" if self.stop else ""
        kept = f"Kept the model weights from training step {self.best_step} of {len(self.losses)}{reason}."
        return f"{self.edit.summary()} {kept}" if self.edit and self.best_step else kept
