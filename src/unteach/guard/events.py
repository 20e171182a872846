"""Server-sent events."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

from unteach.core.limits import MAX_MESSAGE_BYTES
from unteach.policy.rules import Policy
from unteach.values.errors import TooLargeError

CONTENT_TYPE = "text/event-stream"

_LINE_END = re.compile(rb"\r\n?|\n")
_MARKS = re.compile(rb"\A(?:\xef\xbb\xbf)+")


@dataclass(frozen=True)
class Event:
    data: bytes | None
    fields: tuple[bytes, ...] = ()
    """Its other lines as they came: the name, the id, comments."""

    def __bytes__(self) -> bytes:
        data = () if self.data is None else (b"data: " + line for line in self.data.split(b"\n"))
        return b"".join(line + b"\n" for line in (*self.fields, *data)) + b"\n"

    def checked(self, policy: Policy) -> "Event":
        """Without a comment or an id that names a subject."""
        texts = ((line, line.partition(b":")[2].decode(errors="replace")) for line in self.fields)
        return Event(self.data, tuple(line for line, text in texts if line[:6] == b"event:" or not policy.names(text)))


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[Event]:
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


def _event(lines: list[bytes]) -> Event:
    data = [line[5:].removeprefix(b" ") for line in lines if line.partition(b":")[0] == b"data"]
    return Event(
        b"\n".join(data) if data else None, tuple(line for line in lines if line.partition(b":")[0] != b"data")
    )
