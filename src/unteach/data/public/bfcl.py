"""The Berkeley Function Calling Leaderboard's single turns. The answers are in `possible_answer/` beside them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec
from unteach.data.public.records import DatasetRecord, Unusable, UnusableError, asking, each_one, json_type
from unteach.data.rows import json_rows, read_text


def read(records: Sequence[DatasetRecord]) -> Iterator[Conversation | Unusable]:
    answers = {path: _answers(path.parent / "possible_answer" / path.name) for path in {each.path for each in records}}
    return each_one(records, lambda record: _query(record.value, answers[record.path]))


def tool_of(function: dict[str, Any]) -> ToolSpec:
    return ToolSpec(
        name=function["name"], description=function["description"], parameters=_typed(function["parameters"])
    )


def _answers(path: Path) -> dict[Any, Any]:
    rows = (value for _, value in json_rows(read_text(path), path)) if path.exists() else ()
    return {str(row.get("id")): row.get("ground_truth") for row in rows if isinstance(row, dict)}


def _query(row: dict[str, Any], answers: dict[Any, Any]) -> Conversation:
    if not (truth := answers.get(str(row["id"]))):
        raise UnusableError("have no answer in possible_answer/")
    if len(row["question"]) != 1:
        raise UnusableError("have several turns")
    *earlier, last = row["question"][0]
    calls = [
        ToolCall(name=name, arguments=_first(right), accepted=right) for each in truth for name, right in each.items()
    ]
    made = asking(last["content"], calls, [*map(tool_of, row["function"])])
    context = [Message(role=each["role"], content=each["content"], learn=False) for each in earlier]
    return made.with_messages((*context, *made.messages))


def _first(right: Any) -> Any:
    """The first value that is right. An argument that may be left out is."""
    if isinstance(right, dict):
        choices = {key: each if isinstance(each, list) else [each] for key, each in right.items()}
        if not all(choices.values()):
            raise UnusableError("accept no value for an argument")
        return {key: _first(each[0]) for key, each in choices.items() if "" not in each}
    return [*map(_first, right)] if isinstance(right, list) else right


def _typed(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: json_type(each) if key == "type" and isinstance(each, str) else _typed(each) for key, each in value.items()
    }
