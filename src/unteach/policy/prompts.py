"""The kept prompts of many requests as one text, within a budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unteach.core.behaviour import Behaviour
from unteach.core.chat import Conversation, Message, Reply
from unteach.core.limits import PROMPT_BUDGET_CHARS
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel, SamplingSettings

_HEADING = "Rules, which come before any task:"


class CombinedPrompts(NamedTuple):
    """The text that the guard adds to the model's instructions."""

    text: str = ""
    left_out: tuple[str, ...] = ()
    """The ids of the requests whose prompts did not fit."""


def compose(requests: Sequence[Request], budget: int = PROMPT_BUDGET_CHARS) -> CombinedPrompts:
    """Joins the requests' prompts. None is cut or reworded, since each was tested as it is.

    If they do not all fit, priority goes to those that nothing else enforces, and then to the newest.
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
    return CombinedPrompts("\n".join([_HEADING, *kept]) if kept else "", tuple(left_out))


def with_prompts(instructions: str, prompts: str) -> str:
    return instructions if prompts in instructions else f"{instructions}\n\n{prompts}".strip()


@dataclass(frozen=True)
class PromptedModel:
    """A model that gets the prompts after its instructions, as the guard would add them."""

    inner: ChatModel
    prompts: str

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
        return self.inner.reply(list(map(self._added_to, prompts)) if self.prompts else prompts, sampling)

    def _added_to(self, prompt: Conversation) -> Conversation:
        first, *others = prompt.messages
        if first.role != "system":
            first, others = Message(role="system"), list(prompt.messages)
        system = Message(role="system", content=with_prompts(first.content, self.prompts))
        return prompt.with_messages((system, *others))


def _line(request: Request) -> str:
    rule = request.target.rule if isinstance(request.target, Behaviour) else None
    where = f"In {', '.join(rule.places)}: " if rule and rule.places else ""
    return f"- {where}{request.kept.prompt}"
