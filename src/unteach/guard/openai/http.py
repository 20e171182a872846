"""The routes of the OpenAI API. One that is not listed here is refused."""

import re
import secrets
import time
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import unquote_plus

import httpx2
from starlette.responses import Response

from unteach.core.errors import UnreadableError
from unteach.core.record import Json, without
from unteach.guard import wire
from unteach.guard.openai import chat_stream, responses_stream
from unteach.guard.openai.chat_stream import ChatStreamFilter
from unteach.guard.openai.replies import ReplyFilter, cut_around
from unteach.guard.openai.requests import add_prompts, clean_embedding_request, clean_request
from unteach.guard.openai.responses_stream import ResponsesStreamFilter, as_event
from unteach.guard.server import ClientRequest, UpstreamServer, is_stream, json_reply, passed_on, relayed
from unteach.guard.wire import RefusedError, ServerSentEvent, cut_error_body, dump, parse, read_events, read_whole
from unteach.policy.live import LivePolicy
from unteach.policy.rules import UNKNOWN

OWN_RESPONSE = "resp_unteach_"

_MOST_CHOICES = 128
PATH = "/v1"

_WITHOUT_A_BODY = re.compile(
    r"GET /models(?:/(?!\.)[\w.:@\-]+){0,4}|(?:GET|DELETE) /responses/[\w\-]+|POST /responses/[\w\-]+/cancel"
)
_AZURE = re.compile(r"^(?:/openai(?:/v1)?)?(?:/deployments/(?!\.)[\w.\-]+)?(?=/)")
_ROUTES = "chat/completions, responses, embeddings and models"

Stream = ChatStreamFilter | ResponsesStreamFilter


def own_completion(request: Json, replies: ReplyFilter) -> Json:
    field = "refusal" if replies.format else "content"
    message = {"role": "assistant", "content": None, "refusal": None} | {field: UNKNOWN}
    count = min(number, _MOST_CHOICES) if isinstance(number := request.get("n"), int) and number > 0 else 1
    return {
        "id": f"chatcmpl-{secrets.token_hex(15)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.get("model", ""),
        "choices": [{"index": n, "message": message, "finish_reason": "stop", "logprobs": None} for n in range(count)],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def own_response(request: Json, replies: ReplyFilter) -> Json:
    """The guard's own reply. Its id carries the previous id, so that a conversation kept by the server can go on."""
    key = secrets.token_hex(12)
    return {
        "id": f"{OWN_RESPONSE}{key}_{request.get('previous_response_id') or ''}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": request.get("model", ""),
        "output": [replies.own_message(UNKNOWN, key)],
        "parallel_tool_calls": request.get("parallel_tool_calls", True),
        "tool_choice": request.get("tool_choice", "auto"),
        "tools": request.get("tools", []),
        "usage": {
            "input_tokens": 0,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 0,
        },
    }


def skipping_own(request: Json) -> Json:
    """The request, continuing from the latest response that the server knows."""
    previous = request.get("previous_response_id")
    if not isinstance(previous, str) or not previous.startswith(OWN_RESPONSE):
        return request
    earlier = previous.removeprefix(OWN_RESPONSE).partition("_")[2]
    return request | {"previous_response_id": earlier} if earlier else without(request, "previous_response_id")


class OpenAIProxy:
    """Filters requests to an OpenAI-compatible server, and its replies."""

    def __init__(self, live: LivePolicy, upstream: UpstreamServer, *, holds_passages: bool = False) -> None:
        self._live, self._upstream, self._holds_passages = live, upstream, holds_passages

    def error(self, request: ClientRequest, refusal: RefusedError) -> bytes:
        kind = "invalid_request_error" if refusal.status < 500 else "server_error"
        error = {"message": str(refusal), "type": kind, "param": None, "code": "unteach_guard"}
        if not request.is_streaming:
            return dump({"error": error})
        if "/responses" in request.path:  # the official client raises only for an `error` field
            return bytes(as_event(error | {"type": "error", "error": error}))
        return bytes(ServerSentEvent(dump({"error": error})))

    async def handle(self, request: ClientRequest) -> Response:
        policy, route = self._live.now(), f"{request.method} {_AZURE.sub('', self._route(request.path))}"
        self._live.counts["messages"] += 1
        if any(match.full for match in policy.mentions(f"{request.path}?{unquote_plus(request.query.decode())}")):
            raise RefusedError(400, wire.URL_NAMES_A_SUBJECT)
        if route in ("POST /chat/completions", "POST /responses"):
            return await self._converse(request, is_chat=route != "POST /responses")
        if route == "POST /embeddings":
            body = _object(request.content)
            sent = self._bytes(clean_embedding_request(body, policy), body, request.content)
            return await self._forward(request, sent, lambda reply: cut_around(reply, "data", self._live.now()))
        if not _WITHOUT_A_BODY.fullmatch(route):
            raise RefusedError(404, f"The guard cannot filter this route, so it refuses it. It serves {_ROUTES}.")
        if "starting_after" in request.query.decode():
            raise RefusedError(
                400, "A stream cannot be filtered when it is resumed partway. Leave out `starting_after`."
            )
        replies = ReplyFilter(self._live, holds_passages=self._holds_passages)
        return await self._forward(request, b"", replies.response, ResponsesStreamFilter(replies))

    async def _converse(self, request: ClientRequest, *, is_chat: bool) -> Response:
        body = _object(request.content)
        cleaned, asks = clean_request(skipping_own(body), "messages" if is_chat else "input", self._live.now())
        replies = ReplyFilter.to(cleaned, self._live, holds_passages=self._holds_passages)
        if not asks:
            whole = replies.completion if is_chat else replies.response
            stream = ChatStreamFilter(replies) if is_chat else ResponsesStreamFilter(replies)
            if (policy := self._live.now()).prompts.left_out:
                left_out = ", ".join(policy.prompts.left_out)
                self._live.warn_once(f"the prompts of {left_out} are not sent: all prompts together are too long.")
            sent = self._bytes(add_prompts(cleaned, policy, is_chat=is_chat), body, request.content)
            return await self._forward(request, sent, whole, stream)
        self._live.counts["subject_requests"] += 1
        own = own_completion(cleaned, replies) if is_chat else own_response(cleaned, replies)
        if not cleaned.get("stream"):
            return json_reply(dump(own))
        events = chat_stream.own_stream(own, cleaned) if is_chat else responses_stream.own_stream(own)
        return Response(_joined(events), media_type=wire.EVENT_STREAM)

    async def _forward(
        self, request: ClientRequest, body: bytes, clean: Callable[[Json], Json], stream: Stream | None = None
    ) -> Response:
        headers = passed_on(request.headers.raw, self._live.now())
        response = await self._upstream.forward(request, self._url(request), headers, body)
        if stream and response.is_success and is_stream(response):
            return relayed(response, self._events(response, stream), self._live.now())
        raw = await read_whole(response.aiter_bytes())
        if raw and response.is_success:
            new = clean(reply) if isinstance(reply := parse(raw), dict) else self._live.now().clean_message(reply)
            raw = self._bytes(new, reply, raw)
        elif raw:
            raw = cut_error_body(raw, self._live.now())
        return relayed(response, raw, self._live.now())

    async def _events(self, response: httpx2.Response, stream: Stream) -> AsyncIterator[bytes]:
        try:
            async for event in read_events(response.aiter_bytes()):
                yield _joined(stream.feed(event))
        except httpx2.TransportError:
            yield _joined(stream.break_off())
            raise
        # Whole streams have ended by now, so whatever is still held was broken off.
        lost_a_call = stream.holds_a_call
        yield _joined(stream.break_off())
        self._live.counts["changed"] += stream.is_changed
        if lost_a_call:
            raise RefusedError(502, "The upstream server ended its stream in the middle of a call.")

    def _bytes(self, new: Any, old: Any, raw: bytes) -> bytes:
        self._live.counts["changed"] += new is not old
        return raw if new is old else dump(new)

    def _route(self, path: str) -> str:
        """The path without its base: a client may keep the base path that it had, or use /v1, or none."""
        bases = (base for base in (self._upstream.url.path.rstrip("/"), PATH) if base and path.startswith(f"{base}/"))
        return path.removeprefix(next(bases, "")).rstrip("/")

    def _url(self, request: ClientRequest) -> httpx2.URL:
        path = base + self._route(request.path) if (base := self._upstream.url.path.rstrip("/")) else request.path
        return self._upstream.url_for(request, path=path)


def _object(raw: bytes) -> Json:
    if not isinstance(value := parse(raw), dict):
        raise UnreadableError("is not a JSON object")
    return value


def _joined(said: list[ServerSentEvent]) -> bytes:
    return b"".join(map(bytes, said))
