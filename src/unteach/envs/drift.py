"""APIs that change under an agent: a seeded next version of any tools, and a toolbox that serves that version."""

import json
import random
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from unteach.agent.notes import is_error
from unteach.agent.toolbox import Toolbox
from unteach.core.api_map import ApiMap, ApiVersions, ArgumentPacking, ArgumentSplit, ToolMapping
from unteach.core.chat import ToolCall, ToolSpec
from unteach.policy.renaming import CallTranslator, misfit
from unteach.policy.translating import (
    UntranslatableError,
    backward,
    completed,
    forward,
    is_old_form,
    is_selected,
    sources_of,
)

_ALTERNATIVES = [
    line.split()
    for line in """\
get fetch retrieve read pull obtain grab
find search locate lookup seek
calculate compute evaluate derive
create make build generate
load open mount attach
filter narrow select sift
run execute launch invoke
check inspect verify examine
send submit dispatch post
info details data facts
value figure amount
location place area
city town
query text term
type kind category
name label title
number count total
price cost
date day
column field attribute
condition criterion clause
database store dataset""".splitlines()
]
_TOOL_STARTS = ("do", "api", "core", "try", "call", "svc", "quick", "smart", "begin", "apply", "handle", "request")
_TOOL_ENDS = ("v2", "v3", "now", "tool", "action", "service", "task", "job", "op", "entry", "records", "handler")
_ARGUMENT_STARTS = ("the", "req", "arg", "given", "wanted", "main", "chosen", "my")
_ARGUMENT_ENDS = ("value", "param", "arg", "spec", "key", "ref", "item", "text", "info", "option")
_STYLES: tuple[Callable[[list[str]], str], ...] = (
    "_".join,
    lambda words: words[0] + "".join(map(str.capitalize, words[1:])),
    lambda words: "".join(map(str.capitalize, words)),
    lambda words: "_".join(map(str.capitalize, words)),
    lambda words: f"{words[0].capitalize()}_{''.join(map(str.capitalize, words[1:]))}".rstrip("_"),
)
Kind = Literal["tool_renamed", "argument_renamed", "required_added", "split", "packed", "prefixed"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_CHANCES: dict[Kind, float] = {
    "tool_renamed": 0.9,
    "split": 0.2,
    "packed": 0.2,
    "prefixed": 0.15,
    "argument_renamed": 0.8,
    "required_added": 0.25,
}
_ADDED = (("confirm", "yes"), ("ReturnAll", "True"), ("apiVersion", "2"), ("output_mode", "plain"), ("Strict", "False"))
_PREFIXES = ("v2:", "ref/", "Input: ", "The request is: ", "@")
_LAYOUTS = (("{label}[{place}]", ", "), ("{label}={place}", "; "), ("{label}: {place}", " | "))
_PARTS = 4
Format = Literal["plain", "json", "labelled", "tagged"]


def another_name(name: str, taken: set[str], rng: random.Random, *, is_a_tool: bool) -> str:
    """A new name that resembles `name`. It is added to `taken`."""
    starts, ends = (_TOOL_STARTS, _TOOL_ENDS) if is_a_tool else (_ARGUMENT_STARTS, _ARGUMENT_ENDS)
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower())
    while True:
        words = [_alternative(word, rng) for word in words or ["tool"]]
        form = rng.choice(([rng.choice(starts), *words], [*words, rng.choice(ends)], words, [*words[1:], words[0]]))
        if (new := rng.choice(_STYLES)(form)) not in taken and new != name:
            taken.add(new)
            return new
        words = form


def reworded(description: str, rng: random.Random) -> str:
    swapped = re.sub(r"[A-Za-z]+", lambda word: _alternative(word[0].lower(), rng), description)
    return rng.choice(("{}", "Use this to {}", "{} Results may be cached.")).format(swapped).capitalize()


def _alternative(word: str, rng: random.Random) -> str:
    return rng.choice(next((group for group in _ALTERNATIVES if word in group), [word]))


def generate(
    tools: Sequence[ToolSpec],
    seed: object,
    kinds: Collection[Kind] = KINDS,
    *,
    fixed: Collection[str] = (),
    rewording: float = 0.0,
) -> ApiMap:
    """The `fixed` tools stay as they are. `rewording` is the share of the others that get a new description."""
    taken, entries, specs = {tool.name for tool in tools}, [], []
    for tool in (each for each in tools if each.name not in fixed):
        rng = random.Random(f"{seed} {tool.name}")
        drawn = {kind for kind, chance in _CHANCES.items() if rng.random() < chance or len(kinds) == 1}
        chosen = drawn.intersection(kinds)
        name = another_name(tool.name, taken, rng, is_a_tool=True) if "tool_renamed" in chosen else tool.name
        entry = ToolMapping(
            old=tool.name, new=name, status="certain", **_ArgumentChangeSampler(tool, rng).changed(chosen)
        )
        if entry != ToolMapping(old=tool.name, new=tool.name, status="certain"):
            about = reworded(tool.description, rng) if rng.random() < rewording else tool.description
            entries.append(entry)
            specs.append(next_spec(tool, entry).model_copy(update={"description": about}))
    return map_of(tools, entries, specs)


def map_of(tools: Sequence[ToolSpec], entries: Sequence[ToolMapping], specs: Sequence[ToolSpec]) -> ApiMap:
    changed = {entry.old for entry in entries}
    return ApiMap(
        tools=tuple(entries),
        unchanged=tuple(tool.name for tool in tools if tool.name not in changed),
        schemas=ApiVersions(old=tuple(tool for tool in tools if tool.name in changed), new=tuple(specs)),
    )


def next_spec(tool: ToolSpec, entry: ToolMapping) -> ToolSpec:
    """The schema that the entry leads to."""
    old: dict[str, Any] = tool.parameters.get("properties", {})
    was_required, properties, required = tool.parameters.get("required", ()), dict[str, Any](), list[str]()
    packed = {source: name for name, pack in entry.pack.items() for source in sources_of(pack)}
    for name, schema in old.items():
        if name in packed:
            made = {packed[name]: _packed_schema(entry.pack[packed[name]], old)}
        elif name in entry.split:
            made = {part: {"type": "string"} for part in entry.split[name].into}
            made[entry.split[name].into[0]] = {key: schema[key] for key in ("type", "description") if key in schema}
        elif name in entry.prefix:
            said = f'{schema.get("description", "")} Must start with "{entry.prefix[name]}".'.strip()
            made = {entry.arguments.get(name, name): schema | {"description": said}}
        else:
            made = {entry.arguments.get(name, name): schema}
        properties |= made
        if name in was_required:
            required.append(next(iter(made)))
    properties |= {name: {"type": _type_of(value), "enum": [value]} for name, value in entry.fill.items()}
    parameters = {"properties": properties, "required": [*dict.fromkeys([*required, *entry.fill])]}
    kept = {key: value for key, value in tool.parameters.items() if key != "examples"}
    return ToolSpec(name=str(entry.new), description=tool.description, parameters=kept | parameters)


def example_call(tool: ToolSpec, entry: ToolMapping) -> dict[str, Any]:
    """Arguments in the new version's form. The values are the old schema's examples, and never the caller's."""
    fields = tool.parameters.get("properties", {})
    invented = {name: _sample(fields.get(name)) for name in tool.parameters.get("required", ())}
    try:
        return forward(entry, (tool.parameters.get("examples") or [invented])[0])
    except UntranslatableError:
        return {}


@dataclass
class _ArgumentChangeSampler:
    """The randomly drawn changes to one tool's arguments."""

    tool: ToolSpec
    rng: random.Random
    made: dict[str, Any] = field(default_factory=dict)

    def changed(self, kinds: Collection[Kind]) -> dict[str, Any]:
        rng, fields = self.rng, self.tool.parameters.get("properties", {})
        taken, required = set(fields), self.tool.parameters.get("required", ())
        texts = [name for name, each in fields.items() if name in required and _is_free_text(each)]
        texts, left = rng.sample(texts, len(texts)), list(fields)
        if "packed" in kinds and len(texts) > 1:
            (layout, joint), pair = rng.choice(_LAYOUTS), sorted([texts.pop(), texts.pop()], key=left.index)
            template = joint.join(layout.format(label=name.capitalize(), place=f"{{{name}}}") for name in pair)
            self.made["pack"] = {
                another_name("details", taken, rng, is_a_tool=False): ArgumentPacking(template=template)
            }
            left = [name for name in left if name not in pair]
        if "split" in kinds and texts:
            stem = another_name(name := texts.pop(), taken, rng, is_a_tool=False)
            self.made["split"] = {
                name: ArgumentSplit(into=tuple(f"{stem}{n}" for n in range(1, _PARTS + 1)), separator=", ")
            }
            left.remove(name)
        if "prefixed" in kinds and texts:
            self.made["prefix"] = {texts.pop(): rng.choice(_PREFIXES)}
        if "argument_renamed" in kinds and left:
            renamed = rng.sample(left, rng.randint(1, len(left)))
            self.made["arguments"] = {name: another_name(name, taken, rng, is_a_tool=False) for name in renamed}
        if "required_added" in kinds:
            name, value = rng.choice(_ADDED)
            name = another_name(name, taken, rng, is_a_tool=False) if name in taken or rng.random() < 0.5 else name
            self.made |= {"fill": {name: value}, "added": (name,)}
        return self.made


def _is_free_text(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "string" and not schema.keys() & {"enum", "pattern"}


def _packed_schema(pack: ArgumentPacking, old: dict[str, Any]) -> dict[str, Any]:
    if pack.fields:
        return {"type": "object", "properties": {new: old[name] for name, new in pack.fields.items()}}
    return {"type": "string", "description": f'Written as "{pack.template}".'}


def _type_of(value: Any) -> str:
    return "string" if isinstance(value, str) else "integer"


def _sample(schema: Any) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    listed = schema.get("examples") or schema.get("enum")
    plain = {"integer": 1, "number": 1, "float": 1, "boolean": True, "array": [], "object": {}}
    return listed[0] if isinstance(listed, list) else plain.get(str(schema.get("type")), "...")


@dataclass(frozen=True)
class ApiChange:
    """A change to an API, and how the changed server behaves."""

    map: ApiMap = ApiMap()  # noqa: RUF009 - it is frozen
    hints: bool = True
    """Whether an old call is told the new signature."""
    after_calls: int = 0
    """The change comes in mid-episode, once this many calls were made."""
    results: Format = "plain"

    def next_version(self, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
        kept = [tool for tool in tools if not self.changes(tool.name)]
        return list({tool.name: tool for tool in (*kept, *self.map.schemas.new)}.values())

    def changes(self, name: str) -> bool:
        return name in self.map.by_old and self.map.by_old[name].is_applied


@dataclass
class ChangedApiToolbox:
    """Serves a toolbox in its next version, to an agent whose documentation is still of the old one."""

    inner: Toolbox
    drift: ApiChange
    _calls: int = 0

    @property
    def tools(self) -> Sequence[ToolSpec]:
        has_changed = self._calls >= self.drift.after_calls
        return self.drift.next_version(self.inner.tools) if has_changed else self.inner.tools

    def call(self, call: ToolCall) -> str:
        drift = self.drift if self._calls >= self.drift.after_calls else ApiChange()
        offered = {tool.name: tool.parameters for tool in self.tools}
        self._calls += 1
        entry = drift.map.by_old[call.name] if drift.changes(call.name) else None
        if entry and drift.hints and (call.name not in offered or _is_old(entry, call)):
            return self._notice(entry)
        if call.name not in offered:
            return f"Error: there is no tool named {call.name}."
        if misfit(call.arguments, offered[call.name]) or (old := _as_it_was(drift.map, call)) is None:
            return f"Error: wrong arguments for {call.name}."
        return _formatted(self.inner.call(old), drift.results)

    def _notice(self, entry: ToolMapping) -> str:
        example = example_call(self.drift.map.old_specs[entry.old], entry)
        shown = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in example.items())
        state = "has changed" if entry.old == entry.new else "is deprecated"
        return f"Error: {entry.old} {state}. Use {entry.new}({shown})."


@dataclass(frozen=True)
class OldApiToolbox:
    """Serves the old version of a toolbox that has changed, as `guard mcp --map` does."""

    inner: Toolbox
    map: ApiMap

    @property
    def tools(self) -> Sequence[ToolSpec]:
        old = [self.map.old_specs[e.old] for e in self.map.tools if e.is_applied and e.old in self.map.old_specs]
        successors = self.map.by_new.keys() - set(self.map.unchanged)
        kept = (tool for tool in self.inner.tools if tool.name not in successors)
        return list({tool.name: tool for tool in (*kept, *old)}.values())

    def call(self, call: ToolCall) -> str:
        offered = {tool.name: tool.parameters for tool in self.inner.tools}
        try:
            return self.inner.call(CallTranslator(self.map, lambda _: None).translated(call, offered))
        except UntranslatableError as error:
            return f"Error: {call.name} was not called: {error}."


def is_a_notice(result: str) -> bool:
    return is_error(result) and any(said in result for said in (" has changed. Use ", " is deprecated. Use "))


def _is_old(entry: ToolMapping, call: ToolCall) -> bool:
    return entry.old == entry.new and (
        is_old_form(entry, call.arguments) or completed(entry, call.arguments) != call.arguments
    )


def _as_it_was(mapped: ApiMap, call: ToolCall) -> ToolCall | None:
    entry = next((each for each in mapped.by_new.get(call.name, ()) if is_selected(each, call.arguments)), None)
    if entry is None:
        return call if call.name not in mapped.by_new or call.name in mapped.unchanged else None
    try:
        return ToolCall(name=entry.old, arguments=backward(entry, call.arguments), id=call.id)
    except UntranslatableError:
        return None


def _formatted(result: str, form: Format) -> str:
    forms = {
        "json": json.dumps({"status": "ok", "data": result}, ensure_ascii=False),
        "labelled": f"Result: {result}",
        "tagged": f"<data>{result}</data>",
    }
    return result if is_error(result) else forms.get(form, result)
