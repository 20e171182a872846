"""ToolQA's eleven tools in their documented version. The corpus is shared; what is open and filtered is not."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.facts import Document
from unteach.data.rows import folded_keys, json_rows, read_text
from unteach.envs.simulated_tools import DocumentIndex
from unteach.envs.worlds.sandbox import Sandbox
from unteach_bench.toolqa_env import graphs, tables
from unteach_bench.toolqa_env.api import TOOLS
from unteach_bench.toolqa_env.tables import Condition, Tables, ToolError

_TEXTS = {"agenda": "agenda/agenda_descriptions_merged.jsonl", "scirex": "scirex/Preprocessed_Scirex.jsonl"}
FILES = tables.FILES | _TEXTS | {"dblp": graphs.FILE}

_PASSAGES, _LONGEST_RESULT = 3, 2_000


class Corpus:
    """ToolQA's `external_corpus` folder."""

    def __init__(self, folder: Path, sandbox: Sandbox) -> None:
        self.folder, self.tables = folder, Tables(folder)
        self.printed = cache(sandbox.printed)  # a branch gets its state by making its calls again
        self.index = cache(self._library)
        self.graphs = cache(lambda: graphs.read_graphs(self._file("dblp")))

    def has(self, domain: str) -> bool:
        return domain not in FILES or (self.folder / FILES[domain]).is_file()

    def _file(self, domain: str) -> Path:
        if not self.has(domain):
            raise ToolError(f"there is no {domain} here")
        return self.folder / FILES[domain]

    def _library(self, domain: str) -> DocumentIndex:
        path = self._file(domain)
        rows = (folded_keys(row, "a passage", f"{path}, line {line}") for line, row in json_rows(read_text(path), path))
        return DocumentIndex(
            [Document(title="", text=str(row.get("event") or row.get("content") or "")) for row in rows]
        )


@dataclass
class ToolQa:
    """The toolbox of one episode, with the table and the filters that it has open."""

    corpus: Corpus
    tools: Sequence[ToolSpec] = TOOLS
    _table: str = ""
    _conditions: list[Condition] = field(default_factory=list)
    _has_graphs: bool = False

    def call(self, call: ToolCall) -> str:
        functions: dict[str, Callable[..., str]] = {
            "RetrieveAgenda": lambda words: self._retrieve("agenda", words),
            "RetrieveScirex": lambda words: self._retrieve("scirex", words),
            "LoadDB": self._load,
            "FilterDB": self._filter,
            "GetValue": self._read,
            "LoadGraph": self._load_graphs,
            "NeighbourCheck": lambda name, node: _json([*self._graph(name).edges[self._graph(name).known(node)]]),
            "NodeCheck": lambda name, node: _json(self._graph(name).nodes[self._graph(name).known(node)]),
            "EdgeCheck": self._edge,
            "SQLInterpreter": lambda sql: "; ".join(", ".join(map(str, row)) for row in self.corpus.tables.query(sql)),
            "PythonInterpreter": self.corpus.printed,
        }
        names = next((tool.parameters["required"] for tool in TOOLS if tool.name == call.name), None)
        if names is None or {*names} != call.arguments.keys():
            return f"Error: wrong arguments for {call.name}."
        try:
            result = functions[call.name](*(str(call.arguments[name]) for name in names))
        except ToolError as error:
            result = f"Error: {error}."
        return result[:_LONGEST_RESULT] or "Nothing."

    def _retrieve(self, domain: str, words: str) -> str:
        return "\n".join(each.text for each in self.corpus.index(domain).search(words, _PASSAGES))

    def _load(self, name: str) -> str:
        columns = self.corpus.tables.columns(name)
        self._table, self._conditions = name, []
        return f"Columns: {', '.join(columns)}"

    def _filter(self, text: str) -> str:
        conditions = self._conditions + self.corpus.tables.conditions(self._open(), text)
        if not (count := self.corpus.tables.count(self._table, conditions)):
            raise ToolError("no row fits")
        self._conditions = conditions
        return f"Rows: {count}"

    def _read(self, text: str) -> str:
        columns = [each.strip() for each in text.split(",")]
        rows = self.corpus.tables.values(self._open(), columns, self._conditions)
        if len(columns) == 1:
            return ", ".join(str(value) for (value,) in rows)
        return "; ".join(", ".join(f"{c}: {value}" for c, value in zip(columns, row, strict=True)) for row in rows)

    def _open(self) -> str:
        if not self._table:
            raise ToolError("no database is open")
        return self._table

    def _load_graphs(self, name: str) -> str:
        if name != "dblp":
            raise ToolError(f"there is no graph {name}")
        self._has_graphs = bool(self.corpus.graphs())
        return "Graphs: PaperNet, AuthorNet"

    def _graph(self, name: str) -> graphs.Graph:
        if not self._has_graphs or name not in self.corpus.graphs():
            raise ToolError(f"no graph {name} is open")
        return self.corpus.graphs()[name]

    def _edge(self, name: str, one: str, other: str) -> str:
        graph = self._graph(name)
        return _json(graph.edges[graph.known(one)].get(graph.known(other), {}))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
