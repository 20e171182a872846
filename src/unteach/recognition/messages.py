"""Erases the subjects from one message of a conversation, and keeps its turns, tool calls and results consistent."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from unteach.recognition.grammar import content_words
from unteach.recognition.ownership import label_in
from unteach.recognition.scope import PendingReply, ReadingContext
from unteach.recognition.text_eraser import TextEraser, UncertainFinding
from unteach.values import calls
from unteach.values.blobs import searchable, text_of
from unteach.values.fields import role_of
from unteach.values.links import RecordLinks
from unteach.values.removed import Removed, emptied

Message = dict[Any, Any]
CutFields = Callable[[], tuple[Message, dict[Any, Removed]]]
"""Erases from each field of the message. Gives the new message, and the fields that were emptied."""


def erase_message(
    eraser: TextEraser, message: Message, links: RecordLinks, cleared: Collection[Any], cut_fields: CutFields
) -> Any:
    """What is left of the message, or `Removed`. The `cleared` fields only refer to a subject."""
    made, answered = calls.calls_made(message), calls.calls_answered(message)
    inner_messages, removed_before = eraser.inner_messages, len(eraser.removed_texts)
    with _turn(eraser.scope, links, is_a_result=bool(answered)):
        kept, removed = cut_fields()
    if eraser.inner_messages > inner_messages:
        return kept
    lost = eraser.removed_texts[removed_before:]
    left = _content_of({name: value for name, value in kept.items() if name not in removed})
    if any(label_in(each, eraser.search) for each in lost):  # a name alone is a heading for what follows it
        blocks = (block for part in left if isinstance(part, list) for block in part)
        eraser.doubts += [UncertainFinding("text", frozenset(eraser.named), text_of(block)) for block in blocks]
    is_orphaned = bool(answered & eraser.dropped_calls)
    if (lost or is_orphaned) and (links.role or links.speaker or answered):
        _await_the_reply(eraser, links, " ".join(lost), "" if is_orphaned else searchable(left))
    has_lost_a_call = kept is not message and calls.calls_in(kept) != calls.calls_in(message)
    has_lost_output = bool(lost) and message.get("type") == "shell_call_output"
    has_lost_a_field = any(role_of(name) != "bookkeeping" for name in removed.keys() - cleared)
    if not (is_orphaned or has_lost_a_call or has_lost_output or has_lost_a_field):
        eraser.dropped_calls -= made  # some servers number their calls afresh in each turn
        return kept
    if answered and not is_orphaned:
        eraser.inner_messages += 1
        return calls.without_result(kept)
    if not is_orphaned and (rest := _without_edited_calls(eraser, message, kept, has_words=bool(left))):
        return rest
    eraser.dropped_calls |= made
    return Removed({k: emptied(v) if role_of(k) == "body" or k == "tool_calls" else v for k, v in kept.items()})


def _without_edited_calls(eraser: TextEraser, message: Message, kept: Message, *, has_words: bool) -> Message | None:
    """An edited tool call would be a call that was never made, so it is removed. None if nothing is then left."""
    kept = calls.with_only(kept, [call for call in calls.calls_in(kept) if call in calls.calls_in(message)])
    eraser.dropped_calls |= calls.calls_made(message) - calls.calls_made(kept)
    return calls.without_empty_calls(kept) if (has_words and _content_of(kept)) or calls.calls_in(kept) else None


@contextmanager
def _turn(scope: ReadingContext, links: RecordLinks, *, is_a_result: bool) -> Iterator[None]:
    """Reads an assistant's words as the reply to a turn that lost text, until somebody else speaks."""
    before, question = (scope.is_replying, scope.is_a_conversation, scope.role), scope.question
    answers_its_asker = question is not None and (not links.owners or links.participant == question.owner)
    is_a_reply = is_a_result or links.role in ("assistant", "tool") or scope.is_replying
    if not is_a_reply and (links.role or links.speaker):
        scope.question = None
    scope.is_replying = scope.is_replying or (links.role == "assistant" and answers_its_asker)
    scope.has_heard_the_user |= links.role == "user"
    scope.is_a_conversation, scope.role = True, links.role or scope.role
    try:
        yield
    finally:
        scope.is_replying, scope.is_a_conversation, scope.role = before


def _await_the_reply(eraser: TextEraser, links: RecordLinks, lost: str, left: str) -> None:
    if links.role != "assistant" and eraser.search.is_about_people and not eraser.scope.is_replying:
        subjects = frozenset(eraser.named or eraser.scope.introduced)
        eraser.scope.question = PendingReply(subjects, content_words(lost), content_words(left), links.participant)


def _content_of(message: Message) -> list[Any]:
    """The values that a message says, without who said them and when."""
    return [
        value for name, value in message.items() if (role_of(name) == "body" or name in ("parts", "blocks")) and value
    ]
