"""What both HTTP proxies share: listening, the checks on Host and Origin, the health route, and failing closed."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx2
import uvicorn

from unteach.core.errors import BadInputError, UnteachError
from unteach.guard.upstream import Headers, read_whole
from unteach.guard.wire import RefusedError, dump, refused
from unteach.policy.live import LivePolicy

Message = MutableMapping[str, Any]

JSON: Headers = [(b"content-type", b"application/json")]

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_GRACE_SECONDS = 2


class HttpExchange:
    """One request and its reply."""

    def __init__(self, scope: Message, send: Callable[[Message], Awaitable[None]]) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: bytes = scope["query_string"]
        self.headers: Headers = list(scope["headers"])
        self.body = b""
        self.has_reached_upstream = self.has_started = False
        self.added_headers: Headers = []
        self._send = send

    def header(self, name: str) -> str:
        return ", ".join(value.decode("latin-1") for key, value in self.headers if key == name.encode())

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))] if status != 204 else headers)
        await self._send({"type": "http.response.body", "body": body})

    async def start(self, status: int, headers: Headers) -> None:
        self.has_started, headers = True, [*headers, *self.added_headers]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, body: bytes) -> None:
        if body:
            await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def end(self) -> None:
        await self._send({"type": "http.response.body"})


class Proxy(Protocol):
    async def handle(self, exchange: HttpExchange) -> None: ...

    def error(self, exchange: HttpExchange, refusal: RefusedError) -> bytes:
        """The protocol's own error: a body, or an event if the reply has started."""


@dataclass(frozen=True)
class Address:
    port: int
    host: str = "127.0.0.1"
    allowed_hosts: Collection[str] = ()
    allowed_origins: Collection[str] = ()


class GuardServer:
    """With no proxy it serves the health route alone."""

    def __init__(self, live: LivePolicy, address: Address, proxy: Proxy | None = None) -> None:
        self._live, self._proxy = live, proxy
        self._hosts = _LOOPBACK | {_host_of(f"//{name}") or name for name in (address.host, *address.allowed_hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in address.allowed_origins}
        try:
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            self._socket = socket.create_server((address.host, address.port), family=family, backlog=2_048)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            raise BadInputError(f"Cannot listen on {address.host}, port {address.port}: {cause}.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = f"[{address.host}]" if ":" in address.host else address.host
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"
        # Its own log would hold addresses and tracebacks, and so content.
        settings = uvicorn.Config(
            self,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            access_log=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(settings)

    def run(self) -> None:
        with suppress(KeyboardInterrupt), self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    async def __call__(
        self, scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[[Message], Awaitable[None]]
    ) -> None:
        exchange = HttpExchange(scope, send)
        try:
            self._check(exchange)
            if exchange.header("origin").lower() in self._origins:
                exchange.added_headers = _for_a_browser(exchange)
            if exchange.method == "OPTIONS" and exchange.added_headers:
                await exchange.reply(204, [], b"")
            elif exchange.path == "/health" and exchange.method == "GET":
                await self._health(exchange)
            elif self._proxy:
                exchange.body = await read_whole(_body(receive))
                await self._until_hung_up(self._proxy.handle(exchange), receive)
            else:
                raise RefusedError(404, "Only /health is served here.")
        except ConnectionAbortedError:
            pass
        except Exception as error:  # noqa: BLE001 - whatever it is, nothing passes
            await self._fail(exchange, error)

    def _check(self, exchange: HttpExchange) -> None:
        if _host_of(f"//{exchange.header('host')}") not in self._hosts:
            raise RefusedError(421, "The Host header is not this guard's. To accept it, give --allow-host.")
        origin = exchange.header("origin").lower()
        if origin and origin not in self._origins and _host_of(origin) not in _LOOPBACK:
            raise RefusedError(403, "The Origin is not allowed. To accept it, give --allow-origin.")
        if exchange.header("content-encoding").lower() not in ("", "identity"):
            raise RefusedError(415, "A compressed request cannot be checked.")

    async def _health(self, exchange: HttpExchange) -> None:
        state: dict[str, Any] = {"status": "ok"}
        try:
            policy = self._live.now()
            state |= {"subjects": len(policy.subjects), "tool_requests": len(policy.tools)}
            state |= {"call_rules": len(policy.call_rules), "prompt_characters": len(policy.prompts.text)}
        except UnteachError as error:
            state = {"status": "refusing", "error": str(error)}
        state["counters"] = self._live.counters()
        state |= {"old_names": self._live.old_names()} if self._live.renaming else {}
        await exchange.reply(200 if state["status"] == "ok" else 503, JSON, dump(state))

    async def _until_hung_up(self, work: Awaitable[None], receive: Callable[[], Awaitable[Message]]) -> None:
        self._live.counts["active"] += 1
        working, hung_up = asyncio.ensure_future(work), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([working, hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._live.counts["active"] -= 1
            hung_up.cancel()
            working.cancel()
        with suppress(asyncio.CancelledError):
            await working

    async def _fail(self, exchange: HttpExchange, error: Exception) -> None:
        if isinstance(error, httpx2.TransportError):
            error = RefusedError(502, f"The upstream server broke off ({type(error).__name__}).")
            if exchange.has_started:  # a reply that is never ended breaks the client's connection in turn
                refused(error, self._live)
                return
        refusal = refused(error, self._live, is_reply=exchange.has_reached_upstream)
        body = self._proxy.error(exchange, refusal) if self._proxy else dump({"error": str(refusal)})
        if exchange.has_started:
            await exchange.write(body)
            await exchange.end()
        else:
            await exchange.reply(refusal.status, JSON, body)


def _for_a_browser(exchange: HttpExchange) -> Headers:
    allowed = {
        "allow-origin": exchange.header("origin"),
        "allow-methods": "GET, POST, DELETE",
        "allow-headers": exchange.header("access-control-request-headers"),
        "expose-headers": "*",
    }
    return [(f"access-control-{name}".encode(), value.encode("latin-1")) for name, value in allowed.items()]


async def _body(receive: Callable[[], Awaitable[Message]]) -> AsyncIterator[bytes]:
    while (message := await receive())["type"] == "http.request":
        yield message.get("body", b"")
        if not message.get("more_body"):
            return
    raise ConnectionAbortedError


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
