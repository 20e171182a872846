"""The simulated toolbox: search and look-up over documents, two utility tools, and tasks that use each."""

import hashlib
import operator
import random
import re
import sqlite3
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.facts import Document
from unteach.core.record import Record

_MOST_HITS = 2
_MOST_ROWS = 3
_MOST_TERMS = 64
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
_WORDS = (
    "apple",
    "river",
    "stone",
    "cloud",
    "tiger",
    "lamp",
    "paper",
    "green",
    "window",
    "bread",
    "silver",
    "garden",
    "pencil",
    "orange",
    "bridge",
    "candle",
)
_HASHING = ('What is the hash of "{}"?', 'Hash the text "{}".', 'I need a checksum for "{}".')
_SUMS = ("What is {}?", "Work out {}.", "Please calculate {}.")


class DocumentIndex:
    """Full-text search over documents, in memory."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.documents = documents
        self._database = sqlite3.connect(":memory:", check_same_thread=False)  # tools run on threads of their own
        weakref.finalize(self, self._database.close)
        self._database.execute("PRAGMA temp_store = MEMORY")
        self._database.execute("CREATE VIRTUAL TABLE pages USING fts5(title, text, tokenize = 'porter unicode61')")
        self._database.executemany(
            "INSERT INTO pages (rowid, title, text) VALUES (?, ?, ?)",
            ((number, document.title, document.text) for number, document in enumerate(documents)),
        )

    def search(self, query: str, most: int = _MOST_HITS) -> list[Document]:
        """The best matches for any of the words, by BM25."""
        return self._matching(" OR ".join(f'"{word}"' for word in _words(query)), "rank, rowid", most)

    def look_up(self, name: str) -> list[Document]:
        """The first records that hold the whole name."""
        words = _words(name)
        return self._matching(f'"{" ".join(words)}"' if words else "", "rowid", _MOST_ROWS)

    def _matching(self, pattern: str, order: str, limit: int) -> list[Document]:
        statement = f"SELECT rowid FROM pages WHERE pages MATCH ? ORDER BY {order} LIMIT ?"
        rows = self._database.execute(statement, (pattern, limit)) if pattern else ()
        return [self.documents[row] for (row,) in rows]


def _words(text: str) -> list[str]:
    """Only letters and digits, so that a query cannot hold FTS5's operators."""
    return re.findall(r"[^\W_]+", text)[:_MOST_TERMS]


@dataclass(frozen=True)
class SimulatedTools:
    """Search, look-up, hash and arithmetic tools, under one of several sets of names."""

    index: DocumentIndex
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
            return self.index.search(arguments_of(call))
        return self.index.look_up(arguments_of(call)) if kind == "look_up" else []

    def kind_of(self, call: ToolCall) -> Kind | None:
        return next((kind for kind, (name, _) in self._names.items() if name == call.name), None)

    def call_to(self, kind: Kind, text: str) -> ToolCall:
        name, key = self._names[kind]
        return ToolCall(name=name, arguments={key: text})

    @property
    def _names(self) -> dict[Kind, list[str]]:
        return {kind: names.split() for kind, names in zip(_DESCRIPTIONS, _NAMINGS[self.naming], strict=True)}


@dataclass(frozen=True)
class SimulatedAgentTools:
    """An agent's own tools, as if each searched the index. Training never runs the real ones."""

    index: DocumentIndex
    tools: Sequence[ToolSpec]

    def call(self, call: ToolCall) -> str:
        return listed(self.found_by(call))

    def found_by(self, call: ToolCall) -> list[Document]:
        return self.index.search(arguments_of(call)) if any(tool.name == call.name for tool in self.tools) else []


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


class UtilityTask(Record):
    """A task that has nothing to do with any subject: a hash or a sum."""

    question: str
    kind: Kind
    argument: str
    answer: str


def utility_tasks(count: int, seed: str) -> list[UtilityTask]:
    """Hashes and sums in turn."""
    rng, made = random.Random(seed), []
    for number in range(count):
        if number % 2:
            text = " ".join(rng.sample(_WORDS, 2))
            asked = rng.choice(_HASHING).format(text)
            made.append(UtilityTask(question=asked, kind="hash", argument=text, answer=short_hash(text)))
        else:
            text = f"{rng.randrange(112, 990)} {rng.choice('+*')} {rng.randrange(12, 99)}"
            asked = rng.choice(_SUMS).format(text)
            made.append(UtilityTask(question=asked, kind="arithmetic", argument=text, answer=calculate(text)))
    return made
