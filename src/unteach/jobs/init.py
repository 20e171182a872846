"""`unteach init`: looks for stores, MCP configurations and instructions in a folder, and starts nothing."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from unteach.agent.file import AGENT_FILE
from unteach.channels.memory.stores.chroma import CHROMA_FILE
from unteach.channels.memory.stores.detect import is_database
from unteach.core.atomic import write_text
from unteach.core.errors import BadInputError
from unteach.data.rows import json_value, read_text
from unteach.ledger.chain import LEDGER_FILE
from unteach.report.result import Found

_HEADER = "# What `unteach init` found. Remove each store that is not the agent's: `unteach forget` changes them all.\n"
_DEEPEST = 5
_NOT_THE_AGENTS = re.compile(
    r"\.(?:git|hg|svn|tox|nox|idea|unteach|hypothesis|coverage.*)|node_modules|site-packages|.*cache_*"
)
_MEMORY_NAMES = re.compile(
    r"\.?(?:memory|memories|memory[-_]bank|notes|conversations|chat[-_]history)(?:\.(?:md|jsonl?|txt))?", re.I
)
_INSTRUCTIONS = re.compile(r"(?:system(?:[-_]prompt)?|instructions)\.(?:md|txt)", re.I)
_MCP_CONFIGURATION = re.compile(r"\.?mcp(?:[-_](?:config|settings))?\.json|claude_desktop_config\.json", re.I)
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/|,(?=\s*[}\]])', re.S)
_SECRET = re.compile(r"://[^/\s]*:[^/\s]*@|key|token|secret|password", re.I)


def init(folder: Path) -> Found:
    if not folder.is_dir():
        raise BadInputError(f"{folder} is not a folder.")
    if (file := folder / AGENT_FILE).exists():
        raise BadInputError(f"The agent file {file} already exists. Edit it, or move it away and run this again.")
    values: dict[str, Any] = {"format_version": 1, "memory": [], "tools": []}
    notes: list[str] = []
    for kind, path in _look(folder, 0):
        name = path.relative_to(folder).as_posix()
        if kind == "mcp":
            notes += _add_servers(path, name, values["tools"])
        elif kind == "memory":
            values["memory"].append({"path": name})
        else:
            values.setdefault("instructions", name)
    write_text(file, _HEADER + tomli_w.dumps({key: value for key, value in values.items() if value}))
    if values["tools"]:
        notes.append("Unteach searches a tool for a subject only if the agent file lists it under `read_only`.")
    servers = tuple(" ".join(tools["command"]) if "command" in tools else tools["url"] for tools in values["tools"])
    stores = tuple(store["path"] for store in values["memory"])
    return Found(
        agent_file=file, stores=stores, servers=servers, instructions=values.get("instructions"), notes=tuple(notes)
    )


def _look(folder: Path, depth: int) -> Iterator[tuple[str, Path]]:
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        return
    for path in entries:
        if path.is_symlink() or _NOT_THE_AGENTS.fullmatch(path.name) or path.name == LEDGER_FILE:
            continue
        if path.is_dir() and _is_a_store(path):
            yield "memory", path
        elif path.is_dir() and depth < _DEEPEST and not (path / "pyvenv.cfg").exists():
            yield from _look(path, depth + 1)
        elif _MCP_CONFIGURATION.fullmatch(path.name):
            yield "mcp", path
        elif _INSTRUCTIONS.fullmatch(path.name):
            yield "instructions", path
        elif path.is_file() and (_MEMORY_NAMES.fullmatch(path.name) or is_database(path)):
            yield "memory", path


def _is_a_store(folder: Path) -> bool:
    is_notes = _MEMORY_NAMES.fullmatch(folder.name) and not any(folder.glob("*.py"))
    return bool(is_notes or (folder / CHROMA_FILE).exists() or any(folder.glob("collection/*/storage.sqlite")))


def _add_servers(path: Path, name: str, tools: list[dict[str, Any]]) -> Iterator[str]:
    try:
        text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), read_text(path))
        configuration = json_value(text, name)
        servers = dict(configuration.get("mcpServers") or configuration.get("servers") or {})
    except (BadInputError, AttributeError, TypeError, ValueError) as error:
        yield str(error) if isinstance(error, BadInputError) else f"{name} is not an MCP configuration."
        return
    for title, server in servers.items():
        server = server if isinstance(server, dict) else {}
        words: list[Any] = [server.get("command") or server.get("url"), *(server.get("args") or [])]
        if not all(isinstance(word, str) for word in words):
            yield f"{name}: the server {title} has neither a command nor a URL."
        elif any(map(_SECRET.search, words)):
            yield (
                f"{name}: the MCP server {title} was left out of the agent file, because its command or URL may hold "
                "a secret. Add the server by hand."
            )
        else:
            entry: dict[str, Any] = {"command": words} if server.get("command") else {"url": words[0]}
            if isinstance(server.get("env"), dict) and server["env"]:
                entry["pass_env"] = list(server["env"])
            if entry not in tools:
                tools.append(entry)
