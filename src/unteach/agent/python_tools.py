"""Imports the user's Python objects by `module:name`, and makes tools of Python functions."""

import asyncio
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, redirect_stdout
from importlib.machinery import PathFinder
from operator import attrgetter
from pathlib import Path
from threading import Thread
from typing import Any, Self, cast

from pydantic import PydanticUserError, TypeAdapter, validate_call
from pydantic_core import to_json

from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.errors import BadInputError, error_summary
from unteach.core.limits import TOOL_TIMEOUT_SECONDS

_folders: set[Path] = set()
Function = Callable[..., Any]


def import_object(reference: str, folder: Path, what: str) -> Any:
    module, _, name = reference.partition(":")
    folder = folder.resolve()
    importlib.invalidate_caches()
    _unload_same_named_modules(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    try:
        with redirect_stdout(sys.stderr):  # stdout is kept for --json
            return attrgetter(name)(importlib.import_module(module))
    except SystemExit:
        raise BadInputError(
            f"The {what} {reference!r} cannot be imported: the module exits the program when imported. "
            "Put its start-up code under `if __name__ == '__main__'`."
        ) from None
    except Exception as error:  # noqa: BLE001 - the user's module may raise anything
        raise BadInputError(f"The {what} {reference!r} cannot be imported: {error_summary(error)}.") from None


def _unload_same_named_modules(folder: Path) -> None:
    """Python caches modules by name, and two agents' folders may each hold a `tools.py`."""
    others = _folders - {folder}
    _folders.add(folder)
    for name, module in list(sys.modules.items()) if others else ():
        top, file = name.partition(".")[0], Path(vars(module).get("__file__") or "") if module else Path()
        is_from_another = any(file.is_relative_to(other / top) or file == other / f"{top}.py" for other in others)
        if is_from_another and PathFinder.find_spec(top, [str(folder)]):
            del sys.modules[name]


class PythonTools:
    """A toolbox of Python functions."""

    def __init__(self, functions: Mapping[str, Function], *, is_supervised: bool = True) -> None:
        """A supervised tool has a time limit, and what it prints is kept off our own output."""
        self._functions, self._is_supervised = functions, is_supervised
        self.tools: Sequence[ToolSpec] = [_spec(name, function) for name, function in functions.items()]

    @classmethod
    def imported(cls, reference: str, folder: Path) -> Self:
        """`module:name`, where the name is a function, a list of them, or a dict of them by tool name."""
        found = import_object(reference, folder, "tools")
        if not isinstance(found, Mapping):
            listed = found if isinstance(found, list | tuple) else [found]
            found = {getattr(function, "__name__", ""): function for function in listed}
        if not all(name and inspect.isroutine(function) for name, function in found.items()):
            raise BadInputError(f"The tools {reference!r} must be a function, or a list or dict of functions.")
        return cls(found)

    def call(self, call: ToolCall) -> str:
        if call.name not in self._functions:
            return f"Error: there is no tool named {call.name}."
        if not (self._is_supervised or inspect.iscoroutinefunction(self._functions[call.name])):
            return self._run(call)  # in the caller's thread, which its connections may be tied to
        outcome: Future[str] = Future()
        # A thread of its own gives async tools a loop even in a notebook, and lets a stuck tool be left behind.
        with redirect_stdout(sys.stderr) if self._is_supervised else nullcontext():
            Thread(target=lambda: outcome.set_result(self._run(call)), daemon=True).start()
            try:
                return outcome.result(TOOL_TIMEOUT_SECONDS if self._is_supervised else None)
            except TimeoutError:
                return "Error: the tool timed out."

    def _run(self, call: ToolCall) -> str:
        try:
            result = validate_call(self._functions[call.name])(**call.arguments)
            if inspect.iscoroutine(result):
                result = asyncio.run(result)
            return result if isinstance(result, str) else to_json(result, fallback=str).decode()
        except Exception as error:  # noqa: BLE001 - the model reads it, as it would at run time
            return f"Error: {error_summary(error)}"


def _spec(name: str, function: Function) -> ToolSpec:
    try:
        schema = TypeAdapter(cast(Any, function)).json_schema()
    except (PydanticUserError, NameError) as error:
        raise BadInputError(
            f"No schema can be made from the signature of {name!r}: {error_summary(error)}. "
            "Give the tool's arguments types that JSON can hold."
        ) from None
    if schema.get("type") != "object":
        raise BadInputError(
            f"The tool {name!r} must take its arguments by name. "
            "Remove *args and positional-only arguments from its Python function."
        )
    for field in schema["properties"].values():
        field.pop("title", None)
    schema.pop("additionalProperties", None)
    return ToolSpec(name=name, description=(inspect.getdoc(function) or "").partition("\n\n")[0], parameters=schema)
