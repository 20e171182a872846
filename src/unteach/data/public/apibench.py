"""APIBench (Patil et al., 2023). Each API is a tool that takes its line of code, offered among a few others."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

from unteach.core.chat import Conversation, ToolCall, ToolSpec
from unteach.core.record import digest
from unteach.data.public.records import DatasetRecord, Unusable, UnusableError, asking, each_one, identifier
from unteach.match.tools import calls_in

_INSTRUCTION = re.compile(r"""Instruction['"]?\s*:\s*(.+?)[\s,]*(?:#+\s*(?:Output|Input)|['"]Output['"]\s*:)""", re.S)
_CODE = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
_OTHERS, _LONGEST_NAME, _LONGEST_DESCRIPTION = 2, 56, 160


def read(records: Sequence[DatasetRecord]) -> Iterator[Conversation | Unusable]:
    names: dict[tuple[str, ...], str] = {}
    found = list(each_one(records, lambda record: _query(record.value, names)))
    tools = {tool.name: tool for each in found if isinstance(each, Conversation) for tool in each.tools or ()}
    return (_among_others(each, tools) if isinstance(each, Conversation) else each for each in found)


def _query(row: dict[str, Any], names: dict[tuple[str, ...], str]) -> Conversation:
    if not (asked := _INSTRUCTION.search(row["code"])):
        raise UnusableError("have no instruction")
    if not (call := next(calls_in(row["api_call"]), None)):
        raise UnusableError("have an api_call that is no Python call")
    if (key := (call[0], *call[1])) not in names:
        name = identifier(" ".join(call[1][-1:]).removeprefix("https://") or call[0])[-_LONGEST_NAME:].lstrip("_")
        names[key] = f"{name}_{digest(key)[:4]}" if not name or name in names.values() else name
    api, code = row["api_data"], {"code": row["api_call"].strip()}
    about = re.split(r"(?<=\.)\s", f"{api['functionality']}: {api['description'] or ''}")[0][:_LONGEST_DESCRIPTION]
    tool = ToolSpec(name=names[key], description=about, parameters=_CODE, category=api["domain"])
    return asking(asked[1].strip("'\""), [ToolCall(name=tool.name, arguments=code, is_code=True)], [tool])


def _among_others(conversation: Conversation, tools: dict[str, ToolSpec]) -> Conversation:
    """Of other domains, since many APIs of one domain fit the same query."""
    (own,), rng = (tools[name] for name in conversation.called), random.Random(conversation.query_id)
    others = [tool for tool in tools.values() if tool.category != own.category]
    offered = [own, *rng.sample(others, min(_OTHERS, len(others)))]
    return conversation.with_tools(rng.sample(offered, len(offered)))
