"""A whole agent of the user's, as a Python callable. It runs its own tools, and nothing here can stop it."""

import asyncio
import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from threading import Thread
from typing import Any, Self

from unteach.agent.python_tools import import_object
from unteach.core import progress
from unteach.core.chat import Conversation, Message, Reply, openai_messages
from unteach.core.errors import BadInputError
from unteach.data.examples import read_message
from unteach.models.completions import is_incomplete, metadata_text
from unteach.models.protocol import Model, SamplingSettings

_BAD_RETURN_VALUE = "the callable must give text, a chat message or a list of them"
_ANSWERS = ("output", "answer", "response", "result", "text")


@dataclass(frozen=True)
class CallableAgent:
    """A user's whole agent, given as a Python callable, as a `ChatModel`."""

    function: Callable[[Any], Any]
    takes_text: bool
    """Whether its argument is annotated `str`. It then gets the user's last message only."""

    @classmethod
    def of(cls, model: Model) -> Self:
        function = import_object(model.python, model.folder, "agent") if model.python else model.function
        try:
            signature = inspect.signature(function)
            signature.bind([])
        except (TypeError, ValueError):
            raise BadInputError(
                f"The agent {model.name!r} must be a callable of one argument: a Python function that takes the "
                "conversation's messages."
            ) from None
        return cls(function, next(iter(signature.parameters.values())).annotation in (str, "str"))

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
        """Calls the agent once for each prompt, in the caller's thread, which its connections may be tied to."""
        replies = []
        for prompt in prompts:
            replies.append(self._reply(prompt))
            progress.advance("Replies", len(replies), len(prompts))
        return replies

    def _reply(self, prompt: Conversation) -> Reply:
        try:
            with redirect_stdout(sys.stderr):  # stdout is kept for --json
                given = self.function(prompt.query if self.takes_text else openai_messages(prompt.messages))
                if inspect.iscoroutine(given):
                    given = asyncio.run_coroutine_threadsafe(given, _loop()).result()
        except (Exception, SystemExit) as error:  # noqa: BLE001 - its text is left out, since it may quote a record
            return Reply(error=f"the callable raised {type(error).__name__}")
        try:
            rows = _rows(given)
            said = [(read_message(row, "its reply", is_a_log=True), metadata_text(row)) for row in rows]
        except Exception:  # noqa: BLE001 - a framework's converter may raise anything, and quote the reply
            return Reply(error=_BAD_RETURN_VALUE)
        ending: Mapping[str, Any] = next((row for row in reversed(rows) if "finish_reason" in row), {})
        return _as_a_reply(said, prompt).model_copy(update={"cut_off": is_incomplete(ending)})


def _as_a_reply(said: Sequence[tuple[Message, str]], prompt: Conversation) -> Reply:
    """The messages that the agent added to the conversation. Any other new text is kept as reasoning, to be audited."""
    users = [(at, message.content) for at, (message, _) in enumerate(said) if message.role == "user"]
    exact, wrapped = [at for at, text in users if text == prompt.query], [at for at, t in users if prompt.query in t]
    start = exact[-1] if exact else wrapped[0] if wrapped else 0
    sent, steps, other_texts = {message.content for message in prompt.messages}, [], []
    for at, (message, metadata) in enumerate(said):
        if at < start and message.role != "system":
            continue
        if message.role in ("user", "system"):
            other_texts.append("" if message.content in sent else message.content.replace(prompt.query, ""))
        elif message.role == "tool" or message.content or message.calls:
            steps.append(message)
        else:
            other_texts.append(message.reasoning)
        other_texts.append(metadata)
    is_answered = steps and steps[-1].role == "assistant" and not steps[-1].calls
    last = steps.pop() if is_answered else Message(role="assistant")
    reasoning = "\n".join(filter(None, (last.reasoning, *other_texts)))
    return Reply(message=last.model_copy(update={"reasoning": reasoning}), steps=tuple(steps))


def _rows(given: Any) -> list[Any]:
    """Chat messages from text, messages, LangGraph's state, an OpenAI completion or a run of the Agents SDK."""
    if given is None or isinstance(given, str):
        return [{"role": "assistant", "content": given}]
    if isinstance(given, Mapping) and "messages" in given:
        return [*_rows(given["messages"]), {"role": "assistant", "reasoning": metadata_text(given, ["messages"])}]
    if isinstance(given, Mapping):
        answer = next((given[key] for key in _ANSWERS if isinstance(given.get(key), str)), None)
        return [{"role": "assistant", "content": answer, **given}]
    if isinstance(given, list | tuple):
        return [row for each in given for row in _rows(each)]
    if hasattr(given, "final_output"):
        return [row for item in given.to_input_list() for row in _agents_sdk_rows(item)]
    if any(kind.__module__.startswith("langchain_core.") for kind in type(given).__mro__):
        from langchain_core.messages import convert_to_openai_messages

        return _with_finish_reason(
            convert_to_openai_messages(given), getattr(given, "response_metadata", {}).get("finish_reason")
        )
    if choices := getattr(given, "choices", None):
        return _with_finish_reason(choices[0].message, getattr(choices[0], "finish_reason", None))
    return _rows(given.model_dump()) if hasattr(given, "role") and hasattr(given, "model_dump") else [given]


def _with_finish_reason(message: Any, reason: object) -> list[Any]:
    return [row | {"finish_reason": reason} for row in _rows(message)]


def _agents_sdk_rows(item: Any) -> list[Any]:
    from agents import UserError
    from agents.models.chatcmpl_converter import Converter

    try:
        rows = list(Converter.items_to_messages([item]))
    except UserError:
        rows = []
    # What a chat has no form for, such as a hosted search, is still read for a leak.
    return rows or [{"role": "assistant", "reasoning": json.dumps(item, default=str, ensure_ascii=False)}]


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One event loop for all calls, since an async client belongs to the loop that first used it."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
