"""Calls that a request forbids: with given arguments, or after given other calls."""

import json
import re
import threading
import time
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from unteach.core.behaviour import BehaviourRule, CallPattern
from unteach.core.limits import CALL_HISTORY_SECONDS
from unteach.match.tools import bare_name, same_tool

Call = tuple[Any, Any]
"""A tool's name, and its arguments as an object or as JSON text."""

NOT_ALLOWED = "is not allowed here."

_NUMBER = re.compile(r"[-+]?[0-9]{1,40}(?:\.[0-9]{1,40})?")


def fits(pattern: CallPattern, name: object, arguments: Any) -> bool:
    if not isinstance(name, str) or not same_tool(name, pattern.tool):
        return False
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments, object_pairs_hook=lambda pairs: [{key: value} for key, value in pairs])
        except (ValueError, RecursionError):  # a tool may still make sense of it, so all of it counts
            return all(_holds(arguments, value) for _, value in pattern.arguments)
    return all(
        any(_holds(text, value) for text in _texts(arguments, bare_name(key))) for key, value in pattern.arguments
    )


def breaks(rule: BehaviourRule, calls: Iterable[Call]) -> bool:
    history = CallSequenceTracker()
    return any(history.step([rule], *call) for call in calls)


def refusal(rule: BehaviourRule, name: str) -> str:
    """The message for a forbidden call. It repeats no argument."""
    return f"This call of {name} {NOT_ALLOWED}" + (f" Use {rule.use_instead} instead." if rule.use_instead else "")


class CallSequenceTracker:
    """Tracks how far the allowed calls have come along each forbidden sequence of calls."""

    def __init__(self, earlier: Sequence[Call] = (), *, is_whole: bool = True, expires: bool = False) -> None:
        """Without `is_whole`, any calls may have come before. With `expires`, progress lapses after an idle hour."""
        self._earlier, self._is_whole, self._expires = earlier, is_whole, expires
        self._reached: dict[BehaviourRule, tuple[int, float]] = {}
        self._lock = threading.Lock()

    def step(
        self, rules: Sequence[BehaviourRule], name: object, arguments: Any, readings: Sequence[Call] = ()
    ) -> BehaviourRule | None:
        """The rule that this call, or one of its `readings` in another API version, would break. Else records it."""
        calls = [(name, arguments), *readings]
        with self._lock:
            for rule in rules:
                if self._progress(rule) == len(rule.calls) - 1 and any(fits(rule.calls[-1], *each) for each in calls):
                    return rule
            for rule in rules:
                at = self._progress(rule)
                moved = max(_advanced(rule, at, each) for each in calls)
                if moved > at or (at and any(fits(rule.calls[at - 1], *each) for each in calls)):
                    self._reached[rule] = moved, time.monotonic()
            return None

    def _progress(self, rule: BehaviourRule) -> int:
        if not self._is_whole:
            return len(rule.calls) - 1
        if rule not in self._reached:
            at = 0
            for call in self._earlier:
                at = _advanced(rule, at, call)
            self._reached[rule] = at, time.monotonic()
        at, when = self._reached[rule]
        return 0 if self._expires and time.monotonic() - when > CALL_HISTORY_SECONDS else at


def _advanced(rule: BehaviourRule, at: int, call: Call) -> int:
    return at + 1 if at < len(rule.calls) - 1 and fits(rule.calls[at], *call) else at


def _texts(value: Any, key: str | None) -> Iterator[str]:
    """Every text under the key, at any depth. With no key, every text and every key."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from [str(name)] if key is None else []
            yield from _texts(item, None if key in (None, bare_name(str(name))) else key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
    elif key is None:
        yield str(value)


def _holds(text: str, value: str) -> bool:
    """Whether the text holds the value as whole words: `payroll` is in `hr.Payroll`, but not in `payroll_codes`."""
    text, value = (" ".join(unicodedata.normalize("NFKC", each).casefold().split()) for each in (text, value))
    if _NUMBER.fullmatch(text) and _NUMBER.fullmatch(value):
        return Decimal(text) == Decimal(value)
    start, end = (edge if re.match(r"\w", at) else "" for edge, at in ((r"(?<!\w)", value), (r"(?!\w)", value[-1:])))
    if "@" in value:  # an address has dots and dashes inside it
        start, end = start and r"(?<![\w.+-])", end and r"(?![\w-]|\.\w)"
    return re.search(start + re.escape(value) + end, text) is not None
