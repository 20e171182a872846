"""MCP over streamable HTTP."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

import httpx2
from starlette.responses import Response

from unteach.core.errors import UnreadableError
from unteach.core.limits import BoundedDict
from unteach.core.record import Json, digest
from unteach.guard import wire
from unteach.guard.mcp.catalogue import ToolCatalogue
from unteach.guard.mcp.relay import McpRelay, RoutedMessage, ToolListNeededError, id_in, params_of, refusal_reply
from unteach.guard.server import ClientRequest, Headers, UpstreamServer, is_stream, json_reply, passed_on, relayed
from unteach.guard.wire import (
    NotJsonError,
    RefusedError,
    ServerSentEvent,
    cut_error_body,
    dump,
    parse,
    read_events,
    read_whole,
)
from unteach.policy.call_rules import CallSequenceTracker
from unteach.policy.live import LivePolicy

PATH = "/mcp"

_SESSION = "mcp-session-id"
_CREDENTIALS = ("authorization", "x-api-key", "cookie")
_MOST_CATALOGUES, _MOST_USERS, _MOST_SESSIONS, _MOST_UNANSWERED = 256, 100_000, 1_000, 100


class McpProxy:
    """Filters the messages between MCP clients and one server on streamable HTTP."""

    def __init__(self, live: LivePolicy, upstream: UpstreamServer) -> None:
        self._live, self._upstream = live, upstream
        # One for each user, since a server may show each their own tools.
        self._catalogue_of = lru_cache(_MOST_CATALOGUES)(lambda _: ToolCatalogue(live))
        # By user and not by session, since some clients open a session for each call.
        self._history_of = lru_cache(_MOST_USERS)(lambda _: CallSequenceTracker(expires=True))
        # Before the stateless revision, a client names itself only when its session starts.
        self._client_of_session = BoundedDict[str, str](_MOST_USERS)
        # A server may close a call's stream, and answer on one that the client resumes.
        self._unanswered_in = lru_cache(_MOST_SESSIONS)(lambda *_: BoundedDict[Any, Json](_MOST_UNANSWERED))

    def error(self, request: ClientRequest, refusal: RefusedError) -> bytes:
        body = dump(refusal_reply(id_in(request.content), refusal))
        return bytes(ServerSentEvent(body, (b"event: message",))) if request.is_streaming else body

    async def handle(self, request: ClientRequest) -> Response:
        policy = self._live.now()
        if request.path.rstrip("/") not in ("", PATH, self._upstream.url.path.rstrip("/")):
            raise RefusedError(404, f"The MCP endpoint is {PATH}.")
        if request.method not in ("POST", "GET", "DELETE") or (request.content and request.method != "POST"):
            raise RefusedError(405, "MCP uses POST, and GET and DELETE without a body.")
        if policy.mentions(unquote_plus(request.query.decode("latin-1"))):
            raise RefusedError(400, wire.URL_NAMES_A_SUBJECT)
        user, session = digest([request.header(name) for name in _CREDENTIALS]), request.header(_SESSION)
        relay = McpRelay(self._live, self._catalogue_of(user), self._history_of(user))
        relay.client = self._client_of_session.get(session) or request.header("user-agent")
        if session and request.method == "GET" and request.header("last-event-id"):
            relay.pending = self._unanswered_in(user, session)
        call = _Call(request, relay, self._upstream)
        routed = (
            await call.filtered(relay.from_client, request.content) if request.method == "POST" else RoutedMessage(b"")
        )
        if routed.onward is None:
            is_unread = routed.back is not None and routed.back.startswith(b'{"jsonrpc":"2.0","id":null')
            return json_reply(routed.back or b"", 400 if is_unread else 200 if routed.back else 202)
        if policy.is_retired(request.header("mcp-name")) and request.header("mcp-method") == "tools/call":
            raise RefusedError(400, "The Mcp-Name header names a different tool from the message.")
        if session and request.method == "POST":
            request.cleanup.callback(self._note_unanswered, user, session, relay)
        response = await call.forward(routed)
        if self._live.renaming and (started := response.headers.get(_SESSION)):
            self._client_of_session[started] = self._client_of_session.get(started, relay.client[:200])
        return response

    def _note_unanswered(self, user: str, session: str, relay: McpRelay) -> None:
        for request_id, message in relay.pending.items():
            self._unanswered_in(user, session)[request_id] = message


class _Call:
    """One client request on its way upstream, with the requests that the guard makes on its behalf."""

    def __init__(self, request: ClientRequest, relay: McpRelay, upstream: UpstreamServer) -> None:
        self._request, self._relay, self._upstream = request, relay, upstream
        self._url, self._headers = upstream.url_for(request), passed_on(request.headers.raw, relay.live.now())

    async def filtered(self, route: Callable[..., RoutedMessage], raw: bytes) -> RoutedMessage:
        try:
            return route(raw)
        except ToolListNeededError as needed:
            await self._list_tools(needed.request)
            return route(raw, may_list=False)

    async def forward(self, routed: RoutedMessage) -> Response:
        """`routed.back` holds the guard's own answers to part of a batch."""
        headers = self._headers if routed.onward is self._request.content else self._matching_headers()
        response = await self._upstream.forward(self._request, self._url, headers, routed.onward or b"")
        if is_stream(response):
            return relayed(response, self._events(response, routed.back), self._relay.live.now())
        body = await self._whole(response)
        if routed.back and response.is_success:
            return json_reply(dump([*parse(routed.back), *(parse(body) if body else [])]))
        return relayed(response, body, self._relay.live.now())

    async def _whole(self, response: httpx2.Response) -> bytes:
        if not (body := await read_whole(response.aiter_bytes())):
            return body
        if not response.is_success or not self._relay.pending:  # it need not be JSON-RPC
            return cut_error_body(body, self._relay.live.now())
        if (onward := (await self.filtered(self._relay.from_server, body)).onward) is None:
            raise NotJsonError
        return onward

    async def _events(self, response: httpx2.Response, own_answers: bytes | None) -> AsyncIterator[bytes]:
        if own_answers:
            yield bytes(ServerSentEvent(own_answers))
        async for event in read_events(response.aiter_bytes()):
            event = event.checked(self._relay.live.now())
            if not event.data:
                yield bytes(event)
                continue
            routed = await self.filtered(self._relay.from_server, event.data)
            if routed.back:
                async with self._upstream.send("POST", self._url, self._own_headers(), routed.back):
                    pass
            if routed.onward:
                yield bytes(ServerSentEvent(routed.onward, event.fields))

    async def _list_tools(self, like: Json) -> None:
        listing = self._relay.catalogue.listing(like)
        with suppress(StopIteration, UnreadableError, RefusedError, httpx2.HTTPError):
            request = next(listing)
            while True:
                request = listing.send(await self._ask(request))

    async def _ask(self, request: Json) -> Json:
        method = [(b"mcp-method", request["method"].encode())] if self._request.header("mcp-method") else []
        async with self._upstream.send("POST", self._url, self._own_headers() + method, dump(request)) as response:
            if not is_stream(response):
                return reply if isinstance(reply := parse(await read_whole(response.aiter_bytes())), dict) else {}
            async for event in read_events(response.aiter_bytes()):
                if event.data and isinstance(reply := parse(event.data), dict) and reply.get("id") == request["id"]:
                    return reply
        return {}

    def _matching_headers(self) -> Headers:
        """The headers repeat the tool's name and some arguments, so they must follow an API map's changes."""
        calls = [params_of(each) for each in self._relay.pending.values() if each.get("method") == "tools/call"]
        if not (self._relay.live.renaming and len(calls) == 1 and self._request.header("mcp-name")):
            return self._headers
        from mcp.shared.inbound import encode_header_value, mcp_param_headers, x_mcp_header_map

        name, offered = str(calls[0].get("name")), self._relay.catalogue.offered or {}
        repeated = mcp_param_headers(x_mcp_header_map(offered.get(name, {})), calls[0].get("arguments") or {})
        repeated["mcp-name"] = encode_header_value(name)
        kept = [(key, value) for key, value in self._headers if not key.startswith((b"mcp-name", b"mcp-param-"))]
        return [*kept, *((key.lower().encode(), value.encode()) for key, value in repeated.items())]

    def _own_headers(self) -> Headers:
        theirs = (b"mcp-method", b"mcp-name", b"mcp-param-", b"accept", b"content-type", b"last-event-id")
        kept = [(name, value) for name, value in self._headers if not name.startswith(theirs)]
        return [*kept, (b"content-type", b"application/json"), (b"accept", b"application/json, text/event-stream")]
