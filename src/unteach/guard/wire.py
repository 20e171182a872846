"""Messages as bytes, and what a client is told when one cannot be judged."""

from typing import Any

from unteach.core.errors import UnteachError
from unteach.core.limits import MAX_MESSAGE_BYTES
from unteach.core.progress import LOGGER
from unteach.policy.frames import rest
from unteach.policy.live import LivePolicy
from unteach.policy.rules import Policy
from unteach.values import json_text
from unteach.values.errors import TooLargeError, UnreadableError


class RefusedError(Exception):
    """The guard does not pass a message on. The text never quotes it."""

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


def cut_error_body(raw: bytes, policy: Policy) -> bytes:
    """It need not be JSON, since a gateway may answer in the server's place."""
    try:
        return raw if (new := policy.cut_frame(value := parse(raw))) is value else dump(rest(new))
    except NotJsonError:
        return policy.cut_text(text).encode() if policy.names(text := raw.decode(errors="replace")) else raw


def refused(error: Exception, live: LivePolicy, *, is_reply: bool = False) -> RefusedError:
    """Any failure at all ends here, is counted and logged, and lets nothing through."""
    if isinstance(error, RefusedError):
        status, text = error.status, str(error)
    elif isinstance(error, UnreadableError):
        status = 502 if is_reply else 413 if isinstance(error, TooLargeError) else 400
        text = f"The {'upstream server' if is_reply else 'client'}'s message {error}."
    elif isinstance(error, UnteachError):
        status, text = 503, str(error)
    else:  # its own text may quote the message
        status, text = 500, f"A message could not be checked ({type(error).__name__})."
    live.counts["errors"] += 1
    LOGGER.warning("Refused: %s", text)
    advice = error.advice if isinstance(error, RefusedError) else ""
    return RefusedError(status, f"Unteach guard: {text} {advice}".rstrip())
