"""An API map in force at run time."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from unteach.core import api_map
from unteach.core.api_map import ApiMap
from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.errors import suggestion
from unteach.match.tools import bare_name, bare_names
from unteach.policy.translating import (
    Arguments,
    UntranslatableError,
    backward,
    completed,
    forward,
    is_old_form,
    is_selected,
    sources_of,
)

Offered = Mapping[str, dict[str, Any]]
"""The schema of each tool's arguments, by its name."""

_OPEN_ENDED = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if")
_MOST_CALLERS = 1_000


class CallTranslator:
    """Translates old calls by an API map, checks calls against the server's tools, and counts the old ones."""

    def __init__(self, mapped: ApiMap, warn: Callable[[str], None]) -> None:
        self.map, self._warn = mapped, warn
        self.lists_old = True
        self.earlier_names = {*mapped.unchanged, *mapped.by_old}
        self._uses: Counter[tuple[str, str]] = Counter()
        self._by_bare_new: dict[str, list[api_map.ToolMapping]] = {}
        for name, entries in mapped.successors.items():
            self._by_bare_new.setdefault(bare_name(name), []).extend(entries)

    def translated(self, call: ToolCall, offered: Offered) -> ToolCall:
        """The call in the new version; the very call if it needs no change. Raises if it cannot be translated."""
        entry = self.map.by_old.get(call.name)
        if entry and self._stands_in(entry, offered):
            call = self._by_entry(entry, call, offered)
        elif entry and call.name not in offered:
            waits = f"its map to {entry.new} is under review" if entry.new and not entry.is_applied else ""
            raise UntranslatableError(f"it no longer exists, and {waits or 'nothing is known to take its place'}")
        elif entry and not entry.is_applied and entry.new == entry.old:
            self._warn(f"Calls of {entry.old} are not translated until its entry in the API map is accepted.")
        if call.name in offered and (fault := misfit(call.arguments, offered[call.name])):
            raise UntranslatableError(fault)
        return call

    def refuses(self, call: ToolCall, offered: Offered) -> bool:
        try:
            self.translated(call, offered)
        except UntranslatableError:
            return True
        return False

    def selected(self, name: str, arguments: Any) -> list[api_map.ToolMapping]:
        """The entries of the old tools that a new call may stand for."""
        entries = (entry for key in bare_names(name) for entry in self._by_bare_new.get(key, ()))
        given = arguments if isinstance(arguments, dict) else {}
        return [each for each in entries if is_selected(each, self._by_default(each) | _without_nulls(given))]

    def readings(self, name: object, arguments: Any) -> list[tuple[str, Any]]:
        """The same call in the other version, since a request may have been made in either."""
        if not isinstance(name, str):
            return []
        given = arguments if isinstance(arguments, dict) else {}
        found = [(each.old, backward(each, given, is_strict=False)) for each in self.selected(name, given)]
        if (entry := self.map.by_old.get(name)) and entry.is_applied:
            with suppress(UntranslatableError):
                found.append((str(entry.new), forward(entry, given)))
        return found

    def aliases(self, offered: Offered) -> list[tuple[ToolSpec, str]]:
        """The old tools that can still be called, each with its new name, for clients that look tools up."""
        aliases = []
        for entry in self.map.tools if self.lists_old else ():
            old = self.map.old_specs.get(entry.old)
            if old and entry.is_applied and entry.old not in offered and not self._stale(entry, offered):
                description = f"Deprecated: use {entry.new}. {old.description}".strip()
                aliases.append((old.model_copy(update={"description": description}), str(entry.new)))
        return aliases

    def warn_of_misfits(self, offered: Offered) -> None:
        for entry in self.map.tools:
            if entry.is_applied and (fault := self._stale(entry, offered)):
                self._warn(
                    f"The API map's entry for the tool {entry.old} does not fit this server: {fault}. Run `unteach "
                    "adapt` to update the map."
                )

    def count(self, old: str, caller: str) -> None:
        caller = "".join(filter(str.isprintable, caller))[:80] or "A client"
        key = old, caller if (old, caller) in self._uses or len(self._uses) < _MOST_CALLERS else "others"
        self._uses[key] += 1
        self._warn(f"{key[1]} still calls {old} by the old API. The guard translated the call to the new API.")

    def uses(self) -> dict[str, dict[str, int]]:
        """For each old tool, the calls of each caller."""
        found: dict[str, dict[str, int]] = {}
        for (old, caller), count in sorted(self._uses.copy().items()):
            found.setdefault(old, {})[caller] = count
        return found

    def _by_default(self, entry: api_map.ToolMapping) -> Arguments:
        """The selector values of a call that gives none. Where no default is known, this entry's are assumed."""
        spec = self.map.new_specs.get(str(entry.new))
        fields = spec.parameters.get("properties") if spec else None
        listed = fields.items() if isinstance(fields, dict) else ()
        schemas = {name: each for name, each in listed if isinstance(each, dict)}
        return {name: schemas.get(name, {}).get("default") or value for name, value in entry.select.items()}

    def _stands_in(self, entry: api_map.ToolMapping, offered: Offered) -> bool:
        """Whether the entry applies. If the server still has the old tool, only an accepted entry does."""
        if not entry.is_applied or entry.old not in offered:
            return entry.is_applied
        return (entry.accepted or entry.old == entry.new) and not self._stale(entry, offered)

    def _by_entry(self, entry: api_map.ToolMapping, call: ToolCall, offered: Offered) -> ToolCall:
        if fault := self._stale(entry, offered):
            raise UntranslatableError(f"the API map no longer fits the server: {fault}")
        if entry.old == entry.new and not is_old_form(entry, call.arguments):
            if reused := sorted(call.arguments.keys() & entry.arguments.keys()):
                raise UntranslatableError(f"the argument {reused[0]} means something different in each version")
            arguments = completed(entry, call.arguments)
        elif (old := self.map.old_specs.get(entry.old)) and entry.old != entry.new:
            arguments = forward(entry, _known(call.arguments, old, entry))
        else:
            arguments = forward(entry, call.arguments)
        new = ToolCall(name=str(entry.new), arguments=arguments, id=call.id)
        return call if new == call else new

    def _stale(self, entry: api_map.ToolMapping, offered: Offered) -> str | None:
        if (schema := offered.get(str(entry.new))) is None:
            return f"it has no tool {entry.new}"
        if _is_open(schema):
            return None
        known = schema["properties"]
        if unknown := next((name for name in _targets(entry) if name not in known), None):
            return f"{entry.new} has no argument {unknown}"
        for name, value in entry.select.items():
            if isinstance(known[name], dict) and value not in known[name].get("enum", [value]):
                return f"{entry.new} does not take {value} as its {name}"
        if (made := self.map.new_specs.get(str(entry.new))) and (changed := _retyped(made.parameters, schema)):
            return f"the argument {changed} of {entry.new} has changed again"
        return None


def misfit(arguments: Arguments, schema: dict[str, Any]) -> str | None:
    """Why the arguments do not fit, or None. Only names are checked, since servers silently drop an unknown one."""
    if not _is_open(schema) and (unknown := [name for name in arguments if name not in schema["properties"]]):
        name, known = unknown[0][:80], list(schema["properties"])
        hint = suggestion(name, known) or f" It takes: {', '.join(known) or 'none'}."
        return f"it has no argument {name}.{hint}"
    required = schema.get("required")
    missing = [name for name in required if name not in arguments] if isinstance(required, list) else []
    return f"the argument {missing[0]} is missing" if missing else None


def not_made(name: str, error: UntranslatableError) -> str:
    text = f"The call of {name} was not made: {error}"
    return text if text.endswith((".", "?")) else f"{text}."


def _known(arguments: Arguments, old: ToolSpec, entry: api_map.ToolMapping) -> Arguments:
    """The arguments, unless one is unknown to the old tool: the new tool might give that name a meaning."""
    mapped = {*entry.arguments, *entry.drop, *entry.split, *(n for p in entry.pack.values() for n in sources_of(p))}
    others = {name: value for name, value in arguments.items() if name not in mapped}
    if fault := misfit(others, old.parameters | {"required": []}):
        raise UntranslatableError(fault)
    return arguments


def _without_nulls(arguments: Arguments) -> Arguments:
    return {name: value for name, value in arguments.items() if value is not None}


def _is_open(schema: dict[str, Any]) -> bool:
    is_extended = any(schema.get(key) not in (None, False) for key in _OPEN_ENDED)
    return is_extended or not isinstance(schema.get("properties"), dict)


def _targets(entry: api_map.ToolMapping) -> Iterator[str]:
    yield from (*entry.arguments.values(), *entry.select, *entry.fill, *entry.pack)
    for split in entry.split.values():
        yield from split.targets


def _retyped(made: dict[str, Any], now: dict[str, Any]) -> str | None:
    for name, field in made.get("properties", {}).items():
        other = now["properties"].get(name)
        if isinstance(field, dict) and isinstance(other, dict):  # noqa: SIM102
            if any(key in field and key in other and field[key] != other[key] for key in ("type", "default")):
                return str(name)
    return None
