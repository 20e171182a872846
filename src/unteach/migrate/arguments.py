"""Maps the arguments of one tool to those of another, with every caveat that a person should review."""

import re
from dataclasses import dataclass, field
from typing import Any

from rapidfuzz import fuzz

from unteach.core.api_map import ArgumentPacking, ArgumentSplit
from unteach.data.schemas import UNRESOLVED
from unteach.match.tools import bare_name
from unteach.migrate.shapes import Schema, about, closes, fields, narrowing, required
from unteach.migrate.words import gist, opposed, other_identifier, other_unit, overlap, wording, words

_ALIKE, _UNRELATED = 0.45, 0.3
_FEWEST_WORDS, _DISTINCTIVE_WORDS = 2, 4
# Any other name of an object, such as `billing` or `exclude`, gives its fields a meaning.
_WRAPPERS = {
    *words("args arguments body config data details fields input options parameters params payload request settings")
}
_MOST_COMPARED = 200
_OLD_NAME, _A_VALUE = "its old name under `arguments` if unit and meaning are the same", "a value under `fill`"
_PREFIX = re.compile(r"""(?:(?:start|begin)s? with|prefixed (?:with|by))\s+(["'`])(.+?)\1""", re.I)
_LITERAL_START = re.compile(r"\^((?:[\w :/=,#@-]|\\\W)+)(?![?*{])")
_TEMPLATE = re.compile(r"""(["'`])([^"'`]*[<{][^"'`]*)\1""")


@dataclass
class ArgumentChanges:
    """How a tool's arguments changed. The fields are those of an API map's entry."""

    arguments: dict[str, str] = field(default_factory=dict)
    fill: dict[str, Any] = field(default_factory=dict)
    prefix: dict[str, str] = field(default_factory=dict)
    split: dict[str, ArgumentSplit] = field(default_factory=dict)
    pack: dict[str, ArgumentPacking] = field(default_factory=dict)
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


class ArgumentMatcher:
    """Pairs the arguments of two schemas, surest evidence first, and collects `found` and `caveats`."""

    def __init__(self, old: Schema, new: Schema, *, is_same_tool: bool, selector: str = "") -> None:
        self.found, self._is_same_tool, self._is_merged = ArgumentChanges(), is_same_tool, bool(selector)
        self.caveats: list[str] = []
        self._before, self._after = fields(old), {k: v for k, v in fields(new).items() if k != selector}
        self._was_required, self._is_required = required(old), [each for each in required(new) if each != selector]
        self._old, self._new = dict(self._before), dict(self._after)  # those not yet accounted for
        if UNRESOLVED in str((old, new)) and not (is_same_tool and old == new):
            self.caveats.append("a reference was not followed")
        whole = [{key: each[key] for key in ("anyOf", "oneOf", "allOf") if key in each} for each in (old, new)]
        if whole[0] != whole[1]:
            self.caveats.append("its alternative sets of arguments changed")
        if closes(old, new):
            self.caveats.append("it no longer takes further arguments")
        for step in (self._same_names, self._objects, self._same_descriptions, self._texts, self._alike, self._rest):
            step()

    @property
    def coverage(self) -> float:
        """The share of what must have a counterpart that has one."""
        lacking = [name for name in self._new if name in self._is_required and name not in self.found.fill]
        total = len(self._before) + len(lacking)
        return (len(self._before) - len(self._old)) / total if total else 1.0

    def _pair(self, old: str, new: str, caveat: str = "") -> None:
        before, after = self._old.pop(old), self._new.pop(new)
        if old != new:
            self.found.arguments[old] = new
        if (prefix := _prefix_of(after)) and prefix != _prefix_of(before):
            self.found.prefix[old] = prefix
            caveat = caveat or f"seems to need the prefix {prefix!r}"
        if new in self._is_required and old not in self._was_required:
            if before.get("default") is None:
                caveat = caveat or "is now required"
            else:
                self.found.fill[new] = before["default"]
        if caveat := caveat or self._other_meaning(old, new, before, after) or narrowing(before, after) or "":
            self.caveats.append(f"{old} {caveat}")

    def _other_meaning(self, old: str, new: str, before: Schema, after: Schema) -> str:
        is_renamed = bare_name(old) != bare_name(new)
        if other_unit(f"{old} {about(before)}", f"{new} {about(after)}", is_strict=is_renamed):
            return "may have another unit"
        if is_renamed and opposed(old, new):
            return f"and {new} may mean different things"
        if other_identifier(about(before), about(after)):
            return "may now be another kind of value"
        said, says = gist(about(before)), gist(about(after))
        if said != says and any(said == gist(about(each)) for each in self._after.values()) and said:
            return "has the description that another argument has now"
        if said and says and overlap(said, says) < _UNRELATED and not self._is_same_tool:
            return "is described differently"
        return ""

    def _same_names(self) -> None:
        for name in [name for name in self._old if name in self._new]:
            self._pair(name, name)
        for old, new in _unique_pairs(self._old, self._new, lambda name, _: bare_name(name)):
            self._pair(old, new)

    def _same_descriptions(self) -> None:
        def meaning(_: str, schema: Schema) -> object:
            return said if len(said := gist(_PREFIX.sub("", about(schema)))) >= _FEWEST_WORDS else None

        pairs = _unique_pairs(self._before, self._after, meaning)
        # With a `column2` beside it that nothing accounts for, `column1` is a part of the old value and not all of it.
        spare = {_stem(name) for name in self._new.keys() - {new for _, new in pairs}} - {""}
        for old, new in pairs:
            if old in self._old and new in self._new and _stem(new) not in spare:
                self._pair(old, new, "" if self._is_proven(old, new) else f"may have become {new}")

    def _is_proven(self, old: str, new: str) -> bool:
        """A description as short as "Optional flag" fits many arguments, so then the names must agree in part."""
        said, says = (wording(_PREFIX.sub("", about(each))) for each in (self._old[old], self._new[new]))
        return said == says and (len(words(said)) >= _DISTINCTIVE_WORDS or overlap(words(old), words(new)) > 0)

    def _objects(self) -> None:
        """An object whose fields became arguments, and the reverse."""
        for name, schema in list(self._old.items()):
            if found := self._spread(fields(schema), self._new, is_forward=True):
                del self._old[name]
                self.found.split[name] = ArgumentSplit(fields=found)
                given = required(schema) if name in self._was_required else []
                needed = [inner for inner, outer in found.items() if outer in self._is_required and inner not in given]
                self._check_the_object(name, self._before, needed)
        for name, schema in list(self._new.items()):
            if found := self._spread(fields(schema), self._old, is_forward=False):
                del self._new[name]
                self.found.pack[name] = ArgumentPacking(fields={outer: inner for inner, outer in found.items()})
                needed = [outer for inner, outer in found.items() if inner in required(schema)]
                needed += [name] if name in self._is_required and not {*found.values()} & {*self._was_required} else []
                self._check_the_object(name, self._after, [each for each in needed if each not in self._was_required])

    def _check_the_object(self, name: str, beside: dict[str, Schema], now_required: list[str]) -> None:
        self.caveats += [f"{each} is now required" for each in now_required]
        has_rival = any(other != name and fields(each).keys() & fields(beside[name]) for other, each in beside.items())
        if has_rival or not _WRAPPERS.issuperset(words(name)):
            self.caveats.append(f"the fields of {name} may mean something else outside it")

    def _spread(self, inner: dict[str, Schema], outer: dict[str, Schema], *, is_forward: bool) -> dict[str, str]:
        found = dict(_unique_pairs(inner, outer, lambda name, _: bare_name(name)))
        if len(found) < len(inner):
            return {}
        for name, other in found.items():
            inside, outside = inner[name] | {"x-in": None}, outer.pop(other) | {"x-in": None}
            pair = (inside, outside) if is_forward else (outside, inside)
            if fault := self._other_meaning(name, name, *pair) or narrowing(*pair):
                self.caveats.append(f"{name} {fault}")
        return found

    def _texts(self) -> None:
        """Text that is cut up or joined. A schema cannot prove how, so a person must always review it."""
        numbered: dict[str, list[str]] = {}
        for name in sorted(self._new, key=lambda name: (len(name), name)):
            if stem := _stem(name):
                numbered.setdefault(stem, []).append(name)
        for stem, names in numbered.items():
            texts = [name for name, schema in self._old.items() if schema.get("type") == "string"]
            if len(names) > 1 and texts:
                old = max(texts, key=lambda name: self._likeness(name, self._old[name], stem, self._new[names[0]]))
                self.found.split[old] = ArgumentSplit(
                    into=tuple(names), separator=_separator(about(self._old.pop(old)))
                )
                self._new = {name: schema for name, schema in self._new.items() if name not in names}
                self.caveats.append(f"{old} seems to be split into {', '.join(names)}")
        for name, schema in list(self._new.items()):
            for _, shown in _TEMPLATE.findall(about(schema)):
                template = re.sub(r"<([^<>\s]+)>", r"{\1}", shown)
                places = re.findall(r"\{([^{}\s]+)\}", template)
                if len(places) > 1 and len({*places} & self._old.keys()) == len(places) and name in self._new:
                    self.found.pack[name] = ArgumentPacking(template=template)
                    self._old = {old: each for old, each in self._old.items() if old not in places}
                    del self._new[name]
                    self.caveats.append(f"{', '.join(places)} seem to be packed into {name}")

    def _alike(self) -> None:
        olds, news = list(self._old.items())[:_MOST_COMPARED], list(self._new.items())[:_MOST_COMPARED]
        scored = [(self._likeness(*old, *new), old[0], new[0]) for old in olds for new in news]
        for score, old, new in sorted(scored, reverse=True):
            if old in self._old and new in self._new and (score >= _ALIKE or self._is_the_only_choice(old, new)):
                self._pair(old, new, f"may have become {new}")

    def _is_the_only_choice(self, old: str, new: str) -> bool:
        rivals = [name for name in self._new if (name in self._is_required) == (old in self._was_required)]
        return len(self._old) == 1 and rivals == [new] and not narrowing(self._old[old], self._new[new])

    def _likeness(self, old: str, before: Schema, new: str, after: Schema) -> float:
        names = max(overlap(words(old), words(new)), fuzz.ratio(bare_name(old), bare_name(new)) / 100 - 0.2)
        likeness = max(names, overlap(gist(about(before)), gist(about(after))))
        return likeness - 0.25 if narrowing(before, after) else likeness

    def _rest(self) -> None:
        self.found.removed = tuple(self._old)
        self.found.added = tuple(name for name in self._new if name in self._is_required or not self._is_merged)
        self.caveats += [f"{name} was required, and is gone" for name in self._old if name in self._was_required]
        if self._old and self._new and not self._is_merged:
            self.caveats.append(f"{', '.join(self._old)} went and {', '.join(self._new)} came")
        for name, schema in self._new.items():
            if name in self._is_required:
                choices = schema.get("enum") if isinstance(schema.get("enum"), list) else ()
                value = schema.get("const", choices[0] if choices and len(choices) == 1 else schema.get("default"))
                if value is None:
                    remedy = f"{_OLD_NAME}, or {_A_VALUE}" if self._old else _A_VALUE
                    self.caveats.append(f"{name} is new and required, and needs {remedy}")
                else:
                    self.found.fill[name] = value
                    self.caveats.append(f"{name} is new and required, and no caller chose its value")


def _unique_pairs(olds: dict[str, Schema], news: dict[str, Schema], key: Any) -> list[tuple[str, str]]:
    """Pairs of an old and a new name that share a key which no other name on either side has."""
    sides: list[dict[object, list[str]]] = [{}, {}]
    for side, schemas in zip(sides, (olds, news), strict=True):
        for name, schema in schemas.items():
            side.setdefault(key(name, schema), []).append(name)
    before, after = sides
    return [(names[0], after[k][0]) for k, names in before.items() if k and len(names) == len(after.get(k, ())) == 1]


def _stem(name: str) -> str:
    """Empty for a name that ends in no number."""
    return stem if (stem := name.rstrip("0123456789")) != name else ""


def _prefix_of(schema: Schema) -> str:
    if said := _PREFIX.search(about(schema)):
        return said[2]
    start = _LITERAL_START.match(pattern := str(schema.get("pattern", "")))
    return re.sub(r"\\(\W)", r"\1", start[1]) if start and "|" not in pattern and pattern[start.end() :] != "$" else ""


def _separator(description: str) -> str:
    marks = {"semicolon": "; ", "space": " ", "pipe": "|", "line": "\n"}
    said = re.search(rf"({'|'.join(marks)})s?\W(?:separated|delimited)|by (?:an? )?({'|'.join(marks)})", description)
    return marks[said[1] or said[2]] if said else ", "
