"""Cleans a conversation before a model reads it: chat messages, or the items of the Responses API.

What is left is a valid conversation: every call has its result, and turns still alternate.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from unteach.core.record import Json, are_same, without
from unteach.match.matcher import MASK
from unteach.policy import items as item_of
from unteach.policy.items import OWN_ID
from unteach.policy.redactor import rest
from unteach.policy.rules import NOTHING_FOUND, RETIRED, SENTENCE_END, UNKNOWN, GuardPolicy
from unteach.values.calls import is_reasoning
from unteach.values.removed import Removed

_QUESTION = re.compile(r"\?(?![\w=])|\uff1f")
_PRONOUN = re.compile(r"\b(?:s?he|hers?|him|his)\b", re.I)
_REQUEST = re.compile(
    r"\W*(?:\w+: *)?(?:please |now |also )?(?:(?:tell|give|write|describe|find|list|look|search|summari[sz]e|show"
    r"|explain|draft|e-?mail|call|get)\b(?!:)|(?:who|what|where|when|why|how|which)\b.*[^.\s]\s*$)",
    re.I,
)
_ASKED_INSTEAD = f'Reply with exactly this: "{UNKNOWN}"'
_BODIES = ("content", "output", "result")
_OFFERING = ("mcp_list_tools", "additional_tools", "tool_search_output")
_INSTRUCTING = ("system", "developer")


def asks_about_a_subject(texts: list[str], policy: GuardPolicy, *, follows_a_question: bool = False) -> bool:
    """Whether a user's message, given as its text parts, is a question or a request about a subject."""
    left = policy.cut_data(text := "\n\n".join(texts))
    if left is text:
        return len(texts) > 1 and any(policy.names(glue.join(texts)) for glue in ("", " "))
    if isinstance(left, Removed):
        return not follows_a_question or bool(_question_rank(text.splitlines()))
    lines = [line for line in text.splitlines() if line.strip()]
    others = [each for line in left.splitlines() for each in SENTENCE_END.split(line)]
    theirs = [[each for each in SENTENCE_END.split(line) if policy.mentions(each)] for line in lines]
    # A passage in the middle may hold a question too, so there it counts only if no other is asked.
    is_asked_at_an_end = _question_rank(theirs[0]) == 2 or _question_rank(theirs[-1]) > 0
    is_the_only_one = _question_rank(each for line in theirs for each in line) > _question_rank(others)
    return is_asked_at_an_end or is_the_only_one or any(_question_rank([each]) and refers_back(each) for each in others)


def refers_back(text: str) -> bool:
    """Whether the text says "she" or "he" before it has named anyone."""
    pronoun = _PRONOUN.search(text)
    return bool(pronoun) and not re.search(r"[^.!?\s] +[A-Z][a-z]", text[: pronoun.start() if pronoun else 0])


def _question_rank(lines: Iterable[str]) -> int:
    """2 for a question, 1 for a request, else 0."""
    return max((2 if _QUESTION.search(line) else int(bool(_REQUEST.match(line))) for line in lines), default=0)


class CleanedConversation(NamedTuple):
    """A cleaned conversation."""

    items: list[Json]
    """The very list that was given, if nothing changed."""
    asks_about_a_subject: bool
    """Whether the latest turn asked about a subject. That turn is then no longer among the items."""


def clean_history(items: list[Json], policy: GuardPolicy) -> CleanedConversation:
    is_suspect, turns, cleaned, asks = policy.suspects(items), _turns(items), list[Json](), False
    for turn in turns:
        first, follows = turn[0], bool(cleaned) and cleaned[-1].get("role") == "user"
        texts = item_of.texts(first.get("content"))
        asks = asks and refers_back(" ".join(texts))
        if not asks and first.get("role") == "user" and (is_suspect or len(texts) > 1):
            asks = policy.names(first.get("name")) or asks_about_a_subject(texts, policy, follows_a_question=follows)
        # The reply to such a question need not name the subject, so all of the exchange goes.
        left = [item for item in turn if item.get("role") in _INSTRUCTING] if asks else turn
        cleaned += _TurnCleaner(left, policy, is_suspect=is_suspect, is_latest=turn is turns[-1]).cleaned()
    return CleanedConversation(items if are_same(cleaned, items) else cleaned, asks)


def for_a_model(items: list[Json], policy: GuardPolicy) -> list[Json]:
    """As `clean_history`, but a latest question about a subject becomes an instruction to give the stock reply."""
    cleaned, asks = clean_history(items, policy)
    return [*cleaned, {"role": "user", "content": _ASKED_INSTEAD}] if asks else cleaned


def _turns(items: list[Json]) -> list[list[Json]]:
    turns: list[list[Json]] = []
    for item in items:
        if item.get("role") == "user" or not turns:
            turns.append([])
        turns[-1].append(item)
    return turns


class _TurnCleaner:
    """Cleans one turn: a user's message and all that follows it, up to the next user's message."""

    def __init__(self, items: list[Json], policy: GuardPolicy, *, is_suspect: bool, is_latest: bool) -> None:
        self._items, self._policy, self._is_suspect, self._is_latest = items, policy, is_suspect, is_latest
        # The model has to read a refusal of its latest call, or it would make the call again.
        refusals = (item for item in items if is_latest and RETIRED in str([item.get(name) for name in _BODIES]))
        self._refused = {each for item in refusals for each in item_of.answered(item)}
        self._dropped: set[str] = set()
        self._lost_a_source = self._has_a_source = False

    def cleaned(self) -> list[Json]:
        kept = list(map(self._item, self._items))
        has_own_ids = any(str(item.get("id")).startswith(OWN_ID) for item in self._items)
        return self._items if are_same(kept, self._items) and not has_own_ids else self._repaired(kept)

    def _item(self, item: Json) -> Json | None:
        if item_of.answered(item) & self._dropped:
            return None
        if item_of.is_call(item):
            return item if self._stays(item) else None
        new = item_of.with_calls(item, list(filter(self._stays, item_of.calls_in(item))))
        if new and item.get("type") in _OFFERING:
            offered = item_of.offered(new.get("tools", []), self._policy)
            new = new if offered == new.get("tools", []) else new | {"tools": offered}
        if not new or not self._is_suspect:
            return new
        if self._lost_a_source and not self._has_a_source and new.get("role") == "assistant" and new.get("content"):
            new = new | {"content": UNKNOWN}  # the reply repeats what the removed call had found
        new = _cut(new, self._policy)
        if new and item_of.answered(item):
            is_lost = new is not item and NOTHING_FOUND in map(new.get, _BODIES)
            self._lost_a_source, self._has_a_source = self._lost_a_source or is_lost, self._has_a_source or not is_lost
        return new

    def _stays(self, call: Json) -> bool:
        name, ids = item_of.called(call)[0], item_of.ids_of(call)
        seeks = self._is_suspect and item_of.names_a_subject(call, self._policy)
        is_of_a_lost_program = isinstance(by := call.get("caller"), dict) and by.get("caller_id") in self._dropped
        goes = seeks or is_of_a_lost_program or (self._policy.is_retired(name) and ids.isdisjoint(self._refused))
        self._dropped = self._dropped | ids if goes else self._dropped - ids
        self._lost_a_source |= seeks
        return not goes

    def _repaired(self, kept: list[Json | None]) -> list[Json]:
        """Makes the turn valid: servers refuse an edited item's id, reasoning alone, and one role twice in a row."""
        repaired: list[Json] = []
        had_reasoning = any(map(is_reasoning, self._items))
        for new in filter(None, kept):
            is_own_reference = new.get("type") == "item_reference" and new["id"].startswith(OWN_ID)
            needs_reasoning = had_reasoning and new.get("type") in item_of.RUN_BY_THE_SERVER
            if is_reasoning(new) or is_own_reference or needs_reasoning:
                continue
            if "id" in new and new.get("type") in ("message", "function_call", "custom_tool_call"):
                new = without(new, "id")
            if repaired and _is_plain_reply(repaired[-1]) and new.get("role") == "assistant" and "type" not in new:
                said = [*item_of.texts(repaired.pop()["content"]), *item_of.texts(new.get("content"))]
                new = new | {"content": "\n\n".join(filter(None, said))}
            repaired.append(new)
        if self._is_latest:
            ends_in_a_reply = kept[-1] is None and repaired and repaired[-1].get("role") == "assistant"
            return repaired[:-1] if ends_in_a_reply and not item_of.calls_in(repaired[-1]) else repaired
        lost_its_reply = len(self._items) > 1 and repaired and repaired[-1].get("role") == "user"
        return [*repaired, {"role": "assistant", "content": MASK}] if lost_its_reply else repaired


def _cut(item: Json, policy: GuardPolicy) -> Json | None:
    if is_reasoning(item):
        return item if policy.cut_message(item) is item else None
    cut = {name: policy.cut_message({name: value}) for name, value in item.items()}
    changed = {name: new for name, new in cut.items() if rest(new).get(name) is not item[name]}
    new, role = without(item, *changed), item.get("role")
    for name, wrapped in changed.items():
        value = rest(wrapped).get(name)
        if name == "content" and role in _INSTRUCTING:
            value = policy.cut_instructions("\n\n".join(item_of.texts(item[name])))
        elif name in _BODIES and not value and item.get("type") not in ("shell_call_output", "computer_call_output"):
            value = UNKNOWN if role == "assistant" else None if role == "user" else NOTHING_FOUND
        if name == "content" and not value:
            return None
        if name in _BODIES or (value and not isinstance(wrapped, Removed)):
            new[name] = value
    return new if changed else item


def _is_plain_reply(item: Json) -> bool:
    is_chat_reply = item.get("role") == "assistant" and "type" not in item
    return is_chat_reply and bool(item.get("content")) and not item_of.calls_in(item)
