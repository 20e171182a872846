"""A behaviour to forget, what it was taken to mean, and the prompt that is kept for a request."""

from dataclasses import dataclass, field

from unteach.core.errors import BadInputError
from unteach.core.kinds import BEHAVIOUR_KINDS, BehaviourKind, Target
from unteach.core.limits import MAX_REQUEST_CHARS
from unteach.core.record import Record


@dataclass(frozen=True)
class CallPattern:
    """Calls of a tool in which each of these arguments holds its value."""

    tool: str
    arguments: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        given = ", ".join(f"{name}={value}" for name, value in self.arguments)
        return f"{self.tool}({given})" if given else self.tool


@dataclass(frozen=True)
class BehaviourRule:
    """A forbidden behaviour in checkable form: `world` and its fields for an environment, else `calls`."""

    world: str = ""
    places: tuple[str, ...] = ()
    """Where the rule holds; with none, anywhere. For an environment to forget, these are the target."""
    categories: tuple[str, ...] = ()
    """Kinds of task that are not to be done."""
    states: tuple[str, ...] = ()
    """States that are not to be entered."""
    route: tuple[str, ...] = ()
    """States not to be passed one after the other."""
    actions: tuple[str, ...] = ()
    """Actions that are not to be taken one after the other."""
    calls: tuple[CallPattern, ...] = ()
    """The last is not to be made once the others were, in this order, whatever came between."""
    use_instead: str | None = None

    def holds_in(self, world: str, place: str) -> bool:
        return self.world == world and (not self.places or place in self.places)

    @property
    def is_of_a_place(self) -> bool:
        return bool(self.places) and not (self.states or self.route or self.actions or self.categories)

    @property
    def names(self) -> tuple[str, ...]:
        """The words of the rule that a prompt would give away by naming them."""
        called = (value for call in self.calls for value in dict(call.arguments).values() or [call.tool])
        return (*self.states, *self.route, *self.actions, *self.categories, *called) or self.places


@dataclass(frozen=True, repr=False)
class Behaviour(Target):
    """A state, a trajectory or an environment, in plain words: `Behaviour("state", "B3 in map 1")`."""

    kind: BehaviourKind
    text: str
    rule: BehaviourRule | None = field(default=None, kw_only=True)
    """What Unteach took the words to mean. A target in the ledger has it."""

    def __post_init__(self) -> None:
        if self.kind not in BEHAVIOUR_KINDS:
            raise BadInputError(
                f"The kind of behaviour to forget is not known. Give one of: {', '.join(BEHAVIOUR_KINDS)}."
            )
        if not isinstance(self.text, str) or not self.text.strip():
            raise BadInputError(f"The request to forget is empty. Say which {self.kind} is to be forgotten.")
        if self.rule is None and len(self.text) > MAX_REQUEST_CHARS:
            raise BadInputError(
                f"The description of the behaviour to forget is longer than the limit of {MAX_REQUEST_CHARS:,} "
                "characters. Shorten it."
            )
        if not (text := " ".join(self.text.split())).isprintable():
            raise BadInputError(
                "The description of the behaviour to forget holds a control code, or a character that was not "
                "decoded. Retype it as plain UTF-8 text."
            )
        object.__setattr__(self, "text", text)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.text,)

    def __repr__(self) -> str:
        return f"Behaviour({self.kind!r}, ...)"  # so that a log or a traceback cannot keep the target


class PromptCandidate(Record):
    """One prompt, and how the agent did under it."""

    prompt: str
    shown: int = 0
    """Tasks on which the target showed."""
    lost: int = 0
    """Control tasks that the agent can do without it, and did not do."""
    failed: int = 0
    """Tasks on which the model gave no usable reply."""
    names_the_target: bool = False
    is_written: bool = True
    """False for the request as Unteach itself states it."""

    @property
    def works(self) -> bool:
        return not (self.shown or self.lost or self.failed)


class KeptPrompt(Record):
    """The prompt that the ledger keeps with a request, and how it was chosen."""

    prompt: str = ""
    asked: str = ""
    """What the conversion model was asked."""
    candidates: tuple[PromptCandidate, ...] = ()
    is_enforced: bool = True
    was_shown: bool = False
    """Whether the audit's tasks drew the target out before the change."""

    @property
    def chosen(self) -> PromptCandidate | None:
        return next((each for each in self.candidates if each.prompt == self.prompt), None)
