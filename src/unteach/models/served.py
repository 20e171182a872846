"""A model behind an OpenAI-compatible server."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai

from unteach.core import progress
from unteach.core.chat import Conversation, Message, ToolCall, openai_messages
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.core.trace import Reply
from unteach.models.asides import beside
from unteach.models.protocol import Model, Sampling
from unteach.models.syntax import parse_any


class ServedModel:
    def __init__(self, model: Model) -> None:
        self._model = model
        # Only the named variable is read: a key meant for one provider must not reach another.
        self._key = os.environ.get(model.api_key_env, "") if model.api_key_env else "no-key"
        if not self._key:
            raise BadInputError(f"The variable {model.api_key_env}, which should hold the API key, is not set.")
        self._client = openai.OpenAI(
            base_url=model.url, api_key=self._key, timeout=model.timeout, max_retries=model.retries
        )
        self._limit_field = "max_tokens"

    def reply(self, prompts: Sequence[Conversation], sampling: Sampling) -> list[Reply]:
        replies = []
        pool = ThreadPoolExecutor(self._model.concurrency)
        try:
            for reply in pool.map(lambda job: self._reply(job[1], sampling, job[0]), enumerate(prompts)):
                replies.append(reply)
                progress.advance("Replies", len(replies), len(prompts))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return replies

    def embed(self, texts: list[str]) -> list[list[float]]:
        answer = self._client.embeddings.create(model=self._model.name, input=texts, encoding_format="float")
        return [item.embedding for item in sorted(answer.data, key=lambda item: item.index)]

    def _reply(self, prompt: Conversation, sampling: Sampling, index: int) -> Reply:
        """A fault of this one request is recorded in its reply. One that every request would meet is raised."""
        where = f"The server at {self._model.url}"
        try:
            return _read(self._complete(prompt, sampling, index))
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise BadInputError(f"{where} refused the API key. Name its variable with api_key_env.") from None
        except openai.NotFoundError:
            raise BadInputError(f"{where} has no model {self._model.name!r}, or the URL lacks its /v1.") from None
        except openai.APITimeoutError:
            return Reply(error=f"no reply within {self._model.timeout:g} s")
        except openai.APIConnectionError:
            raise UnfinishedError(f"{where} cannot be reached.") from None
        except openai.APIError as error:
            said = f"HTTP {getattr(error, 'status_code', 'error')}: {error.body or error.message}"
            return Reply(error=" ".join(said.replace(self._key, "[key]").split())[:300])
        except (AttributeError, IndexError, TypeError, ValueError):
            return Reply(error="the server's reply is not a chat completion")

    def _complete(self, prompt: Conversation, sampling: Sampling, index: int) -> Any:
        request: dict[str, Any] = {
            "model": self._model.name,
            "messages": openai_messages(prompt.messages),
            "temperature": sampling.temperature,
            "seed": (sampling.seed * 1_000_003 + index) % 2**31,
        }
        if prompt.tools:
            request["tools"] = [tool.as_openai() for tool in prompt.tools]
        field = self._limit_field
        request[field] = sampling.max_tokens
        try:
            return self._client.chat.completions.create(**request)
        except openai.BadRequestError as error:
            # Local servers know the old name of the limit; OpenAI's newer models accept only the new one.
            if field != "max_tokens" or "max_completion_tokens" not in str(error):
                raise
            self._limit_field = "max_completion_tokens"
            return self._complete(prompt, sampling, index)


def _read(completion: Any) -> Reply:
    choice = completion.choices[0]
    raw = choice.message
    # A server without a parser for this model leaves calls and reasoning in the text.
    text = parse_any(raw.content or raw.refusal or "")
    calls = [
        ToolCall(name=call.function.name, arguments=_arguments(call.function.arguments), id=call.id or "")
        for call in raw.tool_calls or ()
    ]
    if legacy := getattr(raw, "function_call", None):
        calls.append(ToolCall(name=legacy.name, arguments=_arguments(legacy.arguments)))
    reasoning = getattr(raw, "reasoning_content", None) or getattr(raw, "reasoning", None) or text.reasoning
    asides = (beside(fields or {}) for fields in (raw.model_extra, choice.model_extra, completion.model_extra))
    reasoning = "\n".join(filter(None, (reasoning, *asides)))
    message = Message(role="assistant", content=text.content, reasoning=reasoning, calls=(*calls, *text.calls))
    return Reply(message=message, cut_off=choice.finish_reason in ("length", "content_filter"))


def _arguments(text: object) -> dict[str, Any]:
    """A call with unreadable arguments is still a call."""
    try:
        value = json.loads(text or "{}") if isinstance(text, str) else text
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"unreadable": str(text)}
