"""What both HTTP proxies share: the server with its checks and health route, and the client of the upstream server."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx2
import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from unteach.core.errors import BadInputError, UnteachError
from unteach.guard.wire import EVENT_STREAM, RefusedError, dump, read_whole, refused
from unteach.policy.live import LivePolicy
from unteach.policy.rules import GuardPolicy

Headers = list[tuple[bytes, bytes]]

_CONNECT_SECONDS = 30
_HOP_BY_HOP = {
    *(b"host", b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"),
    *(b"proxy-authorization", b"proxy-authenticate", b"proxy-connection", b"origin", b"alt-svc"),
    *(b"content-length", b"content-encoding", b"accept-encoding", b"content-md5", b"content-digest", b"etag"),
}
_NOT_TEXT = {b"authorization", b"api-key", b"x-api-key", b"content-type", b"accept", b"date", b"mcp-method"}
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_METHODS = ("GET", "POST", "DELETE")
_GRACE_SECONDS = 2


class ClientRequest(Request):
    """A request to the guard, with how far its handling has come."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self.path: str = scope["path"]
        self.query: bytes = scope["query_string"]
        self.content = b""
        self.has_reached_upstream = self.is_streaming = False
        self.cleanup = AsyncExitStack()
        """Unwound when the reply has ended or the client has hung up."""

    def header(self, name: str) -> str:
        """All values of the header, so that a repeated header cannot slip one past a check."""
        return ", ".join(self.headers.getlist(name))


class UpstreamServer:
    """The one server that a guard talks to. No redirect is followed and no cookie is kept."""

    def __init__(self, url: str) -> None:
        try:
            self.url = httpx2.URL(url)
        except httpx2.InvalidURL:
            self.url = httpx2.URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise BadInputError("--upstream must be a URL that begins with http:// or https://.")
        self._client = httpx2.AsyncClient(
            limits=httpx2.Limits(max_connections=None),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            # A proxy named in the environment could read the credentials of a plain request.
            trust_env=self.url.scheme == "https",
        )

    def __str__(self) -> str:
        return f"{self.url.scheme}://{self.url.netloc.decode()}"

    def url_for(self, request: ClientRequest, **parts: str) -> httpx2.URL:
        """The upstream URL with these parts replaced, and with the client's query added to its own."""
        return self.url.copy_with(query=b"&".join(filter(None, (self.url.query, request.query))) or None, **parts)

    async def forward(self, request: ClientRequest, url: httpx2.URL, headers: Headers, body: bytes) -> httpx2.Response:
        """Sends the client's request on. The response stays open until the client's reply has ended."""
        response = await request.cleanup.enter_async_context(self.send(request.method, url, headers, body))
        request.has_reached_upstream = True
        return response

    @asynccontextmanager
    async def send(self, method: str, url: httpx2.URL, headers: Headers, body: bytes) -> AsyncIterator[httpx2.Response]:
        """There is no read timeout: the request is cancelled when the client hangs up."""
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS).as_dict()
        headers = [*headers, (b"accept-encoding", b"identity")]
        request = httpx2.Request(method, url, headers=headers, content=body or None, extensions={"timeout": timeout})
        try:
            response = await self._client.send(request, stream=True)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise RefusedError(502, f"{self} cannot be reached ({type(error).__name__}). Check --upstream.") from None
        try:
            if 300 <= response.status_code < 400:  # the client would follow it, around the guard
                raise RefusedError(502, f"{self} answered with a redirect. Give --upstream the final address.")
            yield response
        finally:
            await response.aclose()


def passed_on(headers: Iterable[tuple[bytes, bytes]], policy: GuardPolicy) -> Headers:
    """The headers to forward: all but hop-by-hop headers, CORS headers and those that name a subject."""
    named = ((name.lower(), value) for name, value in headers)
    kept = [(name, value) for name, value in named if name not in _HOP_BY_HOP and b"access-control-" not in name]
    texts = {(name, value): value.decode(errors="replace") for name, value in kept if name not in _NOT_TEXT}
    if not policy.suspects(list(texts.values())):
        return kept
    return [each for each in kept if not any(match.full for match in policy.mentions(texts.get(each, "")))]


def relayed(upstream: httpx2.Response, content: bytes | AsyncIterator[bytes], policy: GuardPolicy) -> Response:
    """A reply with the upstream's status, its filtered headers and this content."""
    status = upstream.status_code
    response = Response(content, status) if isinstance(content, bytes) else StreamingResponse(content, status)
    response.raw_headers += passed_on(upstream.headers.raw, policy)
    return response


def json_reply(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/json")


def is_stream(response: httpx2.Response) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith(EVENT_STREAM)


class Proxy(Protocol):
    """The filter for one protocol: MCP or the OpenAI API."""

    async def handle(self, request: ClientRequest) -> Response: ...

    def error(self, request: ClientRequest, refusal: RefusedError) -> bytes:
        """The protocol's own error: a body, or an event if the reply is already streaming."""


@dataclass(frozen=True)
class ListenAddress:
    """Where the guard listens, and the Host and Origin headers that it accepts besides loopback."""

    port: int
    host: str = "127.0.0.1"
    allowed_hosts: Collection[str] = ()
    allowed_origins: Collection[str] = ()


class GuardServer:
    """The guard's HTTP server. Without a proxy it serves only the health route."""

    def __init__(self, live: LivePolicy, address: ListenAddress, proxy: Proxy | None = None) -> None:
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
                raise RefusedError(404, "The guard serves only /health on this port.")
        except ClientDisconnect:
            pass
        except Exception as error:  # noqa: BLE001 - whatever it is, nothing passes
            await self._fail(request, error, send)

    def _check(self, request: ClientRequest) -> None:
        if _host_of(f"//{request.header('host')}") not in self._hosts:
            raise RefusedError(421, "The request's Host header is not allowed. To accept it, give --allow-host.")
        origin = request.header("origin").lower()
        if origin and origin not in self._origins and _host_of(origin) not in _LOOPBACK:
            raise RefusedError(403, "The request's Origin header is not allowed. To accept it, give --allow-origin.")
        if request.header("content-encoding").lower() not in ("", "identity"):
            raise RefusedError(415, "The guard cannot check a compressed request. Send it without Content-Encoding.")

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
