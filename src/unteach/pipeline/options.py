"""The options of `forget` and `audit`. Each is declared once, with its help and the kinds of target that read it.

The keywords of the public functions, the flags of the commands and the checks are all made from these declarations.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import TypeAdapter, ValidationError

from unteach.agent.description import Agent
from unteach.channels.protocol import Plan
from unteach.core import settings
from unteach.core.errors import BadInputError, all_known
from unteach.core.kinds import TARGET_TYPES, Target, target_type
from unteach.core.limits import MAX_CANDIDATES
from unteach.core.settings import Access, AttackConfig, AuditLimits, HelpGroup, Option, TargetKind, Training, options_of
from unteach.core.target import ChannelName, Subject

PathLike = str | Path
Targets = Target | Sequence[Subject]

SUBJECT: tuple[TargetKind, ...] = ("subject",)
TOOL: tuple[TargetKind, ...] = ("tool",)
BEHAVIOUR: tuple[TargetKind, ...] = ("behaviour",)
_FOR_EVERY_KIND = ("home", "junit", "dry_run", "record_only")

_METHODS = (
    "How to unlearn: grad-ascent, grad-diff, rt, dpo, npo, simnpo, rmu, unlikelihood, rand-label, salun, sga, tau, "
    "soul-grad-diff, retrain, or MODULE:FUNCTION of your own. Only for a subject: edit-and-repair. Only for a tool: "
    "refuse-and-distil, tooldelete-hardened, tooldelete-sft, tooldelete-dpo. By default "
    f"{settings.DEFAULT_SUBJECT_METHOD} for a subject, and {settings.DEFAULT_METHOD} for a tool."
)

Reveal = Annotated[bool, Option("Show names and stored text, which are otherwise masked.", targets=SUBJECT)]
_BASE = Option("The model as it was before it was fine-tuned.", HelpGroup.TRAINING, TOOL, flag_type=str)


@dataclass(frozen=True, kw_only=True)
class _AuditKeywords:
    """The options of the audit, alone or within `forget`."""

    data: Annotated[
        PathLike | None,
        Option("Chat JSON Lines that show the target. For a subject, also a Q&A table or plain text.", HelpGroup.DATA),
    ] = None
    training_set: Annotated[
        bool,
        Option(
            "--data is the whole fine-tuning set: forget what is about the subject, and retain the rest.",
            HelpGroup.DATA,
            SUBJECT,
        ),
    ] = False
    retain: Annotated[PathLike | None, Option("More examples of what must keep working.", HelpGroup.DATA)] = None
    access: Annotated[
        Access, Option("What the audit's simulated attacker can use.", HelpGroup.AUDIT, SUBJECT + TOOL)
    ] = "tools"
    attacks: Annotated[
        Sequence[str],
        Option(
            "Run only this attack, or add MODULE:FUNCTION of your own.", HelpGroup.AUDIT, SUBJECT + TOOL, "--attack"
        ),
    ] = ()
    thorough: Annotated[
        bool,
        Option(
            "Run every probe under every attack. A quick audit runs a sample.",
            HelpGroup.AUDIT,
            SUBJECT + TOOL,
            "--thorough/--quick",
        ),
    ] = False
    unseen: Annotated[
        PathLike | None,
        Option("For the attack lira: calls to tools that the model never learnt.", HelpGroup.AUDIT, TOOL),
    ] = None
    budget: settings.Budget = settings.DEFAULT_BUDGET
    reply_tokens: settings.ReplyTokens = settings.DEFAULT_REPLY_TOKENS
    max_calls: Annotated[
        int | None, Option("The most model calls that the run may make, outside training.", HelpGroup.AUDIT, min=1)
    ] = None
    junit: Annotated[PathLike | None, Option("Also write the result here, as JUnit XML.", HelpGroup.AUDIT)] = None
    save_run: Annotated[
        PathLike | None, Option("Save the traces here, for `audit --rescore`.", HelpGroup.AUDIT, SUBJECT + TOOL)
    ] = None
    reveal: Reveal = False
    seed: settings.Seed = 0
    home: settings.Home = None
    confirm: Callable[[Plan], bool] | None = None


@dataclass(frozen=True, kw_only=True)
class _ChangeKeywords:
    """The options that say how `forget` changes an agent."""

    dry_run: Annotated[bool, Option("Check the inputs, show the plan, and change nothing.")] = False
    allow_most: Annotated[
        bool | Callable[[Plan], bool],
        Option(
            "Go ahead even if most of a large store would be deleted.",
            HelpGroup.ERASURE,
            SUBJECT + TOOL,
            flag_type=bool,
        ),
    ] = False
    orphans: Annotated[
        Literal["erase", "keep"] | None,
        Option(
            "What to do with mem0's history of deleted memories, whose owner is unknown.", HelpGroup.ERASURE, SUBJECT
        ),
    ] = None
    skip_weights: Annotated[bool, Option("Neither train nor audit the model.", HelpGroup.ERASURE, SUBJECT)] = False
    keep_probes: Annotated[bool, Option("Keep the facts, encrypted, for later audits.", HelpGroup.AUDIT, SUBJECT)] = (
        False
    )
    ask_model: Annotated[
        bool, Option("Audit a served model. This sends the name and the facts to its server.", HelpGroup.AUDIT, SUBJECT)
    ] = False
    candidates: Annotated[
        int,
        Option(
            "How many candidate prompts the --converter model writes.", HelpGroup.PROMPTS, min=1, max=MAX_CANDIDATES
        ),
    ] = settings.DEFAULT_CANDIDATES
    enforce: Annotated[
        bool,
        Option("Block the forbidden actions, as well as adding a prompt against them.", HelpGroup.PROMPTS, BEHAVIOUR),
    ] = True
    allow_impossible: Annotated[
        bool, Option("Go ahead even if some tasks can no longer be done.", HelpGroup.PROMPTS, BEHAVIOUR)
    ] = False
    method: Annotated[
        str | Callable[..., Any] | None, Option(_METHODS, HelpGroup.TRAINING, SUBJECT + TOOL, flag_type=str)
    ] = None
    base: Annotated[PathLike | None, replace(_BASE, targets=SUBJECT + TOOL)] = None
    out: Annotated[
        PathLike | None,
        Option(
            "A new folder for the model; by default one named after the old model.", HelpGroup.TRAINING, SUBJECT + TOOL
        ),
    ] = None
    training: Training | None = None


@dataclass(frozen=True)
class AuditArguments(_AuditKeywords):
    """The parameters of `unteach.audit`."""

    target: Targets | None = None
    agent: Agent | PathLike | None = None
    _: KW_ONLY
    before: Annotated[
        Agent | PathLike | None, Option("The agent file, or the traces, from before the change.", HelpGroup.AUDIT)
    ] = None
    traces: Annotated[
        PathLike | None,
        Option("Audit these recorded conversations, in place of an agent.", HelpGroup.AGENT, SUBJECT + TOOL),
    ] = None
    base: Annotated[PathLike | None, _BASE] = None


@dataclass(frozen=True)
class ForgetArguments(_ChangeKeywords, _AuditKeywords):
    """The parameters of `unteach.forget`."""

    target: Targets
    agent: Agent | PathLike | None = None
    _: KW_ONLY
    channels: Annotated[
        Sequence[str],
        Option(
            "Change only this part of the agent: memory, prompts, tools or weights. All are audited.",
            HelpGroup.ERASURE,
            flag="--channel",
        ),
    ] = ()
    probes: Annotated[
        PathLike | None,
        Option("Your own test questions with answers or, for a tool, conversations.", HelpGroup.DATA, SUBJECT + TOOL),
    ] = None
    record_only: Annotated[bool, Option("Record the request in the ledger, and change nothing else.")] = False

    def forget_options(self) -> "ForgetOptions":
        names = [name.strip().casefold() for name in as_list(self.channels)]
        channels = cast(list[ChannelName], all_known(names, get_args(ChannelName), "channel"))
        return ForgetOptions(
            tuple(channels), **{each.name: getattr(self, each.name) for each in fields(_ChangeKeywords)}
        )


@dataclass(frozen=True)
class AuditOptions:
    """The audit's options as a job reads them: checked, and with the home folder and the attacks resolved."""

    home: Path
    data: PathLike | None = None
    retain: PathLike | None = None
    probes: PathLike | None = None
    testing: AuditLimits = AuditLimits()  # noqa: RUF009 - it is frozen
    effort: AttackConfig = AttackConfig()  # noqa: RUF009 - it is frozen
    seed: int = 0
    reveal: bool = False
    confirm: Callable[[Plan], bool] | None = None
    save_run: Path | None = None
    unseen: PathLike | None = None
    base: PathLike | None = None
    training_set: bool = False
    is_one_of_many: bool = False
    """Whether this is one part of an audit of every request, whose other options may be meant for another part."""


@dataclass(frozen=True)
class ForgetOptions(_ChangeKeywords):
    """The options of a change as a job reads them."""

    channels: tuple[ChannelName, ...] = ()
    """Empty for all."""

    def __post_init__(self) -> None:
        check_values(self)

    @property
    def leaves_the_weights(self) -> bool:
        return bool(self.channels) and "weights" not in self.channels


def as_list(names: str | Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def given_options(options: object) -> Iterator[tuple[Parameter, Option, Any]]:
    """Each option that differs from its default, with its value. The settings in `training` count one by one."""
    for parameter, option in options_of(type(options)):
        value = getattr(options, parameter.name)
        if parameter.default == () and isinstance(value, Collection):
            value = tuple(as_list(value))
        if value != parameter.default:
            yield parameter, option, value
    if (training := getattr(options, "training", None)) is not None:
        if not isinstance(training, Training):
            raise BadInputError("`training` must be unteach.Training(...).")
        yield from given_options(training)


def reads(kind: str, name: str, option: Option) -> bool:
    """Whether the job of this kind of target reads the option."""
    return kind in option.targets or name in _FOR_EVERY_KIND or name in target_type(kind).options


def check_target(options: object, kind: str, instead: str = "") -> None:
    """Refuses the options that this kind of target does not read. `instead` is what to call the target."""
    refused: dict[str, list[str]] = {}
    for parameter, option, _ in given_options(options):
        if not reads(kind, parameter.name, option):
            readers = (each for each in TARGET_TYPES if reads(each, parameter.name, option))
            refused.setdefault(" or a ".join(readers), []).append(option.flag_of(parameter))
    if refused:
        sentences = (
            f"{', '.join(flags)} {'is' if len(flags) == 1 else 'are'} for a {kinds}, not for {instead or f'a {kind}'}."
            for kinds, flags in refused.items()
        )
        raise BadInputError(" ".join(sentences))


def check_values(options: object) -> None:
    """Refuses a value of the wrong type or out of range. Python does not check annotations by itself."""
    for parameter, option, value in given_options(options):
        flag = option.flag_of(parameter)
        try:
            TypeAdapter(parameter.annotation).validate_python(value, strict=True)
        except ValidationError as error:
            raise BadInputError(f"Bad value for {flag}: {error.errors()[0]['msg']}.") from None
        if (option.min is not None and value < option.min) or (option.max is not None and value > option.max):
            limits = f"at least {option.min}" if option.max is None else f"between {option.min} and {option.max}"
            raise BadInputError(f"The value of {flag} must be {limits}.")
