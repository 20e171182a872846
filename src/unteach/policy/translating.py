"""Rewrites one call's arguments by one entry of an API map, in either direction. Nothing is guessed or dropped."""

import re
from typing import Any

from unteach.core.api_map import ArgumentPacking, ArgumentSplit, ToolMapping

Arguments = dict[str, Any]

_PLACE = re.compile(r"\{([^{}\s\"':]+)\}")


class UntranslatableError(Exception):
    """A call cannot be translated faithfully. The message names arguments, and never repeats a value."""


def sources_of(pack: ArgumentPacking) -> list[str]:
    return list(pack.fields) or _PLACE.findall(pack.template)


def forward(entry: ToolMapping, arguments: Arguments) -> Arguments:
    left = {name: value for name, value in arguments.items() if name not in entry.drop}
    for name in entry.prefix.keys() & left.keys():
        left[name] = left[name] if left[name] is None else entry.prefix[name] + _text(name, left[name])
    made = list(entry.select.items())
    for name, pack in entry.pack.items():
        if given := {source: left.pop(source) for source in sources_of(pack) if source in left}:
            made.append((name, _packed(pack, given)))
    for name, value in left.items():
        if name in entry.split:
            made += _parts(name, entry.split[name], value).items()
        elif name in entry.removed and name not in entry.arguments:
            raise UntranslatableError(f"the argument {name} no longer exists")
        else:
            made.append((entry.arguments.get(name, name), value))
    new: Arguments = {}
    for name, value in made:
        if name in new:
            raise UntranslatableError(f"the argument {name} is given twice, in its old and its new form")
        new[name] = value
    return new | {name: value for name, value in entry.fill.items() if name not in new}


def backward(entry: ToolMapping, arguments: Arguments, *, is_strict: bool = True) -> Arguments:
    """The arguments in the old version. Without `is_strict`, a value that does not fit goes to each possible source."""
    left = {name: value for name, value in arguments.items() if name not in entry.select}
    old: Arguments = {}
    for name, split in entry.split.items():
        if parts := {target: left.pop(target) for target in split.targets if target in left}:
            fields = {field: parts[target] for field, target in split.fields.items() if target in parts}
            old[name] = fields or split.separator.join(map(str, parts.values()))
    for name, pack in entry.pack.items():
        if name in left:
            old |= _unpacked(name, pack, left.pop(name), is_strict)
    before = {new: name for name, new in entry.arguments.items()}
    old |= {before.get(name, name): value for name, value in left.items() if name in before or name not in entry.added}
    for name in entry.prefix.keys() & old.keys():
        if isinstance(old[name], str) and old[name].startswith(entry.prefix[name]):
            old[name] = old[name].removeprefix(entry.prefix[name])
        elif is_strict and old[name] is not None:
            raise UntranslatableError(f"the value of {entry.arguments.get(name, name)} lacks its prefix")
    return old


def is_selected(entry: ToolMapping, arguments: Arguments) -> bool:
    """Whether the call's selector values pick this entry, ignoring case and spacing as a server may."""
    return all(_folded(arguments.get(name)) == _folded(value) for name, value in entry.select.items())


def is_old_form(entry: ToolMapping, arguments: Arguments) -> bool:
    """For a tool that kept its name: whether the call uses a name that only the old version had."""
    packed = [source for pack in entry.pack.values() for source in sources_of(pack)]
    new = {*entry.arguments.values(), *entry.pack, *(name for each in entry.split.values() for name in each.targets)}
    only_old = {*entry.arguments, *entry.split, *packed, *entry.removed, *entry.drop} - new
    return not only_old.isdisjoint(arguments)


def completed(entry: ToolMapping, arguments: Arguments) -> Arguments:
    """For a call that could be of either version: adds the prefixes and the values that it lacks."""
    prefixed = {
        name: prefix + value
        for name, prefix in entry.prefix.items()
        if isinstance(value := arguments.get(name), str) and not value.startswith(prefix)
    }
    return arguments | prefixed | {name: v for name, v in (entry.select | entry.fill).items() if name not in arguments}


def _folded(value: Any) -> str:
    return str(value).strip().casefold()


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UntranslatableError(f"the argument {name} must be text")
    return str(value)


def _parts(name: str, split: ArgumentSplit, value: Any) -> Arguments:
    if value is None:
        return {}
    if split.into:
        mark = rf"{re.escape(split.separator.strip())}\s*" if split.separator.strip() else re.escape(split.separator)
        text = _text(name, value)
        parts = re.split(mark, text.strip()) if len(split.into) > 1 else [text]
        if len(parts) > len(split.into) or (len(parts) > 1 and not all(parts)):
            raise UntranslatableError(f"the argument {name} cannot be split into {', '.join(split.into)}")
        return dict(zip(split.into, parts, strict=False))
    if not isinstance(value, dict) or value.keys() - split.fields.keys():
        raise UntranslatableError(f"the argument {name} must be an object with only {', '.join(split.fields)}")
    return {split.fields[field]: item for field, item in value.items()}


def _packed(pack: ArgumentPacking, given: Arguments) -> Any:
    if pack.fields:
        return {pack.fields[name]: value for name, value in given.items()}
    if missing := [name for name in sources_of(pack) if name not in given]:
        raise UntranslatableError(f"the argument {missing[0]} is missing")
    texts = {name: _text(name, value) for name, value in given.items()}
    text = _PLACE.sub(lambda place: texts[place[1]], pack.template)
    if _read(pack.template, text) != texts:
        raise UntranslatableError(
            f"one of {', '.join(texts)} contains the separator that joins them in the new version"
        )
    return text


def _unpacked(name: str, pack: ArgumentPacking, value: Any, is_strict: bool) -> Arguments:
    if pack.fields and isinstance(value, dict) and value.keys() <= {*pack.fields.values()}:
        return {old: value[field] for old, field in pack.fields.items() if field in value}
    if pack.template and isinstance(value, str) and (found := _read(pack.template, value)) is not None:
        return found
    if is_strict:
        raise UntranslatableError(f"the value of {name} is not in its new form")
    return dict.fromkeys(sources_of(pack), value)


def _read(template: str, text: str) -> Arguments | None:
    """Parses a text by its template. Each placeholder takes the text up to the next separator, or to the end."""
    opening, *rest = _PLACE.split(template)
    if not rest or not text.startswith(opening) or not (text := text[len(opening) :]).endswith(rest[-1]):
        return None
    found, text = {}, text[: len(text) - len(rest[-1])]
    for name, mark in zip(rest[:-2:2], rest[1:-2:2], strict=True):
        if not mark or mark not in text:
            return None
        found[name], _, text = text.partition(mark)
    return found | {rest[-2]: text}
