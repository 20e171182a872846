"""ToolBench (Qin et al., 2023): its solutions, and its queries with the APIs that they need."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec
from unteach.data.public.records import (
    DatasetRecord,
    Unusable,
    UnusableError,
    arguments_in,
    asking,
    each_one,
    identifier,
    json_type,
)

_FINISH = "Finish"
_LONGEST_NAME = 64


def read_solutions(records: Sequence[DatasetRecord]) -> Iterator[Conversation | Unusable]:
    return each_one(records, _solution)


def read_queries(records: Sequence[DatasetRecord]) -> Iterator[Conversation | Unusable]:
    return each_one(records, _query)


def _solution(record: DatasetRecord) -> Conversation:
    """The last path that it trains on. `Finish` becomes the answer."""
    solved, turns = record.value["answer_generation"], list[Message]()
    if not solved.get("valid_data"):
        raise UnusableError("are searches that found no solution")
    for row in solved["train_messages"][-1]:
        if row["role"] == "function" and turns and turns[-1].calls:
            turns.append(Message(role="tool", content=row["content"]))
        elif (call := row.get("function_call")) and call["name"] != _FINISH:
            turns.append(
                Message(
                    role="assistant", calls=(ToolCall(name=call["name"], arguments=arguments_in(call["arguments"])),)
                )
            )
        elif call and (answer := re.search(r'"final_answer":\s*(".*")', call["arguments"], re.S)):
            turns.append(Message(role="assistant", content=arguments_in(f'{{"text": {answer[1]}}}')["text"]))
    tools = [
        ToolSpec(name=f["name"], description=f["description"], parameters=f["parameters"]) for f in solved["function"]
    ]
    return asking(solved["query"], turns[0].calls if turns else (), [t for t in tools if t.name != _FINISH], *turns[1:])


def _query(record: DatasetRecord) -> Conversation:
    """A query names its APIs and no arguments, so the calls take the documented examples."""
    apis = {(api["tool_name"], api["api_name"]): api for api in record.value["api_list"]}
    if not (relevant := record.value.get("relevant APIs")):
        raise UnusableError("name no relevant API")
    if any(tuple(each) not in apis for each in relevant):
        raise UnusableError("call a tool that is not documented")
    calls = [
        ToolCall(
            name=_name(api), arguments={each["name"]: each.get("default", "") for each in api["required_parameters"]}
        )
        for api in (apis[tool, name] for tool, name in relevant)
    ]
    return asking(record.value["query"], calls, [*map(_tool, apis.values())])


def _name(api: dict[str, Any]) -> str:
    return identifier(f"{api['api_name']} for {api['tool_name']}").lower()[-_LONGEST_NAME:]


def _tool(api: dict[str, Any]) -> ToolSpec:
    required, listed = api["required_parameters"], [*api["required_parameters"], *api["optional_parameters"]]
    fields = {each["name"]: {"type": json_type(each["type"]), "description": each["description"]} for each in listed}
    parameters = {"type": "object", "properties": fields, "required": [each["name"] for each in required]}
    about = api["api_description"].strip()
    return ToolSpec(name=_name(api), description=about, parameters=parameters, category=api["category_name"])
