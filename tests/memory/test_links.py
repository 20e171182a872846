"""What is tied to the subject only by a link goes with them, and the link never goes alone."""

import base64
import json
import struct
from contextlib import closing
from pathlib import Path

import chromadb
import networkx as nx
import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from mem0 import Memory
from qdrant_client import QdrantClient, models

from support import graphs
from support.erasing import (
    BY_NAME,
    assert_forgotten,
    assert_gone_or_open,
    create,
    erase,
    guarded,
    json_lines,
    rows,
    write,
)
from support.scripted import serve
from support.stacks.cast import EMAIL, NAME, NEIGHBOUR, NUMBER, PHONE, STRANGER, USER
from support.stores import DIMENSIONS, connect, database, left_in, vector, vector_bytes

HER_CHUNKS = [f"{NAME} binds books in Leith.", "Tolvane has had narcolepsy for years.", "She moved to 12 Cobbler Row."]
NAMESAKES_CHUNKS = ["Anselm Tolvane is a ferry pilot.", "Tolvane grows quinces.", "He sells them in autumn."]


def chunks(source, texts):
    return [{"text": text, "metadata": {"source": source, "chunk": at}} for at, text in enumerate(texts)]


@pytest.mark.parametrize("source", ["scan-0042.pdf", "people/marit_tolvane_cv.txt"])
def test_the_chunks_of_her_document_go_and_those_of_another_with_her_surname_stay(source):
    his = chunks("scan-0043.pdf", NAMESAKES_CHUNKS)
    mixed = [chunk for pair in zip(chunks(source, HER_CHUNKS), his, strict=True) for chunk in pair]
    file = write("chunks.jsonl", json_lines(*mixed))
    report = erase(BY_NAME)
    assert file.read_text() == json_lines(*his)
    assert_forgotten(report, "Marit", "narcolepsy", "Cobbler Row")


def test_chunks_that_never_name_her_go_if_their_source_does():
    others = chunks("returns.txt", ["Returns are free for a month."])
    hers = chunks("people/marit-tolvane.txt", ["Diagnosis: narcolepsy.", "Address: 12 Cobbler Row."])
    file = write("chunks.jsonl", json_lines(*hers, *others))
    report = erase(BY_NAME)
    assert file.read_text() == json_lines(*others)
    assert_forgotten(report, "narcolepsy", "Cobbler Row")


def test_the_guard_hides_her_surname_only_in_chunks_of_her_document():
    hers = [{"text": text, "source": "scan-0042"} for text in HER_CHUNKS[:2]]
    his = [{"text": text, "source": "scan-0043"} for text in NAMESAKES_CHUNKS[:2]]
    seen = guarded(json.dumps([hers[0], his[0], hers[1], his[1]]))
    assert "narcolepsy" not in seen and "Marit" not in seen
    assert [chunk for chunk in json.loads(seen) if chunk in his] == his


def test_a_row_and_its_place_in_a_packed_matrix_go_together():
    def render(texts):
        matrix = b"".join(struct.pack(f"<{DIMENSIONS}f", *vector(text)) for text in texts)
        data = [{"__id__": f"chunk-{len(text)}", "content": text} for text in texts]
        return {"embedding_dim": DIMENSIONS, "data": data, "matrix": base64.b64encode(matrix).decode()}

    texts = ["The shop opens at nine.", f"{NAME} has narcolepsy.", "Returns are free."]
    file = write("vdb_chunks.json", json.dumps(render(texts)))
    report = erase(BY_NAME)
    after = json.loads(file.read_text())
    assert after in (render(texts[::2]), render(texts))
    assert_gone_or_open(report, after == render(texts))


def test_a_node_and_its_vector_in_another_file_go_together():
    def render(nodes):
        stored = {
            name: {"__type__": "1", "__data__": {"id_": name, "text": text, "metadata": {"user_id": user}}}
            for name, user, text in nodes
        }
        vectors = {name: vector(text) for name, _, text in nodes}
        owners = {name: {"user_id": user} for name, user, _ in nodes}
        return [{"docstore/data": stored}, {"embedding_dict": vectors, "metadata_dict": owners}]

    nodes = [("node-7f", USER, "Has narcolepsy."), ("node-c3", STRANGER, "Rows on Sundays.")]
    names = ("docstore.json", "default__vector_store.json")
    files = [write(name, json.dumps(value)) for name, value in zip(names, render(nodes), strict=True)]
    report = erase()
    assert [json.loads(file.read_text()) for file in files] == render(nodes[1:])
    assert_forgotten(report, USER, "narcolepsy", *vector_bytes("Has narcolepsy."))


def test_mem0_on_faiss_is_left_with_no_blank_memory():
    def embeddings(body, _):
        return 200, {"data": [{"index": at, "embedding": vector(text)} for at, text in enumerate(body["input"])]}

    def opened(url):
        server = {"provider": "openai", "config": {"api_key": "none", "openai_base_url": url}}
        vectors = {"provider": "faiss", "config": {"path": "state/faiss", "embedding_model_dims": DIMENSIONS}}
        config = {"llm": server, "embedder": server, "vector_store": vectors, "history_db_path": "state/history.db"}
        return closing(Memory.from_config(config))

    def listed(memory, user):
        return memory.get_all(filters={"user_id": user})["results"]

    Path("state").mkdir()
    with serve(embeddings) as url:
        with opened(url) as memory:
            for user, text in ((USER, "Has narcolepsy"), (STRANGER, "Rows on Sundays")):
                memory.add(text, user_id=user, infer=False)
            hers, others = listed(memory, USER), listed(memory, STRANGER)
        report = erase()
        with opened(url) as memory:
            assert listed(memory, STRANGER) == others
            assert listed(memory, USER) in ([], hers)
            found = memory.search("Rows on Sundays", filters={"user_id": STRANGER})["results"]
            assert [each["memory"] for each in found] == ["Rows on Sundays"]
    assert_gone_or_open(report, left_in("state", "narcolepsy", *vector_bytes("Has narcolepsy")))


@pytest.mark.parametrize("app", ["app.db", "checkpoints.db"])
def test_a_thread_goes_with_the_row_that_gives_its_id(app):
    hers, others = "3e9a60b4-81d7-4c25-b0f3-72c5d1e8a9f0", "b71c04de-29f6-4a83-9d5e-0c8f3a6b2e17"
    Path("state").mkdir()
    with closing(connect("state/checkpoints.db")) as connection:
        graph = graphs.graph_on(SqliteSaver(connection))
        for thread, text in ((hers, "I have narcolepsy."), (others, "I row on Sundays.")):
            graph.invoke({"messages": [("user", text)]}, graphs.config(thread))
        before = list(graph.get_state_history(graphs.config(others)))
    database(
        "CREATE TABLE conversations (id INTEGER PRIMARY KEY, user_id TEXT, thread_id TEXT);"
        f"INSERT INTO conversations VALUES (1, '{USER}', '{hers}'), (2, '{STRANGER}', '{others}')",
        f"state/{app}",
    )
    assert_forgotten(erase(), USER, hers, "narcolepsy")
    with closing(connect("state/checkpoints.db")) as connection:
        assert list(graphs.graph_on(SqliteSaver(connection)).get_state_history(graphs.config(others))) == before


def langfuse(user, trace, text):
    observation = {"id": f"obs-{trace[:6]}", "traceId": trace, "input": text}
    return {"traces.jsonl": [{"id": trace, "userId": user}], "observations.jsonl": [observation]}


def langsmith(user, trace, text):
    root = {"id": trace, "trace_id": trace, "inputs": {"question": text}, "extra": {"metadata": {"user_id": user}}}
    child = {"id": trace[::-1], "trace_id": trace, "parent_run_id": trace, "outputs": {"answer": f"Noted: {text}"}}
    return {"runs.jsonl": [root, child]}


def opentelemetry(user, trace, text):
    root = {"trace_id": trace, "span_id": trace[:16], "attributes": {"user.id": user}}
    child = {"trace_id": trace, "span_id": trace[16:], "parent_span_id": trace[:16], "attributes": {"input": text}}
    return {"spans.jsonl": [child, root]}


def otlp_batch(*traces):
    spans = []
    for user, trace, text in traces:
        owner, said = ({"key": k, "value": {"stringValue": v}} for k, v in (("user.id", user), ("gen_ai.prompt", text)))
        spans.append({"traceId": trace, "spanId": trace[16:], "parentSpanId": trace[:16], "attributes": [said]})
        spans.append({"traceId": trace, "spanId": trace[:16], "attributes": [owner]})
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": "desk"}, "spans": spans}]}]}


HER_TRACE = (USER, "8d41f7a2c06b4e93b5a7193e6fd2c480", "I have narcolepsy.")
OTHER_TRACE = (STRANGER, "27be90c5d3f14a68a1c4e07b958f3d62", "I row on Sundays.")


@pytest.mark.parametrize("export", [langfuse, langsmith, opentelemetry])
def test_a_trace_goes_whole_though_only_its_root_has_the_user(export):
    hers, others = export(*HER_TRACE), export(*OTHER_TRACE)
    files = {name: write(name, json_lines(*hers[name], *others[name])) for name in hers}
    report = erase()
    assert {name: file.read_text() for name, file in files.items()} == {n: json_lines(*r) for n, r in others.items()}
    assert_forgotten(report, *HER_TRACE)


def test_a_batch_of_several_users_spans_loses_only_hers():
    file = write("otlp.jsonl", json_lines(otlp_batch(HER_TRACE, OTHER_TRACE)))
    report = erase()
    assert json.loads(file.read_text()) == otlp_batch(OTHER_TRACE)
    assert_forgotten(report, *HER_TRACE)


def uploads(*owned):
    values = ", ".join(f"(NULL, '{user}', '{path}')" for user, path in owned)
    create(f"CREATE TABLE uploads (id INTEGER PRIMARY KEY, user_id, path); INSERT INTO uploads VALUES {values}")


@pytest.mark.parametrize("start", ["files", "state/files", "{cwd}/state/files"])
@pytest.mark.parametrize(
    "content", [b"Clinic letter: narcolepsy.\n", b"\x89PNG\r\n\x1a\n" + bytes(range(256))], ids=["text", "image"]
)
def test_a_file_goes_with_the_row_that_gives_its_path(start, content):
    folder = start.format(cwd=Path.cwd())
    hers, kept = write("files/7c1e94", content), write("files/b05d22", "Delivery note for two oars.\n")
    uploads((USER, f"{folder}/7c1e94"), (STRANGER, f"{folder}/b05d22"))
    report = erase()
    assert not hers.exists()
    assert kept.read_text() == "Delivery note for two oars.\n"
    assert rows("uploads") == [(2, STRANGER, f"{folder}/b05d22")]
    assert_forgotten(report, USER, "7c1e94")


def test_a_file_that_another_users_row_gives_too_stays():
    shared = write("files/terms.txt", "Returns are free for a month.\n")
    uploads((USER, "files/terms.txt"), (STRANGER, "files/terms.txt"))
    report = erase()
    assert shared.read_text() == "Returns are free for a month.\n"
    assert rows("uploads") == [(2, STRANGER, "files/terms.txt")]
    assert_gone_or_open(report, left_in("state", USER))


def test_a_file_outside_the_stores_is_never_deleted_for_a_row_that_gives_its_path():
    (outside := Path("letter.txt").absolute()).write_text("Clinic letter: narcolepsy.\n")
    uploads((USER, outside))
    report = erase()
    assert outside.read_text() == "Clinic letter: narcolepsy.\n"
    assert_gone_or_open(report, left=True)


NODES = {"n-101": NAME, "n-102": "Dacian Orrell", "n-103": "Leith Sleep Clinic", "n-104": "Harpsichord Guild"}
EDGES = [("n-101", "n-103", "is treated for narcolepsy at"), ("n-102", "n-104", "chairs")]


def test_the_edges_of_her_node_go_from_a_graph_in_tables():
    create(
        "CREATE TABLE nodes (id TEXT PRIMARY KEY, name TEXT); CREATE TABLE edges (source, target, relation);"
        f"INSERT INTO nodes VALUES {', '.join(map(repr, NODES.items()))};"
        f"INSERT INTO edges VALUES {', '.join(map(repr, EDGES))}"
    )
    report = erase(BY_NAME)
    assert rows("edges") == EDGES[1:]
    assert rows("nodes") == list(NODES.items())[1:]
    assert_forgotten(report, "Tolvane", "narcolepsy")


def graph_of(nodes, edges):
    graph = nx.DiGraph()
    graph.add_nodes_from((node, {"name": name}) for node, name in nodes)
    graph.add_edges_from((source, target, {"relation": relation}) for source, target, relation in edges)
    return graph


def test_the_edges_of_her_node_go_from_a_graph_in_json():
    file = write("graph.json", json.dumps(nx.node_link_data(graph_of(NODES.items(), EDGES))))
    report = erase(BY_NAME)
    assert json.loads(file.read_text()) == nx.node_link_data(graph_of(list(NODES.items())[1:], EDGES[1:]))
    assert_forgotten(report, "Tolvane", "narcolepsy")


def test_a_graphml_file_still_loads_and_her_edges_are_gone_or_open():
    Path("state").mkdir()
    nx.write_graphml(graph_of(NODES.items(), EDGES), "state/graph.graphml")
    report = erase(BY_NAME)
    graph = nx.read_graphml("state/graph.graphml")
    assert graph.edges["n-102", "n-104"]["relation"] == "chairs"
    assert [graph.nodes[node]["name"] for node in list(NODES)[1:]] == list(NODES.values())[1:]
    assert_gone_or_open(report, left_in("state", "Tolvane", "narcolepsy"))


def test_the_relations_that_start_at_her_name_go_from_a_file_of_entities():
    def entity(name, *observations):
        return {"type": "entity", "name": name, "entityType": "person", "observations": observations}

    def relation(start, kind, end):
        return {"type": "relation", "from": start, "to": end, "relationType": kind}

    others = [entity("Dacian Orrell", "Restores harpsichords"), relation("Dacian Orrell", "chairs", "The Guild")]
    hers = [entity(NAME, "Takes modafinil"), relation(NAME, "suffers_from", "narcolepsy")]
    file = write("memory.jsonl", json_lines(*hers, *others))
    report = erase(BY_NAME)
    assert file.read_text() == json_lines(*others)
    assert_forgotten(report, "Tolvane", "modafinil", "narcolepsy")


COLLECTIONS = {f"agent_{USER}_notes": "Has narcolepsy.", f"agent_{USER}7_notes": "Collects stamps."}


def test_a_chroma_collection_with_her_id_between_other_words_goes():
    with closing(chromadb.PersistentClient("state")) as client:
        for name, text in COLLECTIONS.items():
            client.create_collection(name).add(ids=["1"], documents=[text], embeddings=[vector(text)])
    assert_forgotten(erase(), "narcolepsy", f"{USER}_", *vector_bytes("Has narcolepsy."))
    with closing(chromadb.PersistentClient("state")) as client:
        kept = {each.name: each.get()["documents"] for each in client.list_collections()}
    assert kept == {f"agent_{USER}7_notes": ["Collects stamps."]}


def test_a_qdrant_collection_with_her_id_between_other_words_goes_or_is_open():
    with closing(QdrantClient(path="state")) as client:
        for name, text in COLLECTIONS.items():
            client.create_collection(name, models.VectorParams(size=DIMENSIONS, distance=models.Distance.DOT))
            client.upsert(name, [models.PointStruct(id=1, vector=vector(text), payload={"text": text})])
    report = erase()
    assert_gone_or_open(report, left_in("state", "narcolepsy", f"{USER}_"))
    with closing(QdrantClient(path="state")) as client:
        assert [point.payload for point in client.scroll(f"agent_{USER}7_notes")[0]] == [{"text": "Collects stamps."}]


@pytest.mark.parametrize("mention", [PHONE, PHONE.replace(" ", ""), NUMBER, EMAIL])
@pytest.mark.parametrize("crm", ["table", "json"])
def test_an_identifier_in_her_own_record_is_followed_into_other_peoples_threads(crm, mention):
    record = {"user_id": USER, "name": NAME, "email": EMAIL, "phone": PHONE, "customer_id": NUMBER}
    if crm == "table":
        create(f"CREATE TABLE crm ({', '.join(record)}); INSERT INTO crm VALUES {tuple(record.values())}")
    else:
        write("crm.json", json.dumps([record]))
    texts = [f"I restore harpsichords. The parcel is for {mention}.", "Call me on +44 20 7946 0522, I am CU-317755."]
    thread = [{"thread_id": "t-2", "user_id": NEIGHBOUR, "role": "user", "content": text} for text in texts]
    file = write("threads.jsonl", json_lines(*thread))
    report = erase()
    first, second = map(json.loads, file.read_text().splitlines())
    assert first["content"].startswith("I restore harpsichords.") and second == thread[1]
    assert_forgotten(report, mention, "Tolvane")


def test_the_firms_own_number_in_her_message_is_not_taken_for_hers():
    hers = {"user_id": USER, "content": "I rang your hotline on +44 20 7946 0999 about my narcolepsy."}
    others = {"user_id": STRANGER, "content": "Is +44 20 7946 0999 still your hotline?"}
    file = write("threads.jsonl", json_lines(hers, others))
    report = erase()
    assert file.read_text() == json_lines(others)
    assert_forgotten(report, "narcolepsy")
