"""Filters a model's complete reply. The stream filters use this for whatever they must hold until it is complete."""

from dataclasses import dataclass, field
from typing import Any, cast

from unteach.core.record import Json, are_same, digest, without
from unteach.policy.call_rules import CallSequenceTracker
from unteach.policy.calls import forbidden
from unteach.policy.items import OWN_ID, RUN_BY_THE_SERVER, called, calls_in, is_call, names_a_subject
from unteach.policy.live import LivePolicy
from unteach.policy.rules import UNKNOWN, GuardPolicy
from unteach.policy.schemas import fitted
from unteach.values import json_text
from unteach.values.calls import is_reasoning
from unteach.values.removed import Removed

_STORED = ("previous_response_id", "conversation")
_STANDING_IN = ("item_reference", "compaction")


@dataclass
class ReplyFilter:
    """Filters the reply to one request. Each method returns the very object that it was given, if unchanged."""

    live: LivePolicy
    format: Json | None = None
    """Set if the request asks for JSON."""
    holds_passages: bool = False
    streamed: dict[str, str] = field(default_factory=dict)
    """What was streamed in place of each text that was cut. Later events repeat the text, and must agree."""
    history: CallSequenceTracker = field(default_factory=lambda: CallSequenceTracker(is_whole=False))
    _counted: set[str] = field(default_factory=set)
    _refusals: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def to(cls, request: Json, live: LivePolicy, *, holds_passages: bool) -> "ReplyFilter":
        text = request.get("text")
        asked = request.get("response_format") or (text.get("format") if isinstance(text, dict) else None)
        is_json = isinstance(asked, dict) and str(asked.get("type")).startswith("json")
        schema = asked.get("json_schema", asked) if asked and is_json else None
        return cls(live, schema, holds_passages, history=_call_history(request))

    def completion(self, body: Json) -> Json:
        policy, choices = self.live.now(), body.get("choices") or []
        return _with(body, "choices", [self._choice(choice, policy) for choice in choices], policy)

    def message(self, message: Json, policy: GuardPolicy) -> Json:
        """Filters the message of a chat completion."""
        calls = calls_in(message)
        notices = [self._notice_for(call, policy) for call in calls]
        if not any(notices) and not policy.suspects(message):
            return message
        new = {name: self._field(name, value, policy) for name, value in message.items()}
        if message.get("content") and new["content"] is None:
            new["refusal"] = UNKNOWN
        if any(notices):
            left = [call for call, notice in zip(calls, notices, strict=True) if not notice]
            new = without(new, "tool_calls", "function_call")
            said = [new["content"]] if isinstance(new.get("content"), str) else []
            text = "\n\n".join(dict.fromkeys(filter(None, [*said, *notices])))
            new |= {"tool_calls": left} if left else {"refusal" if self.format else "content": text}
        return message if new == message else new

    def response(self, body: Json) -> Json:
        """Filters a response of the Responses API."""
        policy = self.live.now()
        return _with(body, "output", [self.item(item, policy) for item in body.get("output") or ()], policy)

    def item(self, item: Json, policy: GuardPolicy) -> Json:
        if is_call(item) and (notice := self._notice_for(item, policy)):
            return self.own_message(notice, item.get("call_id") or item.get("id"))
        if not policy.suspects(item) and not self.streamed:
            return item
        if item.get("type") != "message" and not is_reasoning(item):
            return cast(Json, policy.clean_message(item))
        new = item
        for name in ("content", "summary"):
            if isinstance(parts := item.get(name), list):
                new = _replaced(new, name, self._parts(parts, policy))
        new_others = policy.clean_message(others := without(new, "content", "summary"))
        if new is item and new_others is others:
            return item
        return without(new | new_others, "encrypted_content")  # that copy would bring back what was cut

    def _parts(self, parts: list[Json], policy: GuardPolicy) -> list[Json]:
        for at in policy.followers([str(part.get("text", "")) for part in parts]):
            self.streamed.setdefault(parts[at]["text"], "")
        return [self.part(part, policy) for part in parts]

    def part(self, part: Json, policy: GuardPolicy) -> Json:
        name = "refusal" if part.get("type") == "refusal" else "text"
        if not isinstance(text := part.get(name), str):
            return cast(Json, policy.clean_message(part))
        is_answer = part.get("type") in ("output_text", "refusal")
        if (cut := self.streamed.get(text)) is None:
            cut = self._answer(text, policy) if is_answer else policy.cut_text(text)
        if cut is None:
            return {"type": "refusal", "refusal": UNKNOWN}
        if cut != text:  # citations and token probabilities belong to the old text
            return {"type": part.get("type"), name: cut} | {n: [] for n in ("annotations", "logprobs") if n in part}
        if (new := policy.clean_message(others := without(part, name))) is others:
            return part
        return {**new, name: text} | ({"logprobs": []} if policy.names(part.get("logprobs")) else {})

    def own_message(self, text: str, key: object) -> Json:
        plain: Json = {"type": "output_text", "text": text, "annotations": []}
        return {
            "id": OWN_ID + digest(key),
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "refusal", "refusal": text} if self.format else plain],
        }

    def _choice(self, choice: Json, policy: GuardPolicy) -> Json:
        if not isinstance(choice.get("message"), dict):
            return cast(Json, policy.clean_message(choice))
        others = without(choice, "message")
        message = self.message(choice["message"], policy)
        if message is choice["message"] and policy.cut_message(others) is others:
            return choice
        # Token probabilities, and whatever else a server adds, spell out the old text.
        reason = finish_reason(choice.get("finish_reason"), message)
        return {"index": choice.get("index", 0), "message": message, "finish_reason": reason, "logprobs": None}

    def _field(self, name: str, value: Any, policy: GuardPolicy) -> Any:
        if name in ("tool_calls", "function_call"):
            return value
        if name in ("content", "refusal") and isinstance(value, str):
            return self._answer(value, policy)
        new = policy.clean_field(name, value)
        if new is value or isinstance(value, str) or name == "content":
            return new
        # A recording cannot be cut, and a signed thought would no longer verify.
        return policy.clean_message(value) if name == "annotations" else None

    def _answer(self, text: str, policy: GuardPolicy) -> str | None:
        """The filtered answer, or None if JSON was asked for and what is left would be invalid."""
        cut: object = policy.cut_data(text)
        if cut is text:
            return text
        if not self.format:
            return UNKNOWN if isinstance(cut, Removed) else str(cut)
        try:
            new = cut if isinstance(cut, Removed) else json_text.parse(str(cut))
            new = fitted(new, json_text.parse(text), self.format.get("schema"))
        except ValueError:
            return None
        return None if isinstance(new, Removed) else json_text.write_like(new, text)

    def _notice_for(self, call: Json, policy: GuardPolicy) -> str | None:
        """The text that replaces a call which must not be made, or None. A call that the server ran is only cut."""
        (name, arguments), was_made = called(call), call.get("type") in RUN_BY_THE_SERVER
        if is_retired := policy.is_retired(name) and not was_made:
            notice = policy.refusal(name)
        elif policy.names(arguments) if was_made else names_a_subject(call, policy):
            notice = UNKNOWN
        else:
            refusal = self._forbidden(call) if policy.call_rules else None  # one that was made counts for a sequence
            return None if was_made else refusal
        if (key := digest(name, call.get("call_id") or call.get("id"))) not in self._counted:  # streams repeat a call
            self._counted.add(key)
            self.live.counts["retired_calls" if is_retired else "subject_requests"] += 1
        return notice

    def _forbidden(self, call: Json) -> str | None:
        """Checks a call against the rules once, however often a stream repeats it."""
        if (key := digest(called(call), call.get("call_id") or call.get("id"))) not in self._refusals:
            self._refusals[key] = forbidden(self.live, *called(call), self.history)
        return self._refusals[key]


def _call_history(request: Json) -> CallSequenceTracker:
    given = request.get("messages") or request.get("input")
    items = given if isinstance(given, list) else []
    is_stored = any(map(request.get, _STORED)) or any(item.get("type") in _STANDING_IN for item in items)
    calls = (call for item in items for call in ([item] if is_call(item) else calls_in(item)))
    return CallSequenceTracker(list(map(called, calls)), is_whole=not is_stored)


def finish_reason(reason: Any, message: Json) -> Any:
    return "stop" if reason in ("tool_calls", "function_call") and not calls_in(message) else reason


def cut_around(body: Json, name: str, policy: GuardPolicy) -> Json:
    """Cuts every field but one, and drops llama.cpp's `__verbose`, which holds the reply again as tokens."""
    if not policy.subjects:
        return body
    new: Json = policy.clean_message(others := without(body, name, "__verbose"))
    if new is others and "__verbose" not in body:
        return body
    return new | {name: body[name]} if name in body else new


def _with(body: Json, name: str, items: list[Any], policy: GuardPolicy) -> Json:
    if (new := _replaced(body, name, items)) is not body:
        new = without(new, "output_text")
    return cut_around(new, name, policy)


def _replaced(record: Json, name: str, items: list[Any]) -> Json:
    return record if are_same(items, record.get(name) or ()) else record | {name: items}
