"""Python functions as tools, with schemas made from their signatures."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from threading import Thread
from typing import Any, Self, cast

from pydantic import PydanticUserError, TypeAdapter, validate_call
from pydantic_core import to_json

from unteach.agent.imports import import_object
from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.errors import BadInputError, brief
from unteach.core.limits import TOOL_TIMEOUT_SECONDS

Function = Callable[..., Any]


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
            return f"Error: {brief(error)}"


def _spec(name: str, function: Function) -> ToolSpec:
    try:
        schema = TypeAdapter(cast(Any, function)).json_schema()
    except (PydanticUserError, NameError) as error:
        raise BadInputError(f"No schema can be made from the signature of {name!r}: {brief(error)}.") from None
    if schema.get("type") != "object":
        raise BadInputError(f"The tool {name!r} must take its arguments by name.")
    for field in schema["properties"].values():
        field.pop("title", None)
    schema.pop("additionalProperties", None)
    return ToolSpec(name=name, description=(inspect.getdoc(function) or "").partition("\n\n")[0], parameters=schema)
