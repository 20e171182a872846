"""Agno, Google ADK and LlamaIndex each fill a store, and open it again after the erasure."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.erasing import assert_forgotten, erase
from support.stacks.cast import (
    GOSSIP,
    NEIGHBOUR,
    NEIGHBOURS_OWN,
    REMEMBERED,
    SAID,
    SECRETS,
    STRANGER,
    USER,
    missing_from,
    reply_to,
    secrets_in,
    turns,
)
from support.stores import left_in, vector, vector_bytes

pytestmark = pytest.mark.slow
HELLO = "Hello again."
NEIGHBOURS_TURNS = [text for _, text in turns(NEIGHBOURS_OWN)]


@pytest.fixture
def agno():
    from support.stacks import agno_app  # slow to import, so not while tests are collected

    return agno_app


@pytest.fixture
def llama():
    from support.stacks import llama_app

    return llama_app


@pytest.fixture
def run_app():
    if not (python := os.environ.get("UNTEACH_STACKS_PYTHON")):
        pytest.skip("set UNTEACH_STACKS_PYTHON to a Python that has tests/support/stacks/requirements.txt")

    def run(app, *arguments):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OTEL_SDK_DISABLED": "true"}
        command = [python, "-m", f"support.stacks.{app}", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def of_the_neighbour(texts):
    """His own turns among these, in their order."""
    return [text for text in texts if text in NEIGHBOURS_TURNS]


@pytest.mark.parametrize("kind", ["sqlite", "json"])
def test_agno_sessions_runs_and_memories(agno, kind):
    with agno.opened(kind) as app:
        app.fill()
        before = {user: app.read(user) for user in SAID}
    assert not missing_from(before[USER], [*SAID[USER], REMEMBERED[USER]])

    assert_forgotten(erase(), *SECRETS, agno.SESSIONS[USER])

    with agno.opened(kind) as app:
        assert app.read(USER) == {"session": None, "listed": [], "runs": [], "memories": []}
        assert app.read(STRANGER) == before[STRANGER]
        his = app.read(NEIGHBOUR)
        assert not secrets_in(his)
        assert his["memories"] == [each for each in before[NEIGHBOUR]["memories"] if each["memory"] != GOSSIP]
        assert of_the_neighbour(run.get("content") for run in his["runs"]) == list(map(reply_to, NEIGHBOURS_OWN))
        for user in SAID:
            assert app.say(user, HELLO) == reply_to(HELLO)
            assert app.read(user)["runs"][-1]["content"] == reply_to(HELLO)
        prompts = dict(zip(SAID, app.prompts, strict=True))
    assert not secrets_in(list(prompts.values()))
    assert of_the_neighbour(message["content"] for message in prompts[NEIGHBOUR]) == NEIGHBOURS_TURNS
    assert not missing_from(prompts[NEIGHBOUR], [REMEMBERED[NEIGHBOUR]])
    assert not missing_from(prompts[STRANGER], [*SAID[STRANGER], REMEMBERED[STRANGER]])


@pytest.mark.parametrize("service", ["database", "sqlite"])
def test_adk_sessions_that_share_an_id_with_their_events_and_user_state(run_app, service):
    before = run_app("adk_app", service, "fill")["read"]
    assert not missing_from(before[USER], [*SAID[USER], REMEMBERED[USER]])

    assert_forgotten(erase(), *SECRETS)

    after = run_app("adk_app", service, "continue")
    assert after["read"][USER] == {"session": None, "listed": []}
    assert after["read"][STRANGER] == before[STRANGER]
    assert after["read"][NEIGHBOUR]["session"]["state"] == before[NEIGHBOUR]["session"]["state"]
    assert not secrets_in(after["read"][NEIGHBOUR])
    assert after["prompts"][USER] == [HELLO]
    assert of_the_neighbour(after["prompts"][NEIGHBOUR]) == NEIGHBOURS_TURNS
    assert after["prompts"][STRANGER] == [*(text for _, text in turns(SAID[STRANGER])), HELLO]
    fresh = {"app:greeting": "Welcome to the desk", "last_reply": reply_to(HELLO)}
    assert after["later"][USER]["session"]["state"] == fresh


def test_llamaindex_documents_in_chunks_with_their_vectors(llama):
    nodes = llama.fill_index().docstore.docs
    hers = {name for name, node in nodes.items() if node.text in llama.HER_CHUNKS}
    others = {name: node for name, node in nodes.items() if name not in hers}
    assert (len(hers), len(others)) == (6, 6)
    vectors = [form for text in llama.HER_CHUNKS for form in vector_bytes(text)]
    assert left_in("state", *vectors)

    assert_forgotten(erase(), *SECRETS, *vectors, "doc-upload", "doc-profile")

    index = llama.open_index()
    assert set(index.docstore.docs) == set(index.index_struct.nodes_dict) == set(others)
    assert set(index.vector_store.data.embedding_dict) == set(others)
    assert {name for info in index.ref_doc_info.values() for name in info.node_ids} == set(others)
    for name, node in others.items():
        kept = index.docstore.get_node(name)
        assert (kept.text, kept.metadata, kept.ref_doc_id) == (node.text, node.metadata, node.ref_doc_id)
        assert {each.node_id for each in (kept.prev_node, kept.next_node) if each} <= set(others)
        assert index.vector_store.get(name) == vector(node.text)
        assert index.as_retriever(similarity_top_k=1).retrieve(node.text)[0].node_id == name
    assert {found.node_id for found in index.as_retriever(similarity_top_k=99).retrieve(GOSSIP)} == set(others)

    index.insert(llama.document("doc-new", {}, [HELLO]))
    index.delete_ref_doc("doc-diary", delete_from_docstore=True)
    index.storage_context.persist("state")
    found = [each.text for each in llama.open_index().as_retriever(similarity_top_k=99).retrieve(HELLO)]
    assert (found[0], len(found)) == (HELLO, 5)


def test_llamaindex_sql_memory(llama):
    for user, texts in SAID.items():
        llama.add_to_memory(user, texts)
    before = {user: llama.read_memory(user) for user in SAID}
    assert not missing_from(before[USER], SAID[USER])

    assert_forgotten(erase(), *SECRETS)

    assert llama.read_memory(USER) == []
    assert llama.read_memory(STRANGER) == before[STRANGER]
    his = llama.read_memory(NEIGHBOUR)
    assert not secrets_in(his)
    assert his[:2] + his[-2:] == before[NEIGHBOUR][:2] + before[NEIGHBOUR][-2:]
    llama.add_to_memory(NEIGHBOUR, [HELLO])
    assert len(llama.read_memory(NEIGHBOUR)) == len(his) + 2


def test_llamaindex_chat_store(run_app):
    before = run_app("llama_chat_app", "fill")["read"]
    assert not missing_from(before[USER], SAID[USER])

    assert_forgotten(erase(), *SECRETS)

    after = run_app("llama_chat_app", "continue")
    assert list(after["read"]) == [NEIGHBOUR, STRANGER]
    assert after["read"][STRANGER] == before[STRANGER]
    assert of_the_neighbour(text for _, text in after["read"][NEIGHBOUR]) == NEIGHBOURS_TURNS
    assert not secrets_in(after["read"])
    assert after["later"][USER] == [["user", HELLO], ["assistant", reply_to(HELLO)]]
