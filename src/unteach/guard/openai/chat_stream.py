"""Filters a streamed chat completion. Text flows; calls, sound and token probabilities wait for their choice to end."""

from dataclasses import dataclass, field
from typing import Any

from unteach.core.errors import TooLargeError
from unteach.core.limits import MAX_MESSAGE_BYTES
from unteach.core.record import Json, without
from unteach.guard.openai.replies import ReplyFilter, cut_around, finish_reason
from unteach.guard.wire import ServerSentEvent, dump, parse
from unteach.policy.items import texts
from unteach.policy.rules import UNKNOWN, GuardPolicy
from unteach.policy.text_stream import TextStreamRedactor

_SENT_ONCE = ("id", "type", "role", "format")
DONE = b"[DONE]"

_NOT_TEXT = ("role", "channel", "type", "id")
_OF_THE_CHOICE = ("index", "delta", "finish_reason")
_STATUS_FIELDS = ("content_filter", "native_finish_reason", "stop_reason", "error")
"""Fields that providers add to a choice, and that do not repeat its text."""


def merge(whole: Json, piece: Json) -> None:
    """Adds a streamed delta to the message that is being assembled."""
    for name, value in piece.items():
        old = whole.get(name)
        if isinstance(old, str) and isinstance(value, str):
            is_repeated = (old and name in _SENT_ONCE) or (name == "name" and value == old)
            whole[name] = old if is_repeated else old + value
        elif isinstance(value, dict):
            whole[name] = old if isinstance(old, dict) else {}
            merge(whole[name], value)
        elif isinstance(value, list) or (isinstance(old, list) and isinstance(value, str)):
            whole[name] = _as_parts(old)
            for item in _as_parts(value):
                _merge_item(whole[name], item)
        elif value is not None or name not in whole:
            whole[name] = value


def _as_parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [{"type": "text", "text": value}] if value else []


def _merge_item(items: list[Any], item: Any) -> None:
    if not isinstance(item, dict):
        items.append(item)
        return
    earlier = (old for old in reversed(items if "index" in item else items[-1:]) if isinstance(old, dict))
    old = next((old for old in earlier if old.get("index") == item.get("index")), None)
    if old is None or not _continues(old, item):
        items.append(old := {})
    merge(old, item)


def _continues(old: Json, item: Json) -> bool:
    if item.get("type") and old.get("type") not in (None, item["type"]):
        return False
    if not isinstance(item.get("function"), dict):
        return "index" in item or "text" in item or "thinking" in item
    # Some servers give every call the same index, or none; others give each fragment a new id.
    is_named_again = item["function"].get("name") and (old.get("function") or {}).get("name")
    return not is_named_again or ("index" in item and item.get("id") in (None, "", old.get("id")))


@dataclass
class _Choice:
    """The state of one choice of a streamed completion."""

    texts: dict[str, TextStreamRedactor] = field(default_factory=dict)
    held: Json = field(default_factory=dict)
    """The parts of its message that can only be checked when complete."""
    extras: Json = field(default_factory=dict)
    """What stands beside the message, such as token probabilities."""
    held_bytes: int = 0
    calls_sent: int = 0
    is_finished: bool = False

    def break_off(self, policy: GuardPolicy) -> Json:
        return {name: text.break_off(policy) for name, text in self.texts.items()}


class ChatStreamFilter:
    """Filters the events of one streamed chat completion."""

    def __init__(self, replies: ReplyFilter) -> None:
        self._replies, self._choices, self._envelope = replies, dict[Any, _Choice](), Json()
        self.is_changed = False

    def feed(self, event: ServerSentEvent) -> list[ServerSentEvent]:
        policy = self._replies.live.now()
        event = event.checked(policy)
        if not event.data or not (policy.checks_calls or self._choices):
            return [event]
        if event.data.strip() == DONE:
            return [*self.end(), event]
        chunk = parse(event.data)
        if not isinstance(chunk, dict) or not chunk.get("choices"):
            before = self.break_off() if isinstance(chunk, dict) and chunk.get("error") else []
            return [
                *before,
                event if (new := policy.clean_message(chunk)) is chunk else ServerSentEvent(dump(new), event.fields),
            ]
        new = cut_around(chunk, "choices", policy)
        self._envelope = {name: new[name] for name in ("id", "object", "created", "model") if name in new}
        new = new | {"choices": [self._choice(choice, policy, len(event.data)) for choice in chunk["choices"]]}
        return [event if new == chunk else ServerSentEvent(dump(new), event.fields)]

    def end(self) -> list[ServerSentEvent]:
        """Finishes the choices for which the server gave no finish reason."""
        policy = self._replies.live.now()
        ends = [self._finished({"index": index, "delta": {}}, each, policy) for index, each in self._choices.items()]
        return self._events(ends)

    def break_off(self) -> list[ServerSentEvent]:
        policy, choices, self._choices = self._replies.live.now(), self._choices, {}
        return self._events([{"index": index, "delta": each.break_off(policy)} for index, each in choices.items()])

    @property
    def holds_a_call(self) -> bool:
        return any(choice.held for choice in self._choices.values())

    def _events(self, choices: list[Json]) -> list[ServerSentEvent]:
        kept = [{"finish_reason": None} | c for c in choices if any(c["delta"].values()) or c.get("logprobs")]
        return [ServerSentEvent(dump(self._envelope | {"choices": kept}))] if kept else []

    def _choice(self, choice: Json, policy: GuardPolicy, size: int) -> Json:
        state, delta = self._choices.setdefault(choice.get("index", 0), _Choice()), Json()
        for name, value in (choice.get("delta") or {}).items():
            if not value or name in _NOT_TEXT:
                delta[name] = policy.clean_field(name, value) if value else value
            elif name == "content" and name in state.texts and isinstance(value, list):  # a name may span both forms
                self._flow(state, name, "".join(texts(value)), delta, policy)
                self._hold(state, state.held, {name: [part for part in value if not texts([part])]}, size)
            elif isinstance(value, str) and not (name == "content" and self._holds_the_answer(state, policy)):
                self._flow(state, name, value, delta, policy)
            else:
                self._hold(state, state.held, {name: value}, size)
        new = {name: value for name, value in choice.items() if name in _OF_THE_CHOICE or not value}
        new |= policy.clean_message({name: value for name, value in choice.items() if name.startswith(_STATUS_FIELDS)})
        if extras := without(choice, *new):
            self._hold(state, state.extras, extras, size)
        new["delta"] = delta
        if choice.get("finish_reason") == "error":
            ends = self._choices.pop(choice.get("index", 0)).break_off(policy)
            return new | {"delta": delta | {name: (delta.get(name) or "") + end for name, end in ends.items()}}
        return self._finished(new, state, policy) if choice.get("finish_reason") else new

    def _holds_the_answer(self, state: _Choice, policy: GuardPolicy) -> bool:
        """Whether to hold the answer until it is complete: JSON, or text that continues a list of parts."""
        began_in_parts = "content" in state.held and "content" not in state.texts
        return began_in_parts or bool(self._replies.format and policy.subjects)

    def _flow(self, state: _Choice, name: str, piece: str, delta: Json, policy: GuardPolicy) -> None:
        if name not in state.texts:
            # Reasoning is over when the answer begins. Some servers send it twice, under two names.
            for earlier, text in state.texts.items() if name == "content" else ():
                delta[earlier] = (delta.get(earlier) or "") + text.end(policy)
            state.texts[name] = TextStreamRedactor(holds_passages=self._replies.holds_passages)
        delta[name] = (delta.get(name) or "") + state.texts[name].feed(policy, piece)

    def _hold(self, state: _Choice, whole: Json, piece: Json, size: int) -> None:
        merge(whole, piece)
        state.held_bytes += min(size, len(dump(piece)))
        if state.held_bytes > MAX_MESSAGE_BYTES:
            raise TooLargeError(MAX_MESSAGE_BYTES)

    def _finished(self, choice: Json, state: _Choice, policy: GuardPolicy) -> Json:
        delta = dict(choice["delta"])
        for name, text in state.texts.items():
            last = text.end(policy)
            if text.was_cut and text.said_nothing and name in ("content", "refusal") and not state.is_finished:
                last = UNKNOWN
            delta |= {name: (delta.get(name) or "") + last} if last else {}
        held, extras = state.held, state.extras
        message = self._replies.message(held, policy)
        state.held, state.extras, state.is_finished = {}, {}, True
        for name, value in message.items():
            if name == "content" and isinstance(value, str) and "content" in state.texts:  # a notice, after text
                value = (delta.get(name) or "") + "\n\n" + value
            elif name == "content" and value and delta.get(name):
                value = [{"type": "text", "text": delta[name]}, *value]
            elif name == "tool_calls" and value:
                value = [call | {"index": place} for place, call in enumerate(value, state.calls_sent)]
                state.calls_sent += len(value)
            delta |= {name: value} if value else {}
        is_cut = message is not held or any(text.was_cut for text in state.texts.values())
        self.is_changed |= is_cut
        reason = choice.get("finish_reason")
        ending = {"delta": delta, "finish_reason": finish_reason(reason, message) if message is not held else reason}
        return choice | ending | ({} if is_cut or policy.cut_message(extras) is not extras else extras)


def own_stream(completion: Json, request: Json) -> list[ServerSentEvent]:
    """The guard's own reply, as a stream."""
    envelope = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    said = [{"index": c["index"], "delta": c["message"], "finish_reason": None} for c in completion["choices"]]
    ended = [{"index": c["index"], "delta": {}, "finish_reason": "stop"} for c in completion["choices"]]
    chunks = [envelope | {"choices": [choice]} for choice in (*said, *ended)]
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append(envelope | {"choices": [], "usage": completion["usage"]})
    return [*(ServerSentEvent(dump(chunk)) for chunk in chunks), ServerSentEvent(DONE)]
