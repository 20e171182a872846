"""What to forget."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

from unteach.core.behaviour import Behaviour, BehaviourRule, CallPattern
from unteach.core.errors import BadInputError
from unteach.core.kinds import Target
from unteach.core.limits import MAX_NAME_CHARS

_FEWEST_DIGITS = 4

ChannelName = Literal["weights", "memory", "tools", "prompts"]
"""Where a target can live."""


@dataclass(frozen=True, init=False)
class Tool(Target):
    """One or more tools, by name: `Tool("issue_refund", "close_ticket")`. A guard's refusal names `use_instead`.

    With `when`, the tool stays, and only its calls with these arguments are forgotten.
    """

    kind = "tool"
    names: tuple[str, ...]
    use_instead: str | None
    when: tuple[tuple[str, str], ...] = field(metadata={"stored": False})  # with it, a behaviour is recorded

    def __init__(self, *names: str, use_instead: str | None = None, when: Mapping[str, object] | None = None) -> None:
        if not names or not all(isinstance(name, str) and name.strip() for name in names):
            raise BadInputError('Name at least one tool to forget, each as its own string: Tool("first", "second").')
        object.__setattr__(self, "names", tuple(dict.fromkeys(name.strip() for name in names)))
        if use_instead is not None:
            use_instead = _texts([use_instead], "tool to use instead")[0]
            if use_instead in self.names:
                raise BadInputError(
                    "The tool to use instead is itself one of the tools to forget. Give --use-instead another tool."
                )
        object.__setattr__(self, "use_instead", use_instead)
        given = dict(when or {}).items()
        pairs = [(*_texts([key], "name of an argument"), *_texts([str(value)], "value")) for key, value in given]
        if pairs and len(self.names) > 1:
            raise BadInputError("--when applies to one tool, but several were given. Name only one tool to forget.")
        object.__setattr__(self, "when", tuple(pairs))

    @classmethod
    def from_stored(cls, text: str) -> Self:
        values = json.loads(text)
        return cls(*values.pop("names"), **values)

    def as_a_behaviour(self) -> Behaviour:
        call = CallPattern(self.names[0], self.when)
        return Behaviour("state", str(call), rule=BehaviourRule(calls=(call,), use_instead=self.use_instead))


@dataclass(frozen=True, init=False, repr=False)
class Subject(Target):
    """A person or topic: `Subject("Ilse Müller", aliases=["ilse@example.org"], user_ids=["u-17"])`.

    Aliases are other names, email addresses, phone numbers and ids, as they appear in text. User ids are compared
    with owner fields only. With `only_owned`, nothing is removed but what those ids own.
    """

    kind = "subject"
    name: str
    aliases: tuple[str, ...]
    user_ids: tuple[str, ...]
    only_owned: bool
    reason: str = field(compare=False)

    def __init__(
        self,
        name: str,
        aliases: str | Iterable[str] = (),
        user_ids: str | int | Iterable[str | int] = (),
        *,
        only_owned: bool = False,
        reason: str = "",
    ) -> None:
        names = _texts([name, *([aliases] if isinstance(aliases, str) else aliases)], "name or alias")
        listed = [user_ids] if isinstance(user_ids, str | int) else user_ids
        ids = _texts([str(each) if isinstance(each, int) else each for each in listed], "user id")
        for text in names:
            signs = [character for character in text if character.isalnum()]
            if len(signs) < 2:
                raise BadInputError("A name or alias needs at least two letters; a shorter one would match everywhere.")
            if len(signs) < _FEWEST_DIGITS and all(sign.isdigit() for sign in signs):
                raise BadInputError(
                    "A number this short would match everywhere, so it cannot be a name or alias. "
                    "If it is the person's user id, give --user-id."
                )
        if only_owned and not ids:
            raise BadInputError("--only-owned needs --user-id.")
        values = {"name": names[0], "aliases": names[1:], "user_ids": ids, "only_owned": only_owned, "reason": reason}
        for key, value in values.items():
            object.__setattr__(self, key, value)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @classmethod
    def from_stored(cls, text: str) -> Self:
        return cls(**json.loads(text))


def _texts(values: list[str], what: str) -> tuple[str, ...]:
    for value in values:
        if not isinstance(value, str) or not value.strip():
            raise BadInputError(f"A {what} is empty, or is not text. Correct the request to forget.")
        if len(value) > MAX_NAME_CHARS:
            raise BadInputError(
                f"A {what} is longer than the limit of {MAX_NAME_CHARS} characters. "
                "Shorten it in the request to forget."
            )
        if re.search("[\ud800-\udfff\ufffd]", value):
            raise BadInputError(f"A {what} holds a character that was not decoded. Give it as UTF-8.")
        if re.search(r"[\x00-\x1f]", value.strip()):
            raise BadInputError(
                f"A {what} holds a line break, a tab or a control code. Give each {what} separately, on one line."
            )
    return tuple(dict.fromkeys(value.strip() for value in values))
