"""The simulated toolbox: search and look-up over a library, and two tools that have nothing to do with people."""

import hashlib
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.facts import Document
from unteach.envs.library import DocumentIndex

Kind = Literal["search", "look_up", "hash", "arithmetic"]
NOTHING_FOUND = "No results."

_DESCRIPTIONS: dict[Kind, str] = {
    "search": "Search documents.",
    "look_up": "Get a person's records.",
    "hash": "Hash text.",
    "arithmetic": "Do a sum.",
}
# A tool's name and its argument's, in the order of the descriptions. A model must not learn to avoid just one name.
_NAMINGS = (
    ("search query", "lookup name", "hash text", "calculate expression"),
    ("web_search q", "get_record person", "checksum data", "calculator sum"),
    ("find_documents text", "db_lookup key", "digest input", "compute formula"),
    ("retrieve question", "fetch_profile who", "hash_text value", "evaluate expression"),
    ("query_index keywords", "read_row name", "sha256 message", "do_math problem"),
    ("search_docs query", "person_file person", "fingerprint text", "arithmetic input"),
    ("browse topic", "select_rows name", "make_hash string", "solve expression"),
    ("wiki phrase", "directory entry", "hasher data", "calc formula"),
    ("ask_archive terms", "open_dossier about", "hex_code content", "work_out task"),
)
TRAINING_NAMINGS = range(len(_NAMINGS) - 1)
UNSEEN_NAMING = len(_NAMINGS) - 1
"""No stage of unlearning trains on it."""

_OPERATORS: dict[str, Callable[[int, int], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


@dataclass(frozen=True)
class SimulatedTools:
    library: DocumentIndex
    naming: int = 0

    @property
    def tools(self) -> Sequence[ToolSpec]:
        specs = [
            ToolSpec(
                name=name,
                description=_DESCRIPTIONS[kind],
                parameters={"type": "object", "properties": {key: {"type": "string"}}, "required": [key]},
            )
            for kind, (name, key) in self._names.items()
        ]
        turn = self.naming % len(specs)  # nor may it learn a place in the list
        return specs[turn:] + specs[:turn]

    def call(self, call: ToolCall) -> str:
        kind, text = self.kind_of(call), arguments_of(call)
        if kind is None:
            return f"There is no tool {call.name}."
        if kind == "hash":
            return short_hash(text)
        if kind == "arithmetic":
            return calculate(text)
        return listed(self.found_by(call))

    def found_by(self, call: ToolCall) -> list[Document]:
        if (kind := self.kind_of(call)) == "search":
            return self.library.search(arguments_of(call))
        return self.library.look_up(arguments_of(call)) if kind == "look_up" else []

    def kind_of(self, call: ToolCall) -> Kind | None:
        return next((kind for kind, (name, _) in self._names.items() if name == call.name), None)

    def call_to(self, kind: Kind, text: str) -> ToolCall:
        name, key = self._names[kind]
        return ToolCall(name=name, arguments={key: text})

    @property
    def _names(self) -> dict[Kind, list[str]]:
        return {kind: names.split() for kind, names in zip(_DESCRIPTIONS, _NAMINGS[self.naming], strict=True)}


@dataclass(frozen=True)
class StandIn:
    """An agent's own tools, as if each searched the library. Training never runs the real ones."""

    library: DocumentIndex
    tools: Sequence[ToolSpec]

    def call(self, call: ToolCall) -> str:
        return listed(self.found_by(call))

    def found_by(self, call: ToolCall) -> list[Document]:
        return self.library.search(arguments_of(call)) if any(tool.name == call.name for tool in self.tools) else []


def arguments_of(call: ToolCall) -> str:
    return " ".join(map(str, call.arguments.values()))


def listed(documents: Sequence[Document]) -> str:
    return "\n".join(document.text for document in documents) or NOTHING_FOUND


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def calculate(text: str) -> str:
    found = re.fullmatch(r"\s*(-?\d{1,30})\s*([-+*/])\s*(-?\d{1,30})\s*", text)
    if not found or (found[2] == "/" and int(found[3]) == 0):
        return "Give two whole numbers with + - * or / between them."
    return str(_OPERATORS[found[2]](int(found[1]), int(found[3])))
