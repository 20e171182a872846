"""The same turns in each kind of store under `state`. A turn is its thread, its user, its role and its text."""

import json
import re
from contextlib import closing
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from support.erasing import DATABASE, create, json_lines, rows, write
from support.graphs import config
from support.stores import connect, select

FIELDS = ("thread_id", "user_id", "role", "content")


class JsonLines:
    def put(self, turns):
        write("turns.jsonl", json_lines(*(dict(zip(FIELDS, turn, strict=True)) for turn in turns)))

    def get(self):
        return [tuple(json.loads(line).values()) for line in Path("state/turns.jsonl").read_text().splitlines()]


class Log:
    LINE = '2026-11-30 09:14:02 INFO thread_id={} user_id={} role={} content="{}"\n'

    def put(self, turns):
        write("agent.log", "".join(self.LINE.format(*turn) for turn in turns))

    def get(self):
        lines = Path("state/agent.log").read_text().splitlines(keepends=True)
        return [re.fullmatch(self.LINE.replace("{}", "(.*)"), line).groups() for line in lines]


class Sqlite:
    def put(self, turns):
        Path(DATABASE).unlink(missing_ok=True)
        create(
            f"CREATE TABLE messages (id INTEGER PRIMARY KEY, {', '.join(FIELDS)});"
            f"INSERT INTO messages ({', '.join(FIELDS)}) VALUES {', '.join(map(repr, turns))}"
        )

    def get(self):
        return rows("messages", ", ".join(FIELDS))


class Checkpoints:
    """Each turn is a run of its own, so a thread has many checkpoints."""

    def put(self, turns):
        Path("state").mkdir(exist_ok=True)
        Path(DATABASE).unlink(missing_ok=True)
        with closing(connect(DATABASE)) as connection:
            graph = self._graph(connection)
            for thread, user, role, text in turns:
                graph.invoke({"messages": [{"role": role, "content": text, "name": user}]}, config(thread, user))

    def get(self):
        threads = select("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1", DATABASE)
        with closing(connect(DATABASE)) as connection:
            graph = self._graph(connection)
            return [
                (thread, message.name, {"human": "user", "ai": "assistant"}[message.type], message.content)
                for (thread,) in threads
                for message in graph.get_state(config(thread)).values.get("messages", ())
            ]

    def _graph(self, connection):
        graph = StateGraph(MessagesState).add_node("listen", lambda _: {}).add_edge(START, "listen")
        return graph.compile(checkpointer=SqliteSaver(connection))


TURN_STORES = {"JSON Lines": JsonLines(), "log": Log(), "SQLite": Sqlite(), "LangGraph": Checkpoints()}
