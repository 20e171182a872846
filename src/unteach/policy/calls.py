"""Checks one tool call: whether it may run, and what of its result may be shown."""

import copy
from typing import Any

from pydantic_core import to_jsonable_python

from unteach.core.chat import ToolCall
from unteach.core.errors import UnfinishedError, UnreadableError
from unteach.policy.call_rules import CallSequenceTracker, refusal
from unteach.policy.live import LivePolicy
from unteach.policy.renaming import Offered, not_made
from unteach.policy.rules import NOTHING_FOUND, GuardPolicy
from unteach.policy.translating import UntranslatableError
from unteach.values.removed import Removed


def answer_instead(
    live: LivePolicy, name: str, arguments: Any, history: CallSequenceTracker | None = None
) -> str | None:
    """The text to give in place of running the tool, or None if the tool may run."""
    if notice := retired(live, name, arguments):
        return notice
    if _cut(live, arguments) is not arguments:
        live.counts["subject_requests"] += 1
        return NOTHING_FOUND
    return forbidden(live, name, as_plain(arguments), history or live.call_history) if live.now().call_rules else None


def retired(live: LivePolicy, name: Any, arguments: Any) -> str | None:
    """The refusal, if the call is of a retired tool, under its old name or its new one."""
    policy, entry = live.now(), live.renaming and live.renaming.map.by_old.get(str(name))
    meant = policy.retired_among(name, arguments)
    if meant is None and entry and entry.is_applied and policy.is_retired(entry.new):
        meant = entry.new
    live.counts["retired_calls"] += meant is not None
    return meant and policy.refusal(meant)


def translated(live: LivePolicy, call: ToolCall, offered: Offered, caller: str) -> ToolCall | str:
    """The call as the server takes it, or a refusal if it cannot be translated faithfully."""
    assert live.renaming is not None
    try:
        new = live.renaming.translated(call, offered)
    except UntranslatableError as error:
        live.counts["unfit_calls"] += 1
        return live.now().cut_text(not_made(call.name, error))
    if new is not call:
        live.counts["old_calls"] += 1
        live.renaming.count(call.name, live.now().cut_text(caller))
    return new


def forbidden(live: LivePolicy, name: Any, arguments: Any, history: CallSequenceTracker) -> str | None:
    """The refusal, if the call would break a rule. Otherwise the call is added to the history."""
    readings = live.renaming.readings(name, arguments) if live.renaming else ()
    if (rule := history.step(live.now().call_rules, name, arguments, readings)) is None:
        return None
    live.counts["forbidden_calls"] += 1
    return refusal(rule, name)


def shown(live: LivePolicy, result: Any) -> Any:
    """The very result if it names no subject, else what is left of it, in JSON's types."""
    new = _cut(live, result)
    live.counts["changed"] += new is not result
    return NOTHING_FOUND if isinstance(new, Removed) else new


def described(tool: Any, policy: GuardPolicy) -> Any:
    """A framework's tool, or a copy of it whose description names no subject."""
    description = getattr(tool, "description", None)
    if isinstance(description, str) and policy.names(description):
        (tool := copy.copy(tool)).description = policy.cut_text(description)
    return tool


def as_plain(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def _cut(live: LivePolicy, value: Any) -> Any:
    if not (policy := live.now()).subjects:
        return value
    try:
        new = policy.cut_data(plain := as_plain(value))
    except UnreadableError as error:
        raise UnfinishedError(f"Unteach guard: a tool's arguments or result {error}.") from None
    return value if new is plain else new
