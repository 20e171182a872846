"""The one server that a guard talks to. It follows no redirect and keeps no cookie."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from unteach.core.errors import BadInputError, TooLargeError
from unteach.core.limits import MAX_MESSAGE_BYTES
from unteach.guard import wire
from unteach.guard.wire import RefusedError
from unteach.policy.rules import Policy

Headers = list[tuple[bytes, bytes]]

_CONNECT_SECONDS = 30
_OF_ONE_HOP = {
    *(b"host", b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"),
    *(b"proxy-authorization", b"proxy-authenticate", b"proxy-connection", b"origin", b"alt-svc"),
    *(b"content-length", b"content-encoding", b"accept-encoding", b"content-md5", b"content-digest", b"etag"),
}
_NOT_TEXT = {b"authorization", b"api-key", b"x-api-key", b"content-type", b"accept", b"date", b"mcp-method"}


class Upstream:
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

    @asynccontextmanager
    async def send(self, method: str, url: httpx2.URL, headers: Headers, body: bytes) -> AsyncIterator[httpx2.Response]:
        """The client decides how long to wait: when it hangs up, so does this."""
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS).as_dict()
        headers = [*headers, (b"accept-encoding", b"identity")]
        request = httpx2.Request(method, url, headers=headers, content=body or None, extensions={"timeout": timeout})
        try:
            response = await self._client.send(request, stream=True)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise RefusedError(502, f"{self} cannot be reached ({type(error).__name__}).") from None
        try:
            if 300 <= response.status_code < 400:  # the client would follow it, around the guard
                raise RefusedError(502, f"{self} answered with a redirect. Give --upstream the final address.")
            yield response
        finally:
            await response.aclose()


def passed_on(headers: Iterable[tuple[bytes, bytes]], policy: Policy) -> Headers:
    named = ((name.lower(), value) for name, value in headers)
    kept = [(name, value) for name, value in named if name not in _OF_ONE_HOP and b"access-control-" not in name]
    texts = {(name, value): value.decode(errors="replace") for name, value in kept if name not in _NOT_TEXT}
    if not policy.suspects(list(texts.values())):
        return kept
    return [each for each in kept if not any(match.full for match in policy.mentions(texts.get(each, "")))]


def is_stream(response: httpx2.Response) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith(wire.CONTENT_TYPE)


async def read_whole(chunks: AsyncIterator[bytes]) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise TooLargeError(MAX_MESSAGE_BYTES)
    return bytes(body)
