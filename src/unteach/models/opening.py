"""Opens a model, and wraps it in a budget of calls or in a cache of replies that spares a resumed run its calls."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from unteach.core.chat import Conversation, Reply
from unteach.core.errors import require_train_extra
from unteach.core.record import digest
from unteach.core.work import WorkFolder
from unteach.models.protocol import ChatModel, Model, SamplingSettings, identity

USED_UP = "--max-calls was reached"


def open_model(model: Model) -> ChatModel:
    """A served or a local model. Each kind is imported only when needed, since both are slow to import."""
    if model.url:
        from unteach.models.served import ServedModel

        return ServedModel(model)
    require_train_extra()
    from unteach.models.local import LocalModel

    return LocalModel.load(model)


@dataclass
class CallBudget:
    """How many model calls may be made, and how many were. None means no limit."""

    most: int | None = None
    used: int = 0
    parent: "CallBudget | None" = None

    @property
    def left(self) -> int | None:
        return None if self.most is None else self.most - self.used

    def part(self, parts: int) -> "CallBudget":
        """A budget with an equal share of what is left. What that budget does not use stays in this one."""
        return CallBudget(None if self.left is None else self.left // parts, parent=self)

    def take(self, wanted: int) -> int:
        granted = wanted if self.left is None else min(wanted, self.left)
        self.used += granted
        return self.parent.take(granted) if self.parent else granted


@dataclass(frozen=True)
class BudgetedModel:
    """A model under a call budget. Past the budget a prompt is not sent, and its reply is an error."""

    inner: ChatModel
    budget: CallBudget

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
        count = self.budget.take(len(prompts))
        replies = self.inner.reply(prompts[:count], sampling) if count else []
        return replies + [Reply(error=USED_UP)] * (len(prompts) - count)


class CachedModel:
    """A model whose successful replies are kept in a work folder. It is opened only once a reply is missing."""

    def __init__(
        self,
        model: Model,
        work: WorkFolder,
        opener: Callable[[Model], ChatModel] = open_model,
        known_as: str | None = None,
    ) -> None:
        self._identity, self._work, self._opened = known_as or identity(model), work, cache(lambda: opener(model))
        self.used: set[str] = set()
        """The different replies that were asked for."""

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
        seen, names = Counter[str](), []
        for key in (digest(self._identity, prompt, sampling) for prompt in prompts):
            if sampling.temperature:  # samples for one prompt are meant to differ
                seen[key] += 1
            names.append(f"reply-{self._work.unguessable(key)}-{seen[key]}")
        self.used.update(names)
        replies = {name: self._work.kept(name, Reply) for name in names}
        missing = {name: prompt for name, prompt in zip(names, prompts, strict=True) if replies[name] is None}
        fresh = self._opened().reply([*missing.values()], sampling) if missing else []
        for name, reply in zip(missing, fresh, strict=True):
            replies[name] = reply
            if not reply.error:
                self._work.keep(name, Reply, reply)
        return [replies[name] or Reply() for name in names]
