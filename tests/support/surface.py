"""The public surface, as lines of text. `python tests/support/surface.py` adds what is new to the pinned list."""

import dataclasses
import inspect
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

import unteach
from unteach.cli.app import app

PINNED = Path(__file__).parents[1] / "released" / "surface.txt"


def surface():
    """What a program may rely on: a line goes missing when a name goes, moves or stops being optional."""
    return {line for name in unteach.__all__ for line in _of_object(name, getattr(unteach, name))} | {
        line for path, command in commands() for line in _of_command(path, command)
    }


def commands(path="unteach", command=None):
    command = command or typer.main.get_command(app)
    yield path, command
    for name in list(getattr(command, "commands", ())):
        yield from commands(f"{path} {name}", command.resolve_command(command.context_class(command), [name])[1])


def _of_object(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from _of_function(name, thing)
        return
    yield from (f"{name} is an {base.__name__}" for base in thing.__mro__[1:] if base.__name__ in unteach.__all__)
    if issubclass(thing, BaseModel):
        yield from (f"{name}.{field}" for field in thing.model_fields)
    elif dataclasses.is_dataclass(thing):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
    yield from (f"{name}.{field} at {place}" for place, field in enumerate(getattr(thing, "_fields", ()), 1))
    for key, member in vars(thing).items():
        if not (inspect.isfunction(member) and member.__module__.startswith("unteach")):
            continue
        if key == "__init__":
            yield from _of_function(name, member)
        elif not key.startswith("_") and not issubclass(thing, BaseModel):
            yield from _of_function(f"{name}.{key}", member)


def _of_function(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    starred = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    needed = [each.name for each in parameters if each.default is each.empty and each.kind not in starred]
    yield f"{name}() needs {', '.join(needed) or 'nothing'}"
    for place, each in enumerate(parameters, 1):
        yield f"{name}({each.name})" + (f" at {place}" if each.kind <= each.VAR_POSITIONAL else "")


def _of_command(path, command):
    yield f"{path} needs {', '.join(each.opts[0] for each in command.params if each.required) or 'nothing'}"
    for each in command.params:
        for flag in (*each.opts, *each.secondary_opts):
            yield f"{path} {flag}"
            yield from (f"{path} {flag} {choice}" for choice in _choices(each.type_descriptor.annotation))


def _choices(kind):
    inner = get_args(kind)
    return inner if get_origin(kind) is Literal else [choice for each in inner for choice in _choices(each)]


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface())), encoding="utf-8")
