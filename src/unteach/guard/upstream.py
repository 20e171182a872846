"""The two sides of a proxied HTTP request: the client's request, and the upstream server that answers it."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope

from unteach.core.errors import BadInputError
from unteach.guard.wire import EVENT_STREAM, RefusedError
from unteach.policy.rules import Policy

Headers = list[tuple[bytes, bytes]]

_CONNECT_SECONDS = 30
_HOP_BY_HOP = {
    *(b"host", b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"),
    *(b"proxy-authorization", b"proxy-authenticate", b"proxy-connection", b"origin", b"alt-svc"),
    *(b"content-length", b"content-encoding", b"accept-encoding", b"content-md5", b"content-digest", b"etag"),
}
_NOT_TEXT = {b"authorization", b"api-key", b"x-api-key", b"content-type", b"accept", b"date", b"mcp-method"}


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


class Upstream:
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


def passed_on(headers: Iterable[tuple[bytes, bytes]], policy: Policy) -> Headers:
    """The headers to forward: all but hop-by-hop headers, CORS headers and those that name a subject."""
    named = ((name.lower(), value) for name, value in headers)
    kept = [(name, value) for name, value in named if name not in _HOP_BY_HOP and b"access-control-" not in name]
    texts = {(name, value): value.decode(errors="replace") for name, value in kept if name not in _NOT_TEXT}
    if not policy.suspects(list(texts.values())):
        return kept
    return [each for each in kept if not any(match.full for match in policy.mentions(texts.get(each, "")))]


def relayed(upstream: httpx2.Response, content: bytes | AsyncIterator[bytes], policy: Policy) -> Response:
    """A reply with the upstream's status, its filtered headers and this content."""
    status = upstream.status_code
    response = Response(content, status) if isinstance(content, bytes) else StreamingResponse(content, status)
    response.raw_headers += passed_on(upstream.headers.raw, policy)
    return response


def json_reply(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/json")


def is_stream(response: httpx2.Response) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith(EVENT_STREAM)
