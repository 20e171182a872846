"""MCP over streamable HTTP."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

import httpx2

from unteach.core.errors import UnreadableError
from unteach.core.record import digest
from unteach.guard.mcp.catalogue import Catalogue, Json
from unteach.guard.mcp.messages import INTERNAL_ERROR, INVALID_REQUEST, error_reply, id_in, params_of
from unteach.guard.mcp.relay import Relay, Routed, ToolsNeededError
from unteach.guard.server import JSON, HttpExchange
from unteach.guard.upstream import Headers, Upstream, is_stream, passed_on, read_whole
from unteach.guard.wire import Event, NotJsonError, RefusedError, cut_error_body, dump, parse, read_events
from unteach.policy.conduct import CallHistory
from unteach.policy.live import LivePolicy

PATH = "/mcp"

_SESSION = "mcp-session-id"
_CREDENTIALS = ("authorization", "x-api-key", "cookie")
_MOST_CATALOGUES, _MOST_TRAILS, _MOST_SESSIONS, _MOST_UNANSWERED = 256, 100_000, 1_000, 100


class McpProxy:
    def __init__(self, live: LivePolicy, upstream: Upstream) -> None:
        self._live, self._upstream = live, upstream
        # One for each user, since a server may show each their own tools.
        self._catalogue_of = lru_cache(_MOST_CATALOGUES)(lambda _: Catalogue(live))
        # By user and not by session, since some clients open a session for each call.
        self._trail_of = lru_cache(_MOST_TRAILS)(lambda _: CallHistory(fades=True))
        self._clients: dict[str, str] = {}
        # A server may close a call's stream, and answer on one that the client resumes.
        self._unanswered_in = lru_cache(_MOST_SESSIONS)(lambda _user, _session: dict[Any, Json]())

    def error(self, exchange: HttpExchange, refusal: RefusedError) -> bytes:
        code = INVALID_REQUEST if refusal.status < 500 else INTERNAL_ERROR
        body = dump(error_reply(id_in(exchange.body), code, str(refusal)))
        return bytes(Event(body, (b"event: message",))) if exchange.has_started else body

    async def handle(self, exchange: HttpExchange) -> None:
        policy = self._live.now()
        if exchange.path.rstrip("/") not in ("", PATH, self._upstream.url.path.rstrip("/")):
            raise RefusedError(404, f"The MCP endpoint is {PATH}.")
        if exchange.method not in ("POST", "GET", "DELETE") or (exchange.body and exchange.method != "POST"):
            raise RefusedError(405, "MCP uses POST, and GET and DELETE without a body.")
        if policy.mentions(unquote_plus(exchange.query.decode("latin-1"))):
            raise RefusedError(400, "The address names a subject.")
        user = digest([exchange.header(name) for name in _CREDENTIALS])
        relay = Relay(self._live, self._catalogue_of(user), self._trail_of(user))
        session = exchange.header(_SESSION)
        relay.client = self._clients.get(session) or exchange.header("user-agent")
        if session and exchange.method == "GET" and exchange.header("last-event-id"):
            relay.pending = self._unanswered_in(user, session)
        call = _Call(exchange, relay, self._upstream, passed_on(exchange.headers, policy), self._note_session)
        routed = await call.judged(relay.from_client, exchange.body) if exchange.method == "POST" else Routed(b"")
        if routed.onward is None:
            is_unread = routed.back is not None and routed.back.startswith(b'{"jsonrpc":"2.0","id":null')
            await exchange.reply(400 if is_unread else 200 if routed.back else 202, JSON, routed.back or b"")
        elif policy.is_retired(exchange.header("mcp-name")) and exchange.header("mcp-method") == "tools/call":
            raise RefusedError(400, "The Mcp-Name header does not match the message.")
        else:
            try:
                await call.forward(routed)
            finally:
                if session and exchange.method == "POST" and relay.pending:
                    self._note_unanswered(self._unanswered_in(user, session), relay.pending)

    @staticmethod
    def _note_unanswered(noted: dict[Any, Json], requests: dict[Any, Json]) -> None:
        noted.update(requests)
        for oldest in list(noted)[:-_MOST_UNANSWERED]:
            del noted[oldest]

    def _note_session(self, session: str, client: str) -> None:
        """Before the stateless revision, a client names itself only when its session starts."""
        if session and self._live.renaming and session not in self._clients:
            self._clients[session] = client[:200]
            if len(self._clients) > _MOST_TRAILS:
                del self._clients[next(iter(self._clients))]


class _Call:
    def __init__(
        self,
        exchange: HttpExchange,
        relay: Relay,
        upstream: Upstream,
        headers: Headers,
        note: Callable[[str, str], None],
    ) -> None:
        self._exchange, self._relay, self._upstream, self._headers = exchange, relay, upstream, headers
        self._note_session = note
        query = b"&".join(filter(None, (upstream.url.query, exchange.query)))
        self._url = upstream.url.copy_with(query=query or None)

    async def judged(self, judge: Callable[..., Routed], raw: bytes) -> Routed:
        try:
            return judge(raw)
        except ToolsNeededError as needed:
            await self._list_tools(needed.request)
            return judge(raw, may_list=False)

    async def forward(self, routed: Routed) -> None:
        """`routed.back` holds the guard's answers to a part of a batch."""
        exchange = self._exchange
        sent = self._headers if routed.onward is exchange.body else self._matching_headers()
        async with self._upstream.send(exchange.method, self._url, sent, routed.onward or b"") as response:
            exchange.has_reached_upstream = True
            self._note_session(response.headers.get(_SESSION, ""), self._relay.client)
            headers = passed_on(response.headers.raw, self._relay.live.now())
            if not is_stream(response):
                body = await self._whole(response)
                if routed.back and response.is_success:
                    rest_of_batch = parse(body) if body else []
                    await exchange.reply(200, JSON, dump([*parse(routed.back), *rest_of_batch]))
                else:
                    await exchange.reply(response.status_code, headers, body)
                return
            await exchange.start(response.status_code, headers)
            await exchange.write(bytes(Event(routed.back)) if routed.back else b"")
            async for event in read_events(response.aiter_bytes()):
                await exchange.write(await self._event(event))
            await exchange.end()

    async def _whole(self, response: httpx2.Response) -> bytes:
        if not (body := await read_whole(response.aiter_bytes())):
            return body
        if not response.is_success or not self._relay.pending:  # it need not be JSON-RPC
            return cut_error_body(body, self._relay.live.now())
        if (onward := (await self.judged(self._relay.from_server, body)).onward) is None:
            raise NotJsonError
        return onward

    async def _event(self, event: Event) -> bytes:
        event = event.checked(self._relay.live.now())
        if not event.data:
            return bytes(event)
        routed = await self.judged(self._relay.from_server, event.data)
        if routed.back:
            async with self._upstream.send("POST", self._url, self._own_headers(), routed.back):
                pass
        return bytes(Event(routed.onward, event.fields)) if routed.onward else b""

    async def _list_tools(self, like: Json) -> None:
        listing = self._relay.catalogue.listing(like)
        with suppress(StopIteration, UnreadableError, RefusedError, httpx2.HTTPError):
            request = next(listing)
            while True:
                request = listing.send(await self._ask(request))

    async def _ask(self, request: Json) -> Json:
        method = [(b"mcp-method", request["method"].encode())] if self._exchange.header("mcp-method") else []
        async with self._upstream.send("POST", self._url, self._own_headers() + method, dump(request)) as response:
            if not is_stream(response):
                return reply if isinstance(reply := parse(await read_whole(response.aiter_bytes())), dict) else {}
            async for event in read_events(response.aiter_bytes()):
                if event.data and isinstance(reply := parse(event.data), dict) and reply.get("id") == request["id"]:
                    return reply
        return {}

    def _matching_headers(self) -> Headers:
        """They repeat the tool's name and some arguments, which a map may have changed."""
        calls = [params_of(each) for each in self._relay.pending.values() if each.get("method") == "tools/call"]
        if not (self._relay.live.renaming and len(calls) == 1 and self._exchange.header("mcp-name")):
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
        return [*kept, *JSON, (b"accept", b"application/json, text/event-stream")]
