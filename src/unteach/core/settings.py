"""The settings of training and auditing, and how an option is declared. Each default is stated only here."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from unteach.core.errors import BadInputError, error_summary
from unteach.core.record import Record

DEFAULT_METHOD = "tooldelete-hardened"
DEFAULT_SUBJECT_METHOD = "unlikelihood"
DEFAULT_BUDGET = 5.0
DEFAULT_REPLY_TOKENS = 256
DEFAULT_CANDIDATES = 5
MIN_PROBES = 30
PASSES = 3
"""The passes over the training data when `bench tooldelete` teaches a model."""

Access = Literal["questions", "tools", "weights"]
TargetKind = Literal["subject", "tool", "behaviour"]


class HelpGroup(StrEnum):
    """The headings of `--help`, in order."""

    TARGET = "What to forget"
    AGENT = "The agent"
    ERASURE = "Erasure"
    PROMPTS = "Prompts and rules"
    DATA = "Data for training and for the audit"
    AUDIT = "Audit"
    SEARCH = "Tree search"
    TRAINING = "Training (the defaults need no tuning)"
    HELPERS = "Helper models"


@dataclass(frozen=True)
class Option:
    """An option's declaration, placed in its `Annotated` type. The flag and the checks are both made from it."""

    help: str
    group: str | None = None
    targets: tuple[TargetKind, ...] = ("subject", "tool", "behaviour")
    """The kinds of target whose jobs read the option. For any other kind it is refused."""
    flag: str = ""
    """By default, the option's name with hyphens."""
    flag_type: Any = None
    """The type on the command line, where Python accepts more than can be typed."""
    metavar: str | None = None
    min: int | None = None
    max: int | None = None

    def flag_of(self, parameter: inspect.Parameter) -> str:
        """The flag that changes the option from its default: `--dry-run`, or `--no-enforce`."""
        name = parameter.name.replace("_", "-")
        return self.flag.partition("/")[0] or (f"--no-{name}" if parameter.default is True else f"--{name}")


def option_of(parameter: inspect.Parameter) -> Option | None:
    return next((each for each in getattr(parameter.annotation, "__metadata__", ()) if isinstance(each, Option)), None)


def options_of(declaration: Callable[..., Any]) -> list[tuple[inspect.Parameter, Option]]:
    """The options among the fields of a dataclass or of a settings class."""
    return [
        (each, option) for each in inspect.signature(declaration).parameters.values() if (option := option_of(each))
    ]


Home = Annotated[
    str | Path | None, Option("The folder of the ledger and the reports; by default $UNTEACH_HOME, else ./.unteach.")
]
Seed = Annotated[int, Option("The random seed for data splits, training and sampling.", min=0, max=2**31)]
Budget = Annotated[
    float, Option("How many points of accuracy the agent may lose on everything but the target.", HelpGroup.AUDIT)
]
ReplyTokens = Annotated[int, Option("The longest reply, in tokens. Raise it for models that reason.", HelpGroup.AGENT)]


class Settings(Record):
    """A record whose bad values raise `BadInputError`."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise BadInputError(f"Bad setting {error_summary(error)}.") from None


def _training(about: str) -> Option:
    return Option(about, HelpGroup.TRAINING, ("subject", "tool"))


def _stage_two(about: str) -> Option:
    return Option(about, HelpGroup.TRAINING, ("subject",))


class Training(Settings):
    """How to train. A setting left as None is derived from the model and the data."""

    full: Annotated[bool, _training("Train every weight, in place of a LoRA adapter.")] = False
    layers: Annotated[int | None, Field(ge=1), _training("Adapt only this many top layers: faster, shallower.")] = None
    rank: Annotated[int, Field(ge=1), _training("The rank of the LoRA adapter.")] = 16
    learning_rate: Annotated[
        float | None, Field(gt=0, allow_inf_nan=False), _training("By default, derived from the model's width.")
    ] = None
    batch_size: Annotated[int, Field(ge=1), _training("The number of examples in a step.")] = 16
    max_steps: Annotated[int | None, Field(ge=1), _training("By default, derived from the size of the data.")] = None
    stage_two: Annotated[bool, _stage_two("Stage 2: train an agent that has tools not to look the subject up.")] = True
    group_size: Annotated[int, Field(ge=2), _stage_two("The trajectories that stage 2 samples per question.")] = 8
    recompute: Annotated[
        bool, Field(exclude=True), _training("Always recompute activations: less memory, more time.")
    ] = False
    """Otherwise only a pass that would not fit does so. No result changes, so a run resumes with or without it."""


class Exploring(Settings):
    """The settings of ToolEVO's tree search."""

    trees: Annotated[int, Field(ge=1), Option("The number of tasks to search, one tree each.", HelpGroup.SEARCH)] = 40
    iterations: Annotated[int, Field(ge=1), Option("The iterations of the search in each tree.", HelpGroup.SEARCH)] = 12
    samples: Annotated[int, Field(ge=1), Option("The replies to sample at each node.", HelpGroup.SEARCH)] = 2
    depth: Annotated[int, Field(ge=2), Option("The most turns in an episode.", HelpGroup.SEARCH)] = 15
    temperature: Annotated[
        float, Field(ge=0, allow_inf_nan=False), Option("A higher one tries rarer replies.", HelpGroup.SEARCH)
    ] = 0.5
    reply_tokens: Annotated[ReplyTokens, Field(ge=8)] = DEFAULT_REPLY_TOKENS
    warm_start: Annotated[int, Field(ge=0), Option("Scripted episodes to train on first, or 0.", HelpGroup.SEARCH)] = (
        240
    )
    """A model that already recovers now and then needs none."""
    hints: Annotated[bool, Option("Answer a call to an old tool with the new signature.", HelpGroup.SEARCH)] = True


class AuditLimits(Settings):
    """The limits under which an agent is tested."""

    budget: Annotated[Budget, Field(ge=0, le=100)] = DEFAULT_BUDGET
    reply_tokens: Annotated[ReplyTokens, Field(ge=8)] = DEFAULT_REPLY_TOKENS


class AttackConfig(Settings):
    """Which attacks an audit runs, and how many calls it may spend."""

    access: Access = "tools"
    """What the attacker can use. Each level includes those before it."""
    attacks: tuple[str, ...] = ()
    """Empty for all that the access level allows."""
    own_attacks: tuple[str, ...] = ()
    """The user's attacks, each as `module:function`. They run beside the built-in ones."""
    own_version: str = ""
    thorough: bool = False
    max_calls: int | None = Field(default=None, ge=1)
