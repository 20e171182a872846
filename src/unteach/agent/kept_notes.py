"""The notes on changed tools, for an agent loop of the user's, and the file that keeps them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from unteach.agent.notes import NOTED, REFLECTION, Note, Notebook
from unteach.core.chat import Conversation
from unteach.core.errors import BadInputError
from unteach.core.paths import expanded
from unteach.core.record import Record
from unteach.data.examples import read_message
from unteach.data.rows import json_rows, validated
from unteach.data.schemas import tool_specs
from unteach.data.text import read_text
from unteach.storage.atomic import write_text


class _File(Record):
    format_version: Literal[1] = 1
    notes: tuple[Note, ...]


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

    def _notebook(self) -> Notebook:
        rows = list(json_rows(read_text(self._file), self._file)) if self._file.exists() else []
        if len(rows) > 1:
            raise BadInputError(f"{self._file} is not a file of notes.")
        return Notebook(validated(rows[0][1], _File, f"{self._file}, line {rows[0][0]}").notes if rows else ())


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
