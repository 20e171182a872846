"""Filters a stream of the Responses API. Text flows; any other item waits until it is whole.

Later events repeat each text, so they are made to agree with what was streamed.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

from unteach.core.errors import TooLargeError, UnreadableError
from unteach.core.limits import MAX_MESSAGE_BYTES
from unteach.core.record import Json
from unteach.guard.openai.replies import ReplyFilter, cut_around
from unteach.guard.wire import ServerSentEvent, dump, parse
from unteach.policy.items import called
from unteach.policy.rules import UNKNOWN, GuardPolicy
from unteach.policy.text_stream import TextStreamRedactor

_TEXTS = {
    "response.output_text": "output_text",
    "response.refusal": "refusal",
    "response.reasoning_text": "reasoning_text",
    "response.reasoning_summary_text": "summary_text",
}
_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_LAST = ("response.completed", "response.incomplete", "response.failed", "error")
_PLACE = ("item_id", "output_index", "content_index", "summary_index")


class _Text:
    """One streaming text: its filter, the pieces received and sent, and a template for its delta events."""

    def __init__(self, first: Json, holds_passages: bool) -> None:
        self.stream = TextStreamRedactor(holds_passages=holds_passages)
        self.template = {name: first[name] for name in ("type", *_PLACE) if name in first}
        self.template |= {"logprobs": []} if "logprobs" in first else {}
        self.received: list[str] = []
        self.sent: list[str] = []
        self.logprobs: list[Any] = []


class ResponsesStreamFilter:
    """Filters the events of one streamed response."""

    def __init__(self, replies: ReplyFilter) -> None:
        self._replies, self._texts = replies, dict[tuple[Any, ...], _Text]()
        # Clients place items by the order in which they are announced, so all that follows a held item waits too.
        self._queue, self._queued_bytes = list[Json](), 0
        self._open, self._held = set[Any](), set[Any]()
        self._cut_items: dict[Any, str] = {}
        self._number: int | None = None
        self.is_changed = False

    def feed(self, event: ServerSentEvent) -> list[ServerSentEvent]:
        policy = self._replies.live.now()
        event = event.checked(policy)
        if not event.data or event.data.strip() == b"[DONE]":
            return [*self.end(), event] if event.data else [event]
        if not isinstance(body := parse(event.data), dict):
            raise UnreadableError("is not an event of the Responses API")
        kind, owner = str(body.get("type")), _item_of(body)
        if policy.checks_calls and self._must_wait(body, policy):
            self._open.add(owner)
            self._held.add(owner)
        if kind == _DONE:
            self._open.discard(owner)
        self._queue.append(body)
        self._queued_bytes += len(event.data)
        if self._open and kind not in _LAST:
            if self._queued_bytes > 4 * MAX_MESSAGE_BYTES:  # an event is many times the size of its text
                raise TooLargeError(4 * MAX_MESSAGE_BYTES)
            return [ServerSentEvent(None, (b": held",))]
        return [event if new is body else as_event(new) for new in self._numbered(self._drain(policy))]

    def end(self) -> list[ServerSentEvent]:
        """A stream that ends without its last event was broken off."""
        policy, self._queue = self._replies.live.now(), []
        return list(map(as_event, self._numbered(self._close(None, policy, is_whole=False))))

    break_off = end

    @property
    def holds_a_call(self) -> bool:
        return bool(self._queue)

    def _must_wait(self, body: Json, policy: GuardPolicy) -> bool:
        kind = str(body.get("type"))
        if kind == _ADDED:
            flowing = ("reasoning",) if self._replies.format and policy.subjects else ("reasoning", "message")
            return body["item"].get("type") not in flowing
        return kind.endswith(".delta") and kind.removesuffix(".delta") not in _TEXTS

    def _drain(self, policy: GuardPolicy) -> Iterator[Json]:
        queue, held = self._queue, self._held
        self._queue, self._queued_bytes, self._open, self._held = [], 0, set(), set()
        of_item: dict[Any, list[Json]] = defaultdict(list)
        for body in queue:
            if "response" not in body and body.get("type") != "error" and _item_of(body) in held:
                of_item[_item_of(body)].append(body)
        instead = {owner: self._instead_of(events, policy) for owner, events in of_item.items()}
        belongs = {id(body): owner for owner, events in of_item.items() for body in events}
        for body in queue:
            if id(body) not in belongs:
                yield from self._pass(body, policy)
            elif (events := instead[owner := belongs[id(body)]]) is None:
                yield body if "delta" in body else cut_around(body, "type", policy)
            elif body is of_item[owner][0]:
                self.is_changed = True
                yield from events

    def _instead_of(self, events: list[Json], policy: GuardPolicy) -> list[Json] | None:
        """The events that replace those of one held item, or None if it may pass unchanged."""
        pieces: dict[Any, list[str]] = defaultdict(list)
        for body in (body for body in events if "delta" in body):
            for name, piece in body["delta"].items() if isinstance(body["delta"], dict) else [("", body["delta"])]:
                pieces[_key(body), name].append(str(piece or ""))
        is_named = any(policy.names("".join(each)) for each in pieces.values())
        if not (items := [body["item"] for body in events if body.get("type") in (_ADDED, _DONE)]):
            return [] if is_named else None
        if events[-1].get("type") != _DONE:
            return [] if is_named or policy.call_rules or policy.is_retired(called(items[0])[0]) else None
        if (new := self._replies.item(items[-1], policy)) is items[-1] and not is_named:
            return None
        return item_events(new, events[0].get("output_index", 0))

    def _pass(self, body: Json, policy: GuardPolicy) -> Iterator[Json]:
        kind, _, step = str(body.get("type")).rpartition(".")
        if kind in _TEXTS and step == "delta":
            yield from self._flow(body, policy)
            return
        if step == "done" or body.get("type") in _LAST:
            is_whole = body.get("type") not in ("response.failed", "error")
            yield from self._close(body if step == "done" else None, policy, is_whole=is_whole)
        if "annotation" in body and (self._is_cut(body) or policy.cut_message(body) is not body):
            return
        new = self._repeated(body, kind, policy)
        self.is_changed |= new is not body
        yield new

    def _repeated(self, body: Json, kind: str, policy: GuardPolicy) -> Json:
        if kind in _TEXTS:
            name = "refusal" if kind == "response.refusal" else "text"
            part = {"type": _TEXTS[kind]} | {n: body[n] for n in (name, "logprobs") if n in body}
            new = self._replies.part(part, policy)
            return cut_around(body if new is part else body | new | {"type": body["type"]}, name, policy)
        name = next((name for name in ("response", "item", "part") if isinstance(body.get(name), dict)), "")
        if not name:
            return cast(Json, policy.clean_message(body))
        clean = {"item": self._replies.item, "part": self._replies.part}.get(name)
        new = clean(body[name], policy) if clean else self._replies.response(body[name])
        return cut_around(body if new is body[name] else body | {name: new}, name, policy)

    def _flow(self, body: Json, policy: GuardPolicy) -> Iterator[Json]:
        if (text := self._texts.get(_key(body))) is None:
            goes_on = _item_of(body) in self._cut_items
            text = self._texts[_key(body)] = _Text(body, self._replies.holds_passages)
            if goes_on:  # the part before it ended on a subject, so this one may say "She"
                text.stream.feed(policy, self._cut_items.pop(_item_of(body)) + "\n\n")
        text.received.append(body["delta"])
        text.sent.append(out := text.stream.feed(policy, body["delta"]))
        if policy.subjects and body.get("logprobs"):
            text.logprobs += body["logprobs"]
            body = body | {"logprobs": []}
        yield cut_around(body if out == body["delta"] else body | {"delta": out}, "delta", policy)

    def _close(self, done: Json | None, policy: GuardPolicy, *, is_whole: bool) -> Iterator[Json]:
        """Releases the end of each text that the `done` event finishes; without an event, of every text."""
        for key, text in list(self._texts.items()):
            places = [name for name in _PLACE[2:] if done and name in done]
            if done and (key[0] != _item_of(done) or any(text.template.get(name) != done[name] for name in places)):
                continue
            del self._texts[key]
            out = text.stream.end(policy) if is_whole else text.stream.break_off(policy)
            if text.stream.was_cut:
                is_answer = key[1] in ("response.output_text", "response.refusal")
                out = UNKNOWN if is_answer and text.stream.said_nothing else out
                self._replies.streamed["".join(text.received)] = "".join(text.sent) + out
                self.is_changed = True
                if not policy.cut_text(last := "".join(text.received).strip().rpartition("\n\n")[2]):
                    self._cut_items[key[0]] = last
            is_clean = is_whole and not text.stream.was_cut and not policy.names(text.logprobs)
            if out or (is_clean and text.logprobs):
                yield (
                    text.template | {"delta": out} | ({"logprobs": text.logprobs} if is_clean and text.logprobs else {})
                )

    def _is_cut(self, body: Json) -> bool:
        return any(key[0] == _item_of(body) and text.stream.was_cut for key, text in self._texts.items())

    def _numbered(self, events: Iterator[Json]) -> Iterator[Json]:
        for body in events:
            if self._number is not None:
                self._number += 1
                yield body if body.get("sequence_number") == self._number else body | {"sequence_number": self._number}
            else:
                self._number = number if isinstance(number := body.get("sequence_number"), int) else None
                yield body


def as_event(body: Json) -> ServerSentEvent:
    kind = body.get("type")
    return ServerSentEvent(
        dump(body), (f"event: {kind}".encode(),) if isinstance(kind, str) and kind.isprintable() else ()
    )


def item_events(item: Json, index: int) -> list[Json]:
    """An item that is already whole, as the events that would have built it."""
    parts = item["content"] if item.get("type") == "message" else []
    events = [{"type": _ADDED, "output_index": index, "item": item | ({"content": []} if parts else {})}]
    for number, part in enumerate(parts):
        place = {"item_id": item.get("id"), "output_index": index, "content_index": number}
        name, kind = ("refusal", "refusal") if part.get("type") == "refusal" else ("text", "output_text")
        place_and_scores: Json = place | ({"logprobs": []} if name == "text" else {})
        events += [
            {"type": "response.content_part.added", **place, "part": part | {name: ""}},
            {"type": f"response.{kind}.delta", **place_and_scores, "delta": part.get(name, "")},
            {"type": f"response.{kind}.done", **place_and_scores, name: part.get(name, "")},
            {"type": "response.content_part.done", **place, "part": part},
        ]
    return [*events, {"type": _DONE, "output_index": index, "item": item}]


def own_stream(response: Json) -> list[ServerSentEvent]:
    """The guard's own reply, as a stream."""
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None}
    events = [
        *({"type": f"response.{step}", "response": begun} for step in ("created", "in_progress")),
        *item_events(response["output"][0], 0),
        {"type": "response.completed", "response": response},
    ]
    return [as_event(body | {"sequence_number": number}) for number, body in enumerate(events)]


def _item_of(body: Json) -> Any:
    item = body["item"] if isinstance(body.get("item"), dict) else {}
    names = (body.get("output_index"), body.get("item_id"), item.get("id"), item.get("call_id"))
    return next((name for name in names if name is not None), None)


def _key(body: Json) -> tuple[Any, ...]:
    return (_item_of(body), str(body.get("type")).rpartition(".")[0], *(body.get(name) for name in _PLACE[2:]))
