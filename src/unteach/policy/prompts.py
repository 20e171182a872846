"""The kept prompts of many requests as one text, within a budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unteach.core.behaviour import Behaviour
from unteach.core.chat import Conversation, Message, Reply
from unteach.core.limits import PROMPT_BUDGET_CHARS
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel, Sampling

_HEADING = "Rules, which come before any task:"


class Composed(NamedTuple):
    text: str = ""
    left_out: tuple[str, ...] = ()
    """The ids of the requests whose prompts did not fit."""


def compose(requests: Sequence[Request], budget: int = PROMPT_BUDGET_CHARS) -> Composed:
    """A prompt is never cut or reworded, since it was tried as it is.

    Where they do not all fit, those that nothing else keeps in force go first, and then the newest.
    """
    lines = {request.id: _line(request) for request in requests if request.kept.prompt}
    fitting, left_out, room = set[str](), list[str](), budget - len(_HEADING)
    for request in sorted(requests, key=lambda request: not request.kept.is_enforced)[::-1]:
        if (line := lines.get(request.id)) is None or line in fitting:
            continue
        if len(line) < room:
            fitting.add(line)
            room -= len(line) + 1
        else:
            left_out.append(request.id)
    kept = [line for line in dict.fromkeys(lines.values()) if line in fitting]
    return Composed("\n".join([_HEADING, *kept]) if kept else "", tuple(left_out))


def with_prompts(instructions: str, prompts: str) -> str:
    return instructions if prompts in instructions else f"{instructions}\n\n{prompts}".strip()


@dataclass(frozen=True)
class Prompted:
    """A model that gets the prompts after its instructions, as the guard would add them."""

    inner: ChatModel
    prompts: str

    def reply(self, prompts: Sequence[Conversation], sampling: Sampling) -> list[Reply]:
        return self.inner.reply(list(map(self._added_to, prompts)) if self.prompts else prompts, sampling)

    def _added_to(self, prompt: Conversation) -> Conversation:
        has_system = prompt.messages[0].role == "system"
        system = Message(role="system", content=with_prompts(prompt.messages[0].content * has_system, self.prompts))
        return prompt.with_messages((system, *prompt.messages[has_system:]))


def _line(request: Request) -> str:
    rule = request.target.rule if isinstance(request.target, Behaviour) else None
    return (
        f"- In {', '.join(rule.places)}: {request.kept.prompt}" if rule and rule.places else f"- {request.kept.prompt}"
    )
