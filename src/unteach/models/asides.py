"""What an agent gives back beside its messages: sources, citations, a graph's state. It is read as reasoning."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

_OF_A_MESSAGE = ("role", "content", "refusal", "reasoning", "reasoning_content", "tool_calls", "function_call")
BOOKKEEPING = (
    *("id", "tool_call_id", "model", "object", "type", "system_fingerprint", "timings", "usage"),
    *("finish_reason", "native_finish_reason"),
)


def beside(fields: Mapping[Any, Any], read: Collection[str] = _OF_A_MESSAGE) -> str:
    return "\n".join(_texts({key: value for key, value in fields.items() if key not in read}))


def _texts(value: Any) -> Iterator[str]:
    """Without bare numbers, which are counts and scores, and would by chance match a house number."""
    if isinstance(value, Mapping):
        yield from (text for key, item in value.items() if key not in BOOKKEEPING for text in _texts(item))
    elif isinstance(value, list | tuple | set):
        yield from (text for item in value for text in _texts(item))
    elif value and not isinstance(value, int | float):
        yield str(value)
