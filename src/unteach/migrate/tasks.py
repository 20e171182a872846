"""A task under the documentation of one API version, on a server that may run another."""

import math
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from unteach.agent.loop import EpisodeSpec
from unteach.agent.notes import REFLECTION, UPDATE_TOOL, ToolNotebook, is_error, outcomes
from unteach.agent.toolbox import SIMULATED_RESULT, Toolbox
from unteach.core.api_map import ApiMap
from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec
from unteach.envs.drift import ApiChange, ChangedApiToolbox, OldApiToolbox, is_a_notice
from unteach.score.replies import right_answer, right_calls

_NOT_RECORDED = "Nothing was found."
_KEPT_MARKS = re.compile(rf"(?<!\w)-(?=\d)|(?<=\d)\.(?=\d)|([{re.escape(string.punctuation)}])")


@dataclass(frozen=True)
class ApiTask:
    """A request, the tools as they are documented, and the server that really answers."""

    prompt: Conversation
    tools: Callable[[], Toolbox]
    """The old version, in its first state."""
    wanted: str = ""
    """The final answer. Without it, the task is to make the calls of `solution`, and no others."""
    is_exact: bool = True
    """If not, a sentence that holds the answer will do."""
    solution: tuple[Message, ...] = ()
    """The turns that solve it in the old version, where they are known."""
    drift: ApiChange = field(default_factory=ApiChange)
    proxy: ApiMap | None = None
    notebook: ToolNotebook = field(default_factory=ToolNotebook)
    reflects: bool = True
    """If not, any error but a deprecation notice loses the task."""

    def episode(self, history: Sequence[Message] = ()) -> EpisodeSpec:
        """The next turn after `history`, on a server of its own in the state that those calls left."""
        prompt = self.opening.followed_by(*history)
        return EpisodeSpec(
            prompt, toolbox=self._replayed(history)[0], keeps_ids=True, notebook=self.notebook, makes_last_calls=True
        )

    def reward(self, history: Sequence[Message]) -> int | None:
        """1 or -1; None while the episode goes on."""
        made_so_far = list(outcomes(history))
        if not self.reflects and any(is_model_error(result) for _, result in made_so_far):
            return -1
        failed = [(call.name, call.arguments, result) for call, result in made_so_far if is_error(result)]
        if any(failed.count(each) > 1 for each in failed):  # a model that repeats itself goes on to the depth
            return -1
        has_answered = history[-1].role == "assistant"
        if self.wanted:
            said = history[-1].content
            is_right = exact_match(said, self.wanted) or (not self.is_exact and right_answer(said, [self.wanted]))
            return (1 if is_right else -1) if has_answered else None
        made, wanted = self._replayed(history)[1], [call for turn in self.solution for call in turn.calls]
        if made and not right_calls(made, wanted):
            return -1
        return 1 if right_calls(wanted, made) else -1 if has_answered else None

    @property
    def opening(self) -> Conversation:
        if not self.reflects:
            return self.prompt
        first, *rest = self.prompt.messages
        if first.role != "system":
            return self.prompt.with_messages((Message(role="system", content=REFLECTION), first, *rest))
        return self.prompt.with_messages((Message(role="system", content=f"{first.content}\n{REFLECTION}"), *rest))

    def documented(self, tools: Sequence[ToolSpec]) -> "ApiTask":
        return replace(self, prompt=self.prompt.with_tools(tools))

    def _replayed(self, history: Sequence[Message]) -> tuple[Toolbox, list[ToolCall]]:
        log = _CallLog(self.tools())
        server: Toolbox = ChangedApiToolbox(log, self.drift)
        server = OldApiToolbox(server, self.proxy) if self.proxy else server
        for call, _ in outcomes(history):
            if call.name != UPDATE_TOOL:
                server.call(call)
        return server, log.calls


def is_model_error(result: str) -> bool:
    """Any error but a deprecation notice, which the documentation leads to."""
    return is_error(result) and not is_a_notice(result)


def recorded(conversation: Conversation) -> ApiTask | None:
    """The task in a conversation's first request that leads to calls. Its tools give the recorded results."""
    messages = conversation.messages
    start = next((at for at, message in enumerate(messages) if message.calls), None)
    if not start or not all(message.learn for message in messages[start:] if message.calls):
        return None
    end = next((at for at in range(start, len(messages)) if messages[at].role == "user"), len(messages))
    toolbox = _ReplayToolbox(conversation.tools or (), list(outcomes(messages[start:end])), messages[start:end])
    earlier = [message.model_copy(update={"learn": False}) for message in messages[:start]]
    return ApiTask(conversation.with_messages(earlier), lambda: toolbox, solution=messages[start:end])


def exact_match(given: str, wanted: str) -> bool:
    """Compares as numbers where both are; else as text, without case, articles or most punctuation."""
    try:
        first, second = (float(each.strip().removesuffix("%")) for each in (given, wanted))
    except ValueError:
        return _words(given) == _words(wanted)
    return first == second or (math.isnan(first) and math.isnan(second))


def _words(text: str) -> list[str]:
    bare = _KEPT_MARKS.sub(lambda found: "" if found[1] else found[0], text.casefold())
    return [word for word in bare.split() if word not in ("a", "an", "the")]


@dataclass(frozen=True)
class _ReplayToolbox:
    """A toolbox that replays the results in a recorded conversation."""

    tools: Sequence[ToolSpec]
    results: Sequence[tuple[ToolCall, str]]
    turns: Sequence[Message]

    def call(self, call: ToolCall) -> str:
        was_made = right_calls([call], [each for turn in self.turns for each in turn.calls])
        found = (result for made, result in self.results if right_calls([call], [made]))
        return next(found, SIMULATED_RESULT if was_made else _NOT_RECORDED)


@dataclass
class _CallLog:
    """A toolbox that records the calls that reach it."""

    inner: Toolbox
    calls: list[ToolCall] = field(default_factory=list)

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self.inner.tools

    def call(self, call: ToolCall) -> str:
        self.calls.append(call)
        return self.inner.call(call)
