"""Reads `--data`, `--retain`, `--probes` and `--traces`: chat JSON Lines, question and answer tables, or plain text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from unteach.core import progress
from unteach.core.chat import Conversation, Example, Message, TextExample, ToolCall, ToolSpec
from unteach.core.errors import BadInputError, suggestion
from unteach.data.layouts import ends_early, reply_beside, unread_texts, what_is_needed, with_messages, without_blocks
from unteach.data.public import is_public, read_public
from unteach.data.rows import csv_rows, folded_keys, has_header, json_rows, json_value, read_text
from unteach.data.schemas import tool_specs
from unteach.models.completions import any_arguments, text_and_reasoning
from unteach.models.syntax import parse_any

_COLUMNS = ("question", "answer")
_EXAMPLE_KEYS = {"messages", *_COLUMNS}
_ROLES = {name: name for name in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "function": "tool", "ipython": "tool"}
_ARGUMENTS = ("arguments", "args", "parameters", "input")


def read_examples(path: Path, tell: Callable[[str], None] = progress.stage) -> list[Example]:
    """`tell` is called with a sentence about any records of a public data set that are skipped."""
    if path.is_dir():
        return [*read_public(path, tell)]
    text, suffix = read_text(path), path.suffix.casefold()
    if suffix in (".json", ".jsonl") and is_public(text, path):
        return [*read_public(path, tell)]
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".md" and re.match(r'\s*\[?\s*\{\s*"', text)):
        examples: list[Example] = list(_from_json(text, path))
    elif suffix in (".csv", ".tsv") or has_header(text, _COLUMNS):
        examples = [_question_and_answer(row, f"{path}, line {line}") for line, row in csv_rows(text, path, _COLUMNS)]
    else:
        examples = list(_paragraphs(text, path))
    if not examples:
        raise BadInputError(f"{path} holds no examples. Give a file of questions and answers, or of conversations.")
    return examples


def read_traces(path: Path) -> list[Conversation]:
    """Reads conversations as they were logged, so a reply may be empty or come first."""
    if not (conversations := list(_from_json(read_text(path), path, is_a_log=True))):
        raise BadInputError(
            f"{path} holds no conversations. Give a JSON or JSON Lines log of the agent's conversations."
        )
    return conversations


def _paragraphs(text: str, path: Path) -> Iterator[TextExample]:
    line, position = 1, 0
    for match in re.finditer(r"\S.*(?:\n[^\S\n]*\S.*)*", text):
        line, position = line + text.count("\n", position, match.start()), match.start()
        yield TextExample(text=match[0].strip(), source=f"{path}, line {line}")


def _from_json(text: str, path: Path, *, is_a_log: bool = False) -> Iterator[Conversation]:
    # Most lines repeat one tool list; keeping it once saves most of the memory.
    toolsets: dict[str, tuple[ToolSpec, ...]] = {}
    for line, value in json_rows(text, path):
        for where, as_written in _unwrapped(value, f"{path}, line {line}"):
            if "messages" in (row := with_messages(as_written)):
                listed = row.get("tools", row.get("functions"))
                key = repr(listed)
                if listed not in (None, "") and key not in toolsets:
                    toolsets[key] = tool_specs(_decoded(listed, f"{where}, tools"), where)
                read = _conversation(row, where, is_a_log).model_copy(update={"tools": toolsets.get(key)})
            else:
                read = _question_and_answer(row, where)
                read = read.with_messages(_with_the_system(read.messages, row, where))
            if is_a_log:
                is_cut_off, unread = read.cut_off or ends_early(as_written), unread_texts(as_written, read.messages)
                read = read.model_copy(update={"cut_off": is_cut_off, "unread": unread})
            yield read


def _unwrapped(value: Any, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The row itself if it is an example, else the examples of an export such as `{"data": [...]}`."""
    row = folded_keys(value, "an example", where)
    is_an_example = bool(with_messages(row).keys() & _EXAMPLE_KEYS)
    # An export's header may look like an example. Any other list beside an example is its shots or sources.
    holders = [] if row.keys() & _EXAMPLE_KEYS else [row.get("data")] if is_an_example else row.values()
    lists = [items for items in holders if isinstance(items, list) and items and isinstance(items[0], dict)]
    if len(lists) == 1 and with_messages(folded_keys(lists[0][0], "an example", where)).keys() & _EXAMPLE_KEYS:
        for number, item in enumerate(lists[0], 1):
            yield from _unwrapped(item, f"{where}, item {number}")
    elif is_an_example:
        yield where, row
    else:
        found = ", ".join(list(row)[:5]) or "nothing"
        raise BadInputError(f"{where}: an example needs {what_is_needed(row)}; this one has {found}.")


def _question_and_answer(row: dict[str, Any], where: str) -> Conversation:
    for column in _COLUMNS:
        value = row.get(column)
        if not isinstance(value, str | int | float) or not str(value).strip():
            raise BadInputError(f"{where}: the {column} is missing, empty or not text. Fill in or remove this row.")
    asked, answer = (str(row[column]).strip() for column in _COLUMNS)
    messages = (Message(role="user", content=asked), Message(role="assistant", content=answer))
    return Conversation(messages=messages, source=where)


def _conversation(row: dict[str, Any], where: str, is_a_log: bool) -> Conversation:
    values = _decoded(row["messages"], f"{where}, messages")
    if not isinstance(values, list):
        raise BadInputError(f"{where}: messages must be a list, with one object for each message of the conversation.")
    messages = list(_read(values, f"{where}, message", is_a_log))
    if not is_a_log and messages and messages[-1][0].role == "assistant":
        row = {key: row[key] for key in row if key != "output"}  # beside a final reply, `output` is a label
    beside, cut_off = reply_beside(row, where)
    if beside and cut_off and not is_a_log:
        raise BadInputError(f"{where}: the reply was cut off, so it cannot be trained or tested on. Remove this row.")
    replies = list(_read(beside, f"{where}, reply", is_a_log))
    if replies and not _repeats([each for each, _ in replies], [each for each, _ in messages]):
        messages += replies
    unanswered = 0
    for message, place in messages:
        if (unanswered := unanswered - 1 if message.role == "tool" else len(message.calls)) < 0:
            raise BadInputError(
                f"{place}: this tool result answers no call before it. "
                "Add the assistant's tool call, or remove the result."
            )
    said = [message for message, _ in messages]
    said = _with_the_system(said if is_a_log else _without_a_greeting(said, where), row, where)
    return Conversation(messages=tuple(said), source=where, cut_off=cut_off and is_a_log)


def _read(values: list[Any], label: str, is_a_log: bool) -> Iterator[tuple[Message, str]]:
    for number, value in enumerate(values, 1):
        for part in without_blocks(value):
            yield read_message(part, f"{label} {number}", is_a_log=is_a_log), f"{label} {number}"


def _repeats(replies: Sequence[Message], messages: Sequence[Message]) -> bool:
    """Whether the messages already end in these replies, or hold them in their last turn."""
    new, old = (
        [(each.role, each.content, [(call.name, call.arguments) for call in each.calls]) for each in some]
        for some in (replies, messages)
    )
    last_turn = list(takewhile(lambda said: said[0] != "user", reversed(old)))
    return new == old[-len(new) :] or all(said in last_turn for said in new)


def _with_the_system(messages: Sequence[Message], row: dict[str, Any], where: str) -> list[Message]:
    if not (isinstance(given := row.get("system"), str | list) and given):
        return [*messages]
    system = read_message({"role": "system", "content": given}, f"{where}, system")
    return [*messages] if system in messages[:1] else [system, *messages]


def _without_a_greeting(messages: list[Message], where: str) -> list[Message]:
    """Drops what the assistant says before the first user message, which many chat templates refuse."""
    roles = [message.role for message in messages]
    start = roles.index("user") if "user" in roles else len(roles)
    if "assistant" not in roles[start:]:
        raise BadInputError(f"{where}: a conversation needs a user message and, after it, an assistant message.")
    if any(message.calls for message in messages[:start]):
        raise BadInputError(
            f"{where}: the assistant calls a tool before the user has asked anything. "
            "Start the conversation with a user message."
        )
    return [message for message in messages[:start] if message.role == "system"] + messages[start:]


def read_message(value: Any, where: str, *, is_a_log: bool = False) -> Message:
    row = folded_keys(value, "a message", where)
    written = str(row.get("role", "")).strip()
    if (role := _ROLES.get(written.casefold())) is None:
        raise BadInputError(f"{where}: the role {written!r} is not known.{suggestion(written, _ROLES)}")
    said = row.get("content") or row.get("refusal") or row.get("content")
    if is_a_log and role == "user" and isinstance(said, list):  # what a user shows is never a leak
        said = [part for part in said if not _other_kind(part)]
    try:
        content, thought = text_and_reasoning(said)
    except ValueError:
        if role != "tool":
            kind = next(filter(None, map(_other_kind, said)), "") if isinstance(said, list) else ""
            found = f", and this has {kind[:40]!r}" if kind else ""
            raise BadInputError(f"{where}: a message's content must be text, or a list of text parts{found}.") from None
        content, thought = json.dumps(said, ensure_ascii=False, default=str), ""
    if role != "assistant":
        return Message.model_validate({"role": role, "content": content, "call_id": str(row.get("tool_call_id") or "")})
    listed = _decoded(row.get("tool_calls") or [], f"{where}, tool_calls")
    if not isinstance(listed, list):
        raise BadInputError(f"{where}: tool_calls must be a list, with one object for each tool call.")
    # A call that was logged as text is a call all the same. Missing it would teach the tool as retained text.
    in_text = parse_any(content)
    calls = [_call(call, where, is_a_log) for call in (*listed, *filter(None, [row.get("function_call")]))]
    repeated = [(call.name, call.arguments) for call in calls]
    calls += [call for call in in_text.calls if (call.name, call.arguments) not in repeated]
    if not (calls or in_text.content or is_a_log):
        raise BadInputError(
            f"{where}: the assistant's message has neither content nor tool_calls. Add one, or remove the message."
        )
    return Message(
        role="assistant",
        content=in_text.content,
        reasoning=str(row.get("reasoning_content") or row.get("reasoning") or thought or in_text.reasoning),
        calls=tuple(calls),
        learn=row.get("weight", 1) not in (0, "0"),
    )


def _other_kind(part: Any) -> str:
    is_other = isinstance(part, dict) and not part.keys() & {"text", "refusal", "thinking"}
    return str(part.get("type", "")) if is_other else ""


def _call(value: Any, where: str, is_a_log: bool) -> ToolCall:
    outer = folded_keys(value, "a tool call", where)
    row = folded_keys(outer.get("custom") or outer.get("function", outer), "a call's function", where)
    name = row.get("name")
    if not isinstance(name, str) or not name.strip():
        raise BadInputError(f"{where}: a tool call has no name. Add the name of the tool that was called.")
    given = (
        {"input": row.get("input")}
        if outer.get("custom")
        else next((row[key] for key in _ARGUMENTS if row.get(key) not in (None, "")), None) or {}
    )
    arguments = any_arguments(given) if is_a_log else _decoded(given, f"{where}, arguments")
    if not isinstance(arguments, dict):
        raise BadInputError(f"{where}: the arguments of {name!r} must be a JSON object. Correct that tool call.")
    return ToolCall(name=name.strip(), arguments=arguments, id=str(outer.get("id") or ""))


def _decoded(value: Any, where: str) -> Any:
    return json_value(value, where) if isinstance(value, str) else value
