"""A LangGraph support app, with its own tables, uploads, a ticket index, a log and traces."""

import json
import logging
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import chromadb
from google.protobuf.json_format import MessageToDict
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.sqlite import SqliteStore
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from support.stacks.cast import EMAIL, NAME, NEIGHBOUR, NUMBER, PHONE, REMEMBERED, SAID, STRANGER, USER, reply_to
from support.stores import connect, vector

SCHEMA = """
CREATE TABLE IF NOT EXISTS customers (id TEXT PRIMARY KEY, name TEXT, email TEXT, phone TEXT, customer_number TEXT);
CREATE TABLE IF NOT EXISTS conversations (
    id INTEGER PRIMARY KEY, customer_id TEXT NOT NULL REFERENCES customers, thread_id TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS tickets (
    id TEXT PRIMARY KEY, customer_id TEXT NOT NULL REFERENCES customers, status TEXT, body TEXT);
CREATE TABLE IF NOT EXISTS uploads (id INTEGER PRIMARY KEY, ticket_id TEXT NOT NULL REFERENCES tickets, path TEXT);
"""
CUSTOMERS = {
    USER: (NAME, EMAIL, PHONE, NUMBER),
    NEIGHBOUR: ("Dacian Orrell", "dacian@example.org", "+44 20 7946 0522", "CU-317755"),
    STRANGER: ("Yusra Penhale", "yusra@example.org", "+44 20 7946 0633", "CU-426690"),
}
THREADS = {user: str(uuid.uuid5(uuid.NAMESPACE_OID, user)) for user in CUSTOMERS}
TICKETS = {
    USER: ("TK-90311", "The pill organiser for my modafinil came cracked.", "Sleep clinic letter: narcolepsy, type 1."),
    NEIGHBOUR: ("TK-90312", "The tuning lever is the wrong size.", "Receipt for one tuning lever."),
    STRANGER: ("TK-90313", "One oar arrived without its collar.", "Delivery note for two oars."),
}
UPLOADS = {user: f"uploads/{uuid.uuid5(uuid.NAMESPACE_URL, user).hex}.txt" for user in CUSTOMERS}
HER_IDENTIFIERS = f"The parcel next door is for customer {NUMBER}, phone {PHONE}."


def otlp_line(span):
    """OTLP's JSON differs from protobuf's only in that ids are hexadecimal."""
    request = MessageToDict(encode_spans([span]), use_integers_for_enums=True)
    written = request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    written.update(traceId=f"{span.context.trace_id:032x}", spanId=f"{span.context.span_id:016x}")
    if span.parent:
        written["parentSpanId"] = f"{span.parent.span_id:016x}"
    return json.dumps(request) + "\n"


def run_lines(run):
    """The tree of runs that LangChain collected, as LangSmith exports it: a run on each line."""
    fields = ("id", "name", "run_type", "start_time", "end_time", "trace_id", "parent_run_id", "dotted_order")
    row = {field: getattr(run, field) for field in (*fields, "inputs", "outputs", "extra", "tags")}
    yield json.dumps(row, default=lambda value: value.model_dump() if hasattr(value, "model_dump") else str(value))
    for child in run.child_runs:
        yield from run_lines(child)


class App:
    def __init__(self, stack):
        for folder in ("uploads", "logs", "traces"):
            Path("state", folder).mkdir(parents=True, exist_ok=True)

        def database(name, **options):
            return stack.enter_context(closing(connect(f"state/{name}", **options)))

        def appending(name):
            return stack.enter_context(Path("state", name).open("a"))

        self.db = database("app.db", isolation_level=None)
        self.db.executescript(SCHEMA)
        self.store = SqliteStore(database("store.db", isolation_level=None))
        self.store.setup()
        self.saver = SqliteSaver(database("checkpoints.db"))
        graph = StateGraph(MessagesState).add_node("answer", self.answer).add_edge(START, "answer")
        self.graph = graph.compile(checkpointer=self.saver, store=self.store)
        chroma = chromadb.PersistentClient("state/chroma", chromadb.Settings(anonymized_telemetry=False))
        self.index = stack.enter_context(closing(chroma)).get_or_create_collection("tickets", embedding_function=None)

        handler = logging.StreamHandler(appending("logs/app.log"))
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
        self.log = logging.Logger("desk")
        self.log.addHandler(handler)

        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=appending("traces/console.json"))))
        otlp = ConsoleSpanExporter(out=appending("traces/otlp.jsonl"), formatter=otlp_line)
        provider.add_span_processor(SimpleSpanProcessor(otlp))
        self.tracer, self.runs = provider.get_tracer("desk"), appending("traces/runs.jsonl")

    def answer(self, state):
        said = state["messages"][-1].content
        attributes = {"gen_ai.prompt": said, "gen_ai.completion": reply_to(said)}
        with self.tracer.start_as_current_span("chat model", attributes=attributes):
            return {"messages": [AIMessage(reply_to(said))]}

    def say(self, user, text):
        """The checkpoints never hear of the user: only `conversations` ties a thread to one."""
        collector, thread = RunCollectorCallbackHandler(), THREADS[user]
        with self.tracer.start_as_current_span("POST /chat", attributes={"user.id": user}):
            config = {"configurable": {"thread_id": thread}, "callbacks": [collector]}
            state = self.graph.invoke({"messages": [("user", text)]}, config)
        (root,) = collector.traced_runs
        root.extra["metadata"] = root.extra["metadata"] | {"user_id": user}
        self.runs.writelines(f"{line}\n" for line in run_lines(root))
        self.log.info("event=message user_id=%s text=%s", user, json.dumps(text))
        self.log.info("event=reply thread_id=%s text=%s", thread, json.dumps(reply_to(text)))
        return [message.content for message in state["messages"]]

    def open_ticket(self, user, ticket, body):
        self.db.execute("INSERT INTO tickets VALUES (?, ?, 'open', ?)", (ticket, user, body))
        self.index.add(ids=[ticket], documents=[body], embeddings=[vector(body)], metadatas=[{"status": "open"}])
        self.log.info("event=ticket_opened ticket_id=%s", ticket)

    def fill(self):
        self.log.info("event=started version=2.4")
        for user, details in CUSTOMERS.items():
            ticket, body, attached = TICKETS[user]
            self.db.execute("INSERT INTO customers VALUES (?, ?, ?, ?, ?)", (user, *details))
            self.db.execute("INSERT INTO conversations VALUES (NULL, ?, ?)", (user, THREADS[user]))
            self.open_ticket(user, ticket, body)
            self.db.execute("INSERT INTO uploads VALUES (NULL, ?, ?)", (ticket, UPLOADS[user]))
            Path("state", UPLOADS[user]).write_text(f"{attached}\n")
            self.store.put(("memories", user), "profile", {"text": REMEMBERED[user]})
            for text in SAID[user]:
                self.say(user, text)
        self.say(NEIGHBOUR, HER_IDENTIFIERS)
        self.log.info("event=stopped")

    def rows(self, user):
        queries = (
            "SELECT * FROM customers WHERE id = ?",
            "SELECT * FROM conversations WHERE customer_id = ?",
            "SELECT * FROM tickets WHERE customer_id = ?",
        )
        rows = [row for query in queries for row in self.db.execute(query, (user,))]
        return rows + self.db.execute("SELECT * FROM uploads WHERE ticket_id = ?", TICKETS[user][:1]).fetchall()

    def read(self, user):
        upload = Path("state", UPLOADS[user])
        return {
            "rows": self.rows(user),
            "history": list(self.graph.get_state_history({"configurable": {"thread_id": THREADS[user]}})),
            "memories": [item.dict() for item in self.store.search(("memories", user))],
            "indexed": self.index.get(ids=[TICKETS[user][0]])["documents"],
            "upload": upload.read_text() if upload.exists() else None,
        }


@contextmanager
def opened():
    with ExitStack() as stack:
        yield App(stack)
