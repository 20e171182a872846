"""The DBLP graphs, built from the citation data set's JSON. Upstream's pickles of them are never opened."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from unteach.data.rows import json_rows, read_text, validated
from unteach_bench.toolqa_env.tables import ToolError

FILE = "dblp/papers.jsonl"


class _Author(BaseModel):
    name: str
    org: str = ""


class _Paper(BaseModel, extra="allow"):
    id: str | int
    title: str
    authors: list[_Author] = []
    references: list[str | int] = []
    n_citation: int = 0


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, dict[str, Any]] = {}
        self.edges: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)

    def known(self, node: str) -> str:
        if node not in self.nodes:
            raise ToolError(f"there is no node {node}")
        return node


def read_graphs(path: Path) -> dict[str, Graph]:
    papers = [validated(row, _Paper, f"{path}, line {line}") for line, row in json_rows(read_text(path), path)]
    titles, cited, authors = {paper.id: paper.title for paper in papers}, Graph(), Graph()
    for paper in papers:
        cited.nodes[paper.title] = paper.model_dump(exclude={"id", "references", "abstract", "indexed_abstract"})
        cited.edges[paper.title] |= {titles[each]: {"cites": True} for each in paper.references if each in titles}
        for author in paper.authors:
            authors.nodes.setdefault(author.name, {"org": author.org})
        for one, other in itertools.permutations(dict.fromkeys(author.name for author in paper.authors), 2):
            edge = authors.edges[one].setdefault(other, {"weight": 0, "papers": [], "n_citation": []})
            edge["weight"] += 1
            edge["papers"].append(paper.title)
            edge["n_citation"].append(paper.n_citation)
    return {"PaperNet": cited, "AuthorNet": authors}
