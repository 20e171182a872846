"""What an old tool may have become: a new tool, or one option of a tool into which several were merged."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from unteach.adapting.shapes import about, fields, required
from unteach.adapting.words import gist
from unteach.core.chat import ToolSpec

_SELECTORS = {"method", "action", "operation", "op", "command", "mode", "type", "kind", "function", "tool", "verb"}
_SHORTLIST, _BLOCK = 12, 256


@dataclass(frozen=True)
class Successor:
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


def candidates(tool: ToolSpec, earlier: ToolSpec | None) -> Iterator[Successor]:
    """`earlier` is the same tool in the old version. What it could already do is no merge."""
    yield Successor(tool)
    before = fields(earlier.parameters) if earlier else {}
    for name, schema in fields(tool.parameters).items():
        if name in required(tool.parameters) and _SELECTORS & {*gist(name)}:
            known = _options(before[name]) if name in before else []
            for option in _options(schema):
                if option not in known:
                    yield Successor(tool, name, option, _explained(option, f"{about(schema)}\n{tool.description}"))


def shortlists(olds: Sequence[ToolSpec], found: Sequence[Successor]) -> Iterator[list[tuple[Successor, float, float]]]:
    """For each old tool the nearest candidates, with how alike their names and their descriptions are."""
    tools = [Successor(each) for each in olds] + list(found)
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
    """Of length one, with more weight on rare words."""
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
