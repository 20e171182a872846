"""One proposal for each tool that changed. It is `certain` only if the schemas leave no other reading."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from unteach.core.api_map import ApiMap, ApiVersions, ToolMapping
from unteach.core.chat import ToolSpec
from unteach.data.api_files import ApiVersion
from unteach.match.tools import bare_name, mentions
from unteach.migrate.arguments import ArgumentChanges, ArgumentMatcher
from unteach.migrate.shapes import about, fields, required
from unteach.migrate.words import gist, opposed, other_unit, overlap, things, wording, words

_SELECTORS = {"method", "action", "operation", "op", "command", "mode", "type", "kind", "function", "tool", "verb"}
_SHORTLIST, _BLOCK = 12, 256
_PROPOSED, _PROPOSED_IF_IT_EXISTED = 0.4, 0.5
_FEWEST_WORDS = 3
_GONE = "No tool of the new version is like it."


@dataclass(frozen=True)
class SuccessorTool:
    """A tool of the new version that may replace an old one, or one option of a tool that merges several."""

    tool: ToolSpec
    selector: str = ""
    option: str = ""
    explained: str = ""
    """What the selector's description says of this option."""

    @property
    def name(self) -> str:
        return f"{self.option} {self.tool.name}".strip()

    @property
    def description(self) -> str:
        return self.explained or self.tool.description

    @property
    def select(self) -> dict[str, Any]:
        return {self.selector: self.option} if self.selector else {}


def candidates(tool: ToolSpec, earlier: ToolSpec | None) -> Iterator[SuccessorTool]:
    """`earlier` is the same tool in the old version. What it could already do is no merge."""
    yield SuccessorTool(tool)
    before = fields(earlier.parameters) if earlier else {}
    for name, schema in fields(tool.parameters).items():
        if name in required(tool.parameters) and _SELECTORS & {*gist(name)}:
            known = _options(before[name]) if name in before else []
            for option in _options(schema):
                if option not in known:
                    yield SuccessorTool(tool, name, option, _explained(option, f"{about(schema)}\n{tool.description}"))


def shortlists(
    olds: Sequence[ToolSpec], found: Sequence[SuccessorTool]
) -> Iterator[list[tuple[SuccessorTool, float, float]]]:
    """For each old tool the nearest candidates, with how alike their names and their descriptions are."""
    tools = [SuccessorTool(each) for each in olds] + list(found)
    names = _vectors([gist(each.name) for each in tools])
    texts = _vectors([gist(each.description) for each in tools])
    inputs = _vectors([_inputs(each.tool) for each in tools])
    for start in range(0, len(olds), _BLOCK):
        rows = slice(start, min(start + _BLOCK, len(olds)))
        by_name, by_text, by_input = ((m[rows] @ m[len(olds) :].T).toarray() for m in (names, texts, inputs))
        for name, text, both in zip(by_name, by_text, by_name + by_text + by_input, strict=True):
            nearest = np.argsort(-both, kind="stable")[:_SHORTLIST]
            yield [(found[at], float(name[at]), float(text[at])) for at in nearest]


def _inputs(tool: ToolSpec) -> tuple[str, ...]:
    return tuple(word for name, each in fields(tool.parameters).items() for word in gist(f"{name} {about(each)}"))


def _vectors(texts: Sequence[tuple[str, ...]]) -> Any:
    """TF-IDF vectors of length one."""
    counts = Counter(word for text in texts for word in set(text))
    places = {word: place for place, word in enumerate(counts)}
    values, rows, columns = [], [], []
    for row, text in enumerate(texts):
        weights = {word: math.log(2 + len(texts) / counts[word]) for word in text}
        length = math.hypot(*weights.values())
        values += [weight / length for weight in weights.values()]
        rows += [row] * len(weights)
        columns += [places[word] for word in weights]
    return csr_matrix((values, (rows, columns)), shape=(len(texts), len(places) + 1))


def _options(schema: dict[str, Any]) -> list[str]:
    listed = schema.get("enum") or re.findall(r"^\W*['\"`](\w+)['\"`]\s*[-:]", about(schema), re.M)
    return [each for each in listed if isinstance(each, str)] if isinstance(listed, list) and len(listed) > 1 else []


def _explained(option: str, text: str) -> str:
    found = re.search(rf"^[^\w\n]*(?:\d+\.\s*)?['\"`]?{re.escape(option)}['\"`]?\s*[-:]\s*(.+)", text, re.M)
    return found[1].strip() if found else ""


@dataclass(frozen=True)
class _Proposal:
    """An old tool, a possible successor, and how well they match."""

    old: ToolSpec
    new: SuccessorTool
    arguments: ArgumentMatcher
    proof: str
    """Why this is the same tool, if the schemas show that."""
    score: float

    @property
    def key(self) -> tuple[str, str]:
        return self.new.tool.name, self.new.option

    @property
    def is_sure(self) -> bool:
        return bool(self.proof) and not self.arguments.caveats


def compare(old: ApiVersion, new: ApiVersion) -> ApiMap:
    return assembled(_VersionDiff(old, new).entries(), old, new)


def assembled(entries: dict[str, ToolMapping], old: ApiVersion, new: ApiVersion) -> ApiMap:
    targets = {entry.new for entry in entries.values()}
    return ApiMap(
        tools=tuple(entries[tool.name] for tool in old.tools if tool.name in entries),
        added=tuple(name for name in new.resolved if name not in old.resolved and name not in targets),
        unchanged=tuple(name for name in old.resolved if name not in entries),
        warnings=tuple(dict.fromkeys(old.warnings + new.warnings)),
        schemas=ApiVersions(
            old=tuple(tool for tool in old.tools if tool.name in entries),
            new=tuple(tool for tool in new.tools if tool.name in targets),
        ),
    )


@dataclass(frozen=True)
class _VersionDiff:
    """Compares two versions of an API, tool by tool."""

    old: ApiVersion
    new: ApiVersion

    def entries(self) -> dict[str, ToolMapping]:
        before, after = self.old.resolved, self.new.resolved
        moved = [tool for name, tool in before.items() if name not in after or self._lost_its_name(tool)]
        names = {tool.name for tool in moved}
        kept = {name: self._kept(tool) for name, tool in before.items() if name not in names}
        return {name: entry for name, entry in kept.items() if entry} | self._moved(moved)

    def _kept(self, old: ToolSpec) -> ToolMapping | None:
        new = self.new.resolved[old.name]
        was, now = self.old.routes.get(old.name), self.new.routes.get(old.name)
        if old.parameters == new.parameters and was == now:
            return None
        compared = ArgumentMatcher(old.parameters, new.parameters, is_same_tool=True)
        has_moved = bool(was and now and (_pattern(was) != _pattern(now) or _is_reordered(was, now)))
        if compared.found == ArgumentChanges() and not compared.caveats and not has_moved:
            return None
        is_breaking = (
            bool(compared.caveats) or has_moved or compared.found != ArgumentChanges(added=compared.found.added)
        )
        reason = f"It moved from {was} to {now}." if has_moved else "It kept its name."
        caveats = [*compared.caveats, "its method changed"] if self._has_another_method(old, new) else compared.caveats
        return _entry(old, SuccessorTool(new), compared, reason, caveats, is_breaking)

    def _has_another_method(self, old: ToolSpec, new: ToolSpec) -> bool:
        was, now = self.old.routes.get(old.name), self.new.routes.get(new.name)
        return bool(was and now and was.split()[0] != now.split()[0])

    def _lost_its_name(self, old: ToolSpec) -> bool:
        """Another tool has its description now, and its own name has come to mean something else."""
        said, says = gist(old.description), gist(self.new.resolved[old.name].description)
        return len(said) >= _FEWEST_WORDS and said != says and self._described[1][said] > self._described[0][said] - 1

    def _moved(self, olds: list[ToolSpec]) -> dict[str, ToolMapping]:
        before = self.old.resolved
        found = [each for tool in self.new.resolved.values() for each in candidates(tool, before.get(tool.name))]
        proposals = [self._ranked(old, nearest) for old, nearest in zip(olds, shortlists(olds, found), strict=True)]
        claims = Counter(each.key for ranked in proposals for each in ranked if each.is_sure)
        entries = {}
        for old, ranked in zip(olds, proposals, strict=True):
            free = [each for each in ranked if each.proof or not claims[each.key]]
            best = next((each for each in free if self._is_worth_proposing(each)), None)
            if best is None:
                entries[old.name] = ToolMapping(old=old.name, status="gone", reason=_GONE)
                continue
            caveats = self._caveats(best, [each for each in free if each.proof and each is not best], claims[best.key])
            reason = best.proof or f"It is the most alike, at {best.score:.0%}."
            entries[old.name] = _entry(old, best.new, best.arguments, reason, caveats, is_breaking=True)
        return entries

    def _ranked(self, old: ToolSpec, nearest: list[tuple[SuccessorTool, float, float]]) -> list[_Proposal]:
        successor = self._by_route.get(_pattern(self.old.routes.get(old.name, "")))
        if successor and all(each.tool is not successor for each, _, _ in nearest):
            nearest = [*nearest, (SuccessorTool(successor), 0.0, 0.0)]
        ranked = []
        for new, by_name, by_text in nearest:
            if new.selector not in fields(old.parameters):
                compared = ArgumentMatcher(
                    old.parameters, new.tool.parameters, is_same_tool=False, selector=new.selector
                )
                by_text = by_text if old.description and new.description else by_name
                score = 0.4 * by_name + 0.3 * by_text + 0.3 * compared.coverage + _hints(old, new)
                ranked.append(_Proposal(old, new, compared, self._proof(old, new), min(score, 1.0)))
        return sorted(ranked, key=lambda each: (each.is_sure, bool(each.proof), each.score), reverse=True)

    def _proof(self, old: ToolSpec, new: SuccessorTool) -> str:
        route = self.old.routes.get(old.name)
        if route and not new.selector and _pattern(route) == _pattern(self.new.routes.get(new.tool.name, "")):
            return f"It has the same route, {route}."
        if new.selector and bare_name(new.option) == bare_name(old.name):
            return f"Its name is now a value of {new.selector}."
        if not new.selector and bare_name(new.tool.name) == bare_name(old.name) and new.tool.name != old.name:
            return "Its name is only spelt differently."
        says = new.explained if new.selector else new.description
        is_described = len(gist(says)) >= _FEWEST_WORDS and wording(old.description) == wording(says)
        return "It has the same description." if is_described else ""

    def _is_worth_proposing(self, proposal: _Proposal) -> bool:
        existed = proposal.new.tool.name in self.old.resolved and not proposal.new.selector
        is_like = proposal.score >= (_PROPOSED_IF_IT_EXISTED if existed else _PROPOSED)
        return proposal.new.tool.name != proposal.old.name and (bool(proposal.proof) or is_like)

    def _caveats(self, best: _Proposal, rivals: list[_Proposal], claims: int) -> list[str]:
        old, new = best.old, best.new
        described = gist(old.description), gist(new.description)
        checks = {
            "nothing proves that it is the same tool": not best.proof,
            "the names suggest different things": (opposed(old.name, new.name) and not new.selector)
            or other_unit(f"{old.name} {old.description}", f"{new.name} {new.description}", is_strict=not new.selector),
            "it is described differently": all(described) and not overlap(*described) and "spelt" in best.proof,
            "it seems to act on something else": "a value of" in best.proof
            and len(words(old.name)) == 1
            and not things(old.description)
            & things(f"{new.tool.name} {new.tool.description} {new.explained}") - {*words(old.name)},
            "its method changed": self._has_another_method(old, new.tool),
            f"{new.tool.name} existed before": new.tool.name in self.old.resolved and not new.selector,
            f"the name {old.name} is now another tool's": old.name in self.new.resolved,
            "another old tool fits it as well": claims > (1 if best.is_sure else 0),
            f"{', '.join(each.new.name for each in rivals[:3])} may fit as well": any(
                each.arguments.coverage >= best.arguments.coverage for each in rivals
            ),
        }
        return [caveat for caveat, applies in checks.items() if applies] + best.arguments.caveats

    @cached_property
    def _described(self) -> list[Counter[tuple[str, ...]]]:
        return [Counter(gist(tool.description) for tool in api.tools) for api in (self.old, self.new)]

    @cached_property
    def _by_route(self) -> dict[str, ToolSpec]:
        return {_pattern(route): self.new.resolved[name] for name, route in self.new.routes.items()}


def _hints(old: ToolSpec, new: SuccessorTool) -> float:
    """A bonus if one tool names the other, and a penalty if their names are opposites."""
    is_named = mentions(old.description, new.tool.name) or mentions(new.tool.description, old.name)
    return (0.2 if is_named else 0) - (0.2 if opposed(old.name, new.option or new.tool.name) else 0)


def _pattern(route: str) -> str:
    return re.sub(r"\{[^}]*\}", "{}", route)


def _is_reordered(old: str, new: str) -> bool:
    before, after = (re.findall(r"\{[^}]*\}", route) for route in (old, new))
    return before != after and sorted(before) == sorted(after)


def _entry(
    old: ToolSpec, new: SuccessorTool, compared: ArgumentMatcher, reason: str, caveats: list[str], is_breaking: bool
) -> ToolMapping:
    return ToolMapping(
        old=old.name,
        new=new.tool.name,
        status="review" if caveats else "certain",
        reason=f"{reason} But {'; '.join(caveats)}." if caveats else reason,
        select=new.select,
        breaking=is_breaking,
        **vars(compared.found),
    )
