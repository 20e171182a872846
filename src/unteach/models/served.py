"""A model behind an OpenAI-compatible server."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai

from unteach.core import progress
from unteach.core.chat import Conversation, Message, Reply, ToolCall, openai_messages
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.models.completions import any_arguments, is_incomplete, metadata_text, text_and_reasoning
from unteach.models.protocol import Model, SamplingSettings
from unteach.models.syntax import parse_any

_MAY_BE_REFUSED = {"max_tokens": "max_completion_tokens", "seed": "seed", "temperature": "temperature"}
"""Each field with the word by which a server's refusal of it is known."""


class ServedModel:
    def __init__(self, model: Model) -> None:
        self._model = model
        # Only the named variable is read: a key meant for one provider must not reach another.
        self._key = os.environ.get(model.api_key_env, "") if model.api_key_env else "no-key"
        if not self._key:
            raise BadInputError(
                f"The environment variable {model.api_key_env}, which should hold the API key, is not set. "
                "Set it to the key of the model's server."
            )
        self._client = openai.OpenAI(
            base_url=model.url, api_key=self._key, timeout=model.timeout, max_retries=model.retries
        )
        self._refused: frozenset[str] = frozenset()

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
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

    def _reply(self, prompt: Conversation, sampling: SamplingSettings, index: int) -> Reply:
        """A failure of this one request is recorded in its reply. A failure that every request would meet is raised."""
        where = f"The server at {self._model.url}"
        try:
            return _read(self._complete(prompt, sampling, index))
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise BadInputError(
                f"{where} refused the API key. "
                "Check the key, and that api_key_env in the agent file names the environment variable that holds it."
            ) from None
        except openai.NotFoundError:
            raise BadInputError(
                f"{where} has no model {self._model.name!r}, or the URL lacks its /v1. "
                "Check the model's name and the URL."
            ) from None
        except openai.APITimeoutError:
            return Reply(error=f"no reply within {self._model.timeout:g} s")
        except openai.APIConnectionError:
            raise UnfinishedError(f"{where} cannot be reached. Check the URL, and that the server runs.") from None
        except openai.APIError as error:
            said = f"HTTP {getattr(error, 'status_code', 'error')}: {error.body or error.message}"
            return Reply(error=" ".join(said.replace(self._key, "[key]").split())[:300])
        except (AttributeError, IndexError, TypeError, ValueError):
            return Reply(error="the server's reply is not a chat completion")

    def _complete(self, prompt: Conversation, sampling: SamplingSettings, index: int) -> Any:
        request: dict[str, Any] = {
            "model": self._model.name,
            "messages": openai_messages(prompt.messages),
            "max_tokens": sampling.max_tokens,
            "temperature": sampling.temperature,
            "seed": (sampling.seed * 1_000_003 + index) % 2**31,
        }
        if prompt.tools:
            request["tools"] = [tool.as_openai() for tool in prompt.tools]
        return self._send(request, self._refused)

    def _send(self, request: dict[str, Any], refused: frozenset[str]) -> Any:
        sent = {name: value for name, value in request.items() if name not in refused}
        if "max_tokens" in refused:  # local servers know the old name; OpenAI's newer models accept only the new one
            sent["max_completion_tokens"] = request["max_tokens"]
        try:
            completion = self._client.chat.completions.create(**sent)
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            said = str(error.body or error.message)
            if not (named := [name for name, word in _MAY_BE_REFUSED.items() if name in sent and word in said]):
                raise
            return self._send(request, refused | {named[0]})
        # Remembered only now, since an error about something else may quote the whole request.
        if "temperature" in refused - self._refused:
            progress.stage("The server does not accept a temperature, so its replies may differ between runs")
        self._refused |= refused
        return completion


def _read(completion: Any) -> Reply:
    choice = completion.choices[0]
    raw = choice.message
    said, thought = text_and_reasoning(raw.content or raw.refusal)
    # A server without a parser for this model leaves calls and reasoning in the text.
    text = parse_any(said)
    calls = [
        ToolCall(name=call.function.name, arguments=any_arguments(call.function.arguments), id=call.id or "")
        for call in raw.tool_calls or ()
    ]
    if legacy := getattr(raw, "function_call", None):
        calls.append(ToolCall(name=legacy.name, arguments=any_arguments(legacy.arguments)))
    reasoning = getattr(raw, "reasoning_content", None) or getattr(raw, "reasoning", None) or text.reasoning
    others = raw.model_dump(warnings=False), choice.model_extra, completion.model_extra
    reasoning = "\n".join(filter(None, (reasoning, thought, *(metadata_text(fields or {}) for fields in others))))
    message = Message(role="assistant", content=text.content, reasoning=reasoning, calls=(*calls, *text.calls))
    return Reply(message=message, cut_off=is_incomplete(dict(choice)))
