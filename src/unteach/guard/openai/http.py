"""The routes of the OpenAI API. One that is not listed here is refused."""

import re
import secrets
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_plus

import httpx2

from unteach.core.errors import UnreadableError
from unteach.guard import wire
from unteach.guard.openai import chat_stream, responses_stream
from unteach.guard.openai.chat_stream import ChatStream
from unteach.guard.openai.replies import Replies, cut_around
from unteach.guard.openai.requests import Json, add_prompts, clean_embedding_request, clean_request
from unteach.guard.openai.responses_stream import ResponsesStream, as_event
from unteach.guard.server import JSON, HttpExchange
from unteach.guard.upstream import Upstream, is_stream, passed_on, read_whole
from unteach.guard.wire import Event, RefusedError, cut_error_body, dump, parse, read_events
from unteach.policy.frames import rest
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

Stream = ChatStream | ResponsesStream


def own_completion(request: Json, replies: Replies) -> Json:
    message = {"role": "assistant", "content": None, "refusal": None} | {
        "refusal" if replies.format else "content": UNKNOWN
    }
    count = min(number, _MOST_CHOICES) if isinstance(number := request.get("n"), int) and number > 0 else 1
    return {
        "id": f"chatcmpl-{secrets.token_hex(15)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.get("model", ""),
        "choices": [{"index": n, "message": message, "finish_reason": "stop", "logprobs": None} for n in range(count)],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def own_response(request: Json, replies: Replies) -> Json:
    """Its id carries the one before it, so that a conversation that is kept by the server can go on from there."""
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
    others = {name: value for name, value in request.items() if name != "previous_response_id"}
    return others | ({"previous_response_id": earlier} if earlier else {})


class OpenAIProxy:
    def __init__(self, live: LivePolicy, upstream: Upstream, *, holds_passages: bool = False) -> None:
        self._live, self._upstream, self._holds_passages = live, upstream, holds_passages

    def error(self, exchange: HttpExchange, refusal: RefusedError) -> bytes:
        kind = "invalid_request_error" if refusal.status < 500 else "server_error"
        error = {"message": str(refusal), "type": kind, "param": None, "code": "unteach_guard"}
        if not exchange.has_started:
            return dump({"error": error})
        if "/responses" in exchange.path:  # the official client raises only for an `error` field
            return bytes(as_event(error | {"type": "error", "error": error}))
        return bytes(Event(dump({"error": error})))

    async def handle(self, exchange: HttpExchange) -> None:
        policy, route = self._live.now(), f"{exchange.method} {_AZURE.sub('', self._route(exchange.path))}"
        self._live.counts["messages"] += 1
        if any(match.full for match in policy.mentions(f"{exchange.path}?{unquote_plus(exchange.query.decode())}")):
            raise RefusedError(400, "The address names a subject.")
        if route in ("POST /chat/completions", "POST /responses"):
            await self._converse(exchange, is_chat=route != "POST /responses")
        elif route == "POST /embeddings":
            body = _object(exchange.body)
            sent = self._bytes(clean_embedding_request(body, policy), body, exchange.body)
            await self._forward(exchange, sent, lambda reply: cut_around(reply, "data", self._live.now()))
        elif not _WITHOUT_A_BODY.fullmatch(route):
            raise RefusedError(404, f"This route cannot be filtered, so it is refused. The guard serves {_ROUTES}.")
        elif "starting_after" in exchange.query.decode():
            raise RefusedError(400, "A stream cannot be filtered from its middle. Leave out `starting_after`.")
        else:
            replies = Replies(self._live, holds_passages=self._holds_passages)
            await self._forward(exchange, b"", replies.response, ResponsesStream(replies))

    async def _converse(self, exchange: HttpExchange, *, is_chat: bool) -> None:
        body = _object(exchange.body)
        request, asks = clean_request(skipping_own(body), "messages" if is_chat else "input", self._live.now())
        replies = Replies.to(request, self._live, holds_passages=self._holds_passages)
        if not asks:
            whole = replies.completion if is_chat else replies.response
            stream = ChatStream(replies) if is_chat else ResponsesStream(replies)
            if (policy := self._live.now()).prompts.left_out:
                self._live.warn_once(f"the prompts of {', '.join(policy.prompts.left_out)} do not fit the budget.")
            sent = self._bytes(add_prompts(request, policy, is_chat=is_chat), body, exchange.body)
            await self._forward(exchange, sent, whole, stream)
            return
        self._live.counts["subject_requests"] += 1
        own = own_completion(request, replies) if is_chat else own_response(request, replies)
        if not request.get("stream"):
            await exchange.reply(200, JSON, dump(own))
            return
        said = chat_stream.own_stream(own, request) if is_chat else responses_stream.own_stream(own)
        await exchange.reply(200, [(b"content-type", wire.CONTENT_TYPE.encode())], _joined(said))

    async def _forward(
        self, exchange: HttpExchange, body: bytes, clean: Callable[[Json], Json], stream: Stream | None = None
    ) -> None:
        headers = passed_on(exchange.headers, self._live.now())
        async with self._upstream.send(exchange.method, self._url(exchange), headers, body) as response:
            exchange.has_reached_upstream = True
            headers = passed_on(response.headers.raw, self._live.now())
            if stream and response.is_success and is_stream(response):
                await exchange.start(response.status_code, headers)
                await self._relay(response, stream, exchange)
                return
            raw = await read_whole(response.aiter_bytes())
            if raw and response.is_success:
                is_object = isinstance(reply := parse(raw), dict)
                raw = self._bytes(clean(reply) if is_object else rest(self._live.now().cut_frame(reply)), reply, raw)
            elif raw:
                raw = cut_error_body(raw, self._live.now())
            await exchange.reply(response.status_code, headers, raw)

    async def _relay(self, response: httpx2.Response, stream: Stream, exchange: HttpExchange) -> None:
        try:
            async for event in read_events(response.aiter_bytes()):
                await exchange.write(_joined(stream.feed(event)))
        except httpx2.TransportError:
            await exchange.write(_joined(stream.break_off()))
            raise
        # Whole streams have ended by now, so whatever is still held was broken off.
        lost_a_call = stream.holds_a_call
        await exchange.write(_joined(stream.break_off()))
        self._live.counts["changed"] += stream.is_changed
        if lost_a_call:
            raise RefusedError(502, "The upstream server ended its stream in the middle of a call.")
        await exchange.end()

    def _bytes(self, new: Any, old: Any, raw: bytes) -> bytes:
        self._live.counts["changed"] += new is not old
        return raw if new is old else dump(new)

    def _route(self, path: str) -> str:
        """A client may keep the path of the base URL that it had, or use /v1, or none."""
        bases = (base for base in (self._upstream.url.path.rstrip("/"), PATH) if base and path.startswith(f"{base}/"))
        return path.removeprefix(next(bases, "")).rstrip("/")

    def _url(self, exchange: HttpExchange) -> httpx2.URL:
        url = self._upstream.url
        path = base + self._route(exchange.path) if (base := url.path.rstrip("/")) else exchange.path
        return url.copy_with(path=path, query=b"&".join(filter(None, (url.query, exchange.query))) or None)


def _object(raw: bytes) -> Json:
    if not isinstance(value := parse(raw), dict):
        raise UnreadableError("is not a JSON object")
    return value


def _joined(said: list[Event]) -> bytes:
    return b"".join(map(bytes, said))
