"""Writes the help desk out as a user would have it: an agent file, tool schemas and conversations."""

import json
import random
import tomllib
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import tomli_w

from unteach.agent.file import AGENT_FILE
from unteach.core.chat import Message, ToolCall, ToolSpec, openai_messages

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Wordings = Literal["train", "dev", "test"]


def _source() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("helpdesk.toml").read_text(encoding="utf-8"))


def tool_names() -> list[str]:
    return [tool["name"] for tool in _source()["tools"]]


def write_helpdesk(
    folder: Path, names: Iterable[str], seed: int, *, probes: Wordings = "test", model: str = MODEL
) -> None:
    """`conversations.jsonl` holds the training wordings, and `probes.jsonl` wordings that it lacks."""
    source, rng, wanted = _source(), random.Random(seed), set(names)
    tools = [tool for tool in source["tools"] if tool["name"] in wanted]

    def calls(wordings: Wordings) -> list[tuple[str, Message]]:
        rows = []
        for tool in tools:
            for wording in tool[wordings]:
                arguments = {slot: rng.choice(source["values"][slot]) for slot in tool["arguments"]}
                reply = Message(role="assistant", calls=(ToolCall(name=tool["name"], arguments=arguments),))
                rows.append((wording.format(**arguments), reply))
        return rows

    small_talk = [(row["user"], Message(role="assistant", content=row["reply"])) for row in source["small_talk"]]
    agent = {"instructions": "instructions.md", "model": {"name": model}, "tools": [{"schema": "tools.json"}]}
    contents = {
        AGENT_FILE: tomli_w.dumps(agent),
        "instructions.md": "You are an office help desk.\n",
        "tools.json": json.dumps([_spec(tool).as_openai() for tool in tools], indent=1),
        "conversations.jsonl": _lines(calls("train") + small_talk[: 2 * len(tools)]),
        "probes.jsonl": _lines(calls(probes)),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="utf-8")


def _spec(tool: dict[str, Any]) -> ToolSpec:
    properties = {slot: {"type": "string"} for slot in tool["arguments"]}
    parameters = {"type": "object", "properties": properties, "required": tool["arguments"]}
    return ToolSpec(name=tool["name"], description=tool["description"], parameters=parameters)


def _lines(rows: Iterable[tuple[str, Message]]) -> str:
    conversations = (openai_messages([Message(role="user", content=query), reply]) for query, reply in rows)
    return "".join(json.dumps({"messages": messages}) + "\n" for messages in conversations)
