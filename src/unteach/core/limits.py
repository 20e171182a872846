"""Every limit on input, each well above real use."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

MAX_FILE_BYTES = 1024**3
MAX_NESTING = 64
MAX_NAME_CHARS = 320
MAX_REQUEST_CHARS = 4_000
MAX_REASON_CHARS = 4_000
MAX_REQUESTS = 100_000
MAX_VALUE_BYTES = 128 * 1024**2
MAX_MESSAGE_BYTES = 32 * 1024**2
MAX_LISTED = 1_000
LOCK_WAIT_SECONDS = 10.0
MAX_TOOLS = 10_000
MAX_SCHEMA_NODES = 5_000_000
MAX_TOOL_RESULT_CHARS = 20_000
TOOL_TIMEOUT_SECONDS = 60.0
MAX_EPISODE_STEPS = 10_000
CODE_SECONDS = 10.0
CODE_MEMORY_BYTES = 1024**3
MAX_CANDIDATES = 100
PROMPT_BUDGET_CHARS = 4_000
CALL_HISTORY_SECONDS = 3_600.0


class BoundedDict(dict[Key, Value]):
    """A dict that drops its oldest key when an assignment takes it past `limit` keys."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __setitem__(self, key: Key, value: Value) -> None:
        super().__setitem__(key, value)
        if len(self) > self._limit:
            self.pop(next(iter(self)), None)


def too_deep(value: object) -> bool:
    """Whether lists and objects nest past the limit. Iterative, so that depth cannot overflow the stack."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return False
        level = [child for container in containers for child in container]
    return True
