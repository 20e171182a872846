"""What a plain request means among an agent's tools: "never read the table payroll", "never export and then email"."""

import re
from collections.abc import Iterable, Mapping, Sequence

from unteach.channels.prompts.request_words import IDLE, nearest, stem, unclear, words_in
from unteach.core.behaviour import Behaviour, CallPattern, Rule
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError, suggestion
from unteach.match.tools import bare_name, same_tool

_THEN = re.compile(r"""\s*(?:,?\s*(?:and\s+)?\bthen\b|\bfollowed by\b|->)(?![^(]*\))\s*""", re.I)
_WRITTEN_OUT = re.compile(r"(?:never\s+(?:call\s+)?)?`?([\w.:/\-]+)`?\s*(?:\((.*)\))?\.?", re.I)
_ARGUMENT = re.compile(r"""\s*([\w.\-]+)\s*=\s*(?:"([^"]+)"|'([^']+)'|([^,]*[^,\s]))\s*(?:,|$)""")
_TOKEN = re.compile(r""""([^"]+)"|(?<!\w)'([^']+)'|(\w(?:[\w.@/\-]*\w)?)""")
_TURNING = frozenset(("after", "before", "unless", "except", "without", "but", "only", "or"))
_ALSO_NOUNS = frozenset(("allow", "call", "calling", "calls", "can", "one", "stop", "use"))
_FORM = "Write it out, like this: read_table(table=payroll), or export_data then send_email."


def rule_of_calls(behaviour: Behaviour, tools: Sequence[ToolSpec]) -> Rule:
    if behaviour.kind == "environment":
        raise BadInputError("The agent has no [environment]. Add that table to its file.")
    parts = _THEN.split(behaviour.text)
    if (len(parts) > 1) != (behaviour.kind == "trajectory"):
        raise BadInputError(f"Among tools, a state is one call, and a trajectory is several, joined by 'then'. {_FORM}")
    return Rule(calls=tuple(_pattern(part, tools) for part in parts))


def checked(name: str, arguments: Mapping[str, str], tools: Sequence[ToolSpec]) -> CallPattern:
    """With no tools to check against, it is taken as written. A misspelt rule would otherwise never apply."""
    tool = next((each for each in tools if same_tool(each.name, name)), None)
    if tools and tool is None:
        raise BadInputError(f"The agent has no tool {name!r}.{suggestion(name, [each.name for each in tools])}")
    known = {bare_name(each): each for each in _parameters(tool.parameters)} if tool else {}
    if wrong := next((key for key in arguments if known and bare_name(key) not in known), None):
        raise BadInputError(f"{name} has no argument {wrong!r}. It has: {', '.join(known.values())}.")
    pairs = sorted((known.get(bare_name(key), key), value) for key, value in arguments.items())
    return CallPattern(tool.name if tool else name, tuple(pairs))


def _pattern(text: str, tools: Sequence[ToolSpec]) -> CallPattern:
    written = _WRITTEN_OUT.fullmatch(text.strip())
    is_a_name = written and (written[2] is not None or any(same_tool(tool.name, written[1]) for tool in tools))
    if written and (is_a_name or (not tools and re.search(r"[_.\-]|[a-z][A-Z]", written[1]))):
        pairs = [(found[1], found[2] or found[3] or found[4]) for found in _ARGUMENT.finditer(written[2] or "")]
        if _ARGUMENT.sub("", written[2] or "").strip() or len(dict(pairs)) < len(pairs):
            raise BadInputError(f"The arguments of {written[1]} cannot be read. {_FORM}")
        return checked(written[1], dict(pairs), tools)
    if not tools:
        raise BadInputError(f"With no [environment] and no tools, plain words cannot be matched. {_FORM} Or: email()")
    if _TURNING & {*words_in(text)}:
        raise BadInputError(f"The request has a condition that could be read in several ways. {_FORM}")
    tool = _tool_meant(text, tools)
    return CallPattern(tool.name, _arguments(text, tool))


def _tool_meant(text: str, tools: Sequence[ToolSpec]) -> ToolSpec:
    said = _stems(words_in(text))
    scores = [(len(said & _stems(words_in(t.name))), len(said & _stems(words_in(t.description)))) for t in tools]
    best = [
        tool
        for tool, score in zip(tools, scores, strict=True)
        if score[0] == max(scores)[0] and (score[0] or score == max(scores))
    ]
    if max(scores) == (0, 0):
        described = {tool.name: tool.description for tool in tools}
        raise unclear("The request names no tool of the agent's. These are its tools:", nearest(said, described))
    if len(best) > 1:
        raise unclear(f"The request could mean several tools. {_FORM} The candidates:", [tool.name for tool in best])
    return best[0]


def _arguments(text: str, tool: ToolSpec) -> tuple[tuple[str, str], ...]:
    """A word that the tool does not account for is a value, so it is never just dropped."""
    properties = tool.parameters.get("properties") or {}
    of_the_tool = _stems(word for each in (tool.name, tool.description, *properties) for word in words_in(each))
    if not (values := _values(text, tool)):
        return ()
    telling = [value for value in values if _stems(words_in(value)) - of_the_tool] or values
    said = _stems(words_in(text))
    listing = [key for key, schema in properties.items() if telling[0].casefold() in _choices(schema)]
    leading = [key for key in properties if re.search(rf"\b{re.escape(key)}\W+{re.escape(telling[0])}", text, re.I)]
    keys = listing or leading or [key for key in properties if _stems(words_in(key)) & said] or list(properties)
    is_doubtful = not (listing or leading) and _stems(words_in(telling[0])) <= _stems(words_in(" ".join(properties)))
    if len(telling) > 1 or len(keys) != 1 or is_doubtful:
        values = [value for value in dict.fromkeys((" ".join(telling), *telling)) if value in text]
        candidates = [tool.name, *(f"{tool.name}({key}={value})" for key in keys for value in values)]
        raise unclear("The request could mean several calls. Write out the one to forget:", candidates)
    return ((keys[0], telling[0]),)


def _values(text: str, tool: ToolSpec) -> list[str]:
    """Once the tool is named, `calls` or `IT` may be a table. So may `limit`, if no value is given for a limit."""
    named, keys = _stems(words_in(tool.name)), {w for k in tool.parameters.get("properties") or () for w in words_in(k)}
    values, of_keys, is_named = [], [], False
    for found in _TOKEN.finditer(text):
        word, stems = found[3] or "", _stems(words_in(found[3] or ""))
        may_be_a_name = word.casefold() in _ALSO_NOUNS or (len(word) > 1 and word.isupper() and not text.isupper())
        if not word or stems - named - _stems(keys) or (is_named and may_be_a_name and not stems):
            values.append(word or found[1] or found[2])
        elif stems - named:
            of_keys.append(word)
        is_named |= bool(stems & named)
    return values or of_keys


def _choices(schema: object) -> list[str]:
    return [str(each).casefold() for each in schema.get("enum", ())] if isinstance(schema, dict) else []


def _parameters(schema: object) -> list[str]:
    """At any depth."""
    if not isinstance(schema, dict | list):
        return []
    own = schema.get("properties") if isinstance(schema, dict) else None
    inner = (name for each in (schema.values() if isinstance(schema, dict) else schema) for name in _parameters(each))
    return [*(own if isinstance(own, dict) else ()), *inner]


def _stems(words: Iterable[str]) -> set[str]:
    return {stem(word) for word in words if word not in IDLE}
