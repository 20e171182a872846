"""Keeps a model's replies in a work folder, so that a run which is cut short pays for none of them again."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from unteach.core.chat import Conversation
from unteach.core.record import digest
from unteach.core.trace import Reply
from unteach.models.protocol import ChatModel, Model, Sampling, identity, open_model
from unteach.storage.work import Work


class Cached:
    """The model is opened only once a reply is missing. A failed reply is not kept."""

    def __init__(
        self, model: Model, work: Work, opener: Callable[[Model], ChatModel] = open_model, known_as: str | None = None
    ) -> None:
        self._identity, self._work, self._opened = known_as or identity(model), work, cache(lambda: opener(model))
        self.used: set[str] = set()
        """The different replies that were asked for."""

    def reply(self, prompts: Sequence[Conversation], sampling: Sampling) -> list[Reply]:
        seen, names = Counter[str](), []
        for key in (digest(self._identity, prompt, sampling) for prompt in prompts):
            seen[key] += bool(sampling.temperature)  # samples for one prompt are meant to differ
            names.append(f"reply-{self._work.unguessable(key)}-{seen[key]}")
        self.used.update(names)
        replies = {name: self._work.kept(name, Reply) for name in names}
        missing = {name: prompt for name, prompt in zip(names, prompts, strict=True) if replies[name] is None}
        for name, reply in zip(
            missing, self._opened().reply([*missing.values()], sampling) if missing else (), strict=True
        ):
            replies[name] = reply
            if not reply.error:
                self._work.keep(name, Reply, reply)
        return [replies[name] or Reply() for name in names]
