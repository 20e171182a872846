"""ToolEVO's `UpdateTool`: notes on changed tools, shown in the list of tools and kept once they prove right."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from unteach.core.atomic import write_text
from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.paths import expanded
from unteach.core.record import Record
from unteach.data.examples import read_message
from unteach.data.rows import json_rows, read_text, validated
from unteach.data.schemas import tool_specs
from unteach.policy.renaming import misfit

UPDATE_TOOL = "UpdateTool"
NOTED = "Noted."
REFLECTION = "If a call fails, say why, and try again. If a tool has changed, note that with UpdateTool."

_ABOUT = "Note how a tool has changed."
_PARAMETERS = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
_MOST_NOTES, _LONGEST_NOTE = 32, 300
_OF_THE_SIGNATURE = re.compile(
    r"no (?:such )?tool|unknown tool|deprecat|retired|renamed|no longer|argument|parameter|required|was not made", re.I
)
_REFUSED = re.compile(
    r"\s*(?:unknown tool|(?:the|this) (?:tool|call of) \S+ (?:has been retired|was not made|is not allowed))", re.I
)
_ERROR = re.compile(r'\s*(?:error\b|\{\s*"error"\s*:(?!\s*(?:null|false|"")))', re.I)


class ToolNote(Record):
    """A note on a changed tool, with the call that confirmed it."""

    text: str
    tool: str
    arguments: tuple[str, ...]
    """The argument names of that call, without the numbers at their ends."""

    def is_about(self, call: ToolCall) -> bool:
        return call.name == self.tool and _names(call) == self.arguments


@dataclass(frozen=True)
class ToolNotebook:
    """The confirmed notes. An episode's new notes are read from its messages, so search branches never share them."""

    kept: tuple[ToolNote, ...] = ()
    shows_notes: bool = True

    def shown(self, conversation: Conversation) -> Conversation:
        """The conversation with `UpdateTool` as its last tool, and the notes in that tool's description."""
        notes = dict.fromkeys([*(note.text for note in self.kept), *_written(conversation.messages)])
        about = "\n".join([_ABOUT, *(f"Note: {text}" for text in list(notes)[-_MOST_NOTES:] if self.shows_notes)])
        others = [tool for tool in conversation.tools or () if tool.name != UPDATE_TOOL]
        return conversation.with_tools([*others, ToolSpec(name=UPDATE_TOOL, description=about, parameters=_PARAMETERS)])

    def after(self, conversation: Conversation) -> "ToolNotebook":
        """Adds the notes that a call confirmed, and drops those whose calls were last refused for their form."""
        documented = {tool.name: tool.parameters for tool in conversation.tools or ()}
        made = [each for each in outcomes(conversation.messages) if each[0].name != UPDATE_TOOL]
        notes = {(note.tool, note.arguments): note for note in self.kept}
        for call in (call for call, result in made if not is_error(result)):
            is_undocumented = call.name not in documented or misfit(call.arguments, documented[call.name])
            for text in _written(conversation.messages) if is_undocumented else ():
                if all(re.search(rf"(?<!\w){re.escape(word)}\d*(?!\w)", text) for word in (call.name, *_names(call))):
                    notes[call.name, _names(call)] = ToolNote(text=text, tool=call.name, arguments=_names(call))
        last = {key: [result for call, result in made if note.is_about(call)][-1:] for key, note in notes.items()}
        working = [note for key, note in notes.items() if not any(map(_is_outdated, last[key]))]
        return replace(self, kept=tuple(working[-_MOST_NOTES:]))


def is_error(result: str) -> bool:
    return bool(_ERROR.match(result) or _REFUSED.match(result))


def outcomes(messages: Sequence[Message]) -> Iterator[tuple[ToolCall, str]]:
    """Each call that was answered, with its result."""
    waiting: list[ToolCall] = []
    for message in messages:
        if message.role != "tool":
            waiting = list(message.calls)
        elif waiting:
            yield waiting.pop(next((at for at, c in enumerate(waiting) if c.id == message.call_id), 0)), message.content


def _is_outdated(result: str) -> bool:
    return is_error(result) and bool(_OF_THE_SIGNATURE.search(result))


def _written(messages: Sequence[Message]) -> Iterator[str]:
    for call in (call for message in messages for call in message.calls if call.name == UPDATE_TOOL):
        if text := " ".join(" ".join(map(str, call.arguments.values())).split())[:_LONGEST_NOTE]:
            yield text


def _names(call: ToolCall) -> tuple[str, ...]:
    return tuple(sorted({name.rstrip("0123456789") or name for name in call.arguments}))


class _File(Record):
    format_version: Literal[1] = 1
    notes: tuple[ToolNote, ...]


class Notes:
    """What an agent has learnt about changed tools. Tools and messages are as chat completions take them."""

    instructions = REFLECTION
    """To add to the system message."""
    result = NOTED
    """To give for a call of `UpdateTool`."""

    def __init__(self, file: str | Path) -> None:
        self._file = expanded(file)
        self._notebook()

    def kept(self) -> list[str]:
        return [note.text for note in self._notebook().kept]

    def tools(self, tools: Sequence[Any], messages: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """For the next turn: these tools, and `UpdateTool` with the kept notes and those of this conversation."""
        update = (self._notebook().shown(_conversation((), messages)).tools or ())[-1]
        return [*tools, update.as_openai()]

    def review(self, tools: Sequence[Any], messages: Sequence[Any]) -> None:
        """After a task: keeps each note that a call confirmed, and drops any whose call last failed."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._file.with_name(f".{self._file.name}.lock")):
            if (after := (before := self._notebook()).after(_conversation(tools, messages))) != before:
                write_text(self._file, _File(notes=after.kept).model_dump_json(indent=1) + "\n")

    def _notebook(self) -> ToolNotebook:
        rows = list(json_rows(read_text(self._file), self._file)) if self._file.exists() else []
        if len(rows) > 1:
            raise BadInputError(
                f"{self._file} is not a file of tool notes: it holds more than one JSON value. "
                "Correct or remove the file."
            )
        return ToolNotebook(validated(rows[0][1], _File, f"{self._file}, line {rows[0][0]}").notes if rows else ())


def _conversation(tools: Sequence[Any], messages: Sequence[Any]) -> Conversation:
    read = []
    for number, each in enumerate(messages, 1):
        row = each if isinstance(each, dict) else each.model_dump(exclude_none=True)
        if row.get("role") in ("assistant", "tool"):  # the others may hold images
            try:
                read.append(read_message(row, f"Message {number}", is_a_log=True))
            except BadInputError:  # a model wrote arguments that are not JSON, so nothing came of that turn
                read.append(read_message({"role": "assistant"}, "", is_a_log=True))
    return Conversation(messages=tuple(read), tools=tool_specs(list(tools), "The tools"))
