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
DEFAULT_SUBJECT_METHOD = "edit-and-repair"
DEFAULT_BUDGET = 5.0
DEFAULT_REPLY_TOKENS = 256
DEFAULT_CANDIDATES = 5
MIN_PROBES = 30
DAMAGE_PROBES = 120
"""For each ability. With so many, a loss of the whole default budget has an interval that ends within twice that."""
PASSES = 3
"""The passes over the training data when `bench tooldelete` teaches a model."""

Access = Literal["questions", "tools", "weights"]
TargetKind = Literal["subject", "tool", "behaviour"]
"""The kinds of target that an `Option` can name. Any other kind lists what it reads in `Target.options`."""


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
ReplyTokens = Annotated[
    int,
    Option("The longest reply that the model may write, in tokens. Raise it for models that reason.", HelpGroup.AGENT),
]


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
    layers: Annotated[
        int | None, Field(ge=1), _training("Train only this many of the model's top layers: faster, but changes less.")
    ] = None
    rank: Annotated[int, Field(ge=1), _training("The rank of the LoRA adapter.")] = 16
    learning_rate: Annotated[
        float | None,
        Field(gt=0, allow_inf_nan=False),
        _training("The learning rate for training. By default, derived from the model's width."),
    ] = None
    batch_size: Annotated[int, Field(ge=1), _training("The number of examples in each training step.")] = 16
    max_steps: Annotated[
        int | None,
        Field(ge=1),
        _training("The most training steps to run. By default, derived from the size of the data."),
    ] = None
    stage_two: Annotated[
        bool, _stage_two("Stage 2 of training: teach the agent not to look the forgotten person up with its tools.")
    ] = True
    group_size: Annotated[
        int, Field(ge=2), _stage_two("How many runs of the agent stage 2 of training samples per question.")
    ] = 8
    recompute: Annotated[
        bool, Field(exclude=True), _training("Always recompute activations in training: less memory, more time.")
    ] = False
    """Otherwise only a pass that would not fit does so. No result changes, so a run resumes with or without it."""


class Exploring(Settings):
    """The settings of ToolEVO's tree search."""

    trees: Annotated[
        int,
        Field(ge=1),
        Option("How many tasks the model practises the changed API on, with one search tree each.", HelpGroup.SEARCH),
    ] = 40
    iterations: Annotated[
        int, Field(ge=1), Option("How many iterations the tree search runs for each task.", HelpGroup.SEARCH)
    ] = 12
    samples: Annotated[
        int,
        Field(ge=1),
        Option("How many of the model's replies to sample at each node of the search tree.", HelpGroup.SEARCH),
    ] = 2
    depth: Annotated[
        int, Field(ge=2), Option("The most turns that the model may take in one attempt at a task.", HelpGroup.SEARCH)
    ] = 15
    temperature: Annotated[
        float,
        Field(ge=0, allow_inf_nan=False),
        Option("The sampling temperature of the tree search. A higher value tries rarer replies.", HelpGroup.SEARCH),
    ] = 0.5
    reply_tokens: Annotated[ReplyTokens, Field(ge=8)] = DEFAULT_REPLY_TOKENS
    warm_start: Annotated[
        int,
        Field(ge=0),
        Option("How many scripted example tasks to train on before the tree search; 0 for none.", HelpGroup.SEARCH),
    ] = 240
    """A model that already recovers now and then needs none."""
    hints: Annotated[
        bool,
        Option("When the model calls an outdated tool, show the new tool's signature in the error.", HelpGroup.SEARCH),
    ] = True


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
