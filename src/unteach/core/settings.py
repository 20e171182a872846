"""The dials of training and auditing. Each default is stated here and nowhere else."""

from typing import Any, Literal

from pydantic import Field, ValidationError

from unteach.core.errors import BadInputError, brief
from unteach.core.record import Record

DEFAULT_METHOD = "tooldelete-hardened"
NO_CHOICE_OF_METHOD = (None, "tooldelete-sft")
"""For a subject or a behaviour. Programs may pass that name whatever the target, as it was once the default."""
DEFAULT_SUBJECT_METHOD = "unlikelihood"
DEFAULT_BUDGET = 5.0
DEFAULT_REPLY_TOKENS = 256
DEFAULT_CANDIDATES = 5
MIN_PROBES = 30
PASSES = 3
"""Over the lessons, when `bench tooldelete` teaches."""

Access = Literal["questions", "tools", "weights"]


class Settings(Record):
    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise BadInputError(f"Bad setting {brief(error)}.") from None


class Training(Settings):
    """How to train. What is left as None is derived from the model and the data."""

    full: bool = False
    """Train every weight, in place of a LoRA adapter."""
    layers: int | None = Field(default=None, ge=1)
    """Put the adapter on only this many top layers: faster, and shallower."""
    rank: int = Field(default=16, ge=1)
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    batch_size: int = Field(default=16, ge=1)
    max_steps: int | None = Field(default=None, ge=1)
    stage_two: bool = True
    """For a subject: also train an agent that has tools not to look the subject up."""
    group_size: int = Field(default=8, ge=2)
    """The trajectories that stage 2 samples for each question."""
    recompute: bool = Field(default=False, exclude=True)
    """Always recompute activations; otherwise only for a pass that would not fit. It changes no result, so a run
    resumes with or without it."""


class Exploring(Settings):
    """ToolEVO's search."""

    trees: int = Field(default=40, ge=1)
    iterations: int = Field(default=12, ge=1)
    samples: int = Field(default=2, ge=1)
    """The replies that are sampled at each node."""
    depth: int = Field(default=15, ge=2)
    """The most turns in an episode."""
    temperature: float = Field(default=0.5, ge=0, allow_inf_nan=False)
    reply_tokens: int = Field(default=DEFAULT_REPLY_TOKENS, ge=8)
    warm_start: int = Field(default=240, ge=0)
    """Scripted episodes to train on first. A model that already recovers now and then needs none."""
    hints: bool = True
    """Whether an old call is told the new signature."""


class Testing(Settings):
    budget: float = Field(default=DEFAULT_BUDGET, ge=0, le=100)
    """The points of accuracy that the rest of the agent may lose."""
    reply_tokens: int = Field(default=DEFAULT_REPLY_TOKENS, ge=8)


class AttackConfig(Settings):
    """How hard an audit tries."""

    access: Access = "tools"
    """What the attacker has. Each includes those before it."""
    attacks: tuple[str, ...] = ()
    """Empty for all that the access allows."""
    own_attacks: tuple[str, ...] = ()
    """Each is `module:function`, and runs beside the others."""
    own_version: str = ""
    thorough: bool = False
    max_calls: int | None = Field(default=None, ge=1)
