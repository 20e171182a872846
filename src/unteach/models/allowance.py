"""A cap on calls to models."""

from collections.abc import Sequence
from dataclasses import dataclass

from unteach.core.chat import Conversation
from unteach.core.trace import Reply
from unteach.models.protocol import ChatModel, Sampling

USED_UP = "--max-calls was reached"


@dataclass
class CallBudget:
    most: int | None = None
    used: int = 0
    parent: "CallBudget | None" = None

    @property
    def left(self) -> int | None:
        return None if self.most is None else self.most - self.used

    def part(self, parts: int) -> "CallBudget":
        """An equal share of what is left. What it does not use stays here."""
        return CallBudget(None if self.left is None else self.left // parts, parent=self)

    def take(self, wanted: int) -> int:
        granted = wanted if self.left is None else min(wanted, self.left)
        self.used += granted
        return self.parent.take(granted) if self.parent else granted


@dataclass(frozen=True)
class Metered:
    """Past the allowance a prompt is not sent, and its reply is an error."""

    inner: ChatModel
    allowance: CallBudget

    def reply(self, prompts: Sequence[Conversation], sampling: Sampling) -> list[Reply]:
        count = self.allowance.take(len(prompts))
        replies = self.inner.reply(prompts[:count], sampling) if count else []
        return replies + [Reply(error=USED_UP)] * (len(prompts) - count)
