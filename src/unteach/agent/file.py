"""`unteach.toml`, the file that holds an agent's description."""

import os
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel

from unteach.agent.description import HELPERS, Agent, Embedder, Environment, Eraser, GuardSettings, Memory, Tools
from unteach.core.atomic import staged
from unteach.core.errors import BadInputError, suggestion
from unteach.core.paths import resolved
from unteach.data.rows import pasted, read_text
from unteach.models.protocol import Model

AGENT_FILE = "unteach.toml"

_TABLES: dict[str, type[BaseModel]] = {
    **dict.fromkeys(("model", *HELPERS), Model),
    "guard": GuardSettings,
    "environment": Environment,
    "memory": Memory,
    "tools": Tools,
    "embedder": Embedder,
    "erase": Eraser,
}


def find_agent(agent: Agent | str | Path | None) -> Agent:
    if isinstance(agent, Agent):
        return agent
    if agent is None and not Path(AGENT_FILE).exists():
        raise BadInputError(
            f"There is no agent: give --agent FILE or --model NAME, or put an {AGENT_FILE} in the current folder."
        )
    return read_agent(Path(agent or AGENT_FILE))


def read_agent(path: Path) -> Agent:
    if path.is_dir():
        path /= AGENT_FILE
    text = read_text(path)
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = (
            " In a Windows path use / or single quotes, since TOML reads a backslash as an escape."
            if "\\" in text
            else pasted(text)
        )
        raise BadInputError(f"{path} is not valid TOML: {error}.{hint}") from None
    if values.get("format_version", 1) != 1:
        raise BadInputError(f"{path} has format_version {values['format_version']!r}; this Unteach reads version 1.")
    values = _known_keys(values, Agent, path, text)
    for key in ("memory", "tools"):
        if isinstance(values.get(key), dict):  # [tools] written for [[tools]]
            values[key] = [values[key]]
    _check_tables(values, path, text)
    try:
        return with_paths(Agent(**values), lambda place: resolved(path.absolute().parent, place))
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from None
    except OSError as error:
        raise BadInputError(
            f"{path}: a path in this agent file cannot be used: {error.strerror}. Correct that path."
        ) from None


def write_agent(agent: Agent, folder: Path, final_folder: Path) -> None:
    """An agent file for the model in `folder`, with paths that hold once that folder is at `final_folder`."""
    assert agent.model is not None
    here = final_folder.resolve()
    moved = with_paths(agent, lambda place: Path(os.path.relpath(place.resolve(), here)))
    text = _as_toml(moved.with_model(agent.model.model_copy(update={"name": "."})))
    (folder / AGENT_FILE).write_text(text, encoding="utf-8")


def save_agent(agent: Agent, path: Path) -> None:
    """Writes an agent file with absolute paths. A model or a store that was given as an object is left out."""
    if agent.model and agent.model.function is not None:
        agent = agent.model_copy(update={"model": None})
    with staged(path) as partial:
        partial.touch(0o600)  # a store's URL may hold a password
        partial.write_text(_as_toml(with_paths(agent, Path.resolve)), encoding="utf-8")


def _as_toml(agent: Agent) -> str:
    # The writer, judges and converter are left out, or a later run would send them data unasked.
    kept = dict.fromkeys(HELPERS) | {"memory": tuple(store for store in agent.memory if store.store is None)}
    values = agent.model_copy(update=kept).model_dump(mode="json", exclude_defaults=True)
    return tomli_w.dumps({"format_version": 1} | values)


def with_paths(agent: Agent, move: Callable[[Path], Path]) -> Agent:
    def moved(record: Any, *fields: str) -> Any:
        places = {field: getattr(record, field) for field in fields}
        return record.model_copy(update={field: move(place) for field, place in places.items() if place})

    def moved_model(model: Model | None) -> Any:
        if model is None or not model.is_local:
            return moved(model, "folder") if model and model.python else model
        place = move(Path(model.name))
        is_folder = place.is_dir() or Path(model.name).is_absolute() or model.name.startswith((".", "~"))
        return model.model_copy(update={"name": str(place)}) if is_folder else model

    def moved_store(store: Memory) -> Any:
        embedder = moved(store.embedder, "folder") if store.embedder and store.embedder.python else store.embedder
        return moved(store, "folder" if store.python else "path").model_copy(update={"embedder": embedder})

    parts = {
        **{role: moved_model(getattr(agent, role)) for role in ("model", *HELPERS)},
        "guard": agent.guard and GuardSettings(home=tuple(map(move, agent.guard.home))),
        "environment": agent.environment and moved(agent.environment, "folder", "data", "memory"),
        "memory": tuple(map(moved_store, agent.memory)),
        "tools": tuple(moved(tools, "schema_file" if tools.schema_file else "folder") for tools in agent.tools),
    }
    result: Agent = moved(agent, "instructions").model_copy(update=parts)
    return result


def _known_keys(value: Any, kind: type[BaseModel], path: Path, text: str) -> Any:
    """The same tables with their keys in lower case. A misspelt key is an error."""
    if isinstance(value, list):
        return [_known_keys(item, kind, path, text) for item in value]
    if not isinstance(value, dict):
        return value
    known = [field.alias or name for name, field in kind.model_fields.items() if not field.exclude]
    result = {}
    for written, item in value.items():
        key = written.casefold().replace("-", "_")
        if key not in known:
            raise BadInputError(f"{path}{_line_of(written, text)}: {_unknown(written, known)}")
        if any("\0" in each for each in (item if isinstance(item, list) else [item]) if isinstance(each, str)):
            raise BadInputError(
                f"{path}{_line_of(written, text)}: {written!r} holds a null character. "
                "Remove that character from the agent file."
            )
        result[key] = _known_keys(item, _TABLES[key], path, text) if key in _TABLES else item
    return result


def _check_tables(values: dict[str, Any], path: Path, text: str) -> None:
    """Validates the tables one by one, so that an error can say which table it is in."""
    for key in filter(_TABLES.__contains__, values):
        for number, table in enumerate(values[key] if isinstance(values[key], list) else [values[key]]):
            try:
                if isinstance(table, dict):
                    _TABLES[key](**table)
            except BadInputError as error:
                raise BadInputError(f"{path}{_line_of(key, text, number)}, in [{key}]: {error}") from None


def _unknown(key: str, known: Iterable[str]) -> str:
    hints = {
        "instructions": " Put `instructions` above the first [table] of the agent file.",
        "unsafe_exec": " Only --unsafe-exec, on the command line, lets a model's code run without a sandbox.",
    }
    return f"the key {key!r} is not known here.{hints.get(key) or suggestion(key, known)}"


def _line_of(key: str, text: str, number: int = 0) -> str:
    lines = [line.strip(" \t[]\"'").partition("=")[0].strip(" \t\"'") for line in text.split("\n")]
    found = [at for at, line in enumerate(lines, 1) if line.casefold() == key.casefold()]
    return f", line {found[number]}" if number < len(found) else ""
