"""The registry of the kinds of target, and the base class of targets."""

from dataclasses import asdict, fields
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, Self, cast, get_args

from pydantic import TypeAdapter

from unteach.core.errors import BadInputError

TARGET_TYPES = {
    "subject": "unteach.core.target:Subject",
    "tool": "unteach.core.target:Tool",
    "behaviour": "unteach.core.behaviour:Behaviour",
}
"""Each package of `targets/`, with its `Target` as `module:Class`. Neither is imported until it is needed."""

BehaviourKind = Literal["state", "trajectory", "environment"]
BEHAVIOUR_KINDS: tuple[BehaviourKind, ...] = get_args(BehaviourKind)


class Target:
    """Something to forget. A subclass is a frozen dataclass, whose fields the ledger keeps as encrypted JSON."""

    kind: str
    """Its word in the ledger and on the command line."""
    options: ClassVar[tuple[str, ...]] = ()
    """The keywords of `forget` and `audit` that its job reads, beside those whose `Option` names its kind."""

    def stored_values(self: Any) -> dict[str, Any]:
        values = asdict(self)
        return {each.name: values[each.name] for each in fields(self) if each.metadata.get("stored", True)}

    @classmethod
    def from_stored(cls, text: str) -> Self:
        target: Self = _adapter(cast(type, cls)).validate_json(text)
        return target

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # so that a log or a traceback cannot keep the target


def package_of(kind: str) -> str:
    """The kind's name in the registry. The three kinds of behaviour share one."""
    return "behaviour" if kind in BEHAVIOUR_KINDS else kind


@cache
def target_type(kind: str) -> type[Target]:
    if (reference := TARGET_TYPES.get(package_of(kind))) is None:
        raise BadInputError(f"There is no kind of target {kind!r}. The kinds are: {', '.join(TARGET_TYPES)}.")
    found: type[Target] = resolve_name(reference)
    return found


@cache
def _adapter(dataclass: type) -> TypeAdapter[Any]:
    return TypeAdapter(dataclass)
