"""Each store is built by its own library, erased, searched byte by byte, and opened by that library again."""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import chromadb
import numpy as np
import pytest
from agents import SQLiteSession
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from mem0 import Memory

import unteach
from support import graphs
from support.chats import says
from support.scripted import completion, serve
from support.stores import (
    DIMENSIONS,
    SECRETS,
    connect,
    database,
    embed,
    forget,
    left_in,
    scan,
    select,
    snapshot,
    vector,
    vector_bytes,
)

EMBEDDER = "support.stores:embed"


def test_langgraph_checkpoints():
    with closing(connect("memory.db")) as connection:  # it stays open, as a running agent's does
        graph = graphs.graph_on(SqliteSaver(connection))
        graphs.fill_threads(graph)
        connection.executescript("UPDATE writes SET rowid = -rowid")  # threads may write them in any order
        carls = list(graph.get_state_history(graphs.config("t3")))
        report = forget()
        assert (report.verdict, report.stores[0].kind) == ("forgotten", "LangGraph checkpointer on SQLite")
        graphs.check_threads(graph, carls)
    assert not left_in(".")


def test_a_thread_that_the_subject_shares_with_another_user_is_kept_and_named():
    with closing(connect("memory.db")) as connection:
        graph = graphs.graph_on(SqliteSaver(connection))
        for user in ("u-ilse", "u-bob"):
            graph.invoke({"messages": [("user", "Hello.")]}, graphs.config("room", user))
        report = forget(reveal=True)
        assert len(graph.get_state(graphs.config("room")).values["messages"]) == 4
    assert report.verdict == "inconclusive"
    assert [item.kind for item in report.open_items] == ["conversation"] and "thread room" in report.reasons[1]


@pytest.mark.parametrize("app", ["app.db", "memory.db"])
def test_a_thread_is_owned_through_its_name_or_the_applications_own_table(app):
    database("CREATE TABLE threads (id PRIMARY KEY, user_id); INSERT INTO threads VALUES ('a', 'u-ilse')", app)
    with closing(connect("memory.db")) as connection:
        graph = graphs.graph_on(SqliteSaver(connection))
        for thread in ("a", "u-ilse:2", "u-ilse2", "17"):
            graph.invoke({"messages": ["Hello."]}, graphs.config(thread))
    assert forget(app, "memory.db").verdict == "forgotten"
    assert forget(subject=unteach.Subject("Ida Ott", user_ids=17)).verdict == "inconclusive"
    assert forget(subject=unteach.Subject("Ida Ott", user_ids="#17")).stores[0].counts["owned"]
    assert select("SELECT DISTINCT thread_id FROM checkpoints") == [("u-ilse2",)]


class Owned(graphs.State):
    user_id: object
    table: object


def graph_of(connection, *nodes):
    graph = StateGraph(Owned).add_sequence([(f"n{at}", node) for at, node in enumerate(nodes or [lambda _: {}])])
    return graph.add_edge(START, "n0").compile(checkpointer=SqliteSaver(connection))


@pytest.mark.parametrize("durability", ["exit", "sync"])
@pytest.mark.parametrize("kind", [str, uuid.UUID])
def test_a_thread_is_owned_through_its_state_however_that_was_saved(durability, kind):
    hers, his = (str(uuid.UUID(int=2**100 + n)) for n in (1, 2))
    with closing(connect("memory.db")) as connection:
        for thread, user in (("a", hers), ("b", his)):
            state = {"messages": ["Hello."], "user_id": kind(user)}
            graph_of(connection).invoke(state, graphs.config(thread), durability=durability)
    assert forget(subject=unteach.Subject("Ida Ott", user_ids=hers)).verdict == "forgotten"
    assert select("SELECT DISTINCT thread_id FROM checkpoints") == [("b",)]


@pytest.mark.parametrize("dtype", ["<U30", ">U30", "S30"])
def test_an_array_of_texts_is_searched_and_otherwise_kept(dtype):
    def save(text):
        state = {"messages": ["Ilse Müller called."], "table": np.array([["Bob", text]], dtype)}
        graph.invoke(state, graphs.config("t"))

    with closing(connect("memory.db")) as connection:
        graph = graph_of(connection)
        save("tea")
        assert forget().verdict == "forgotten"
        assert graph.get_state(graphs.config("t")).values["table"].astype(str).tolist() == [["Bob", "tea"]]
        save("Ilse Muller has gout")
        with pytest.raises(unteach.UnfinishedError, match="NumPy array"):
            forget()


def test_a_write_of_one_message_leaves_no_shell_for_a_channel_to_replay():
    seeking = AIMessage("", tool_calls=[{"name": "f", "args": {"q": "Ilse Müller"}, "id": "c1"}])
    said = seeking, ToolMessage("Has diabetes.", tool_call_id="c1"), AIMessage("It is diabetes.")
    said += HumanMessage("I like tea."), AIMessage("Bye.")
    with closing(connect("memory.db")) as connection:
        graph = graph_of(connection, *(lambda _, each=each: {"messages": each} for each in said))
        graph.invoke({"messages": ["Hello."]}, graphs.config("t"))
    assert forget().verdict == "forgotten"
    rows = select("SELECT type, value FROM writes WHERE channel = 'messages' ORDER BY checkpoint_id")
    assert list(map(JsonPlusSerializer().loads_typed, rows))[1:] == [[], [], [], *said[3:]]


def test_encrypted_checkpoints_are_never_called_forgotten():
    class Scrambling(JsonPlusSerializer):
        def dumps_typed(self, value):
            return "msgpack+aes", b"\x00" + super().dumps_typed(value)[1][:9]

    with closing(connect("memory.db")) as connection:
        graphs.graph_on(SqliteSaver(connection, serde=Scrambling())).invoke({"messages": ["Hi"]}, graphs.config("t"))
    with pytest.raises(unteach.UnfinishedError, match=r"checkpoints, rowid 1.*msgpack\+aes"):
        forget()


def with_sqlite_vec(*arguments):
    probe = (
        "import sqlite3,sys; sqlite3.Connection.enable_load_extension; assert sys.version_info[:2] == "
        f"{sys.version_info[:2]}"
    )
    for python in filter(os.path.exists, (sys.executable, "/usr/bin/python3")):
        if not subprocess.run([python, "-c", probe], capture_output=True, check=False).returncode:
            path = os.pathsep.join(
                entry for entry in sys.path if "site-packages" in entry or entry.endswith(("tests", "src"))
            )
            return subprocess.run(
                [python, "-m", "support.graphs", *arguments], env=os.environ | {"PYTHONPATH": path}, check=True
            )
    return pytest.skip("needs a Python that can load SQLite extensions")


def test_langgraph_store_with_vectors():
    with_sqlite_vec("fill", "memory.db")
    vectors = [each for text in ("Has diabetes 0", "Has diabetes 7", graphs.BOBS_NOTE) for each in vector_bytes(text)]
    assert len(left_in(".", *vectors)) == 3
    Path("copy.db").write_bytes(Path("memory.db").read_bytes())
    assert forget(unteach.Memory(path="memory.db", embedder=EMBEDDER)).verdict == "forgotten"
    assert "1 record lost the embedding vector" in forget("copy.db").notes[0]
    assert select("SELECT key FROM store_vectors", "copy.db") == [("own",)]
    assert not left_in(".", *SECRETS, *vectors)
    with_sqlite_vec("check", "memory.db")
    database("INSERT INTO store_migrations VALUES (99)")
    with pytest.raises(unteach.UnfinishedError, match="schema version 99"):
        forget()


def test_agents_sdk_sessions():
    def call(name, who):
        return {"type": "function_call", "call_id": name, "name": "crm", "arguments": json.dumps({"who": who})}

    def output(name, text):
        return {"type": "function_call_output", "call_id": name, "output": text}

    kept = [
        {"role": "user", "content": "I like tea."},
        call("c2", "Carl"),
        output("c2", "Likes cats."),
        call("c3", "17"),
    ]
    gone = [
        {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "diabetes"},
        call("c1", "Ilse Müller"),
    ]
    gone += [output("c1", "Has diabetes."), {"role": "user", "content": "Ilse Müller called.\n\nShe has diabetes."}]
    ilse, bob = SQLiteSession("u-ilse", "memory.db"), SQLiteSession("u-bob", "memory.db")
    for session in (ilse, bob):
        session._get_connection().execute("PRAGMA secure_delete = OFF")
    asyncio.run(ilse.add_items([{"role": "user", "content": "I have diabetes."}]))
    asyncio.run(bob.add_items([kept[0], *gone, *kept[1:], output("c3", "Ilse Müller, diabetes")]))
    assert forget().verdict == "forgotten"
    assert asyncio.run(ilse.get_items()) == []
    assert asyncio.run(bob.get_items()) == [*kept, output("c3", "[removed]")]
    assert not left_in(".")
    asyncio.run(bob.add_items([{"__enc__": 1, "v": 1, "kid": "k", "payload": "gAAAA"}]))
    with pytest.raises(unteach.UnfinishedError, match="is encrypted"):
        forget()
    for session in (ilse, bob):
        session.close()


def after_erasure(session, *items):
    with closing(SQLiteSession(session, "memory.db")) as opened:
        asyncio.run(opened.add_items(list(items)))
        return forget(), asyncio.run(opened.get_items())


def test_a_compacted_session_cannot_be_checked_unless_it_is_the_subjects_own():
    compaction = {"type": "compaction", "id": "c", "encrypted_content": "gAAAA"}
    report, left = after_erasure("u-ilse", compaction)
    assert (report.verdict, left) == ("forgotten", [])
    report, left = after_erasure("u-bob", compaction)
    assert (report.verdict, left) == ("inconclusive", [compaction]) and "history was compacted" in report.reasons[1]


def test_shell_output_and_approvals_stay_valid():
    def approval(name, who):
        asked = {"id": name, "server_label": "crm", "name": "find", "arguments": json.dumps({"who": who})}
        answer = {"type": "mcp_approval_response", "approval_request_id": name, "approve": True}
        return [{"type": "mcp_approval_request", **asked}, answer]

    def shell(text):
        ran = {"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
        return [
            {"type": "shell_call", "call_id": "s", "action": {"commands": ["cat notes"]}},
            {"type": "shell_call_output", "call_id": "s", "output": [ran]},
        ]

    items = *approval("a", "Ilse Müller"), *approval("b", "Carl"), *shell("Ilse Müller has diabetes.")
    report, left = after_erasure("u-bob", *items)
    assert (report.verdict, left) == ("forgotten", [*approval("b", "Carl"), *shell("[removed]")])


def chroma(**place):
    return closing(chromadb.PersistentClient("chroma", chromadb.Settings(anonymized_telemetry=False), **place))


def put(client, name, text, **options):
    client.create_collection(name, embedding_function=None, **options).add(["a"], embed([text]), documents=[text])


def test_a_skipped_chroma_collection_keeps_its_records_and_their_vectors():
    with chroma() as client:
        for name in ("invoices", "notes", "u-ilse"):
            put(client, name, "For Ilse Müller.", metadata={"about": "Ilse Müller"})
    with pytest.raises(unteach.UnfinishedError, match="only whole collections"):
        forget(unteach.Memory(path="chroma", skip=["invoices.document"]))
    forget(unteach.Memory(path="chroma", skip=["invoices", "u-ilse"]))
    with chroma() as client:
        found = {
            each.name: (each.query(embed(["For"]))["documents"], each.metadata) for each in client.list_collections()
        }
    whole = [["For Ilse Müller."]], {"about": "Ilse Müller"}
    assert (found["invoices"], found["u-ilse"], found["notes"][0]) == (whole, whole, [[]])


def test_a_users_chroma_tenant_and_database_go_and_a_collection_that_they_own_is_named():
    places = [("u-ilse", "main"), ("default_tenant", "u-ilse"), ("u-bob", "main")]
    with chroma() as client:
        for tenant, name in places:
            if tenant != "default_tenant":
                client._admin_client.create_tenant(tenant)
            client._admin_client.create_database(name, tenant)
    for tenant, name in places:
        with chroma(tenant=tenant, database=name) as client:
            put(client, "memories", "Likes tea." if tenant == "u-bob" else "Has diabetes.")
    assert forget("chroma").verdict == "forgotten" and not left_in("chroma", *SECRETS, "u-ilse")
    with chroma(tenant="u-bob", database="main") as client:
        assert client.get_collection("memories").query(embed(["Tea"]))["documents"] == [["Likes tea."]]
        put(client, "team", "Lunch at one.", metadata={"owner": "u-ilse"})
    report = forget("chroma")
    assert report.verdict == "inconclusive" and "collection team may be the subject" in report.reasons[1]
    with chroma(tenant="u-bob", database="main") as client:
        assert client.get_collection("team").count() == 1


def test_a_chroma_database_that_is_named_after_the_subject_keeps_its_records():
    with chroma() as client:
        client._admin_client.create_database("ilse-muller-team")
    with chroma(database="ilse-muller-team") as client:
        put(client, "notes", "Lunch at one.")
    assert forget("chroma").verdict != "forgotten"
    with chroma(database="ilse-muller-team") as client:
        assert client.get_collection("notes").count() == 1


@pytest.mark.parametrize(
    ("name", "is_empty"), [("u-ilse_memories", False), ("tenant_u-ilse", False), ("U-ILSE", False), ("U-ILSE", True)]
)
def test_a_chroma_database_that_hints_at_a_user_id_is_named(name, is_empty):
    with chroma() as client:
        client._admin_client.create_database(name)
        client._admin_client.create_database("u-ilsedore")
    for each in ["u-ilsedore"] + [name] * (not is_empty):
        with chroma(database=each) as client:
            put(client, "notes", "Likes tea.")
    report = forget("chroma")
    assert report.verdict == "inconclusive" and sum("database or tenant" in each for each in report.reasons) == 1


@pytest.mark.parametrize("name", ["ilse-muller", "u-ilse_memories", "tenant_u-ilse"])
def test_an_empty_chroma_database_and_tenant_that_bear_the_subjects_name_or_id_go(name):
    with chroma() as client:
        client._admin_client.create_database(name)
        client._admin_client.create_tenant(name)
        put(client, "notes", "Lunch at one.")
    assert forget("chroma").verdict == "forgotten" and not left_in("chroma", name)


def contents(collection):
    found = collection.get(include=["documents", "metadatas", "embeddings"])
    rows = zip(found["documents"], found["metadatas"], found["embeddings"], strict=True)
    return {
        name: (text, about, pytest.approx(list(numbers), rel=1e-6))
        for name, (text, about, numbers) in zip(found["ids"], rows, strict=True)
    }


@pytest.mark.parametrize(
    ("count", "space", "embedder"), [(5, "l2", None), (1205, "l2", EMBEDDER), (1205, "cosine", None)]
)
def test_chroma(count, space, embedder):
    theirs = {
        "own": "Has diabetes.",
        "deleted": "Has diabetes, badly.",
        "about": "Ilse Müller has diabetes.",
        "long": graphs.BOBS_NOTE,
    }
    texts = theirs | {f"id{number}": f"Bob's note {number}" for number in range(count)}
    metadatas = [
        {"user_id": "u-ilse" if name in ("own", "deleted") else "u-bob", "tags": ["b", "a"], "n": 1.5, "ok": True}
        for name in texts
    ]
    with chroma() as client:
        notes = client.create_collection("notes", metadata={"hnsw:space": space}, embedding_function=None)
        notes.add(list(texts), embed(texts.values()), metadatas, list(texts.values()))
        notes.delete(["deleted"])
        notes.update(["id1"], embed(["moved"]))
        for name in ("ilse-muller", "dropped", "other"):
            client.create_collection(name, embedding_function=None).add(
                [name], embed([name]), documents=["diabetes" * (name != "other")]
            )
        client.delete_collection("dropped")
        expected = {name: each for name, each in contents(notes).items() if name not in theirs}
        with pytest.raises(unteach.UnfinishedError, match="Stop that program"):
            forget("chroma")
    (upload := Path("chroma/3f2b8c1e-0000-4000-8000-000000000000/bob.txt")).parent.mkdir()
    upload.write_text("Tea.")
    report = forget(unteach.Memory(path="chroma", embedder=embedder))
    assert (report.verdict, any("lost the embedding vector" in note for note in report.notes)) == (
        "forgotten",
        not embedder,
    )
    vectors = [each for text in (*theirs.values(), "ilse-muller", "dropped") for each in vector_bytes(text)]
    assert not left_in("chroma", *SECRETS, "muller", "lle", "bet", *vectors) - {("chroma.sqlite3", b"lle")}
    assert upload.exists()
    terms = "CREATE VIRTUAL TABLE temp.terms USING fts5vocab(main, embedding_fulltext_search, row)"
    with closing(connect("chroma/chroma.sqlite3")) as connection:
        assert not connection.execute(terms).execute("SELECT term FROM terms WHERE term IN ('üll', 'dia')").fetchall()
    for run in range(2):  # the second meets an index that Chroma has rebuilt and added to
        with chroma() as client:
            assert sorted(each.name for each in client.list_collections()) == ["notes", "other"]
            notes = client.get_collection("notes", embedding_function=None)
            found = contents(notes)
            assert found.pop("long")[0] == "Bob likes tea."
            assert {name: (*each[:2], each[2].expected) for name, each in found.items()} == expected
            assert notes.query(embed(["Bob's note 3"]), n_results=1)["ids"] == [["id3"]]
            assert (notes.query(embed(["Bob likes tea."]), n_results=1)["ids"] == [["long"]]) == bool(embedder)
            assert notes.get(where_document={"$contains": "likes tea"})["ids"] == ["long"]
            notes.add([f"new{run}"], embed([f"new{run}"]), documents=["New."])
            expected |= {f"new{run}": contents(notes)[f"new{run}"]}
        assert forget("chroma").verdict == "forgotten"
    database("UPDATE migrations SET version = 77 WHERE dir = 'metadb' AND version = 6", "chroma/chroma.sqlite3")
    with pytest.raises(unteach.UnfinishedError, match="schema version 77"):
        forget("chroma")


@pytest.fixture
def mem0():
    """The real library, with its LLM and its embedder behind a server that records what it is sent."""
    sent = []

    def respond(body, _):
        sent.append(json.dumps(body, ensure_ascii=False))
        if "input" in body:
            return 200, {"data": [{"index": n, "embedding": vector(text)} for n, text in enumerate(body["input"])]}
        fact = body["messages"][-1]["content"].rpartition("Remember: ")[2].partition("\n")[0]
        return completion(says(json.dumps({"memory": [{"text": fact}]})))

    class Opened:
        prompts = sent

        def __init__(self, provider="qdrant"):
            server = {"api_key": "none", "openai_base_url": url}
            place = {"path": "state/vectors"} | ({"embedding_model_dims": DIMENSIONS} if provider == "qdrant" else {})
            Path("state").mkdir(exist_ok=True)
            self.memory = Memory.from_config(
                {
                    "llm": {"provider": "openai", "config": server},
                    "embedder": {"provider": "openai", "config": server},
                    "vector_store": {"provider": provider, "config": place},
                    "history_db_path": "state/history.db",
                }
            )
            self.memory.db.connection.execute("PRAGMA secure_delete = OFF")

        def __enter__(self):
            return self.memory

        def __exit__(self, *_):
            self.memory.vector_store.client.close()
            self.memory.db.close()

    with serve(respond) as url:
        yield Opened


def remember(memory, fact, user):
    return memory.add(f"Remember: {fact}", user_id=user)["results"][0]["id"]


@pytest.mark.parametrize("provider", ["qdrant", "chroma"])
def test_mem0(mem0, provider):
    with mem0(provider) as memory:
        own, about = remember(memory, "Has diabetes", "u-ilse"), remember(memory, "Ilse Müller has diabetes", "u-bob")
        tea = remember(memory, "Likes tea", "u-bob")
        for text, linked in (("diabetes", [own, about]), ("tea", [tea])):
            payload = {"data": text, "linked_memory_ids": linked, "user_id": "u-bob"}
            memory.entity_store.insert([vector(text)], [payload], [f"00000000-0000-4000-8000-00000000000{len(linked)}"])
        bobs = memory.get(tea), memory.history(tea)
        if provider == "chroma":
            memory.entity_store.client.close()
    assert forget("state").verdict == "forgotten"
    assert not left_in("state", *SECRETS, *vector_bytes("Has diabetes"), *vector_bytes("diabetes"))
    mem0.prompts.clear()
    with mem0(provider) as memory:
        assert (memory.get(tea), memory.history(tea)) == bobs
        assert memory.history(own) == memory.history(about) == []
        for user in ("u-ilse", "u-bob"):
            remember(memory, "Plays chess", user)
    assert "Likes tea" in " ".join(mem0.prompts)
    assert not [secret for secret in ("Müller", "Has diabetes", "has diabetes") if secret in " ".join(mem0.prompts)]


def test_mem0_is_not_forgotten_while_a_part_is_missing_or_open_or_unattributed(mem0):
    with mem0() as memory:
        remember(memory, "Has diabetes", "u-ilse")
        memory.delete_all(user_id="u-ilse")
        with pytest.raises(unteach.UnfinishedError, match="keeps its records in memory"):
            forget("state")
        remember(memory, "Likes tea", "u-bob")
    assert "history database" in forget("state/vectors").open_items[-1].why
    assert "vector store" in " ".join(forget("state/history.db", orphans="keep").reasons)
    assert "--orphans" in forget("state").reasons[1]
    before = snapshot("state")
    assert scan("state").open_items
    assert snapshot("state") == before
    assert forget("state", orphans="erase").verdict == "forgotten"
    assert not left_in("state")
    assert select("SELECT new_memory FROM history", "state/history.db") == [("Likes tea",)]


def test_mem0_history_whose_memory_is_in_no_store_is_named_and_never_erased_unseen(mem0):
    with mem0() as memory:
        memory.vector_store.delete(remember(memory, "Has diabetes", "u-ilse"))
        remember(memory, "Likes tea", "u-bob")
    for orphans in (None, "erase"):
        report = forget("state", orphans=orphans)
        assert report.verdict == "inconclusive" and "none of the stores given" in report.reasons[1]
    assert forget("state", orphans="keep").verdict == "forgotten"
    assert len(select("SELECT * FROM history", "state/history.db")) == 2
