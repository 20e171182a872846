"""JSON messages and server-sent events as bytes, and the error for a message that cannot be checked."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from unteach.core.errors import TooLargeError, UnreadableError, UnteachError
from unteach.core.limits import MAX_MESSAGE_BYTES
from unteach.core.progress import LOGGER
from unteach.policy.live import LivePolicy
from unteach.policy.rules import GuardPolicy
from unteach.values import json_text

EVENT_STREAM = "text/event-stream"
URL_NAMES_A_SUBJECT = "The URL names a subject who is to be forgotten, so the request was not forwarded."

_LINE_END = re.compile(rb"\r\n?|\n")
_MARKS = re.compile(rb"\A(?:\xef\xbb\xbf)+")


class RefusedError(Exception):
    """The guard does not forward a message. The error's text never quotes the message."""

    def __init__(self, status: int, text: str, *, advice: str = "") -> None:
        """`advice` may name a tool, so it is for the client and not for the log."""
        super().__init__(text)
        self.status, self.advice = status, advice


class NotJsonError(UnreadableError):
    def __init__(self) -> None:
        super().__init__("is not JSON in UTF-8")


def parse(raw: bytes) -> Any:
    if len(raw) > MAX_MESSAGE_BYTES:
        raise TooLargeError(MAX_MESSAGE_BYTES)
    try:
        return json_text.parse(raw.decode().removeprefix("\ufeff"))
    except ValueError:
        raise NotJsonError from None


def dump(value: Any) -> bytes:
    return json_text.compact(value).encode()


def cut_error_body(raw: bytes, policy: GuardPolicy) -> bytes:
    """Filters an error's body, which need not be JSON, since a gateway may answer in the server's place."""
    try:
        return raw if (new := policy.clean_message(value := parse(raw))) is value else dump(new)
    except NotJsonError:
        return policy.cut_text(text).encode() if policy.names(text := raw.decode(errors="replace")) else raw


def refused(error: Exception, live: LivePolicy, *, is_reply: bool = False) -> RefusedError:
    """Counts and logs any failure, and returns the error to give the client in place of the message."""
    if isinstance(error, RefusedError):
        status, text = error.status, str(error)
    elif isinstance(error, UnreadableError):
        status = 502 if is_reply else 413 if isinstance(error, TooLargeError) else 400
        text = f"The {'upstream server' if is_reply else 'client'}'s message {error}."
    elif isinstance(error, UnteachError):
        status, text = 503, str(error)
    else:  # its own text may quote the message
        status, text = (
            500,
            f"A message could not be checked, so the guard blocked it (internal {type(error).__name__}).",
        )
    live.counts["errors"] += 1
    LOGGER.warning("Refused: %s", text)
    advice = error.advice if isinstance(error, RefusedError) else ""
    return RefusedError(status, f"Unteach guard: {text} {advice}".rstrip())


@dataclass(frozen=True)
class ServerSentEvent:
    """One server-sent event."""

    data: bytes | None
    fields: tuple[bytes, ...] = ()
    """The event's other lines, unchanged: the name, the id, comments."""

    def __bytes__(self) -> bytes:
        data = () if self.data is None else (b"data: " + line for line in self.data.split(b"\n"))
        return b"".join(line + b"\n" for line in (*self.fields, *data)) + b"\n"

    def checked(self, policy: GuardPolicy) -> "ServerSentEvent":
        """The event without any comment or id that names a subject."""
        texts = ((line, line.partition(b":")[2].decode(errors="replace")) for line in self.fields)
        return ServerSentEvent(
            self.data, tuple(line for line, text in texts if line[:6] == b"event:" or not policy.names(text))
        )


async def read_whole(chunks: AsyncIterator[bytes]) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise TooLargeError(MAX_MESSAGE_BYTES)
    return bytes(body)


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[ServerSentEvent]:
    line, lines, size, after_return = bytearray(), list[bytes](), 0, False
    async for chunk in chunks:
        *ended, rest = _LINE_END.split(chunk.removeprefix(b"\n") if after_return else chunk)
        after_return = chunk.endswith(b"\r") if chunk else after_return
        for piece in ended:
            size += len(piece) + 1
            if whole := _unmarked(line + piece):
                lines.append(whole)
            elif lines:
                yield _event(lines)
                lines, size = [], 0
            line.clear()
        line += rest
        if (size := size + len(rest)) > MAX_MESSAGE_BYTES:
            raise TooLargeError(MAX_MESSAGE_BYTES)
    if lines := list(filter(None, (*lines, _unmarked(line)))):  # some servers leave out the last blank line
        yield _event(lines)


def _unmarked(line: bytearray) -> bytes:
    """Without byte-order marks: a client would drop one, and read data that we had passed on unchecked."""
    return _MARKS.sub(b"", bytes(line))


def _event(lines: list[bytes]) -> ServerSentEvent:
    data = [line[5:].removeprefix(b" ") for line in lines if line.partition(b":")[0] == b"data"]
    fields = tuple(line for line in lines if line.partition(b":")[0] != b"data")
    return ServerSentEvent(b"\n".join(data) if data else None, fields)
