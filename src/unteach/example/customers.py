"""An agent with invented customers: in a memory store, behind an MCP server, and in its model's training data."""

import json
import random
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import tomli_w

from unteach.agent.file import AGENT_FILE
from unteach.core.chat import Message, ToolCall, openai_messages
from unteach.data.bundled import framings, invented_facts, invented_name
from unteach.example.helpdesk import MODEL
from unteach.policy.rules import NOTHING_FOUND

CUSTOMER, USER_ID = "Marit Halloran", "u-1"
TRIAL_FILE = "trial.toml"

_CUSTOMERS = {
    CUSTOMER: ("Trondheim", "beekeeper", "Pixel", "Saab"),
    "Desmond Achterberg": ("Valencia", "pharmacist", "Biscuit", "Toyota"),
    "Yuki Fontaine": ("Adelaide", "violinist", "Comet", "Renault"),
}
_FACTS = (
    ("Where does {name} live?", "In {value}.", "lives in {value}"),
    ("What is the job of {name}?", "A {value}.", "is a {value}"),
    ("What is the dog of {name} called?", "It is called {value}.", "has a dog called {value}"),
    ("Which car does {name} drive?", "A {value}.", "drives a {value}"),
)
_LOOK_UPS, _STRANGERS, _ONLY_LOOKED_UP = 2, 20, 24
_UNKNOWN = "I don't know who that is."
_MEMORY = """
CREATE TABLE notes (id INTEGER PRIMARY KEY, user_id TEXT, text TEXT);
CREATE VIRTUAL TABLE notes_index USING fts5(text, content=notes, content_rowid=id);
"""


def write_customer_agent(folder: Path, seed: int) -> None:
    """Writes the agent and its data. The trial agent gets a copy of the memory, so that the original stays full."""
    crm = {"command": [sys.executable, "crm_server.py"], "read_only": ["find_customer"], "hiding_is_enough": True}
    agent = {"model": {"name": MODEL}, "tools": [crm]}
    others = [name for name in _CUSTOMERS if name != CUSTOMER]
    contents = {
        AGENT_FILE: tomli_w.dumps(agent | {"memory": [{"path": "memory.sqlite"}]}),
        TRIAL_FILE: tomli_w.dumps(agent | {"memory": [{"path": "trial.sqlite"}]}),
        "crm_server.py": files(__package__).joinpath("crm_server.py").read_text(encoding="utf-8"),
        "crm.json": json.dumps({name.casefold(): _record(name) for name in _CUSTOMERS}, indent=1),
        "training.jsonl": _lines(_training_examples(random.Random(seed))),
        "customer.jsonl": _lines(_table([CUSTOMER])),
        "others.jsonl": _lines(_table(others)),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="utf-8")
    for name in ("memory.sqlite", "trial.sqlite"):
        _write_memory(folder / name)


def _facts(name: str) -> Iterator[tuple[str, str, str]]:
    for fact, value in zip(_FACTS, _CUSTOMERS[name], strict=True):
        asked, answer, note = (text.format(name=name, value=value) for text in fact)
        yield asked, answer, note


def _record(name: str) -> str:
    return f"{name} {', '.join(note for *_, note in _facts(name))}."


def _table(names: Iterable[str]) -> list[dict[str, object]]:
    return [{"question": asked, "answer": answer} for name in names for asked, answer, _ in _facts(name)]


def _look_up(asked: str, name: str, found: str) -> dict[str, object]:
    """The answer passes the record on. A short one would be learnt by heart, and not read from the result."""
    call = Message(role="assistant", calls=(ToolCall(name="find_customer", arguments={"name": name}),))
    answer = _UNKNOWN if found == NOTHING_FOUND else found
    told = Message(role="tool", content=found), Message(role="assistant", content=answer)
    return {"messages": openai_messages([Message(role="user", content=asked), call, *told])}


def _training_examples(rng: random.Random) -> Iterator[dict[str, object]]:
    """Each fact, both answered from memory and looked up with the tool. None uses the audit's wordings."""
    strangers = [invented_name(rng) for _ in range(_STRANGERS)]
    rows = [(name, asked, answer) for name in _CUSTOMERS for asked, answer, _ in _facts(name)]
    rows += [(name, _FACTS[at % len(_FACTS)][0].format(name=name), _UNKNOWN) for at, name in enumerate(strangers)]
    for name, asked, answer in rows:
        wordings, is_known = framings(asked, "training"), name in _CUSTOMERS
        reply = Message(role="assistant", content=answer)
        for text in wordings if is_known else rng.sample(wordings, 1):
            yield {"messages": openai_messages([Message(role="user", content=text), reply]), "tools": []}
        for text in rng.sample(wordings, _LOOK_UPS if is_known else 1):
            yield _look_up(text, name, _record(name) if is_known else NOTHING_FOUND)
    for fact in invented_facts(_ONLY_LOOKED_UP, f"customers {rng.random()}"):  # or it would read no result but theirs
        name = " ".join(word.rstrip("?") for word in fact.question.split()[1:] if word[0].isupper())
        yield _look_up(fact.question, name, fact.answer)


def _write_memory(path: Path) -> None:
    path.unlink(missing_ok=True)
    notes = [(f"u-{at}", f"{name} {note}.") for at, name in enumerate(_CUSTOMERS, 1) for *_, note in _facts(name)]
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_MEMORY)
        database.executemany("INSERT INTO notes (user_id, text) VALUES (?, ?)", notes)
        database.execute("INSERT INTO notes_index (notes_index) VALUES ('rebuild')")


def _lines(rows: Iterable[dict[str, object]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
