"""What both HTTP proxies share: listening, the checks on Host and Origin, the health route, and failing closed."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx2
import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from unteach.core.errors import BadInputError, UnteachError
from unteach.guard.upstream import ClientRequest, json_reply
from unteach.guard.wire import RefusedError, dump, read_whole, refused
from unteach.policy.live import LivePolicy

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_METHODS = ("GET", "POST", "DELETE")
_GRACE_SECONDS = 2


class Proxy(Protocol):
    """The filter for one protocol: MCP or the OpenAI API."""

    async def handle(self, request: ClientRequest) -> Response: ...

    def error(self, request: ClientRequest, refusal: RefusedError) -> bytes:
        """The protocol's own error: a body, or an event if the reply is already streaming."""


@dataclass(frozen=True)
class Address:
    """Where the guard listens, and the Host and Origin headers that it accepts besides loopback."""

    port: int
    host: str = "127.0.0.1"
    allowed_hosts: Collection[str] = ()
    allowed_origins: Collection[str] = ()


class GuardServer:
    """The guard's HTTP server. Without a proxy it serves only the health route."""

    def __init__(self, live: LivePolicy, address: Address, proxy: Proxy | None = None) -> None:
        self._live, self._proxy = live, proxy
        self._hosts = _LOOPBACK | {_host_of(f"//{name}") or name for name in (address.host, *address.allowed_hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in address.allowed_origins}
        self._app: ASGIApp = self._serve
        if self._origins:
            self._app = CORSMiddleware(self._serve, self._origins, _METHODS, allow_headers=["*"], expose_headers=["*"])
        try:
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            self._socket = socket.create_server((address.host, address.port), family=family, backlog=2_048)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            raise BadInputError(f"Cannot listen on {address.host}, port {address.port}: {cause}.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = f"[{address.host}]" if ":" in address.host else address.host
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"
        # Uvicorn's own log would hold addresses and tracebacks, and so content.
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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = ClientRequest(scope, receive)
        try:
            self._check(request)  # before CORS, which would answer a preflight whatever its Host
        except RefusedError as error:
            await self._fail(request, error, send)
        else:
            await self._app(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = ClientRequest(scope, receive)
        try:
            if request.path == "/health" and request.method == "GET":
                await self._health()(scope, receive, send)
            elif self._proxy:
                request.content = await read_whole(request.stream())
                async with request.cleanup:
                    await self._until_hung_up(_reply(self._proxy, request, send), receive)
            else:
                raise RefusedError(404, "Only /health is served here.")
        except ClientDisconnect:
            pass
        except Exception as error:  # noqa: BLE001 - whatever it is, nothing passes
            await self._fail(request, error, send)

    def _check(self, request: ClientRequest) -> None:
        if _host_of(f"//{request.header('host')}") not in self._hosts:
            raise RefusedError(421, "The request's Host header is not allowed. To accept it, give --allow-host.")
        origin = request.header("origin").lower()
        if origin and origin not in self._origins and _host_of(origin) not in _LOOPBACK:
            raise RefusedError(403, "The Origin is not allowed. To accept it, give --allow-origin.")
        if request.header("content-encoding").lower() not in ("", "identity"):
            raise RefusedError(415, "A compressed request cannot be checked. Send it without Content-Encoding.")

    def _health(self) -> Response:
        state: dict[str, Any] = {"status": "ok"}
        try:
            policy = self._live.now()
            state |= {"subjects": len(policy.subjects), "tool_requests": len(policy.tools)}
            state |= {"call_rules": len(policy.call_rules), "prompt_characters": len(policy.prompts.text)}
        except UnteachError as error:
            state = {"status": "refusing", "error": str(error)}
        state["counters"] = self._live.counters()
        if self._live.renaming:
            state["old_names"] = self._live.old_names()
        return json_reply(dump(state), 200 if state["status"] == "ok" else 503)

    async def _until_hung_up(self, work: Awaitable[None], receive: Receive) -> None:
        """Runs `work`, and cancels it if the client disconnects first."""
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

    async def _fail(self, request: ClientRequest, error: Exception, send: Send) -> None:
        if isinstance(error, httpx2.TransportError):
            error = RefusedError(502, f"The connection to the upstream server broke ({type(error).__name__}).")
            if request.is_streaming:  # a reply that is never ended breaks the client's connection in turn
                refused(error, self._live)
                return
        refusal = refused(error, self._live, is_reply=request.has_reached_upstream)
        body = self._proxy.error(request, refusal) if self._proxy else dump({"error": str(refusal)})
        if request.is_streaming:
            await send({"type": "http.response.body", "body": body})
        else:
            await json_reply(body, refusal.status)(request.scope, request.receive, send)


async def _reply(proxy: Proxy, request: ClientRequest, send: Send) -> None:
    response = await proxy.handle(request)
    if isinstance(response, StreamingResponse):
        request.is_streaming = True
        await response.stream_response(send)  # without its own watch for a disconnect, since the caller has one
    else:
        await response(request.scope, request.receive, send)


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
