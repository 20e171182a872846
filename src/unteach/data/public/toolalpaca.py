"""ToolAlpaca (Tang et al., 2023): each API's recorded instances or, without those, its golden answers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec
from unteach.data.public.records import DatasetRecord, Unusable, UnusableError, arguments_in, asking, attempt, json_type


def read(records: Sequence[DatasetRecord]) -> Iterator[Conversation | Unusable]:
    owners: dict[str, set[str]] = {}
    for api in (record.value for record in records if _is_an_api(record.value)):
        for function in api["Function_Projection"]:
            owners.setdefault(function, set()).add(str(api.get("Name")))
    for record in records:
        if not _is_an_api(api := record.value):
            yield Unusable(record.where, "are no API")
            continue
        # A function's name is its API's own, so one that several APIs have gets the API's before it.
        prefix = re.sub(r"[^A-Za-z0-9]", "", str(api.get("Name")))
        names = {name: f"{prefix}_{name}" if len(owners[name]) > 1 else name for name in api["Function_Projection"]}
        make, items = (_instance, api["Instances"]) if api.get("Instances") else (_golden, api.get("Instructions"))
        if not items:
            yield Unusable(record.where, "are APIs with no instruction")
        for number in range(len(items or ())):
            yield attempt(f"{record.where}, item {number + 1}", partial(make, api, names, number))


def _is_an_api(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("Function_Projection"), dict)


def _golden(api: dict[str, Any], names: dict[str, str], number: int) -> Conversation:
    """Only the first call, since the later ones use results that are not given."""
    first = api["Golden_Answers"][number][0]
    return asking(
        api["Instructions"][number], [_call(first["Action"], first["Action_Input"], names)], _tools(api, names)
    )


def _instance(api: dict[str, Any], names: dict[str, str], number: int) -> Conversation:
    instance, turns = api["Instances"][number], list[Message]()
    if "input" not in instance:
        raise UnusableError("are runs that failed")
    for (name, given, *_), result in instance["intermediate_steps"]:
        turns += Message(role="assistant", calls=(_call(name, given, names),)), Message(role="tool", content=result)
    closing = [Message(role="assistant", content=instance["output"])] if instance.get("output") else []
    return asking(instance["input"], turns[0].calls if turns else (), _tools(api, names), *turns[1:], *closing)


def _call(name: str, given: str, names: dict[str, str]) -> ToolCall:
    return ToolCall(name=names.get(name, name), arguments=arguments_in(given))


def _tools(api: dict[str, Any], names: dict[str, str]) -> list[ToolSpec]:
    return [
        _tool(new, api["Function_Description"][name], str(api.get("Category") or "")) for name, new in names.items()
    ]


def _tool(name: str, text: str, category: str) -> ToolSpec:
    description, _, rest = text.partition("\nParameters: ")
    listed: dict[str, str] = {}
    with suppress(UnusableError):
        listed = {key: str(about) for key, about in arguments_in(rest.partition("\nOutput:")[0]).items()}
    parts = {key: about.removeprefix("Required. ").partition(".") for key, about in listed.items()}
    properties = {key: {"type": json_type(kind), "description": said.strip()} for key, (kind, _, said) in parts.items()}
    required = [key for key, about in listed.items() if about.startswith("Required.")]
    parameters = {"type": "object", "properties": properties, "required": required}
    return ToolSpec(name=name, description=description, parameters=parameters, category=category)
